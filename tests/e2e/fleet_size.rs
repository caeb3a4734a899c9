//! The sizing loop, with the local provider.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::Bytes;

use crate::support::*;

const QUICK: &str = "--set fleet.silent_after=3s --set fleet_size.interval=200ms --set fleet_size.return_after=2s --set fleet_size.swing_room=0";

fn acting(flags: &str) -> String {
    format!("--hosts 1 --host-acu 4 {QUICK} --set fleet_size.mode=act {flags}")
}

fn host_of(machine: &Value) -> &str {
    machine["host"].as_str().unwrap()
}

#[test]
fn by_default_the_loop_only_recommends() {
    let fleet = Fleet::start(&format!("--hosts 2 --host-acu 4 {QUICK}"));
    let advice = || fleet.api.get("/v1/fleet-size")["advice"].take();
    fleet.api.running("first", 3.0, 3.0);
    let spare = until("advice to shrink", advice, |advice| advice["wanted_hosts"] == 1);
    assert_eq!(
        (&spare["empty"], &spare["choice"]["ranked"][0]["meets"][0]),
        (&json!("host-2"), &json!("holds nothing"))
    );

    fleet.api.running("second", 3.0, 3.0);
    let third = fleet.api.create("third", 3.0, 3.0);
    until("advice to grow", advice, |advice| advice["add"] == 1 && advice["wanted_hosts"] == 3);
    assert_mentions(fleet.command_text("fleet-size"), "Add 1 host of 4 ACU.");
    assert_mentions(fleet.api.fetch("/metrics").text, "tidepool_wanted_hosts 3");
    let events = fleet.api.items("/v1/events");
    assert_mentions(&events.iter().find(|it| it["kind"] == "fleet_size_advised").unwrap()["message"], "Add 1 host");
    assert_eq!((fleet.api.machines().len(), &fleet.api.instance(&third)["state"]), (0, &json!("pending")));
    assert!(fleet.api.items("/v1/hosts").iter().all(|host| host["state"] == "ready"));
}

#[test]
fn a_host_is_added_for_a_pending_instance_and_later_emptied_and_returned_with_nothing_lost() {
    let mut fleet = Fleet::start(&acting("--local-disks --set fleet_size.max_hosts=2"));
    let large = fleet.api.running("large", 3.5, 3.5);
    let [shop, gone] = [("shop", 1.0), ("gone", 0.5)].map(|(name, acu)| fleet.api.running(name, acu, 1.0));
    let added = fleet.api.wait_for_machines(&["serving"]).remove(0);
    assert_eq!([&shop, &gone].map(|it| fleet.copies(it)), [[host_of(&added)]; 2]);
    let ghost = fleet.scratch().join("ghost");
    fs::create_dir(&ghost).unwrap();
    fs::copy(fleet.dir.join("hosts").join(host_of(&added)).join("identity.json"), ghost.join("identity.json")).unwrap();
    let refused = fleet.api.create("refused", 3.5, 3.5);
    until("the ceiling", || fleet.api.get("/v1/fleet-size"), |size| size.to_string().contains("max_hosts holds back"));

    fleet.stop(Signal::SIGTERM);
    fleet.start_again(&format!("{SMALL_ACU} {}", acting("--set fleet_size.max_hosts=2")));
    let (api, writer, rows) = (&fleet.api, Writer::start(&shop), gone.fill(Bytes::mib(2)));
    for database in [&refused, &gone, &large] {
        api.call(&format!("DELETE /v1/clusters/{}", database.name), json!({})).ok();
    }
    api.wait_for_machines(&["returned"]);
    eventually("its agent and its disks to go", || !fleet.dir.join("hosts").join(host_of(&added)).exists());
    assert_eq!(
        (api.items("/v1/hosts").len(), Pid::all_under(&fleet.dir.join("hosts").join(host_of(&added)))),
        (1, vec![])
    );
    writer.assert_nothing_lost();
    api.call(&format!("POST /v1/clusters/{}/restore", gone.id), json!({})).ok();
    assert_eq!(gone.connect().one::<u64>("SELECT COUNT(*) FROM wide"), rows);

    let first_billed = api.items("/v1/clusters/shop/usage").remove(0);
    assert!(first_billed["to"].as_str() < api.items("/v1/migrations")[0]["started_at"].as_str(), "{first_billed}");
    let kinds =
        api.items("/v1/events?limit=1000").into_iter().rev().map(|event| event["kind"].as_str().unwrap().to_owned());
    let phases: Vec<_> = kinds.filter_map(|kind| Some(kind.strip_prefix("machine_")?.to_owned())).collect();
    assert_eq!(phases, ["launching", "booting", "serving", "emptying", "returning", "returned"]);

    // Its certificate has ended with it.
    let agent = tidepool(&format!("host-agent --id {} --fleet-manager {}", host_of(&added), fleet.site().urls));
    assert_mentions(Part::start(agent, &ghost).refusal(), "the fleet manager refuses this part");
}

#[test]
fn on_shared_storage_a_host_is_returned_without_a_copy() {
    let fleet = Fleet::start(&acting(""));
    let api = &fleet.api;
    let (large, shop) = (api.running("large", 3.5, 3.5), api.running("shop", 1.0, 1.0));
    let writer = Writer::start(&shop);
    api.change(&large, json!({"min_acu": 0.5, "max_acu": 1}));
    api.wait_for_machines(&["returned"]);
    assert_eq!((api.host_of(&shop).as_str(), &api.wait_for_move()["copies_volume"]), ("host-1", &json!(false)));
    writer.assert_nothing_lost();
}

#[test]
fn a_host_with_a_volume_that_the_fleet_does_not_know_is_kept() {
    let fleet = Fleet::start(&acting("--local-disks --set fleet_size.empty_deadline=4s"));
    let api = &fleet.api;
    let large = api.running("large", 4.0, 4.0);
    let added = api.wait_for_machines(&["serving"]).remove(0);
    let unknown = fleet.dir.join("hosts").join(host_of(&added)).join("volumes/in_forgotten");
    fs::create_dir(&unknown).unwrap();
    api.change(&large, json!({"min_acu": 0.5, "max_acu": 1}));

    api.wait_for_warning("it has a volume, in_forgotten, that no other host is known to see");
    let is_kept =
        |it: &Value| it["kind"] == "machine_serving" && it["message"].to_string().contains("After 4s, it has");
    until("it to be given up", || api.items("/v1/events"), |events| events.iter().any(is_kept));

    api.wait_for_machines(&["emptying"]);
    let on_host = |action| api.call(&format!("POST /v1/hosts/{}/{action}", host_of(&added)), json!({})).ok();
    on_host("drain");
    assert_eq!((&api.machines()[0]["phase"], &on_host("drain")["state"]), (&json!("serving"), &json!("drained")));
    fs::remove_dir(&unknown).unwrap();
    on_host("uncordon");
    api.wait_for_machines(&["returned"]);
}

#[test]
fn a_host_is_kept_as_soon_as_a_copy_from_it_has_failed() {
    let fleet = Fleet::start(&acting("--local-disks"));
    let api = &fleet.api;
    let (large, shop) = (api.running("large", 3.5, 3.5), api.running("shop", 1.0, 1.0));
    let volume = fleet.dir.join("hosts").join(api.host_of(&shop)).join("volumes").join(&shop.instance);
    std::os::unix::fs::symlink("elsewhere", volume.join("link")).unwrap();
    api.change(&large, json!({"min_acu": 0.5, "max_acu": 1}));
    let kept =
        until("it to be kept", || api.machines().remove(0), |it| it["reason"].to_string().contains("A copy failed"));
    assert_eq!(
        (&kept["phase"], &api.get(&format!("/v1/hosts/{}", host_of(&kept)))["state"]),
        (&json!("serving"), &json!("ready"))
    );
}

#[test]
fn acting_needs_a_provider_that_can_work() {
    let dir = scratch_dir();
    let cases = [
        ("--set fleet_size.mode=act", "fleet_size.mode = act needs a fleet_size.provider"),
        ("--set fleet_size.provider=local", "works only under `tidepool up`"),
        ("--set fleet_size.provider=ec2", "ec2.region must be a region"),
        ("--set fleet_size.min_hosts=3 --set fleet_size.max_hosts=2", "fleet_size.max_hosts must be 3 to"),
    ];
    for (flags, cause) in cases {
        let output = tidepool(&format!("fleet-manager {flags} --dir")).arg(dir.path().join("state")).output().unwrap();
        assert_mentions(String::from_utf8_lossy(&output.stderr), cause);
    }
}
