//! The simulated hosts and databases. Each host has the product's own ledger.

mod hosts;
mod moves;

use std::collections::BTreeSet;
use std::time::Duration;

use tidepool_model::protocol::host::Rules;
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, AcuRange, Bytes, PerResource};

pub(crate) use self::hosts::Machine;
pub(crate) use self::moves::Moving;
use crate::sizing::Change;
use crate::{Setup, Workload};

/// How often a host grants what its token buckets have come to allow.
const SETTLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Database {
    pub range: AcuRange,
    /// Zero while it does not exist.
    pub target: Acu,
    pub capacity: Acu,
    pub reserved: Acu,
    pub used: PerResource,
    pub host: Option<usize>,
    pub is_moving: bool,
    is_touched: bool,
    is_short: bool,
}

/// What has happened since a scheduler last looked.
#[derive(Default)]
pub(crate) struct News {
    pub hosts: Vec<usize>,
    /// They have come, gone, or begun or ended a move.
    pub relocated: Vec<usize>,
    pub measured: Vec<usize>,
}

/// What the fleet manager would know of an instance's moves.
#[derive(Clone, Default)]
pub(crate) struct Travels {
    pub moving: Option<Moving>,
    /// Those of about the last day.
    pub completed_at: Vec<Duration>,
    pub failed_at: Option<Duration>,
    pub volume: Bytes,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// In milli-ACU.
    pub capacity: u64,
    pub reserved: u64,
    pub migrations: u64,
    pub cancelled: u64,
    pub restarts: u64,
    pub moved_bytes: f64,
    pub moving_seconds: f64,
    /// Those that are paid for.
    pub hosts: usize,
    pub hosts_added: u64,
    pub hosts_returned: u64,
}

pub(crate) struct World {
    pub now: Duration,
    pub settings: Settings,
    pub machines: Vec<Machine>,
    pub databases: Vec<Database>,
    pub travels: Vec<Travels>,
    /// Without a host, each with the time from which it may be given one.
    pub homeless: BTreeSet<(Duration, usize)>,
    /// Those with less capacity than they ask for.
    pub short: Vec<usize>,
    pub news: News,
    pub totals: Totals,
    /// Each instance whose host, capacity or reservation has changed, as it then was. Absent if nobody asks.
    pub log: Option<Vec<(usize, Database)>>,
    rules: Rules,
    rationing: BTreeSet<usize>,
    moves_by_end: BTreeSet<(Duration, usize)>,
    touched: Vec<usize>,
    unsettled: Vec<usize>,
}

impl World {
    pub fn new(workload: &Workload, setup: &Setup) -> Self {
        let Settings { acu, scaling, fleet, moves, .. } = setup.settings.clone();
        let rules = Rules { acu, scaling, fleet, moves, first_uid: 0 };
        let database = |instance| Database {
            range: workload.range(instance),
            target: Acu::ZERO,
            capacity: Acu::ZERO,
            reserved: Acu::ZERO,
            used: PerResource::default(),
            host: None,
            is_moving: false,
            is_touched: false,
            is_short: false,
        };
        let mut travels = vec![Travels::default(); workload.instances()];
        travels.iter_mut().zip(&setup.adopted).for_each(|(travels, (instance, _))| travels.volume = instance.volume);
        Self {
            now: Duration::ZERO,
            settings: setup.settings.clone(),
            machines: setup.hosts.iter().map(|host| Machine::new(host.clone(), &rules)).collect(),
            databases: (0..workload.instances()).map(database).collect(),
            travels,
            homeless: BTreeSet::new(),
            short: Vec::new(),
            news: News::default(),
            totals: Totals { hosts: setup.hosts.len(), ..Totals::default() },
            log: None,
            rules,
            rationing: BTreeSet::new(),
            moves_by_end: BTreeSet::new(),
            touched: Vec::new(),
            unsettled: Vec::new(),
        }
    }

    /// Grants what the token buckets have come to allow meanwhile, and ends the moves that are due.
    pub fn advance(&mut self, to: Duration) {
        for &host in &self.unsettled {
            let (ledger, mut at) = (&mut self.machines[host].ledger, self.now + SETTLE_EVERY);
            while at < to && ledger.is_pacing() {
                for instance in ledger.settle(at) {
                    touch(&mut self.databases, &mut self.touched, instance);
                }
                at += SETTLE_EVERY;
            }
        }
        self.now = to;
        self.end_moves_due();
    }

    pub fn apply(&mut self, Change { instance, target, used }: Change) {
        let instance = instance as usize;
        let database = &mut self.databases[instance];
        let before = std::mem::replace(database, Database { target, used, ..*database });
        if let Some(host) = before.host {
            let sum = &mut self.machines[host].used;
            *sum = PerResource::from_fn(|resource| sum[resource] + used[resource] - before.used[resource]);
        }
        if target == Acu::ZERO {
            self.evict(instance);
            self.homeless.retain(|(_, other)| *other != instance);
        } else if before.target == Acu::ZERO {
            self.homeless.insert((self.now, instance));
        } else if target != before.target {
            self.claim(instance);
        }
        touch(&mut self.databases, &mut self.touched, instance);
    }

    /// A moving guest keeps its reservation, and can grow only within that.
    fn claim(&mut self, instance: usize) {
        let Database { host: Some(host), is_moving, target, range, .. } = self.databases[instance] else { return };
        let machine = &mut self.machines[host];
        machine.ledger.claim(&instance, target, Acu::ZERO, range);
        if is_moving {
            machine.ledger.hold(&instance);
        }
        machine.ledger.lower(&instance, Acu::ZERO);
        if machine.ledger.has_waiting() && !std::mem::replace(&mut machine.unsettled, true) {
            self.unsettled.push(host);
        }
        touch(&mut self.databases, &mut self.touched, instance);
    }

    /// Says whether the host had the room.
    pub fn admit(&mut self, instance: usize, host: usize, start: Acu) -> bool {
        self.news.relocated.push(instance);
        let admitted = self.machines[host].ledger.admit(instance, start, self.now).is_ok();
        if admitted {
            self.move_in(instance, host);
        }
        admitted
    }

    fn move_in(&mut self, instance: usize, host: usize) {
        let (database, machine) = (&mut self.databases[instance], &mut self.machines[host]);
        database.host = Some(host);
        machine.residents.push(instance);
        machine.used = machine.used.plus(&database.used);
        self.claim(instance);
        self.read_ledger(instance, true);
    }

    fn move_out(&mut self, instance: usize) {
        let database = &mut self.databases[instance];
        let Some(machine) = database.host.take().map(|host| &mut self.machines[host]) else { return };
        machine.ledger.release(&instance);
        machine.residents.retain(|resident| *resident != instance);
        machine.used = PerResource::from_fn(|resource| machine.used[resource] - database.used[resource]);
    }

    fn evict(&mut self, instance: usize) {
        self.end_move(instance, false);
        self.move_out(instance);
        self.read_ledger(instance, false);
        self.news.relocated.push(instance);
    }

    pub fn ration(&mut self, hosts: BTreeSet<usize>) {
        for &host in self.rationing.symmetric_difference(&hosts) {
            self.machines[host].ledger.follow(self.rules.clone(), hosts.contains(&host));
        }
        self.rationing = hosts;
    }

    /// Has every host answer its claims, and notes what each instance has now.
    pub fn settle(&mut self) {
        self.unsettled.retain(|&host| {
            let machine = &mut self.machines[host];
            for instance in machine.ledger.settle(self.now) {
                touch(&mut self.databases, &mut self.touched, instance);
            }
            machine.unsettled = machine.ledger.has_waiting();
            machine.unsettled
        });
        let mut touched = std::mem::take(&mut self.touched);
        for instance in touched.drain(..) {
            self.databases[instance].is_touched = false;
            self.read_ledger(instance, false);
            self.news.measured.push(instance);
        }
        self.touched = touched;
        self.short.retain(|&instance| {
            let database = &mut self.databases[instance];
            database.is_short = database.capacity < database.target;
            database.is_short
        });
    }

    fn read_ledger(&mut self, instance: usize, has_moved: bool) {
        let database = &mut self.databases[instance];
        let holding = database.host.and_then(|host| self.machines[host].ledger.holding(&instance));
        let (capacity, reserved) = holding.unwrap_or_default();
        if has_moved || (capacity, reserved) != (database.capacity, database.reserved) {
            let totals = &mut self.totals;
            totals.capacity = totals.capacity + u64::from(capacity.milli()) - u64::from(database.capacity.milli());
            totals.reserved = totals.reserved + u64::from(reserved.milli()) - u64::from(database.reserved.milli());
            (database.capacity, database.reserved) = (capacity, reserved);
            self.log.iter_mut().for_each(|log| log.push((instance, *database)));
        }
        if capacity < database.target && !std::mem::replace(&mut database.is_short, true) {
            self.short.push(instance);
        }
    }
}

fn touch(databases: &mut [Database], touched: &mut Vec<usize>, instance: usize) {
    if !std::mem::replace(&mut databases[instance].is_touched, true) {
        touched.push(instance);
    }
}
