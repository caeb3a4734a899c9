//! The fleet managers' own state: backed up, restored, moved and rekeyed under databases that keep running.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

fn state(words: &str, dir: &Path) -> Command {
    let mut command = tidepool(&format!("state {words}"));
    command.arg("--dir").arg(dir);
    command
}

fn stop(manager: &mut Manager) {
    assert!(manager.part.daemon.end(Signal::SIGTERM).success(), "{}", manager.part.output());
}

fn start_again(manager: &mut Manager) {
    manager.part.start_again();
    manager.wait_until_ready();
}

/// It shows that orders are followed, and that the fleet manager has the volume's present epoch.
fn move_to(api: &Api, database: &Database, host: &str) {
    api.wait_for_instance(database, "it to run", |it| it["state"] == "running");
    let begun = until("a move", || api.migrate(database, json!({"host": host})), |reply| reply.status < 300).ok();
    let ended = api.wait_for_move();
    assert_eq!([&ended["id"], &ended["phase"]], [&begun["id"], &json!("completed")], "{ended:#}");
    assert_eq!(api.host_of(database), host);
}

#[test]
fn a_backup_that_the_fleet_has_outrun_is_restored_with_nothing_acknowledged_lost() {
    let scratch = scratch_dir();
    let (root, _logs) = (scratch.path(), LogsOnFailure(scratch.path()));
    let (dir, file) = (root.join("manager"), root.join("state.backup"));
    let mut manager = Manager::start(&dir, "");
    let (site, api) = (Site::of([&manager], root), manager.api.clone());
    let _parts = [site.sharing_host("host-1", ""), site.sharing_host("host-2", ""), site.gateway("gateway-1", "")];
    let shop = api.together_on_first_host(|| api.running("shop", 0.5, 1.0));
    let writer = Writer::start(&shop);
    assert_mentions(output_of(state("backup", &dir).arg(&file)), "holds no sealing.key");

    move_to(&api, &shop, "host-2");
    api.change(&shop, json!({"max_acu": 2}));
    let late = api.running("late", 0.5, 1.0);
    late.connect().run("CREATE TABLE kept (id INT)");
    let late_volume = root.join("volumes").join(&late.instance);
    // The backup's term is then behind too.
    stop(&mut manager);
    start_again(&mut manager);
    let term = api.get("/v1/leader")["term"].as_i64();
    assert_mentions(complaint_of(state("restore", &dir).arg(&file)), "is in use by process");
    stop(&mut manager);
    assert_mentions(complaint_of(state("restore", &dir).arg(&file)), "already holds the fleet");

    let lost = root.join("lost");
    fs::rename(&dir, &lost).unwrap();
    assert_mentions(complaint_of(state("restore", &dir).arg(&file)), "sealing.key is missing");
    for secret in ["sealing.key", "operator.token"] {
        fs::copy(lost.join(secret), dir.join(secret)).unwrap();
    }
    assert_mentions(output_of(state("restore", &dir).arg(&file)), "Restored");
    writer.wait_for_more();
    start_again(&mut manager);

    assert!(api.get("/v1/leader")["term"].as_i64() > term);
    api.wait_for_instance(&shop, "it to be found where it went", |it| {
        it["host"] == "host-2" && it["state"] == "running"
    });
    assert_eq!((api.items("/v1/clusters").len(), &api.cluster(&shop)["max_acu"]), (1, &json!(1)));
    until("the later cluster to stop", || Pid::all_under(&late_volume), Vec::is_empty);
    assert!(late_volume.join("data").is_dir());
    move_to(&api, &shop, "host-1");
    writer.assert_nothing_lost();
}

#[test]
fn the_state_moves_to_postgresql_under_a_running_database() {
    let (scratch, server) = (scratch_dir(), StateServer::start());
    let (root, _logs) = (scratch.path(), LogsOnFailure(scratch.path()));
    let (dir, store) = (root.join("manager"), format!("store.url={}", server.url));
    let mut manager = Manager::start(&dir, "");
    let (site, api) = (Site::of([&manager], root), manager.api.clone());
    let _parts = [site.sharing_host("host-1", ""), site.sharing_host("host-2", ""), site.gateway("gateway-1", "")];
    let shop = api.together_on_first_host(|| api.running("shop", 0.5, 1.0));
    let (writer, mut session) = (Writer::start(&shop), shop.connect());
    let (events, audit) = (api.events(&shop, "cluster_created"), api.items("/v1/audit"));

    let mut moving = state(&format!("move --set {store}"), &dir);
    assert_mentions(complaint_of(&mut moving), "is in use by process");
    stop(&mut manager);
    assert_mentions(complaint_of(&mut state("move", &dir)), "set store.url");
    assert_mentions(output_of(&mut moving), "to PostgreSQL");
    assert_mentions(complaint_of(&mut moving), "there is no");
    writer.wait_for_more();
    manager.part.command.args(["--set", &store]);
    start_again(&mut manager);

    api.wait_for_instance(&shop, "it to be reported", |it| it["state"] == "running");
    assert_eq!((events.len(), api.events(&shop, "cluster_created"), api.items("/v1/audit")), (1, events, audit));
    session.run("SELECT 1");
    move_to(&api, &shop, "host-2");
    writer.assert_nothing_lost();
    assert_eq!(server.sql("SELECT host FROM instances"), "host-2");
    assert!(!dir.join("fleet.db").exists());

    // Another directory's lock says nothing of this fleet manager.
    let elsewhere = root.join("elsewhere");
    let mut rekeying = state(&format!("rekey --set {store} --set store.lease=2s"), &elsewhere);
    assert_mentions(complaint_of(&mut rekeying), "a fleet manager is running");
}

#[test]
fn after_a_rekey_the_parts_join_again_and_the_data_is_served() {
    let scratch = scratch_dir();
    let (root, _logs) = (scratch.path(), LogsOnFailure(scratch.path()));
    let dir = root.join("manager");
    let mut manager = Manager::start(&dir, "");
    let (site, api) = (Site::of([&manager], root), manager.api.clone());
    let parts = [site.host("host-1", ""), site.gateway("gateway-1", "")];
    let shop = api.running("shop", 0.5, 1.0);
    shop.connect().run("CREATE TABLE kept (word TEXT); INSERT INTO kept VALUES ('tide')");
    let (certificate, old_authority) = (api.cluster(&shop)["ca_certificate"].take(), root.join("old.pem"));
    fs::copy(manager.authority(), &old_authority).unwrap();

    stop(&mut manager);
    drop(parts);
    assert_mentions(complaint_of(&mut state("rekey", &dir)), "none is lost");
    fs::remove_file(dir.join("sealing.key")).unwrap();
    assert_mentions(output_of(&mut state("rekey", &dir)), "has a new key");
    start_again(&mut manager);
    for part in ["host-1", "gateway-1"] {
        fs::remove_file(root.join(part).join("identity.json")).unwrap();
    }
    let _parts = [site.host("host-1", ""), site.gateway("gateway-1", "")];
    api.wait_for_instance(&shop, "it to run", |it| it["state"] == "running");
    assert_eq!(shop.connect().one::<String>("SELECT word FROM kept"), "tide");
    assert_ne!(api.cluster(&shop)["ca_certificate"], certificate);

    let unused = Port::claim();
    let mut leader = tidepool("leader");
    leader.env("TIDEPOOL_URL", format!("https://127.0.0.1:{},{}", unused.number, manager.url));
    leader.env("TIDEPOOL_TOKEN", &api.token).env("TIDEPOOL_CA", &old_authority);
    assert_mentions(complaint_of(&mut leader), "a copy of authority.pem");
    assert_mentions(output_of(leader.arg("--ca").arg(manager.authority())), "term");
}
