//! Offers to outside schedulers.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

fn register(api: &Api, name: &str, fields: Value) -> Subscription {
    api.call("POST /v1/frameworks", merged(json!({"name": name}), fields)).ok();
    api.subscribe(name)
}

fn answer(api: &Api, offer: &Value, verb: &str, body: Value) -> Reply {
    api.call(&format!("POST /v1/offers/{}/{verb}", offer["id"].as_str().unwrap()), body)
}

fn size(offer: &Value) -> (f64, u64) {
    (offer["cpu"].as_f64().unwrap(), offer["memory"].as_u64().unwrap() >> 20)
}

#[test]
fn a_framework_and_the_queue_share_nine_cpus_and_eighteen_units_three_to_two() {
    // A unit of memory is 64 MiB here, and the host keeps half an ACU.
    let flags = "--set acu.memory=256MiB --set acu.cpu=1.8 --set host.acu=5 --set harvest.offer_life=600s";
    let Some(fleet) = Fleet::lending(flags) else { return };
    let api = &fleet.api;
    api.on_host("host-1", "cordon").ok();
    fleet.submit("lean", STAY, json!({"cpu": 1, "memory": "256MiB", "tasks": 5}));
    let mut events = register(api, "hungry", json!({"least": {"cpu": 3, "memory": "64MiB"}}));
    api.on_host("host-1", "uncordon").ok();
    let offer = events.offer();
    assert_eq!((size(&offer), &offer["host"]), ((6.0, 128), &json!("host-1")));

    let jobs =
        |fields| json!({"jobs": [fleet.script("own", STAY, merged(json!({"cpu": 3, "memory": "64MiB"}), fields))]});
    answer(api, &offer, "accept", jobs(json!({"tasks": 3}))).refused(422, "invalid_field", "the offer has 6 vCPU");
    answer(api, &offer, "accept", jobs(json!({"retries": 3}))).refused(422, "invalid_field", "jobs[0].retries");
    let rival = api.with_token(fleet.command_json("tenant create rival --batch 9,9GiB")["token"].as_str().unwrap());
    answer(&rival, &offer, "accept", jobs(json!({}))).refused(404, "not_found", "no offer");
    assert_eq!(answer(api, &offer, "accept", jobs(json!({"tasks": 2}))).ok()["items"][0]["framework"], "hungry");
    answer(api, &offer, "accept", jobs(json!({}))).refused(404, "not_found", "answered");
    until("an update", || events.next("update"), |it| it["job"] == "own" && it["task"]["state"] == "running");
    api.wait_for_tasks("own", &["running"; 2]);
    api.wait_for_tasks("lean", &["running", "running", "running", "pending", "pending"]);

    fleet.submit("urgent", STAY, json!({"cpu": 9, "priority": 1}));
    until("its eviction", || events.next("update"), |it| it["task"]["state"] == "evicted");
    api.wait_for_tasks("own", &["evicted"; 2]);
    assert_mentions(fleet.command_text("framework delete hungry"), "Removed hungry");
    assert_eq!(events.try_next("none such"), None);
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn an_offer_goes_to_one_at_a_time_and_ends_by_a_decline_by_time_or_by_need() {
    let Some(fleet) = Fleet::lending("--hosts 2 --set harvest.offer_life=8s") else { return };
    let (api, only_second) = (&fleet.api, json!({"hosts": ["host-2"]}));
    let mut first = register(api, "first", only_second.clone());
    let offer = first.offer();
    assert_eq!((size(&offer), &offer["host"]), ((4.0, 1792), &json!("host-2")));
    let mut second = register(api, "second", only_second.clone());
    let _choosy = register(api, "choosy", json!({"least": {"cpu": 5, "memory": "1GiB"}}));
    second.next("heartbeat");
    second.next("heartbeat");
    let open = || Vec::from_iter(api.items("/v1/frameworks").iter().map(|it| it["offers"].as_array().unwrap().len()));
    assert!(open().iter().sum::<usize>() <= 1 && open()[2] == 0);
    assert_eq!(first.next("rescind"), json!({"type": "rescind", "offer": offer["id"], "reason": "it has expired"}));
    answer(api, &offer, "decline", json!({})).refused(404, "not_found", "expired");

    let wants = |name, wants| api.call(&format!("PATCH /v1/frameworks/{name}"), json!({"wants_offers": wants})).ok();
    wants("first", false);
    until(
        "a decline",
        || answer(api, &second.offer(), "decline", json!({"refuse_seconds": 9999})).status,
        |it| *it == 200,
    );
    (0..3).for_each(|_| drop(second.next("heartbeat")));
    assert_eq!(open(), [0, 0, 0]);
    wants("second", true);
    second.offer();
    fleet.submit("urgent", STAY, json!({"priority": 1, "constraints": only_second}));
    api.wait_for_tasks("urgent", &["running"]);
    assert_eq!(second.next("rescind")["reason"], "a higher priority needs it");
    assert_eq!(size(&second.offer()), (3.9, 1760));
    api.together_on_first_host(|| assert_eq!(second.next("rescind")["reason"], "its host takes no more work"));
    second.offer();
    api.on_host("host-1", "cordon").ok();
    api.create("shop", 2.0, 2.0);
    assert_eq!(second.next("rescind")["reason"], "its host lends less now");
}

#[test]
fn a_framework_that_comes_back_in_time_keeps_its_tasks_and_one_that_vanishes_loses_them() {
    let Some(fleet) = Fleet::lending("--set harvest.offer_life=600s") else { return };
    let api = &fleet.api;
    let [mut steady, fickle] = [("steady", 600), ("fickle", 3)].map(|(name, seconds)| {
        let mut events = register(api, name, json!({"failover_seconds": seconds}));
        answer(api, &events.offer(), "accept", json!({"jobs": [fleet.script(name, STAY, json!({}))]})).ok();
        api.call(&format!("PATCH /v1/frameworks/{name}"), json!({"wants_offers": name == "fickle"})).ok();
        api.wait_for_tasks(name, &["running"]);
        events
    });
    drop(fickle);
    assert_eq!(api.wait_for_tasks("fickle", &["killed"])[0]["reason"], "Its framework has gone.");
    let lost = api.get("/v1/frameworks/fickle");
    assert_eq!((&lost["state"], &lost["offers"], &lost["held"]["memory"]), (&json!("lost"), &json!([]), &json!(0)));
    assert_eq!((fleet.shells("fickle"), api.fleet_events("framework_lost").len()), (vec![], 1));
    api.call("POST /v1/frameworks/fickle/subscribe", json!({})).refused(409, "framework_lost", "register again");
    assert_eq!(size(&register(api, "fickle", json!({})).offer()), (3.9, 1760));

    fleet.part("fleet-manager").kill();
    assert_eq!(steady.try_next("none such"), None);
    assert_eq!(api.get("/v1/frameworks/steady")["state"], "disconnected");
    let mut steady = api.subscribe("steady");
    until(
        "its task's state",
        || steady.next("update"),
        |it| it["task"]["state"] == "running" && it["task"]["attempts"] == 1,
    );
    fleet.assert_jobs_leave_nothing();
}

fn example(fleet: &Fleet) -> Command {
    let mut example = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/framework.sh"));
    example.args(["primes", "factor"]).env("TIDEPOOL_URL", &fleet.api.url).env("TIDEPOOL_TOKEN", &fleet.api.token);
    example.env("no_proxy", "*");
    example
}

#[test]
fn the_example_says_why_it_is_refused() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    assert_mentions(complaint_of(example(&fleet).stdin(Stdio::null())), "harvest.enabled");
}

#[test]
fn the_example_runs_each_line_once() {
    let Some(fleet) = Fleet::lending("") else { return };
    let mut child = example(&fleet).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"6\n35\n97\n").unwrap();
    eventually("it to end", || child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    let mut lines = Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines());
    lines.sort_unstable();
    assert_eq!((output.status.success(), lines), (true, vec!["35: 5 7", "6: 2 3", "97: 97"]));
    assert!(fleet.api.items("/v1/frameworks").is_empty() && fleet.api.items("/v1/jobs").is_empty());
    fleet.assert_jobs_leave_nothing();
}
