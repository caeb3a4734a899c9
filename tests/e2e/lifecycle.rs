//! Fleets stop and start; clusters wait, are deleted, and come back.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn the_next_up_brings_back_the_same_data_at_the_same_endpoints() {
    let mut fleet = Fleet::start("--hosts 2 --host-acu 4");
    assert_eq!(fleet.dir.join("env").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (shop, first_api) = (fleet.api.running("shop", 0.5, 2.0), fleet.api.clone());
    shop.connect().run("CREATE TABLE kept (word TEXT); INSERT INTO kept VALUES ('tide')");
    let _open_transaction = shop.connect().begin_work();
    let group = fleet.engine(&shop).cgroup();
    let own_groups = group.directories().into_iter().filter(|dir| dir.ends_with("engine"));
    let own_groups: Vec<_> = own_groups.map(|dir| dir.parent().unwrap()).collect();
    assert_eq!(own_groups.is_empty(), fleet.api.instance(&shop)["bounds_enforced"] == false);

    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        fleet.stop(signal);
        assert!(!own_groups.iter().any(|dir| dir.exists()) && !fleet.dir.join("env").exists());
        fleet.start_again("");
        assert_eq!((&fleet.api.url, &fleet.api.token), (&first_api.url, &first_api.token));
        assert_eq!(shop.connect().one::<String>("SELECT word FROM kept"), "tide");
    }
    assert_eq!(fleet.api.items("/v1/hosts").iter().map(|host| &host["capacity_acu"]).collect::<Vec<_>>(), [4, 4]);
    assert!(fleet.api.events(&shop, "engine_failed").is_empty());
}

#[test]
fn instances_whose_minimums_outgrew_their_host_all_start_again() {
    let mut fleet = Fleet::start("--hosts 1 --host-acu 2");
    let clusters = ["shop", "blog"].map(|name| fleet.api.running(name, 0.5, 8.0));
    for cluster in &clusters {
        fleet.api.change(cluster, json!({"min_acu": 6}));
    }
    until("the host to fill", || fleet.api.get("/v1/hosts/host-1"), |host| host["reserved_acu"] == 2);
    fleet.stop(Signal::SIGTERM);
    fleet.start_again("");
    for cluster in &clusters {
        cluster.connect();
    }
    assert_eq!(fleet.api.get("/v1/hosts/host-1")["heat"], 1.0);
}

#[test]
fn nothing_outlives_up_even_if_it_is_killed_or_its_agent_is_down() {
    let mut fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 2.0);
    fleet.begin_outage("host-agent");
    fleet.stop(Signal::SIGTERM);

    fleet.start_again("");
    shop.connect();
    fleet.up.end(Signal::SIGKILL);
    until("every process to end", || Pid::all_under(&fleet.dir), Vec::is_empty);
}

#[test]
fn what_cannot_be_placed_stays_pending_says_why_and_starts_when_it_can() {
    let fleet = Fleet::start("--hosts 2 --host-acu 2");
    assert_eq!(fleet.api.call("POST /v1/hosts/host-2/cordon", json!({})).ok()["state"], "cordoned");
    let _first = fleet.api.running("first", 1.5, 1.5);
    let second = fleet.api.create("second", 1.5, 1.5);

    let explanation = until("a verdict", || fleet.api.explain(&second), |it| !it["decision"].is_null());
    assert_eq!(explanation["instance"]["state"], "pending");
    assert_mentions(&explanation["why_pending"], "cordoned or draining (1); too little unreserved capacity (1)");
    assert_eq!(fleet.api.cluster(&second)["status"], "creating");

    fleet.api.call("POST /v1/hosts/host-2/uncordon", json!({})).ok();
    second.connect();
    until("it to be available", || fleet.api.cluster(&second), |cluster| cluster["status"] == "available");
    assert_eq!(
        (fleet.api.host_of(&second).as_str(), fleet.api.events(&second, "instance_pending").len()),
        ("host-2", 1)
    );
}

#[test]
fn a_deleted_cluster_can_be_restored_until_its_volume_is_removed() {
    let mut fleet = Fleet::start("--hosts 2 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 2.0);
    shop.connect().run("CREATE TABLE kept (word TEXT); INSERT INTO kept VALUES ('tide')");
    let restore = |api: &Api, request| api.call(&format!("POST /v1/clusters/{}/restore", shop.id), request);
    fleet.api.change(&shop, json!({"deletion_protection": true}));
    fleet.api.call("DELETE /v1/clusters/shop", json!({})).refused(409, "deletion_protected", "deletion_protection");
    fleet.api.change(&shop, json!({"deletion_protection": false}));
    restore(&fleet.api, json!({})).refused(409, "not_deleted", "shop");

    assert_eq!(fleet.api.call("DELETE /v1/clusters/shop", json!({})).ok()["status"], "deleted");
    fleet.api.fetch("/v1/clusters/shop").refused(404, "not_found", "shop");
    fleet.api.wait_for_instance(&shop, "it to stop", |instance| instance["state"] == "stopped");
    assert!(fleet.engines(&shop).is_empty() && shop.try_connect().is_err());
    assert_eq!(fleet.api.items("/v1/clusters?deleted=true")[0]["id"], shop.id);

    let successor = fleet.api.running("SHOP", 0.5, 1.0);
    assert!(successor.id != shop.id && successor.port != shop.port);
    restore(&fleet.api, json!({})).refused(409, "name_taken", "SHOP");
    assert_eq!(restore(&fleet.api, json!({"name": "old-shop"})).ok()["name"], "old-shop");
    assert_eq!(shop.connect().one::<String>("SELECT word FROM kept"), "tide");

    fleet.stop(Signal::SIGTERM);
    fleet.start_again("--set retention.deleted_volumes=1s --set fleet.interval=300ms");
    fleet.api.call("DELETE /v1/clusters/old-shop", json!({})).ok();
    eventually("the purge", || !fleet.api.events(&shop, "cluster_purged").is_empty());
    assert!(!fleet.volume(&shop).exists() && fleet.volume(&successor).exists());
    restore(&fleet.api, json!({})).refused(410, "volume_gone", "set time");
    assert!(fleet.api.get(&format!("/v1/clusters/{}/usage", shop.id))["acu_hours"].as_f64() > Some(0.0));
}
