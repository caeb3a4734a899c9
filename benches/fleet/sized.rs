//! The sizing loop, from a fleet of the usual size, and what its limits and the hosts' speed cost.

use anyhow::Result;
use tidepool_simulator::Setup;

use crate::print_table;
use crate::scenario::{HOST, Scenario, in_parallel, settings};

const SEEDS: u64 = 3;
const TIGHT: &str = "fleet_size.swing_room=0 fleet_size.return_after=15m fleet_size.headroom=0.15";
const AT_ONCE: &str = "fleet_size.boot=0s fleet_size.adds_per_hour=10000";

pub fn run(scenario: &Scenario, first_seed: u64) -> Result<()> {
    let defaults = (first_seed..first_seed + SEEDS).map(|seed| ("the defaults", String::new(), seed));
    let others = [
        ("a fixed fleet", "fleet_size.mode=recommend".into()),
        ("`swing_room` 2", "fleet_size.swing_room=2".into()),
        ("tight", TIGHT.into()),
        ("tight, with no boot", format!("{TIGHT} {AT_ONCE}")),
        ("tight, with no boot and ten times the link", format!("{TIGHT} {AT_ONCE} host.move_bandwidth=12.5GB")),
        ("the defaults, on hosts of 1,024 ACU", "host.acu=1024 host.network=4800MiB host.disk=8GiB".into()),
    ];
    let cases: Vec<_> = defaults.chain(others.map(|(name, assignments)| (name, assignments, first_seed))).collect();
    let rows = in_parallel(&cases, |(name, assignments, seed)| {
        let settings =
            settings(&Vec::from_iter(["fleet_size.mode=act"].into_iter().chain(assignments.split_whitespace())))?;
        let size = settings.host.acu.unwrap_or(HOST);
        let mut setup =
            Setup::new(scenario.usual_hosts().div_ceil((size.milli() / HOST.milli()) as usize), &[size], &settings)?;
        setup.seed = *seed;
        let it = scenario.run(&setup)?;
        Ok(vec![
            format!("{name}, seed {seed}"),
            format!("{:.0} ({:.2}x)", it.host_hours, it.host_hours / it.lower_bound_host_hours),
            format!("{:.4}%", it.in_place_ratio * 100.0),
            format!("{:.4}%", it.unserved_ratio * 100.0),
            format!("{:.3}", it.billed_ratio),
            it.migrations.to_string(),
            it.hosts_added.to_string(),
            if it.serves_well() { "yes" } else { "no" }.into(),
        ])
    })?;
    println!("\n{:?} with the sizing loop, from {} hosts", scenario.kind, scenario.usual_hosts());
    print_table(
        &["settings", "host-hours", "in place", "unserved", "billed", "migrations", "hosts added", "serves well"],
        rows,
    );
    Ok(())
}
