//! Instances move between hosts.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::Bytes;

use crate::support::*;

#[test]
fn a_hot_host_is_relieved_unasked_and_no_acknowledged_row_is_lost() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4");
    let clusters = fleet.api.together_on_first_host(|| ["shop", "blog"].map(|name| fleet.api.running(name, 0.5, 2.0)));
    let writers = clusters.each_ref().map(Writer::start);
    let _loads = clusters.each_ref().map(Load::cpu);

    let moved = fleet.api.wait_for_move();
    assert_eq!(
        (&moved["phase"], &moved["from"], &moved["to"]),
        (&json!("completed"), &json!("host-1"), &json!("host-2"))
    );
    let reason = moved["reason"].as_str().unwrap();
    assert!(reason.starts_with("host-1 is hot") || reason.starts_with("host-1 is filling"), "{reason}");
    assert_eq!(moved["decision"]["policy"], "tidepool");
    assert_eq!(moved["decision"]["instances"]["ranked"][0]["id"], moved["instance"]);
    for cluster in &clusters {
        fleet.api.wait_for_capacity(cluster, 2.0);
    }
    let cool = |hosts: &Vec<Value>| hosts.iter().all(|host| host["reserved_acu"] == 2 && host["temperature"] == "cool");
    until("both hosts to be cool", || fleet.api.items("/v1/hosts"), cool);
    writers.into_iter().for_each(Writer::assert_nothing_lost);
    assert_eq!(fleet.api.items("/v1/migrations").len(), 1);
}

#[test]
fn an_instance_without_connections_is_the_one_that_moves() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4");
    let (busy, idle) =
        fleet.api.together_on_first_host(|| (fleet.api.running("busy", 2.0, 3.0), fleet.api.running("idle", 1.0, 1.0)));
    let mut session = busy.connect().begin_work();
    fleet.api.wait_for_instance(&busy, "its connection to show", |instance| instance["connections"] == 1);

    fleet.api.change(&busy, json!({"min_acu": 3}));
    let moved = fleet.api.wait_for_move();
    assert_eq!(moved["instance"], idle.instance);
    // The busy one is ruled out if the host is seen before it is hot, and else is only ranked lower.
    let choice = &moved["decision"]["instances"];
    assert_eq!(choice["ranked"][0]["meets"], json!(["no connections to break"]));
    let has_connected = choice["filtered"].as_array().unwrap().iter().any(|it| it["rule"] == "connected");
    assert!(has_connected || choice["ranked"][1]["id"] == busy.instance, "{choice}");
    session.assert_work_goes_on();
}

#[test]
fn a_move_holds_new_connections_and_loads_the_hot_pages_again() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4");
    let shop = fleet.api.running("shop", 2.0, 2.0);
    shop.fill(Bytes::mib(100));
    let old_engine = fleet.engine(&shop);

    assert_eq!(fleet.api.migrate(&shop, json!({"host": "host-2"})).status, 202);
    eventually("the old engine to end", || !old_engine.is_alive());
    let mut session = shop.connect();
    until("the hot pages", || session.counter("Innodb_buffer_pool_bytes_data"), |bytes| *bytes > 100 << 20);

    assert_eq!(fleet.api.wait_for_move()["phase"], "completed");
    let why = fleet.api.explain(&shop)["why_this_host"].take();
    assert_mentions(why, "It moved here from host-1. An operator asked for it.");
    until("the source to be freed", || fleet.api.get("/v1/hosts/host-1"), |host| host["reserved_acu"] == 0);
    fleet.api.migrate(&shop, json!({"host": "host-2"})).refused(409, "no_destination", "there already");
    fleet.api.migrate(&shop, json!({"host": "host-9"})).refused(422, "invalid_field", "no host host-9");
}

#[test]
fn a_drain_empties_a_host_of_all_that_has_not_opted_out() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4");
    let [shop, bank] =
        fleet.api.together_on_first_host(|| ["shop", "bank"].map(|name| fleet.api.running(name, 0.5, 1.0)));
    fleet.api.change(&bank, json!({"allow_disruptive_moves": false}));
    let mut session = bank.connect().begin_work();

    assert_eq!(fleet.api.call("POST /v1/hosts/host-1/drain", json!({})).ok()["state"], "draining");
    assert_eq!(fleet.api.wait_for_move()["instance"], shop.instance);
    let host = until("the verdict", || fleet.api.get("/v1/hosts/host-1"), |host| !host["stuck"].is_null());
    assert_mentions(&host["stuck"]["reason"], "opted out of disruptive moves (1)");
    fleet.api.migrate(&bank, json!({})).refused(409, "opted_out", "force");
    session.assert_work_goes_on();

    fleet.api.migrate(&bank, json!({"force": true})).ok();
    until("the drain to end", || fleet.api.get("/v1/hosts/host-1"), |host| host["state"] == "drained");
    assert_eq!(bank.connect().one::<u8>("SELECT COUNT(*) FROM unfinished"), 0);
}

#[test]
fn a_destination_that_cannot_see_the_volume_leaves_the_source_running() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 1.0);
    let mut session = shop.connect().begin_work();
    let _stray = fleet.site().host("stray", "--set host.storage_domain=local");

    fleet.api.migrate(&shop, json!({})).ok();
    let cancelled = fleet.api.wait_for_move();
    assert_eq!(cancelled["phase"], "cancelled");
    assert_mentions(&cancelled["error"], "cannot see the instance's volume");
    session.assert_work_goes_on();
}

#[test]
fn a_source_runs_again_while_the_fleet_manager_is_lost_before_the_point_of_no_return() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4 --set moves.session_grace=60s");
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let (writer, session, first_engine) = (Writer::start(&shop), shop.connect(), fleet.engine(&shop));
    fleet.api.migrate(&shop, json!({})).ok();
    let log = || std::fs::read_to_string(fleet.dir.join("logs/host-1.log")).unwrap();
    until("the source to begin stopping", log, |log| log.contains("stopping"));

    fleet.begin_outage("fleet-manager");
    drop(session);
    eventually("the engine to stop", || !first_engine.is_alive());
    writer.wait_for_more();

    fleet.end_outage();
    assert_eq!(fleet.api.wait_for_move()["phase"], "completed");
    writer.assert_nothing_lost();
}

/// Kills a part once the move has reached a phase. Whatever the move comes to, it must end with one engine, no row
/// lost and no room leaked.
fn crash_during_a_move(part: &str, phase: &str) {
    let fleet = Fleet::start("--hosts 2 --host-acu 4");
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let writer = Writer::start(&shop);
    // An open session makes the source wait out its grace, which keeps the move in `stopping` for a second.
    let _session = shop.connect();
    let victim = match part {
        "engine" => fleet.engine(&shop),
        "instance-manager" => fleet.instance_manager(&shop),
        part => fleet.part(part),
    };
    // A stopped destination keeps the move in `reserving`.
    let destination = fleet.part("host-agent host-2");
    destination.signal(if phase == "reserving" { Signal::SIGSTOP } else { Signal::SIGCONT });

    fleet.api.migrate(&shop, json!({})).ok();
    let phases = ["reserving", "stopping", "starting", "completed"];
    let rank = |phase: &Value| phases.iter().position(|known| phase == known).unwrap();
    until(phase, || fleet.api.items("/v1/migrations").remove(0), |it| rank(&it["phase"]) >= rank(&json!(phase)));
    for (process, signal) in [(victim, Signal::SIGKILL), (destination, Signal::SIGCONT)] {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(process.0), signal).ok();
    }

    eventually("the move to end", || {
        assert!(fleet.engines(&shop).len() <= 1, "two engines on one volume");
        !fleet.api.items("/v1/migrations")[0]["ended_at"].is_null()
    });
    fleet.api.wait_for_capacity(&shop, 1.0);
    writer.assert_nothing_lost();
    let reserved =
        || fleet.api.items("/v1/hosts").iter().map(|host| host["reserved_acu"].as_f64().unwrap()).sum::<f64>();
    until("one reservation", reserved, |total| *total == 1.0);
}

#[test]
fn a_move_survives_a_crash_of_its_source_agent() {
    crash_during_a_move("host-agent host-1", "stopping");
}

#[test]
#[ignore = "a long matrix"]
fn a_move_survives_a_crash_of_any_part_in_any_phase() {
    for part in ["fleet-manager", "host-agent host-1", "host-agent host-2", "gateway", "instance-manager", "engine"] {
        for phase in ["reserving", "stopping", "starting"] {
            println!("killing {part} in {phase}");
            crash_during_a_move(part, phase);
        }
    }
}
