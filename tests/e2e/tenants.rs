//! A tenant sees and touches only what is its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::*;

fn tenant(fleet: &Fleet, name: &str, quota_acu: f64) -> Api {
    let created = fleet.api.call("POST /v1/tenants", json!({"name": name, "quota_acu": quota_acu})).ok();
    fleet.api.with_token(created["token"].as_str().unwrap())
}

#[test]
fn one_tenant_can_neither_see_nor_change_anothers_cluster() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4");
    let (acme, rival) = (tenant(&fleet, "acme", 8.0), tenant(&fleet, "rival", 8.0));
    let (secret, own) =
        fleet.api.together_on_first_host(|| (acme.running("secret", 2.0, 3.0), rival.running("own", 1.0, 1.0)));

    for name in [&secret.name, &secret.id] {
        for route in ["GET {}", "PATCH {}", "DELETE {}", "GET {}/usage", "GET {}/events", "POST {}/restore"] {
            let route = route.replace("{}", &format!("/v1/clusters/{name}"));
            rival.call(&route, json!({})).refused(404, "not_found", "no cluster");
            fleet.api.call(&route, json!({})).refused(404, "not_found", "no cluster");
        }
    }
    rival.fetch(&format!("/v1/instances/{}/explain", secret.instance)).refused(404, "not_found", "no instance");
    rival.fetch("/v1/tenants/acme").refused(404, "not_found", "no tenant");
    let migrate = format!("POST /v1/instances/{}/migrate", own.instance);
    let for_operators = ["GET /v1/hosts", "POST /v1/hosts/host-1/drain", "GET /v1/migrations", "GET /v1/gateways"];
    for route in for_operators.into_iter().chain([
        "GET /v1/tenants",
        "POST /v1/tenants",
        "PATCH /v1/tenants/rival",
        "GET /metrics",
        "GET /v1/snapshot",
        &migrate,
    ]) {
        rival.call(route, json!({})).refused(403, "forbidden", "operator");
    }
    let known = json!({"term": 0, "version": "x"});
    rival.call("POST /internal/v1/hosts/host-1/orders", known).refused(401, "unauthorized", "certificate");
    assert!(Database { port: secret.port, ..own.clone() }.try_connect().is_err());

    // The rival's instance is moved because of its neighbour, and both were weighed.
    let _session = secret.connect();
    acme.wait_for_instance(&secret, "its connection to show", |instance| instance["connections"] == 1);
    acme.change(&secret, json!({"min_acu": 3}));
    assert_eq!(fleet.api.wait_for_move()["instance"], own.instance);
    assert_mentions(fleet.api.explain(&own), &secret.instance);
    let readable =
        ["/v1/clusters", "/v1/instances", "/v1/events", "/v1/clusters/own/events"].map(|path| rival.get(path));
    for document in readable.into_iter().chain([rival.explain(&own)]).map(|document| document.to_string()) {
        assert_mentions(&document, &own.id);
        for word in [&secret.id, &secret.instance, "secret", "acme"] {
            assert!(!document.contains(word), "{word} is in {document}");
        }
    }
    rival.create("secret", 0.5, 1.0);
}

#[test]
fn a_quota_limits_the_sum_of_maximums() {
    let fleet = Fleet::start("--hosts 1 --host-acu 1");
    let acme = tenant(&fleet, "acme", 8.0);
    let request = |name: String| json!({"name": name, "engine": "mariadb", "min_acu": 2, "max_acu": 3});
    // All at once, so that the check and the change must be one transaction.
    let replies = std::thread::scope(|scope| {
        let create = |number| {
            let acme = &acme;
            scope.spawn(move || acme.call("POST /v1/clusters", request(format!("db{number}"))))
        };
        (0..8).map(create).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
    });
    let (created, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == 201);
    refused
        .into_iter()
        .for_each(|reply| reply.refused(409, "quota_exceeded", "sum to 9 over your instances, and your quota is 8"));
    let created: Vec<_> = created.into_iter().map(|reply| Database::from_answer(&reply.ok())).collect();
    let [first, second] = &created[..] else { panic!("{created:?}") };

    acme.call(&format!("PATCH /v1/clusters/{}", first.name), json!({"max_acu": 5.5})).refused(
        409,
        "quota_exceeded",
        "8.5",
    );
    acme.call(&format!("DELETE /v1/clusters/{}", second.name), json!({})).ok();
    acme.change(first, json!({"max_acu": 8}));
    acme.call(&format!("POST /v1/clusters/{}/restore", second.id), json!({})).refused(409, "quota_exceeded", "11");

    fleet.api.call("PATCH /v1/tenants/acme", json!({"quota_acu": 4})).ok();
    acme.change(first, json!({"max_acu": 6}));
    assert_eq!(acme.get("/v1/tenants/acme")["used_acu"], 6);
}

#[test]
fn the_database_user_owns_its_databases_and_nothing_else() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let mut session = fleet.api.running("shop", 1.0, 1.0).connect();
    session.run("CREATE DATABASE app_reports; CREATE TABLE app_reports.days (day DATE); DROP DATABASE app_reports");
    session.run("CREATE VIEW one AS SELECT 1; CREATE PROCEDURE nothing() BEGIN END");
    let forbidden = [
        "SET GLOBAL innodb_buffer_pool_size = 1073741824",
        "SELECT * FROM mysql.global_priv",
        "CREATE DATABASE other",
        "CREATE USER friend",
        "SELECT 1 INTO OUTFILE '../scratch/out'",
        "INSTALL SONAME 'ha_blackhole'",
        "CREATE DEFINER = root@localhost VIEW borrowed AS SELECT 1",
        "SHUTDOWN",
    ];
    for statement in forbidden {
        assert_mentions(session.try_run(statement).expect_err(statement), "denied");
    }
    // Not a scratch directory, which the engine could not reach in any case.
    let outside = tempfile::Builder::new().tempdir_in("/var/tmp").unwrap();
    fs::set_permissions(outside.path(), Permissions::from_mode(0o777)).unwrap();
    let elsewhere = format!("DATA DIRECTORY = '{}'", outside.path().display());
    let partitioned = format!("PARTITION BY HASH (id) (PARTITION part {elsewhere})");
    for (number, engine) in ["InnoDB", "Aria", "MyISAM"].into_iter().enumerate() {
        session.try_run(&format!("CREATE TABLE whole{number} (id INT) ENGINE = {engine} {elsewhere}")).ok();
        session.try_run(&format!("CREATE TABLE parts{number} (id INT) ENGINE = {engine} {partitioned}")).ok();
    }
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);

    let global = "SELECT GROUP_CONCAT(PRIVILEGE_TYPE) FROM information_schema.USER_PRIVILEGES";
    assert_eq!(session.one::<String>(global), "USAGE");
}

#[test]
fn each_instance_has_a_user_id_that_reads_no_other_volume() {
    if !has_root("user ids") {
        return;
    }
    let scratch = scratch_dir();
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).unwrap();
    let fleet = Fleet::start_with(tidepool(&format!("up {SMALL_ACU} --hosts 1 --host-acu 4")), scratch);
    let (shop, blog) = (fleet.api.running("shop", 0.5, 1.0), fleet.api.running("blog", 0.5, 1.0));
    let (uid, other_uid) = (fleet.engine(&shop).uid(), fleet.engine(&blog).uid());
    assert!(uid != other_uid && uid != 0 && other_uid != 0);

    let allowed =
        |test, path: &Path| Command::new("test").arg(test).arg(path).uid(uid).gid(uid).status().unwrap().success();
    assert!(allowed("-w", &fleet.volume(&shop).join("data/ibdata1")));
    let secrets = ["env", "fleet-manager/fleet.db", "fleet-manager/operator.token", "hosts/host-1/host.json"];
    let keys = ["fleet-manager/sealing.key", "hosts/host-1/identity.json"];
    let secrets = secrets.into_iter().chain(keys).map(|file| fleet.dir.join(file));
    for file in secrets.chain([fleet.volume(&blog).join("data/ibdata1"), fleet.volume(&shop).join("admin.secret")]) {
        assert!(file.exists() && !allowed("-r", &file), "{}", file.display());
    }
    for directory in fleet.engine(&shop).cgroup().directories() {
        assert!(!allowed("-w", &directory.join("cgroup.procs")));
    }
}

#[test]
fn no_token_or_password_is_stored_or_logged() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let keyed = |api: &Api, route, body| Api::send(api.request(route).header("Idempotency-Key", "k").json(&body)).ok();
    let acme =
        fleet.api.with_token(keyed(&fleet.api, "POST /v1/tenants", json!({"name": "acme"}))["token"].as_str().unwrap());
    let request = json!({"name": "shop", "engine": "mariadb", "min_acu": 0.5, "max_acu": 1});
    let shop = Database::from_answer(&keyed(&acme, "POST /v1/clusters", request));
    shop.connect();

    let found = |text: &str| {
        Command::new("grep").args(["-rqF", "-D", "skip", text]).arg(&fleet.dir).status().unwrap().success()
    };
    assert!(found(&shop.id) && !found(&shop.password) && !found(&acme.token));
}
