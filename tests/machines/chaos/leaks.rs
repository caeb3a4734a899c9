//! What clusters take, all of which must be given back once they are deleted.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::operator::Operator;
use super::watch::arguments;
use crate::rig::*;
use crate::support::*;

fn names_in(dir: &Path) -> Vec<String> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path().display().to_string()).collect()
}

/// By kind, all that a fleet without clusters would not have.
fn census(rig: &Rig, operator: &Operator) -> BTreeMap<&'static str, Vec<String>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let mut add = |kind, things: Vec<String>| found.entry(kind).or_default().extend(things);
    add("volumes", names_in(&rig.storage().join("volumes")));
    for (machines, service, own_ports) in [
        ("managers", MANAGER, vec!["7400"]),
        ("hosts", AGENT, vec!["7401"]),
        ("hosts", INSTANCES, vec!["7401"]),
        ("gateways", GATEWAY, vec!["7401", "7402"]),
    ] {
        for machine in rig.all(machines) {
            let (name, main, group) = (machine.name, machine.main(service), machine.group_of(service));
            let others = processes_in(&group).into_iter().filter(|it| *it != main);
            add("processes", others.map(|it| format!("{name}: {:?}", arguments(&it))).collect());
            let groups = subgroups(&group).into_iter().filter(|it| it != "tidepool-parts");
            add("cgroups", groups.map(|it| format!("{name}: {it}")).collect());
            let listening = machine.run("ss --no-header --listening --tcp --numeric");
            let ports = listening.lines().filter_map(|line| line.split_whitespace().nth(3)?.rsplit(':').next());
            add("ports", ports.filter(|it| !own_ports.contains(it)).map(|it| format!("{name}: {it}")).collect());
        }
    }
    for host in rig.all("hosts") {
        add("instance directories", names_in(&host.disk().join("tidepool-host/instances")));
    }
    let hosts = until("the hosts", || operator.items("/v1/hosts"), Result::is_ok).unwrap();
    let holding = hosts.iter().filter(|it| it["reserved_acu"].as_f64() != Some(0.0) || it["instances"] != 0);
    add("reservations", holding.map(ToString::to_string).collect());
    found
}

pub fn delete_clusters_and_find_none(rig: &Rig, operator: &Operator) {
    let before = census(rig, operator);
    assert!(!before.values().any(Vec::is_empty), "the census misses what running clusters have: {before:#?}");
    let delete_all = || {
        let clusters = operator.items("/v1/clusters")?;
        for cluster in &clusters {
            operator.call(&format!("DELETE /v1/clusters/{}", cluster["id"].as_str().unwrap()), None)?;
        }
        Ok::<_, String>(clusters.len())
    };
    until("the clusters to be deleted", delete_all, |left| *left == Ok(0)).unwrap();
    until("nothing to be left", || census(rig, operator), |found| found.values().all(Vec::is_empty));
}
