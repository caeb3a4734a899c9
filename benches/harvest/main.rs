//! `make bench-harvest`. docs/benchmarks.md has the method.

mod burst;
#[path = "../shared/median.rs"]
mod median;
mod ratio;
#[path = "../../tests/e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

use std::time::Duration;

use clap::Parser;
use procfs::CurrentSI;
use serde_json::json;
use tidepool_cgroups::Group;
use tidepool_model::EngineKind;
use tidepool_model::settings::Harvest;

use self::burst::{Burst, MAX_ACU, MIN_ACU, Rig};
use self::support::{Fleet, output_of, within};

/// Of each band. Each asks for 256 MiB, and together for more than the host has.
const TASKS: u32 = 40;
const BANDS: [&str; 2] = ["batch", "best-effort"];
/// Of the host's 8 GiB.
const LEAST_LENT_MIB: u64 = 7 << 10;
/// Beside the `batch` tasks, a `best-effort` one may fill its memory with 0.4% of a core.
const FILL_DEADLINE: Duration = Duration::from_secs(600);
/// It fills most of its memory, and then hashes that again and again.
const WORK: &str = "head -c 224M /dev/zero >/tmp/input; while :; do sha256sum /tmp/input >/dev/null; done";

#[derive(Parser)]
struct Arguments {
    #[arg(long, value_delimiter = ',', default_value = "mariadb,postgres")]
    engine: Vec<EngineKind>,
    /// Of each arm. The arms take turns in the order ABBA.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    bursts: u32,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(2..))]
    burst_seconds: u64,
    /// The host's harvest.step. With 0, nearly all of each burst's growth waits for evictions.
    #[arg(long, default_value_t = Harvest::default().step)]
    step: f64,
    /// Run no batch work in either arm, to see how far they differ by chance.
    #[arg(long)]
    placebo: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Default)]
struct Arm {
    bursts: Vec<Burst>,
    /// The machine's ticks: those in which it worked, and all that it was given.
    ticks: (u64, u64),
}

fn ticks() -> (u64, u64) {
    let cpu = procfs::KernelStats::current().unwrap().total;
    let busy = cpu.user + cpu.nice + cpu.system + cpu.irq.unwrap_or(0) + cpu.softirq.unwrap_or(0);
    (busy, busy + cpu.idle + cpu.iowait.unwrap_or(0))
}

impl Arm {
    /// From the start of a burst until the database has shrunk again, and has been idle for a while.
    fn add_cycle(&mut self, rig: &Rig, length: Duration) {
        let before = ticks();
        self.bursts.push(rig.burst(length));
        rig.rest();
        let after = ticks();
        self.ticks = (self.ticks.0 + after.0 - before.0, self.ticks.1 + after.1 - before.1);
    }

    fn cpu_use(&self) -> f64 {
        100.0 * self.ticks.0 as f64 / self.ticks.1 as f64
    }
}

fn main() {
    let arguments = Arguments::parse();
    let cores = std::thread::available_parallelism().unwrap().get();
    for &engine in &arguments.engine {
        let flags = format!(
            "--set host.acu=16 --set acu.cpu=0.25 --set harvest.notice=1s --set harvest.step={}",
            arguments.step
        );
        let fleet = Fleet::lending(&flags).expect("this machine cannot lend");
        let database = fleet.api.running_with("bench", engine, json!({"min_acu": MAX_ACU, "max_acu": MAX_ACU}));
        output_of(&mut database.sysbench(fleet.scratch(), &format!("{} prepare", burst::LOAD)));
        fleet.api.change(&database, json!({"min_acu": MIN_ACU}));
        let rig = Rig { group: fleet.engine(&database).cgroup(), engine: fleet.engine(&database), fleet, database };
        let (arms, evictions) = measure(&rig, &arguments);
        println!("\n## {engine}, {cores} cores, {} bursts in each arm, {evictions} evictions\n", arguments.bursts);
        report(&rig, &arms);
    }
}

fn measure(rig: &Rig, arguments: &Arguments) -> ([Arm; 2], usize) {
    let (Rig { fleet, .. }, length) = (rig, Duration::from_secs(arguments.burst_seconds));
    let (mut arms, mut is_running) = (<[Arm; 2]>::default(), false);
    Arm::default().add_cycle(rig, length);
    for arm in [0, 1, 1, 0].into_iter().cycle().take(2 * arguments.bursts as usize) {
        let has_batch = arm == 1 && !arguments.placebo;
        match (std::mem::replace(&mut is_running, has_batch), has_batch) {
            (false, true) => BANDS.into_iter().for_each(|band| {
                fleet.submit(band, WORK, json!({"band": band, "tasks": TASKS, "cpu": 0.05, "memory": "256MiB"}));
            }),
            (true, false) => fleet.assert_jobs_leave_nothing(),
            _ => {}
        }
        let host = || fleet.api.get("/v1/hosts/host-1");
        within(FILL_DEADLINE, "the host to be full", host, |host| !has_batch || is_full(fleet, host));
        arms[arm].add_cycle(rig, length);
    }
    (arms, fleet.api.fleet_events("task_evicted").len())
}

/// A burst must find all that `batch` can have in use, and `best-effort` in the room that the database grows into.
fn is_full(fleet: &Fleet, host: &serde_json::Value) -> bool {
    let mib = |of: &str, band: &str| host["lending"][of][band]["memory"].as_u64().unwrap() >> 20;
    let lent = mib("lent", "batch") + mib("lent", "best_effort");
    // A task may be evicted while it is looked at.
    let filled = BANDS.iter().flat_map(|band| fleet.shells(band)).filter(|it| {
        Group::of_process(it.0).and_then(|group| group.held_memory()).is_ok_and(|held| held.0 >= 224 << 20)
    });
    mib("lent", "batch") == mib("lendable", "batch") && lent >= LEAST_LENT_MIB && filled.count() as u64 * 256 >= lent
}

fn report(rig: &Rig, [alone, shared]: &[Arm; 2]) {
    let verdict = |is_met| if is_met { "met" } else { "**missed**" };
    println!("| figure | alone | with batch work | ratio | 90% interval | target |\n|---|---|---|---|---|---|");
    let (without, with) = (alone.cpu_use(), shared.cpu_use());
    println!("| host CPU use | {without:.0}% | {with:.0}% | | | 85%: {} |", verdict(with >= 85.0));
    type Figure = fn(&Burst) -> f64;
    let figures: [(_, Figure, _); 3] = [
        ("transactions a second", |it| it.per_second, 0.95..f64::MAX),
        ("p99 latency, ms", |it| it.p99_ms, 0.0..1.1),
        ("time to capacity, ms", |it| it.to_capacity_ms, 0.0..1.1),
    ];
    for (name, figure, target) in figures {
        let [without, with] = [alone, shared].map(|arm| Vec::from_iter(arm.bursts.iter().map(figure)));
        let [low, high] = ratio::interval(&with, &without);
        let [without, with] = [without, with].map(median::median);
        let (ratio, bound) = (with / without, if target.start > 0.0 { target.start } else { target.end });
        let verdict = verdict(target.contains(&ratio));
        println!("| {name} | {without:.1} | {with:.1} | {ratio:.3} | {low:.2} to {high:.2} | {bound}: {verdict} |");
    }
    let is_unharmed = rig.engine.is_alive() && rig.group.out_of_memory_kills().is_ok_and(|kills| kills == 0);
    println!("| databases killed | | {} | | | 0: {} |", u8::from(!is_unharmed), verdict(is_unharmed));
    assert!(is_unharmed);
}
