//! Parts are killed, and the databases carry on.

use serde_json::{Value, json};
use tidepool_model::{Bytes, Timestamp};
use tidepool_platform::now;

use crate::support::*;

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn without_the_fleet_manager_connections_resizing_and_metering_go_on() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8");
    let shop = fleet.api.running("shop", 0.5, 2.0);
    let mut session = shop.connect().begin_work();
    fleet.api.wait_for_capacity(&shop, 0.5);

    fleet.begin_outage("fleet-manager");
    let outage_began = now();
    let load = Load::cpu(&shop);
    until("the pool to grow", || session.buffer_pool(), |pool| *pool > Bytes::mib(768));
    let seen_large = now();
    drop(load);
    until("the pool to shrink", || session.buffer_pool(), |pool| *pool < Bytes::mib(200));
    session.assert_work_goes_on();

    // The others can even restart without it, and a new engine is found on its new port.
    fleet.engine(&shop).kill();
    assert_eq!(shop.connect().one::<u8>("SELECT COUNT(*) FROM unfinished"), 0);
    let outage_ended = now();
    assert_eq!(Api::send(fleet.api.request("GET /healthz")).status, 0);
    fleet.end_outage();

    let path = format!("/v1/clusters/shop/usage?from={outage_began}&to={outage_ended}");
    let complete =
        |usage: &Value| usage["items"].as_array().unwrap().last().is_some_and(|last| last["to"] == usage["to"]);
    let usage = until("the journal to be taken in", || fleet.api.get(&path), complete);
    let spans = usage["items"].as_array().unwrap();
    let at_peak =
        spans.iter().find(|span| time(&span["from"]) <= seen_large && seen_large < time(&span["to"])).unwrap();
    assert_eq!((&spans[0]["capacity_acu"], &at_peak["capacity_acu"]), (&json!(0.5), &json!(2)));
    // Unbroken but for the one restart of the engine, and never overlapping.
    let gaps: Vec<_> = spans
        .windows(2)
        .map(|pair| time(&pair[1]["from"]).0 - time(&pair[0]["to"]).0)
        .filter(|gap| *gap != 0)
        .collect();
    assert!(time(&spans[0]["from"]) == outage_began && gaps.len() == 1 && gaps[0] > 0, "{spans:#?}");
    let seconds = |span: &Value| time(&span["to"]).since(time(&span["from"])).as_secs_f64();
    let sum: f64 = spans.iter().map(|span| seconds(span) * span["capacity_acu"].as_f64().unwrap()).sum();
    assert!((usage["acu_hours"].as_f64().unwrap() * 3600.0 - sum).abs() < 1e-6, "{usage}");

    // A restarted agent sends its journal again, and none of it counts twice.
    fleet.part("host-agent").kill();
    let resent_after = now();
    let latest = || fleet.api.items("/v1/clusters/shop/usage").pop().unwrap();
    until("the new agent to report", latest, |span| time(&span["to"]) > resent_after);
    assert_eq!(fleet.api.get(&path), usage);
    assert_eq!(fleet.api.events(&shop, "engine_failed").len(), 1);
}

#[test]
fn a_restarted_agent_adopts_its_instances_with_their_reservations() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8 --set fleet.silent_after=3s");
    let shop = fleet.api.running("shop", 0.5, 3.0);
    let (mut session, load) = (shop.connect().begin_work(), Load::cpu(&shop));
    fleet.api.wait_for_capacity(&shop, 3.0);
    let never_used = fleet.api.running("blog", 0.5, 1.0);
    let processes = || (fleet.engine(&shop), fleet.instance_manager(&shop));
    let before = processes();

    fleet.begin_outage("host-agent");
    fleet.api.wait_for_instance(&shop, "its host's silence to show", |instance| instance["state"] == "unknown");
    assert_eq!(fleet.api.get("/v1/hosts/host-1")["state"], "suspect");
    session.assert_work_goes_on();
    assert_eq!([&shop, &never_used].map(|database| database.connect().one::<u8>("SELECT 1")), [1, 1]);

    fleet.end_outage();
    fleet.api.wait_for_capacity(&shop, 3.0);
    assert_eq!((processes(), load.errors()), (before, 0));
    drop(load);
    fleet.api.wait_for_capacity(&shop, 0.5);
    session.assert_work_goes_on();
}

#[test]
fn the_gateway_and_the_agent_restart_while_the_fleet_manager_is_away() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 2.0);
    // Stopped, it is never restarted and never answers.
    fleet.part("fleet-manager").signal(nix::sys::signal::Signal::SIGSTOP);
    fleet.part("gateway").kill();
    fleet.part("host-agent").kill();

    eventually("the endpoint to serve again", || shop.try_connect().is_ok());
    let _load = Load::cpu(&shop);
    until("the pool to grow", || shop.connect().buffer_pool(), |pool| *pool > Bytes::mib(768));
    fleet.part("fleet-manager").signal(nix::sys::signal::Signal::SIGCONT);
}

#[test]
fn a_killed_instance_manager_is_replaced_and_its_engine_runs_on() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 2.0);
    let mut session = shop.connect().begin_work();
    // More sessions than the lowered maximum allows, which must not lock the next manager out.
    fleet.api.change(&shop, json!({"max_acu": 3}));
    until("the limit to rise", || shop.connect().one::<u32>("SELECT @@max_user_connections"), |limit| *limit == 192);
    let crowd: Vec<_> = (0..170).map(|_| shop.connect()).collect();
    fleet.api.change(&shop, json!({"max_acu": 2}));
    eventually("the limit to fall", || shop.try_connect().is_err());

    fleet.instance_manager(&shop).kill();
    fleet.api.change(&shop, json!({"min_acu": 2}));
    until("the pool to grow", || session.buffer_pool(), |pool| *pool > Bytes::mib(768));
    fleet.api.change(&shop, json!({"min_acu": 0.5, "max_acu": 1}));
    until("the pool to shrink", || session.buffer_pool(), |pool| *pool < Bytes::mib(400));
    drop(crowd);
    fleet.api.wait_for_capacity(&shop, 0.5);
    session.assert_work_goes_on();
    assert_eq!(fleet.api.events(&shop, "manager_restarted").len(), 1);
}

#[test]
fn a_hung_instance_manager_is_replaced_by_a_new_agent() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 2.0);
    let (mut session, hung) = (shop.connect().begin_work(), fleet.instance_manager(&shop));
    hung.signal(nix::sys::signal::Signal::SIGSTOP);
    fleet.part("host-agent").kill();

    eventually("it to be ended", || !hung.is_alive());
    shop.connect();
    session.assert_work_goes_on();
}

#[test]
fn a_crashing_engine_is_restarted_with_back_off_and_loses_no_commit() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let writer = Writer::start(&shop);
    for _ in 0..3 {
        fleet.engine(&shop).kill();
        writer.wait_for_more();
    }
    writer.assert_nothing_lost();

    let failures = until("the events", || fleet.api.events(&shop, "engine_failed"), |events| events.len() == 3);
    for (failure, pause) in failures.iter().zip(["250ms", "500ms", "1s"]) {
        assert_mentions(&failure["message"], &format!("starts again in {pause}: the engine ended (signal: 9"));
    }
}

#[test]
fn an_agent_does_not_start_an_engine_on_a_volume_of_a_later_epoch() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 1.0, 1.0);
    // An agent that noticed first would end the engine itself.
    fleet.begin_outage("host-agent host-1");
    std::fs::write(fleet.volume(&shop).join("owner.json"), r#"{"format":1,"epoch":7,"host":"elsewhere"}"#).unwrap();
    fleet.engine(&shop).kill();
    fleet.end_outage();

    let refusing = |instance: &Value| instance["reason"].to_string().contains("belongs to elsewhere in epoch 7");
    fleet.api.wait_for_instance(&shop, "the refusal", refusing);
    assert_eq!((fleet.engines(&shop), &fleet.api.cluster(&shop)["status"]), (vec![], &json!("unavailable")));
}
