//! Other ways to run: without root, and with the state in PostgreSQL.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;
use tidepool_cgroups::Group;
use tidepool_model::Bytes;

use crate::support::*;

/// A directory of nobody's, with a copy of the binary that it can reach.
fn home_for_nobody() -> (TempDir, PathBuf) {
    let home = scratch_dir();
    chown(home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    let program = home.path().join("tidepool");
    // By another process: a file that this one had open for writing could be held open by another test's fork.
    assert!(Command::new("install").arg(env!("CARGO_BIN_EXE_tidepool")).arg(&program).status().unwrap().success());
    (home, program)
}

#[test]
fn without_root_or_a_cgroup_it_runs_and_says_that_bounds_are_not_enforced() {
    if !has_root("becoming another user") {
        return;
    }
    let (home, program) = home_for_nobody();
    let mut up = Command::new(program);
    up.args(format!("up {SMALL_ACU} --hosts 1 --host-acu 4").split(' ')).uid(NOBODY).gid(NOBODY).env_clear();
    let mut fleet = Fleet::start_with(up, home);
    // As if of another MariaDB of that user's.
    let temporary_table = tempfile::Builder::new().prefix("#sql").tempfile_in("/tmp").unwrap();
    chown(temporary_table.path(), Some(NOBODY), None).unwrap();
    let shop = fleet.api.running("shop", 0.5, 2.0);
    assert!(temporary_table.path().exists());
    shop.connect().run("CREATE TABLE kept (word TEXT); INSERT INTO kept VALUES ('tide')");

    assert_mentions(fleet.output(), "warning: bounds are not enforced");
    let (host, explanation) = (fleet.api.get("/v1/hosts/host-1"), fleet.api.explain(&shop));
    assert_eq!([&host["bounds_enforced"], &explanation["instance"]["bounds_enforced"]], [false, false]);
    assert_mentions(&host["warnings"], "bounds are not enforced");
    assert_mentions(&explanation["notes"], "bounds are not enforced");
    let load = Load::cpu(&shop);
    until("the pool to grow", || shop.connect().buffer_pool(), |pool| *pool > Bytes::mib(768));
    drop(load);
    fleet.api.wait_for_capacity(&shop, 0.5);

    // Someone who reads the warning tries again with sudo.
    fleet.stop(Signal::SIGTERM);
    fleet.start_again("");
    assert_eq!(shop.connect().one::<String>("SELECT word FROM kept"), "tide");
    assert_ne!(fleet.engine(&shop).uid(), NOBODY);
}

struct Delegated(Group);

impl Drop for Delegated {
    fn drop(&mut self) {
        self.0.remove().ok();
    }
}

#[test]
fn a_user_without_a_name_is_told_why_postgresql_cannot_start() {
    const NAMELESS: u32 = 54_321;
    if !has_root("becoming another user") {
        return;
    }
    let (home, program) = home_for_nobody();
    chown(home.path(), Some(NAMELESS), None).unwrap();
    let run = |words: &str| {
        let mut command = Command::new(&program);
        command.args(words.split(' ')).uid(NAMELESS).gid(NAMELESS).env_clear();
        command
    };
    assert_mentions(output_of(&mut run("doctor")), "your user id has no name");
    let fleet = Fleet::start_with(run(&format!("up {SMALL_ACU} --hosts 1 --host-acu 4")), home);
    let request = json!({"name": "shop", "engine": "postgres", "min_acu": 0.5, "max_acu": 1});
    let shop = Database::from_answer(&fleet.api.call("POST /v1/clusters", request).ok());
    let failures = until("a failure", || fleet.api.events(&shop, "engine_failed"), |events| !events.is_empty());
    assert_mentions(&failures[0]["message"], "initdb failed: could not look up effective user ID 54321");
}

#[test]
fn without_root_it_uses_a_delegated_cgroup_and_lends() {
    if !has_root("delegating a cgroup") || !given(Group::own().is_ok(), "a cgroup that can have children") {
        return;
    }
    let group = Delegated(Group::own().unwrap().child(&format!("tidepool-test-{}", std::process::id())));
    group.0.create().unwrap();
    let (home, program) = home_for_nobody();
    let mut up = Command::new("sh");
    let mut script = String::new();
    for directory in group.0.directories() {
        for file in ["", "cgroup.procs", "tasks", "cgroup.subtree_control"].map(|file| directory.join(file)) {
            chown(file, Some(NOBODY), None).ok();
        }
        script +=
            &format!("echo $$ > {} && ", shlex::try_quote(directory.join("cgroup.procs").to_str().unwrap()).unwrap());
    }
    script += &format!("exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups \"$@\"");
    up.args(["-c", &script, "sh"]).arg(program).args(format!("up {SMALL_ACU} --hosts 1 --host-acu 4").split(' '));
    up.args(["--set", "harvest.enabled=true"]);
    let fleet = Fleet::start_with(up, home);

    let shop = fleet.api.running("shop", 1.5, 1.5);
    let engine = fleet.engine(&shop);
    assert_eq!((engine.uid(), &fleet.api.instance(&shop)["bounds_enforced"]), (NOBODY, &json!(true)));
    assert_eq!(engine.cgroup().memory_limit().unwrap(), Bytes::mib(768));
    assert!(engine.cgroup().directories()[0].starts_with(group.0.directories()[0]));
    fleet.submit("sums", "echo $((6 * 7))", json!({}));
    fleet.api.wait_for_tasks("sums", &["succeeded"]);
    fleet.api.wait_for_log("sums", 0, "42");
}

#[test]
fn the_same_sql_runs_on_postgresql() {
    let store = StateServer::start();
    let url = &store.url;
    let fleet =
        Fleet::start(&format!("--hosts 2 --host-acu 4 --set store.url={url} --set retention.deleted_volumes=2s"));
    let api = &fleet.api;
    assert!(!fleet.dir.join("fleet-manager/fleet.db").exists());

    let keyed = || {
        Api::send(api.request("POST /v1/tenants").header("Idempotency-Key", "k").json(&json!({"name": "acme"}))).ok()
    };
    assert_eq!(keyed(), keyed());
    api.call("PATCH /v1/tenants/default", json!({"quota_acu": 8})).ok();
    let shop = api.running("shop", 0.5, 2.0);
    let writer = Writer::start(&shop);
    api.change(&shop, json!({"min_acu": 0, "max_acu": 3}));
    api.call("POST /v1/hosts/host-1/drain", json!({})).ok();
    assert_eq!(api.wait_for_move()["phase"], "completed");
    writer.assert_nothing_lost();
    let acme = api.with_token(keyed()["token"].as_str().unwrap());
    for list in ["clusters", "instances", "hosts", "tenants", "events", "clusters/shop/events", "clusters/shop/usage"] {
        assert!(!api.items(&format!("/v1/{list}")).is_empty(), "{list}");
    }
    assert_eq!((acme.items("/v1/instances").len(), acme.items("/v1/events").len()), (0, 1));

    api.call("POST /v1/hosts/host-1/uncordon", json!({})).ok();
    api.change(&shop, json!({"min_acu": 2, "readers": 1}));
    api.switch_over(&shop, json!({}));
    let backup = api.back_up(&shop);
    api.call(&format!("DELETE /v1/backups/{}", backup["id"].as_str().unwrap()), json!({})).ok();
    eventually("the backup to go", || api.items("/v1/backups").is_empty());

    api.call("DELETE /v1/clusters/shop", json!({})).ok();
    eventually("the purge", || !api.events(&shop, "cluster_purged").is_empty());
    let log = store.log();
    assert!(!log.contains("ERROR"), "{log}");
}

#[test]
fn on_postgresql_a_stored_history_gives_a_forecast_that_adds_a_host_ahead_of_a_rise() {
    let store = StateServer::start();
    let url = &store.url;
    let flags = format!(
        "--hosts 1 --host-acu 4 --set store.url={url} --set fleet_size.interval=200ms --set fleet_size.mode=act"
    );
    let mut fleet = Fleet::start(&flags);
    fleet.api.running("shop", 1.0, 1.0);
    until("advice", || fleet.api.get("/v1/fleet-size"), |size| size["advice"]["hosts"] == 1);
    assert_eq!((fleet.api.machines().len(), &fleet.api.get("/v1/fleet-size")["forecast"]), (0, &json!(null)));
    fleet.stop(Signal::SIGTERM);

    // On each of twelve days, the load was 5 ACU two hours later than now, and otherwise 1.
    let history = "INSERT INTO hourly_peaks
        SELECT hour_ms - ago * 3600000, CASE WHEN ago % 24 = 22 THEN 5000 ELSE 1000 END
        FROM generate_series(1::bigint, 288) ago, (SELECT MIN(hour_ms) AS hour_ms FROM hourly_peaks) first";
    store.sql(history);
    fleet.start_again(&format!("{flags} --set fleet_size.boot=2h --set fleet_size.join_deadline=2h"));
    fleet.api.wait_for_machines(&["serving"]);
    let events = fleet.api.items("/v1/events");
    assert_mentions(
        &events.iter().find(|it| it["kind"] == "machine_launching").unwrap()["message"],
        "the forecast adds 4.0",
    );
    let plan = fleet.command_json("plan");
    assert_eq!(
        (&plan["forecast"]["fleet"]["hosts"], &plan["forecast"]["days"][0]["expected_acu"]),
        (&json!(2), &json!(5.0))
    );

    fleet.stop(Signal::SIGTERM);
    fleet.start_again(&format!("{flags} --set fleet_size.boot=0s --set fleet_size.return_after=1s"));
    fleet.api.wait_for_machines(&["returned"]);
    let log = store.log();
    assert!(!log.contains("ERROR"), "{log}");
}
