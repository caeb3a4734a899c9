//! Lending by NUMA node: on this machine, and on pure v2 in a guest that has two.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::Bytes;

use crate::rig::*;
use crate::support::*;

/// In the guest, files here take the memory of node 1.
const ON_NODE_1: &str = "/tmp/node-1";

#[test]
fn each_task_is_bound_to_a_node_that_has_room() {
    let Some(mut fleet) = Fleet::lending("--set host.acu=8 --set harvest.reserved_memory=300MiB") else { return };
    let api = &fleet.api;
    let nodes = || api.get("/v1/hosts/host-1")["lending"]["nodes"].as_array().unwrap().clone();
    let script = format!("grep _allowed_list /proc/self/status; echo bound; {STAY}");
    fleet.submit("bound", &script, json!({"tasks": 3, "memory": "300MiB"}));
    let mut used = BTreeSet::new();
    for (index, task) in (0..).zip(api.wait_for_tasks("bound", &["running"; 3])) {
        let node = task["node"].as_u64().unwrap();
        let cpus = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist")).unwrap();
        let expected = format!("Cpus_allowed_list:\t{cpus}Mems_allowed_list:\t{node}\nbound\n");
        assert_eq!(api.wait_for_log("bound", index, "bound"), expected);
        used.insert(node);
    }
    let bytes = |node: &Value, field: &str| Bytes(node[field].as_u64().unwrap());
    assert_eq!(nodes().iter().map(|node| bytes(node, "lent_bytes")).sum::<Bytes>(), Bytes::mib(900));
    println!("nodes used: {used:?}");

    if Path::new(ON_NODE_1).exists() {
        let (mut filler, mut last_seen) = (fs::File::create(Path::new(ON_NODE_1).join("filler")).unwrap(), Value::Null);
        let mut filled_at = Instant::now();
        // A little more for each new report, so that the node never runs out. What is lendable stops at the node's size, so
        // a step may bring no report, and small ones then follow.
        let fill = || {
            let nodes = nodes();
            let (lendable, lent) = (bytes(&nodes[1], "lendable_bytes"), bytes(&nodes[1], "lent_bytes"));
            let is_new = std::mem::replace(&mut last_seen, nodes[1].clone()) != nodes[1];
            if lendable > Bytes::ZERO && (is_new || filled_at.elapsed() > Duration::from_secs(4)) {
                let more = (lendable - lent).times(if is_new { 0.5 } else { 0.0 }) + Bytes::mib(32);
                io::copy(&mut io::repeat(1).take(more.0), &mut filler).unwrap();
                filled_at = Instant::now();
            }
            nodes
        };
        let full = until("node 1 to lend nothing", fill, |nodes| {
            nodes[1]["lendable_bytes"] == 0 && nodes[1]["lent_bytes"] == 0
        });
        assert!(bytes(&full[0], "lendable_bytes") >= Bytes::mib(300));
        let evictions = until("the evictions", || api.fleet_events("task_evicted"), |all| !all.is_empty());
        assert_mentions(&evictions[0]["message"], "NUMA node 1 is short of memory");
        println!("a full node lends nothing");
    }
    fleet.stop(Signal::SIGTERM);
}

#[test]
fn the_same_holds_with_two_nodes_and_a_full_one_lends_nothing() {
    if image().is_none() {
        return;
    }
    let preparation = format!(
        "echo 1 >/sys/devices/system/cpu/cpu1/online; export PATH=$PATH:/volume
        mkdir {ON_NODE_1}; busybox mount -t tmpfs -o mpol=bind:1,size=1G tmpfs {ON_NODE_1}"
    );
    let bubblewrap = tidepool_platform::tool::find("bwrap").expect("bubblewrap is not installed");
    let output = Bare::run_test("each_task_is_bound_to_a_node", Memory::TwoNodes, &preparation, &[&bubblewrap]);
    ["nodes used: {0, 1}", "a full node lends nothing"].into_iter().for_each(|words| assert_mentions(&output, words));
}
