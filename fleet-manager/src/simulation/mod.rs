//! Runs the real leader, ledger and reporter among modelled hosts, under faults that a seed decides.
//!
//! A broken rule is a panic, as is any in the real code. docs/fault-simulation.md says what is modelled.

mod agent;
mod checks;
mod dice;
mod engines;
mod faults;
mod leader;
mod network;
mod passage;
mod requests;
mod scenarios;
mod seeds;
mod slot;
mod store;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::settings::Settings;
use tidepool_model::{HostId, InstanceId, Span, Timestamp};

use self::agent::Host;
use self::checks::Witness;
use self::dice::Dice;
use self::engines::Engine;
use self::faults::{Command, Victim};
use self::leader::Leader;
use self::network::Letter;
use self::store::Store;
use self::volumes::Volume;

/// A count of steps.
type Tick = u32;

const STEP: Duration = Duration::from_millis(250);
const SECOND: Tick = 4;
const BEGINNING: Timestamp = Timestamp(1_800_000_000_000);
const FLEET: &str = "fleet";
const TRACE_SHOWN: usize = 60;

/// Each breaks a rule, and the checks must notice.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// A host may claim a volume in any epoch.
    EpochIgnored,
    /// The fencing command succeeds without doing anything.
    HollowFence,
}

struct World {
    dice: Dice,
    now: Tick,
    settings: Arc<Settings>,
    /// Messages, commits and engines fail by chance.
    is_stormy: bool,
    flaw: Option<Flaw>,
    store: Store,
    /// Oldest first. All but the last are deposed, and may not know it.
    leaders: Vec<Leader>,
    hosts: Vec<Host>,
    /// Of each storage domain.
    volumes: [BTreeMap<InstanceId, Volume>; 2],
    engines: Vec<Engine>,
    mail: Vec<Letter>,
    commands: Vec<Command>,
    witness: Witness,
    /// What has crashed, and in which phase.
    crashes: BTreeSet<(&'static str, Victim)>,
    trace: Vec<(Tick, String)>,
}

/// With short waits, so that a minute holds many of each.
fn hasty_settings() -> Settings {
    let mut settings = Settings::default();
    let Settings { fleet, moves, recovery, readers, retention, .. } = &mut settings;
    (fleet.interval, fleet.silent_after) = (Span::seconds(1), Span::seconds(3));
    (moves.cooldown, moves.reserve_deadline) = (Span::seconds(5), Span::seconds(4));
    (moves.copy_deadline, moves.stop_deadline, moves.start_deadline) =
        (Span::seconds(8), Span::seconds(2), Span::seconds(6));
    (recovery.lost_after, recovery.fence_command) = (Span::seconds(1), Some(vec!["fence".into()]));
    (readers.switchover_deadline, readers.failover_after) = (Span::seconds(4), Span::seconds(1));
    (readers.wait_for_reader, retention.deleted_volumes) = (Span::seconds(4), Span::seconds(4));
    settings
}

impl World {
    /// `domains` has each host's storage domain.
    fn new(seed: u64, settings: Settings, domains: &[usize], has_guests: bool) -> Self {
        Self {
            dice: Dice(seed),
            now: 0,
            settings: Arc::new(settings),
            is_stormy: false,
            flaw: None,
            store: Store::default(),
            leaders: Vec::new(),
            hosts: domains.iter().enumerate().map(|(number, domain)| Host::new(number, *domain, has_guests)).collect(),
            volumes: Default::default(),
            engines: Vec::new(),
            mail: Vec::new(),
            commands: Vec::new(),
            witness: Witness::default(),
            crashes: BTreeSet::new(),
            trace: Vec::new(),
        }
    }

    fn step(&mut self) {
        self.now += 1;
        self.elect();
        self.run_commands();
        (0..self.hosts.len()).for_each(|host| self.run_host(host));
        self.run_engines();
        self.deliver();
        self.run_leaders();
        self.deliver();
        self.check_safety();
    }

    fn pass(&mut self, ticks: Tick) {
        (0..ticks).for_each(|_| self.step());
    }

    /// What a clock shows that is this many milliseconds ahead.
    fn clock(&self, skew: i64) -> Timestamp {
        Timestamp((BEGINNING + STEP * self.now).0 + skew)
    }

    /// In a storm, this many times in a hundred.
    fn mishap(&mut self, percent: u32) -> bool {
        self.is_stormy && self.dice.chance(percent)
    }

    fn number_of(&self, id: &HostId) -> usize {
        self.hosts.iter().position(|host| host.id == *id).expect("the host is one of the world's")
    }

    fn note(&mut self, line: String) {
        self.trace.push((self.now, line));
    }

    /// The error has the broken rule, and the last things that happened.
    fn watch(&mut self, happenings: impl FnOnce(&mut Self)) -> Result<(), String> {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| happenings(self))) else { return Ok(()) };
        let rule = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let shown = if std::env::var_os("FAULT_SEED").is_some() { usize::MAX } else { TRACE_SHOWN };
        let lines = self.trace[self.trace.len().saturating_sub(shown)..].iter();
        let lines: String = lines.map(|(at, line)| format!("{:7.2} {line}\n", (STEP * *at).as_secs_f64())).collect();
        Err(format!("{} (at {:?})\n{lines}", rule.unwrap_or("a panic"), STEP * self.now))
    }
}
