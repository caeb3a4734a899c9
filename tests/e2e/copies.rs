//! Draining a host with local disks, whose volumes must be copied.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::Bytes;

use crate::support::*;

const LOCAL: &str = "--hosts 2 --host-acu 4 --local-disks";
/// A new volume is mostly holes, and the rest then takes some seconds.
const SLOW: &str = "--set host.move_bandwidth=2MiB";

fn volume_on(fleet: &Fleet, host: &str, database: &Database) -> PathBuf {
    fleet.dir.join("hosts").join(host).join("volumes").join(&database.instance)
}

fn drain(fleet: &Fleet) {
    fleet.api.call("POST /v1/hosts/host-1/drain", json!({})).ok();
}

fn engines(fleet: &Fleet) -> usize {
    Pid::all_under(&fleet.dir).iter().filter(|(_, arguments)| arguments[0].ends_with("mariadbd")).count()
}

/// Gives a file that has arrived, while others have yet to.
fn wait_until_half_copied(fleet: &Fleet, database: &Database) -> PathBuf {
    let data = volume_on(fleet, "host-2", database).join("data");
    eventually("the copy to be under way", || data.join("ib_logfile0").exists());
    data.join("aria_log_control")
}

#[test]
fn a_drain_copies_running_paused_and_retained_volumes_and_starts_only_what_ran() {
    let fleet = Fleet::start(LOCAL);
    let api = &fleet.api;
    let all = api.together_on_first_host(|| ["busy", "asleep", "gone"].map(|name| api.running(name, 0.0, 1.0)));
    let [busy, asleep, gone] = &all;
    let (writer, rows) = (Writer::start(busy), [asleep, gone].map(|it| it.fill(Bytes::mib(2))));
    api.change(asleep, json!({"auto_pause_seconds": 5}));
    api.call("DELETE /v1/clusters/gone", json!({})).ok();
    api.wait_for_instance(asleep, "a pause", |instance| instance["state"] == "paused");
    api.migrate(busy, json!({})).refused(409, "no_destination", "in another storage domain");

    drain(&fleet);
    until("the drain", || api.get("/v1/hosts/host-1"), |host| host["state"] == "drained");
    until("the old copies to go", || all.each_ref().map(|it| fleet.copies(it)), |all| *all == [["host-2"]; 3]);
    let moves = api.items("/v1/migrations");
    let is_copy = |it: &Value| it["phase"] == "completed" && it["copies_volume"] == true && it["live"] == false;
    assert!(moves.len() == 3 && moves.iter().all(is_copy), "{moves:#?}");
    assert_mentions(&api.events(busy, "instance_handed_over")[0]["message"], "and verified the copy");
    assert_eq!((&api.instance(asleep)["state"], api.events(asleep, "instance_woken").len()), (&json!("paused"), 0));
    for host in ["host-1", "host-2"] {
        let log = fs::read_to_string(fleet.dir.join(format!("logs/{host}.log"))).unwrap();
        assert_eq!(
            log.matches(&format!("{}}}: running", gone.instance)).count(),
            usize::from(host == "host-1"),
            "{log}"
        );
    }
    writer.assert_nothing_lost();

    api.call(&format!("POST /v1/clusters/{}/restore", gone.id), json!({})).ok();
    assert_eq!([asleep, gone].map(|it| it.connect().one::<u64>("SELECT COUNT(*) FROM wide")), rows);
}

#[test]
fn a_copy_that_differs_is_thrown_away_and_the_source_runs_again() {
    let fleet = Fleet::start(&format!("{LOCAL} {SLOW}"));
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let writer = Writer::start(&shop);
    drain(&fleet);
    let arrived = wait_until_half_copied(&fleet, &shop);
    fs::File::options().write(true).open(arrived).unwrap().write_all_at(b"?", 0).unwrap();

    let cancelled = fleet.api.wait_for_move();
    assert_eq!(cancelled["phase"], "cancelled");
    assert_mentions(&cancelled["error"], "the copy on host-2 differs from the volume");
    writer.assert_nothing_lost();
    until("the bad copy to go", || fleet.copies(&shop), |hosts| *hosts == ["host-1"]);
    until("a reason", || fleet.api.get("/v1/hosts/host-1"), |host| host["stuck"].to_string().contains("failed"));
}

#[test]
fn a_link_in_a_volume_is_refused_before_the_engine_stops() {
    let fleet = Fleet::start(LOCAL);
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let mut session = shop.connect().begin_work();
    std::os::unix::fs::symlink("elsewhere", volume_on(&fleet, "host-1", &shop).join("data/more")).unwrap();
    fleet.api.migrate(&shop, json!({"force": true})).ok();
    assert_mentions(&fleet.api.wait_for_move()["error"], "data/more in its volume is no plain file");
    session.assert_work_goes_on();
}

/// Whatever the copy comes to, it must end with one volume and every row, and a deleted cluster's must never run.
fn crash_during_a_copy(part: &str, is_deleted: bool) {
    let fleet = Fleet::start(&format!("{LOCAL} {SLOW}"));
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let rows = shop.fill(Bytes::mib(1));
    if is_deleted {
        fleet.api.call("DELETE /v1/clusters/shop", json!({})).ok();
        eventually("it to stop", || fleet.api.get("/v1/hosts/host-1")["instances"] == 0);
    }
    let victim = fleet.part(part);
    drain(&fleet);
    wait_until_half_copied(&fleet, &shop);
    victim.signal(Signal::SIGKILL);

    eventually("one copy to be left", || {
        assert!(engines(&fleet) <= usize::from(!is_deleted));
        !fleet.api.items("/v1/migrations")[0]["ended_at"].is_null() && fleet.copies(&shop).len() == 1
    });
    fleet.api.call("POST /v1/hosts/host-1/uncordon", json!({})).ok();
    if is_deleted {
        fleet.api.call(&format!("POST /v1/clusters/{}/restore", shop.id), json!({})).ok();
    }
    fleet.api.wait_for_capacity(&shop, 1.0);
    assert_eq!(shop.connect().one::<u64>("SELECT COUNT(*) FROM wide"), rows);
    assert_eq!(fleet.copies(&shop), [fleet.api.host_of(&shop)]);
}

#[test]
fn a_copy_survives_a_crash_of_its_source_agent() {
    crash_during_a_copy("host-agent host-1", false);
}

#[test]
#[ignore = "a long matrix"]
fn a_copy_survives_a_crash_of_any_part() {
    for part in ["fleet-manager", "host-agent host-1", "host-agent host-2"] {
        for is_deleted in [false, true] {
            println!("killing {part}, deleted: {is_deleted}");
            crash_during_a_copy(part, is_deleted);
        }
    }
}

#[test]
fn the_source_runs_again_if_the_fleet_manager_is_away_when_the_copy_is_ready() {
    let fleet = Fleet::start(&format!("{LOCAL} {SLOW}"));
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let writer = Writer::start(&shop);
    drain(&fleet);
    wait_until_half_copied(&fleet, &shop);
    fleet.begin_outage("fleet-manager");
    writer.wait_for_more();
    fleet.end_outage();
    assert_mentions(&fleet.api.wait_for_move()["error"], "the fleet manager was away");
    writer.assert_nothing_lost();
}
