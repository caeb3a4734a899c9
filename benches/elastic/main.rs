//! `make bench-elastic`. docs/benchmarks.md has the method.

mod baselines;
mod chart;
mod extras;
mod ramp;
mod report;
mod rig;
mod schedule;
#[path = "../../tests/e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod sysbench;

use std::time::Duration;

use clap::{Parser, ValueEnum};

use self::baselines::Policy;
use self::rig::Rig;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Schedule,
    Steps,
    Shrinks,
    Steady,
    Wake,
    Gateway,
    Manager,
}

#[derive(Parser)]
struct Arguments {
    #[arg(long, value_delimiter = ',', default_value = "gateway,wake,manager,steps,schedule,steady,shrinks")]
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
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Arguments { parts, policies, rounds, phase_seconds, .. } = Arguments::parse();
    let phase = Duration::from_secs(phase_seconds);
    let rig = Rig::start(parts.contains(&Part::Schedule) || parts.contains(&Part::Shrinks));
    for part in parts {
        match part {
            Part::Gateway => extras::gateway(&rig, phase / 12),
            Part::Wake => extras::wake(&rig),
            Part::Manager => extras::manager(&rig, phase / 3),
            Part::Steps => ramp::steps(&rig),
            Part::Shrinks => extras::shrinks(&rig, phase * 4),
            Part::Steady => extras::steady(&rig, phase),
            Part::Schedule => compare(&rig, &policies, rounds, phase),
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
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/elastic.svg");
    chart::draw(&runs, path).unwrap();
    println!("The chart is {path}");
}
