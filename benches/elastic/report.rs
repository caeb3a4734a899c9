//! The comparison, as ratios to static-max and to the ideal in the same run.

use std::time::Duration;

use comfy_table::{Table, presets};
use tidepool_model::{Bytes, Resource};

use crate::baselines::Policy;
use crate::median::median;
use crate::rig::{ACU, RANGE, SHRINK_AFTER};
use crate::schedule::{Back, Run};

/// The least that MariaDB has been seen to need beside its cache under load. PostgreSQL is held to the same.
const ENGINE_OVERHEAD: Bytes = Bytes::mib(75);
const PHASES: [&str; 4] = ["CPU step", "1 GiB hot", "100 MiB hot", "bursts"];

/// For each second: the larger of the CPU that static-max used, and the known hot set with the engine's overhead.
pub fn ideal(static_max: &Run) -> Vec<f64> {
    let ideal_at = |(at, cores): (usize, f64)| {
        let stretch = static_max
            .stretches
            .iter()
            .find(|it| (it.from_second..it.from_second + it.outcome.per_second.len()).contains(&at));
        let memory = stretch.map_or(Bytes::ZERO, |stretch| stretch.hot) + ENGINE_OVERHEAD;
        RANGE
            .capacity_for(ACU.acu_for(Resource::Cpu, cores).max(ACU.acu_for(Resource::Memory, memory.as_f64())))
            .as_f64()
    };
    static_max.seconds.iter().map(|second| second.cores).enumerate().map(ideal_at).collect()
}

fn transactions(run: &Run) -> f64 {
    run.stretches.iter().map(|stretch| stretch.outcome.transactions).sum()
}

/// The ideal, with each size kept for `scaling.shrink_after`: the least that a policy which waits so long can bill.
fn ideal_held(static_max: &Run) -> f64 {
    let (ideal, window) = (ideal(static_max), usize::try_from(SHRINK_AFTER.as_secs()).unwrap());
    (0..ideal.len()).map(|at| ideal[at.saturating_sub(window)..=at].iter().copied().fold(0.0, f64::max)).sum()
}

/// One pass on its own, which shows the noise between passes and where the ACU-seconds went.
pub fn summary(run: &Run, phase: Duration) -> String {
    let phases = run.seconds.chunks_exact(usize::try_from(phase.as_secs()).unwrap());
    let billed: Vec<f64> = phases.map(|phase| phase.iter().map(|second| second.capacity.as_f64()).sum()).collect();
    let (name, done) = (run.policy.name(), transactions(run));
    let Back { memory, capacity } = run.after_scan;
    format!(
        "{name}: {done:.0} transactions, {:.0} ACU-seconds; by phase {billed:.0?}; back after scan {memory:.1?}, {capacity:.1?}",
        run.acu_seconds
    )
}

pub fn print(runs: &[Run]) {
    let of = |policy, figure: &dyn Fn(&Run) -> f64| median(runs.iter().filter(|run| run.policy == policy).map(figure));
    let most = of(Policy::StaticMax, &transactions);
    let least = of(Policy::StaticMax, &|run| ideal(run).iter().sum());
    let full_rate = of(Policy::StaticMax, &|run| median(run.stretches[0].outcome.per_second.iter().copied()));
    let reached = |run: &Run| run.ramp.seconds_to_ninety_percent_of(full_rate);
    let seconds = |time: Option<Duration>| time.map_or(f64::INFINITY, |time| time.as_secs_f64());
    let p99 = |run: &Run, phase| {
        run.stretches.iter().filter(|it| it.phase == phase).map(|it| it.outcome.p99_ms).fold(0.0, f64::max)
    };

    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "policy",
        "transactions",
        "ACU-seconds",
        "per ACU-second",
        "to 90% (s)",
        "read again, at worst",
        "back after scan (s): memory, capacity",
        &format!("p99 (ms): {}", PHASES.join(", ")),
    ]);
    let policies = [Policy::Tidepool, Policy::StaticMax, Policy::StaticMin, Policy::Neon, Policy::Vpa];
    for policy in policies.into_iter().filter(|policy| runs.iter().any(|run| run.policy == *policy)) {
        let (done, billed) = (of(policy, &transactions), of(policy, &|run| run.acu_seconds));
        table.add_row([
            policy.name().to_owned(),
            format!("{done:.0} ({:.1}%)", done / most * 100.0),
            format!("{billed:.0} ({:.2}x ideal)", billed / least),
            format!("{:.0}", done / billed),
            format!("{:.2}", of(policy, &reached)),
            format!(
                "{:.1}%",
                runs.iter().filter(|run| run.policy == policy).map(|run| run.read_again).fold(0.0, f64::max) * 100.0
            ),
            format!(
                "{:.1}, {:.1}",
                of(policy, &|run| seconds(run.after_scan.memory)),
                of(policy, &|run| seconds(run.after_scan.capacity))
            ),
            PHASES.map(|phase| format!("{:.0}", of(policy, &|run| p99(run, phase)))).join(", "),
        ]);
    }
    println!("{table}");
    println!(
        "The ideal is {least:.0} ACU-seconds, and {:.2}x that with each size held for the shrink window.",
        of(Policy::StaticMax, &ideal_held) / least
    );
}
