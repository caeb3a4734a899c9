//! Scale to zero.

use nix::sys::signal::Signal;
use serde_json::json;
use tidepool_model::Bytes;
use tidepool_platform::now;

use crate::support::*;

fn sleepy(fleet: &Fleet) -> Database {
    let shop = fleet.api.running("shop", 0.0, 2.0);
    fleet.api.change(&shop, json!({"auto_pause_seconds": 5}));
    shop
}

#[track_caller]
fn wait_for_pause(fleet: &Fleet, database: &Database) {
    let instance = fleet.api.wait_for_instance(database, "it to pause", |instance| instance["state"] == "paused");
    assert_eq!([&instance["capacity_acu"], &instance["reserved_acu"]], [0, 0]);
    assert_eq!((fleet.engines(database), &fleet.api.cluster(database)["status"]), (vec![], &json!("available")));
}

#[test]
fn an_unused_instance_pauses_bills_nothing_and_wakes_once_for_a_hundred_connections() {
    let mut fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = sleepy(&fleet);
    let mut session = shop.connect().begin_work();
    shop.fill(Bytes::mib(20));
    // The other pauses, which shows that enough time has passed.
    let other = fleet.api.running("other", 0.0, 1.0);
    fleet.api.change(&other, json!({"auto_pause_seconds": 6}));
    wait_for_pause(&fleet, &other);
    assert_mentions(&fleet.api.explain(&shop)["why_not_paused"], "1 connection is open");
    session.assert_work_goes_on();

    drop(session);
    wait_for_pause(&fleet, &shop);
    let paused_at = now();
    fleet.stop(Signal::SIGTERM);
    fleet.start_again("");
    for command in ["metrics", "cluster show shop", "cluster events shop", "instance explain shop"] {
        fleet.command_text(command);
    }
    wait_for_pause(&fleet, &shop);
    assert_eq!(fleet.api.get(&format!("/v1/clusters/shop/usage?from={paused_at}"))["acu_hours"], 0.0);

    let mut sessions: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..100).map(|_| scope.spawn(|| shop.connect())).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });
    until("the hot pages", || sessions[0].counter("Innodb_buffer_pool_bytes_data"), |bytes| *bytes > 20 << 20);
    fleet.api.wait_for_instance(&shop, "it to run", |instance| instance["state"] == "running");
    let [woken] = &fleet.api.events(&shop, "instance_woken")[..] else { panic!("not one wake") };
    assert_mentions(&woken["message"], "a connection came from 127.0.0.1:");

    fleet.api.change(&other, json!({"min_acu": 1}));
    fleet.api.wait_for_capacity(&other, 1.0);
    assert_mentions(&fleet.api.events(&other, "instance_woken")[0]["message"], "min_acu was raised");
}

#[test]
fn a_connection_that_races_a_pause_is_served_without_the_fleet_manager() {
    let fleet = Fleet::start("--hosts 1 --host-acu 2");
    let shop = sleepy(&fleet);
    wait_for_pause(&fleet, &shop);
    // Its neighbour takes all that growth may.
    let neighbour = fleet.api.running("neighbour", 1.0, 2.0);
    fleet.api.change(&neighbour, json!({"min_acu": 2}));
    fleet.api.wait_for_capacity(&neighbour, 1.5);

    fleet.begin_outage("fleet-manager");
    shop.connect().run("CREATE TABLE kept (word TEXT); INSERT INTO kept VALUES ('tide')");
    let log = || std::fs::read_to_string(fleet.dir.join("logs/host-1.log")).unwrap();
    eventually("the second pause to begin", || log().matches("stopping").count() == 2);
    assert_eq!(shop.connect().one::<String>("SELECT word FROM kept"), "tide");
}

#[test]
fn it_wakes_on_another_host_if_its_own_is_full_and_stays_paused_through_a_drain() {
    let fleet = Fleet::start("--hosts 2 --host-acu 2");
    let shop = sleepy(&fleet);
    wait_for_pause(&fleet, &shop);
    fleet.api.call("POST /v1/hosts/host-1/drain", json!({})).ok();
    assert_eq!(fleet.api.wait_for_move()["phase"], "completed");
    wait_for_pause(&fleet, &shop);
    assert!(fleet.api.events(&shop, "instance_woken").is_empty());

    let whale = fleet.api.running("whale", 2.0, 2.0);
    assert_eq!([fleet.api.host_of(&shop), fleet.api.host_of(&whale)], ["host-2"; 2]);
    fleet.api.call("POST /v1/hosts/host-1/uncordon", json!({})).ok();
    shop.connect();
    assert_mentions(&fleet.api.wait_for_move()["reason"], "Its host had no room to start it");
    assert_eq!([fleet.api.host_of(&shop), fleet.api.host_of(&whale)], ["host-1", "host-2"]);
}
