//! `make bench-elastic`. docs/benchmarks.md has the method.

mod baselines;
mod chart;
mod extras;
#[path = "../shared/median.rs"]
mod median;
mod ramp;
mod report;
mod rig;
mod schedule;
#[path = "../../tests/e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod switchover;
mod sysbench;

use std::cell::LazyCell;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use tidepool_model::{Bytes, EngineKind};

use self::baselines::Policy;
use self::rig::{Rig, SMALL_SET};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Schedule,
    Steps,
    Shrinks,
    Steady,
    Wake,
    Gateway,
    Manager,
    Switchover,
}

#[derive(Parser)]
struct Arguments {
    #[arg(long, value_delimiter = ',', default_value = "mariadb,postgres")]
    engine: Vec<EngineKind>,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "switchover,gateway,wake,manager,steps,schedule,steady,shrinks"
    )]
    parts: Vec<Part>,
    /// static-max always runs, since the others are measured against it.
    #[arg(long, value_delimiter = ',', default_value = "tidepool,static-min,neon,vpa")]
    policies: Vec<Policy>,
    /// Of tidepool and static-max, interleaved.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Anything but 60 is only for trying the benchmark itself.
    #[arg(long, default_value_t = 60)]
    phase_seconds: u64,
    /// The table that is scanned. Under 4 it loads sooner, and is not much larger than the largest cache.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(2..=16))]
    table_gib: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Arguments { engine: engines, parts, policies, rounds, phase_seconds, table_gib, .. } = Arguments::parse();
    let phase = Duration::from_secs(phase_seconds);
    let is_scanned = parts.contains(&Part::Schedule) || parts.contains(&Part::Shrinks);
    let table = if is_scanned { Bytes::gib(table_gib) } else { SMALL_SET };
    for engine in engines {
        println!("## {engine}");
        // It has a fleet of its own, and both cores.
        if parts.contains(&Part::Switchover) {
            switchover::waits(engine);
        }
        let rig = LazyCell::new(|| Rig::start(engine, table));
        for part in &parts {
            match part {
                Part::Gateway => extras::gateway(&rig, phase / 12),
                Part::Wake => extras::wake(&rig),
                Part::Manager => extras::manager(&rig, phase / 3),
                Part::Steps => ramp::steps(&rig),
                Part::Shrinks => extras::shrinks(&rig, phase * 4),
                Part::Steady => extras::steady(&rig, phase),
                Part::Schedule => compare(&rig, &policies, rounds, phase),
                Part::Switchover => {}
            }
        }
    }
}

fn compare(rig: &Rig, policies: &[Policy], rounds: usize, phase: Duration) {
    let full_rate = schedule::full_rate(rig);
    let mut runs = Vec::new();
    for round in 0..rounds {
        let due = policies
            .iter()
            .filter(|policy| **policy != Policy::StaticMax && (round == 0 || **policy == Policy::Tidepool));
        for &policy in [Policy::StaticMax].iter().chain(due) {
            let run = schedule::run(rig, policy, phase, full_rate, runs.first());
            println!("round {} of {rounds}, {}", round + 1, report::summary(&run, phase));
            runs.push(run);
        }
    }
    report::print(&runs);
    let path = format!("{}/elastic-{}.svg", env!("CARGO_TARGET_TMPDIR"), rig.database.engine);
    chart::draw(&runs, &path).unwrap();
    println!("The chart is {path}");
}
