//! The comparison, as ratios to static-max and to the ideal in the same run.

use comfy_table::{Table, presets};
use tidepool_model::{Bytes, Resource};

use crate::baselines::Policy;
use crate::rig::{ACU, RANGE};
use crate::schedule::Run;

/// The least that MariaDB has been seen to need beside its cache under load.
const ENGINE_OVERHEAD: Bytes = Bytes::mib(75);
const PHASES: [&str; 4] = ["CPU step", "1 GiB hot", "100 MiB hot", "bursts"];

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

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

/// Seconds from the end of the scan until capacity is no more than it was before.
fn back_after_scan(run: &Run) -> Option<f64> {
    let (fallen, ended) = (&run.stretches[2], run.scan_ended_second?);
    let before = run.seconds.get(fallen.from_second + fallen.outcome.per_second.len() - 2)?.capacity;
    run.seconds.get(ended..)?.iter().position(|second| second.capacity <= before).map(|seconds| seconds as f64)
}

pub fn print(runs: &[Run]) {
    let of = |policy, figure: &dyn Fn(&Run) -> f64| median(runs.iter().filter(|run| run.policy == policy).map(figure));
    let most = of(Policy::StaticMax, &transactions);
    let least = of(Policy::StaticMax, &|run| ideal(run).iter().sum());
    let full_rate = of(Policy::StaticMax, &|run| median(run.stretches[0].outcome.per_second.iter().copied()));
    let reached =
        |run: &Run| run.ramp.iter().find(|(_, rate)| *rate >= 0.9 * full_rate).map_or(f64::INFINITY, |(at, _)| *at);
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
        "read again",
        "back after scan (s)",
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
            format!("{:.1}%", of(policy, &|run| run.read_again) * 100.0),
            format!("{:.0}", of(policy, &|run| back_after_scan(run).unwrap_or(f64::INFINITY))),
            PHASES.map(|phase| format!("{:.0}", of(policy, &|run| p99(run, phase)))).join(", "),
        ]);
    }
    println!("{table}");
}
