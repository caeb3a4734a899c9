//! Seeded faults on a real fleet, while clients write and an operator changes things.

mod faults;
mod leaks;
mod operator;
mod plan;
mod watch;
mod writers;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use faults::Scene;
use operator::{Change, Operator};
use plan::{Fault, Round};
use serde_json::json;
use watch::Watch;
pub use watch::engines;
use writers::Ledger;

use crate::rig::*;
use crate::support::*;

/// Small hosts and short waits. The lease is the default one, since takeovers are timed. The writers have no TLS.
const SETTINGS: &str = "acu.memory=512MiB acu.cpu=8 acu.disk=16GiB acu.network=16GiB host.acu=5 \
    scaling.shrink_after=2s fleet.interval=300ms fleet.silent_after=3s recovery.lost_after=2s \
    recovery.instances_per_minute=6000 recovery.failures_per_pairing=1000 \
    moves.cooldown=1s moves.session_grace=100ms moves.reserve_deadline=3s moves.stop_deadline=10s \
    moves.start_deadline=30s readers.switchover_deadline=3s readers.failover_after=1s readers.wait_for_reader=4s \
    readers.kept_log=128MiB retention.deleted_volumes=1s gateway.hold_deadline=5s network.certificate_life=10m \
    network.allow_plain_text=true";

#[test]
fn every_kind_of_fault_loses_no_commit_and_leaks_nothing() {
    run(Fault::ALL.len());
}

#[test]
#[ignore = "takes minutes; `make chaos` runs it with 200 faults"]
fn many_faults_lose_no_commit_and_leak_nothing() {
    run(40);
}

fn from_environment<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

fn run(faults: usize) {
    let seed = from_environment("CHAOS_SEED").unwrap_or_else(rand::random);
    let faults = from_environment("CHAOS_FAULTS").unwrap_or(faults);
    println!("CHAOS_SEED={seed} CHAOS_FAULTS={faults}");
    with_fleet(SETTINGS, |rig| {
        let mut chaos = Chaos::begin(rig);
        plan::rounds(seed, faults).iter().for_each(|round| chaos.play(round));
        chaos.finish();
    });
}

struct Chaos<'a> {
    rig: &'a Rig,
    operator: Operator,
    watch: Watch,
    /// Written all the time.
    busy: [Ledger; 2],
    pausing: Ledger,
    began: Instant,
    faults: BTreeMap<Fault, usize>,
    changes: BTreeMap<Change, usize>,
    takeovers: BTreeMap<Fault, Vec<Duration>>,
}

impl<'a> Chaos<'a> {
    fn begin(rig: &'a Rig) -> Self {
        let operator = Operator::new(rig);
        operator.wait_for_parts();
        let create = |name, engine, fields| operator.create(name, engine, fields);
        let replicated = json!({"min_acu": 0.5, "readers": 1, "synchronous": true});
        let busy = [create("orders", Postgres, replicated.clone()), create("shop", MariaDb, replicated)];
        let pausing = create("naps", MariaDb, json!({"min_acu": 0, "auto_pause_seconds": 5}));
        let watch = Watch::begin(rig, &operator);
        operator.wait_for_clusters();
        let gateways: Vec<_> = rig.all("gateways").iter().map(|it| it.address).collect();
        let (busy, pausing) = (busy.map(|it| Ledger::busy(&it, &gateways)), Ledger::in_bursts(&pausing, &gateways));
        let (faults, changes, takeovers) = Default::default();
        Self { rig, operator, watch, busy, pausing, began: Instant::now(), faults, changes, takeovers }
    }

    fn ledgers(&self) -> impl Iterator<Item = &Ledger> {
        self.busy.iter().chain([&self.pausing])
    }

    fn note(&self, what: impl std::fmt::Display) {
        println!("{:6.1} s  {what}", self.began.elapsed().as_secs_f64());
    }

    fn change(&mut self, change: Change, pick: usize, must_succeed: bool) {
        let attempt = || self.operator.change(change, pick);
        let outcome = until(&format!("{change:?} to be accepted"), attempt, |it| it.is_ok() || !must_succeed);
        self.note(format_args!("{change:?}: {}", outcome.as_ref().unwrap_or_else(|refusal| refusal)));
        *self.changes.entry(change).or_default() += usize::from(outcome.is_ok());
    }

    /// A change begins, the faults strike and are mended, and the fleet must then take writes again.
    fn play(&mut self, round: &Round) {
        let [(first, first_pick), (second, second_pick)] = round.changes;
        self.change(first, first_pick, self.changes.get(&first).is_none_or(|accepted| *accepted == 0));
        let scene = Scene { rig: self.rig, leader: self.operator.leader() };
        let mut struck = Vec::new();
        for &(fault, pick, delay) in &round.faults {
            thread::sleep(delay);
            let blow = scene.strike(fault, pick);
            self.note(format_args!("{fault:?}: {}", blow.target));
            *self.faults.entry(fault).or_default() += 1;
            struck.push((fault, blow));
        }
        let mends_at = Instant::now() + round.length;
        if let Some((fault, blow)) = struck.iter().find(|(fault, _)| fault.deposes_the_leader()) {
            let taken = self.operator.first_change_after(&scene.leader) - blow.time;
            self.note(format_args!("a new leader acted after {taken:.1?}"));
            self.takeovers.entry(*fault).or_default().push(taken);
        }
        self.change(second, second_pick, false);
        thread::sleep(mends_at.saturating_duration_since(Instant::now()));

        let (lasting, brief): (Vec<_>, _) = struck.into_iter().partition(|(fault, _)| fault.lasts_until_fenced());
        brief.into_iter().rev().for_each(|(_, blow)| (blow.mend)());
        for (_, blow) in lasting {
            self.operator.wait_for_fence(&blow.target);
            self.note(format_args!("{} is fenced", blow.target));
            self.wait_for_writes(Some(&blow.target));
            (blow.mend)();
        }
        self.operator.wait_for_parts();
        self.wait_for_writes(None);
        self.check();
    }

    fn wait_for_writes(&self, left_off: Option<&str>) {
        let since = Instant::now();
        let look = || {
            self.check_watch();
            self.operator.tend_hosts(left_off);
            self.busy.iter().filter_map(|ledger| ledger.trouble_since(since, None)).collect::<Vec<_>>()
        };
        until("each busy cluster to take a write", look, Vec::is_empty);
    }

    fn check_watch(&self) {
        assert_eq!(self.watch.breaches(), [""; 0]);
    }

    fn check(&self) {
        self.check_watch();
        self.ledgers().for_each(Ledger::assert_one_writer);
    }

    fn finish(mut self) {
        let length = self.began.elapsed();
        self.operator.wait_for_clusters();
        self.note("every cluster is available");
        self.watch.wait_for_a_pause();
        let since = Instant::now();
        until("a wake", || self.pausing.trouble_since(since, None), Option::is_none);
        for (ledger, gateway) in
            self.busy.iter().flat_map(|it| self.rig.all("gateways").into_iter().map(move |to| (it, to)))
        {
            until(
                "a write through each gateway",
                || ledger.trouble_since(since, Some(gateway.address)),
                Option::is_none,
            );
        }
        let tallies: Vec<_> = self.busy.iter_mut().chain([&mut self.pausing]).map(Ledger::close).collect();
        self.report(length, &tallies);
        for tally in tallies {
            assert!(tally.lost.is_empty(), "{} lost acknowledged commits: {:#?}", tally.cluster, tally.lost);
        }
        self.check();
        self.watch.assert_saw(&self.operator);
        leaks::delete_clusters_and_find_none(self.rig, &self.operator);
        self.check_watch();
        println!("\nno second writer, no host over its size, and nothing leaked");
    }

    fn report(&self, length: Duration, tallies: &[writers::Tally]) {
        println!("\n| fault | times |\n|---|---|");
        self.faults.iter().for_each(|(fault, times)| println!("| {fault:?} | {times} |"));
        println!("| all, in {} s | {} |", length.as_secs(), self.faults.values().sum::<usize>());
        println!("\n| meanwhile | times |\n|---|---|");
        self.changes.iter().for_each(|(change, times)| println!("| {change:?} | {times} |"));
        println!("| hosts fenced | {} |", self.operator.fenced_hosts());
        println!("\n| cluster | commits acknowledged | lost | engines that took them |\n|---|---|---|---|");
        for it in tallies {
            println!("| {} | {} | {} | {} |", it.cluster, it.acknowledged, it.lost.len(), it.engines);
        }
        println!("\n| until a new leader acted | least | median | most |\n|---|---|---|---|");
        for (fault, times) in &self.takeovers {
            let mut times = times.clone();
            times.sort();
            let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64());
            println!("| {fault:?} | {least:.1} s | {median:.1} s | {most:.1} s |");
        }
    }
}

impl Drop for Chaos<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.operator.print_state();
        }
    }
}
