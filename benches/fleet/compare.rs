//! `tidepool` at its defaults, beside each baseline at the best of its thresholds.

use anyhow::Result;
use tidepool_model::settings::PolicyName;
use tidepool_simulator::{Policy, Setup, Summary};

use crate::print_table;
use crate::scenario::{Scenario, in_parallel};

const OURS: Policy = Policy::Product(PolicyName::Tidepool);
const HEATS: [f64; 13] = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995];
const IMBALANCES: [f64; 4] = [0.05, 0.1, 0.2, 0.3];
/// One move seldom takes a tenth off the imbalance of many hosts, so smaller gains are tried too.
const MARGINS: [f64; 3] = [0.1, 0.02, 0.005];

fn variants(scenario: &Scenario, policy: Policy, hosts: usize) -> Result<Vec<Setup>> {
    let mut usual = scenario.setup(hosts)?;
    usual.policy = policy;
    let with = |threshold, margin| {
        let mut setup = usual.clone();
        (setup.threshold, setup.margin) = (Some(threshold), margin);
        setup
    };
    // Below the share that the fleet's peak takes, a threshold only keeps every host hot.
    let is_reachable = |heat: &f64| heat * hosts as f64 >= 0.9 * scenario.lower_bound as f64 || *heat >= 0.9;
    Ok(match policy {
        OURS | Policy::Static => vec![usual],
        Policy::Proxmox => IMBALANCES.into_iter().flat_map(|it| MARGINS.map(|margin| with(it, margin))).collect(),
        _ => HEATS.into_iter().filter(is_reachable).map(|heat| with(heat, usual.margin)).collect(),
    })
}

/// Of those that serve well, the one with the fewest migrations. If none does, the one with the most in place.
fn best(scenario: &Scenario, policy: Policy, hosts: usize) -> Result<(Setup, Summary)> {
    let setups = variants(scenario, policy, hosts)?;
    let summaries = in_parallel(&setups, |setup| scenario.run(setup))?;
    let fault = |it: &Summary| if it.serves_well() { (0, it.migrations) } else { (1, it.missed_scale_ups.total()) };
    Ok(setups.into_iter().zip(summaries).min_by_key(|(_, summary)| fault(summary)).expect("a policy has a variant"))
}

/// Says whether a baseline that migrates served well.
fn table(scenario: &Scenario, hosts: usize) -> Result<bool> {
    let results = Policy::ALL.into_iter().map(|policy| best(scenario, policy, hosts)).collect::<Result<Vec<_>>>()?;
    let Summary { instances, scale_ups, lower_bound_hosts, .. } = results[0].1;
    println!(
        "\n{:?} on {hosts} hosts: {instances} instances, {scale_ups} scale-ups, lower bound {lower_bound_hosts}",
        scenario.kind
    );
    let row = |(setup, summary): &(Setup, Summary)| {
        let margin = if setup.policy == Policy::Proxmox { format!(", gain {}", setup.margin) } else { String::new() };
        vec![
            format!("`{}`", summary.policy),
            summary.threshold.map_or("-".into(), |threshold| format!("{threshold}{margin}")),
            format!("{:.4}%", summary.in_place_ratio * 100.0),
            format!("{:.4}%", summary.unserved_ratio * 100.0),
            format!("{:.3}", summary.billed_ratio),
            summary.migrations.to_string(),
            if summary.serves_well() { "yes" } else { "no" }.into(),
        ]
    };
    print_table(
        &["policy", "threshold", "in place", "unserved", "billed", "migrations", "serves well"],
        results.iter().map(row),
    );
    let rivals =
        results.iter().filter(|(setup, it)| ![OURS, Policy::Static].contains(&setup.policy) && it.serves_well());
    let rival = rivals.map(|(_, summary)| summary).min_by_key(|summary| summary.migrations);
    if let Some(rival) = rival {
        let ratio = results[0].1.migrations as f64 / rival.migrations as f64;
        println!("\n`tidepool` makes {ratio:.2} times the migrations of `{}`.", rival.policy);
    }
    Ok(rival.is_some())
}

/// Up to the hosts that hold every instance at its maximum.
fn fewest(scenario: &Scenario, policy: Policy) -> Result<Option<usize>> {
    let serves = |hosts| {
        let setups = variants(scenario, policy, hosts)?;
        // The highest thresholds are the quickest to run.
        for pair in setups.rchunks(2) {
            if in_parallel(pair, |setup| scenario.serves_well(setup))?.contains(&true) {
                return anyhow::Ok(true);
            }
        }
        Ok(false)
    };
    let (guess, most) = (u32::try_from(scenario.lower_bound)?, u32::try_from(scenario.at_maximum)?);
    Ok(tidepool_simulator::fewest(guess, most, |hosts| serves(hosts as usize))?.map(|hosts| hosts as usize))
}

pub fn run(scenario: &Scenario, at_usual_size: bool, at_fewest: bool) -> Result<()> {
    let has_rival = !at_usual_size || table(scenario, scenario.usual_hosts())?;
    if !at_fewest {
        return Ok(());
    }
    let found =
        Policy::ALL.into_iter().map(|policy| Ok((policy, fewest(scenario, policy)?))).collect::<Result<Vec<_>>>()?;
    println!("\n{:?}: the fewest hosts that serve well, up to {}", scenario.kind, scenario.at_maximum);
    let row = |(policy, hosts): &(Policy, Option<usize>)| {
        let ratio = hosts.map(|hosts| format!("{hosts} ({:.2}x)", hosts as f64 / scenario.lower_bound as f64));
        vec![format!("`{policy}`"), ratio.unwrap_or("none".into())]
    };
    print_table(&["policy", "hosts, over the lower bound"], found.iter().map(row));
    let rivals = found.iter().filter(|(policy, _)| ![OURS, Policy::Static].contains(policy));
    if let Some(hosts) = rivals.filter_map(|(_, hosts)| *hosts).min().filter(|_| !has_rival) {
        table(scenario, hosts)?;
    }
    Ok(())
}
