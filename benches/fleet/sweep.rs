//! Each threshold and weight of `tidepool`, changed on its own.

use std::path::Path;

use anyhow::Result;
use tidepool_policy::Weights;

use crate::print_table;
use crate::scenario::{Kind, Scenario, in_parallel, settings};

const SEEDS: u64 = 3;
const SETTINGS: [&str; 10] = [
    "fleet.hot_threshold=0.85",
    "fleet.hot_threshold=0.95",
    "fleet.critical_threshold=0.95",
    "fleet.critical_threshold=0.98",
    "fleet.critical_threshold=1",
    "scaling.headroom=0.1",
    "moves.per_host=2",
    "moves.per_host=4",
    "moves.cooldown=0s",
    "moves.cooldown=30m",
];

pub fn run(trace: &Path, first_seed: u64) -> Result<()> {
    let prepare = |kind| Scenario::prepare(kind, || Ok(trace), &settings(&[])?, first_seed);
    let scenarios = [prepare(Kind::Small)?, prepare(Kind::Large)?];
    // The scale-ups that waited and the migrations, on each scenario.
    let measure = |weights: Weights, assignments: &[&str]| {
        let runs: Vec<_> =
            (0..SEEDS).flat_map(|seed| scenarios.iter().map(move |it| (it, first_seed + seed))).collect();
        let summaries = in_parallel(&runs, |(scenario, seed)| {
            let mut setup = scenario.setup(scenario.usual_hosts())?;
            (setup.seed, setup.weights, setup.settings) = (*seed, weights, settings(assignments)?);
            scenario.run(&setup)
        })?;
        let means = (0..scenarios.len()).map(|first| {
            let own = || summaries.iter().skip(first).step_by(scenarios.len());
            let waits = own().map(|summary| summary.missed_scale_ups.total()).sum::<u64>() / SEEDS;
            format!("{waits}, {}", own().map(|summary| summary.migrations).sum::<u64>() / SEEDS)
        });
        anyhow::Ok(means.collect::<Vec<_>>().join("; "))
    };
    println!("\nWaits and migrations on small; and on large. The defaults: {}", measure(Weights::default(), &[])?);

    let mut rows = Vec::new();
    for (index, (name, usual)) in Weights::default().each_mut().into_iter().enumerate() {
        let times = |factor: f64| {
            let mut weights = Weights::default();
            *weights.each_mut()[index].1 *= factor;
            measure(weights, &[])
        };
        rows.push(vec![format!("`{name}`"), usual.to_string(), times(0.0)?, times(2.0)?]);
    }
    print_table(&["weight", "is", "at zero", "doubled"], rows);
    let rows = SETTINGS.map(|setting| Ok(vec![format!("`{setting}`"), measure(Weights::default(), &[setting])?]));
    print_table(&["setting", "gives"], rows.into_iter().collect::<Result<Vec<_>>>()?);
    Ok(())
}
