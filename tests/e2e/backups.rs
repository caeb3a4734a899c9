//! Backups of both engines, in a directory and in a bucket, and the clusters that are made from them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::Bytes;

use crate::support::*;

fn id(backup: &Value) -> &str {
    backup["id"].as_str().unwrap()
}

fn path(backup: &Value) -> String {
    format!("/v1/backups/{}", id(backup))
}

/// The fleet's own, in the directory that `up` gives it.
fn store(fleet: &Fleet) -> PathBuf {
    fs::read_dir(fleet.dir.join("backups")).unwrap().next().unwrap().unwrap().path()
}

fn folder(fleet: &Fleet, backup: &Value) -> PathBuf {
    store(fleet).join(id(backup))
}

#[track_caller]
fn wait_for_state(api: &Api, backup: &Value, state: &str) -> Value {
    until(&format!("the backup to be {state}"), || api.get(&path(backup)), |it| it["state"] == state)
}

fn restoring(backup: &Value, fields: Value) -> Value {
    let mut request =
        json!({"name": "copy", "engine": backup["engine"], "min_acu": 1, "max_acu": 2, "backup": id(backup)});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

#[track_caller]
fn complaint(fleet: &Fleet, words: &str) -> String {
    let output = fleet.command(words);
    assert!(!output.status.success() && output.stdout.is_empty(), "{words}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Gives a backup that has outlived its cluster, and has been restored.
fn round_trip(fleet: &Fleet, engine: EngineKind) -> Value {
    let shop = fleet.api.running_with("shop", engine, json!({"min_acu": 2}));
    // More than one part.
    let rows = shop.fill(Bytes::mib(20));
    let writer = Writer::with_open_sessions(&shop, 1);
    let mut unfinished = shop.connect().begin_work();
    let before = shop.ledger();
    let backup = fleet.command_json("backup create shop");
    assert_eq!([&backup["state"], &backup["cluster"]], ["available", &shop.id]);
    unfinished.assert_work_goes_on();
    writer.assert_nothing_lost();
    let after = shop.ledger();
    drop(unfinished);
    fleet.command_text("cluster delete shop");
    assert_mentions(fleet.command_text(&format!("backup list --cluster {}", shop.id)), id(&backup));

    let create = format!("cluster create copy --from-backup {} --min-acu 2 --max-acu 2", id(&backup));
    let copy = Database::from_answer(&fleet.command_json(&create));
    fleet.api.wait_for_all(&copy, "running");
    let restored = copy.ledger();
    assert!(before.is_subset(&restored) && restored.is_subset(&after) && restored != after);
    // One moment's data: each session's rows are numbered in turn, and none is skipped.
    assert!(restored.iter().all(|id| restored.contains(&(id - 1)) || !after.contains(&(id - 1))));
    let mut session = copy.connect();
    assert_eq!(session.one::<(u64, u64)>("SELECT COUNT(*), SUM(LENGTH(body)) FROM wide"), (rows, rows * 3700));
    assert_eq!(session.one::<u64>("SELECT COUNT(*) FROM unfinished"), 0);
    session.run("INSERT INTO unfinished VALUES (2)");
    assert!(Database { password: shop.password, ..copy }.try_connect().is_err());
    backup
}

#[test]
fn mariadb_is_backed_up_under_load_into_a_directory_and_restored() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    let backup = round_trip(&fleet, MariaDb);
    let manifest: Value =
        serde_json::from_slice(&fs::read(folder(&fleet, &backup).join("manifest.json")).unwrap()).unwrap();
    assert_eq!((&manifest["format"], &manifest["engine_version"]), (&json!(1), &backup["engine_version"]));
    assert!(manifest["parts"].as_array().unwrap().len() > 1);

    fleet.command_text(&format!("backup delete {}", id(&backup)));
    eventually("it to be gone", || fleet.api.items("/v1/backups").is_empty());
    assert!(!folder(&fleet, &backup).exists());
}

#[test]
fn postgres_is_backed_up_under_load_into_a_bucket_and_restored() {
    // Its path is among the flags, which are split at spaces.
    let scratch = tempfile::tempdir().unwrap();
    let (moto, credentials) = (Moto::start(scratch.path()), scratch.path().join("s3"));
    fs::write(&credentials, "test\nhush-hush\n").unwrap();
    let (url, credentials) = (moto.create_bucket("tank"), credentials.display());
    let flags =
        format!("--hosts 1 --host-acu 8 --set backups.s3_url={url}/tide --set backups.s3_credentials={credentials}");
    let fleet = Fleet::roomy(&flags);
    let backup = round_trip(&fleet, Postgres);
    assert!(!fleet.dir.join("backups").exists());

    let listing = || Api::send(moto.s3("GET /tank?list-type=2&prefix=tide/")).text;
    let keys = listing();
    let part = keys.split(['<', '>']).find(|key| key.ends_with("/00000001.zst")).unwrap();
    assert_eq!(Api::send(moto.s3(&format!("DELETE /tank/{part}"))).status, 204);
    assert_mentions(complaint(&fleet, &format!("backup verify {}", id(&backup))), "damaged: 00000001.zst is missing");

    fleet.command_text(&format!("backup delete {}", id(&backup)));
    eventually("it to be gone", || fleet.api.items("/v1/backups").is_empty());
    assert!(keys.contains(id(&backup)) && !listing().contains(id(&backup)));
    let log = fs::read_to_string(fleet.dir.join("logs/fleet-manager.log")).unwrap();
    assert!(!log.contains("hush-hush") && !log.contains("X-Amz-Signature"));
}

#[test]
fn a_schedule_keeps_the_newest_and_lets_an_unused_cluster_sleep() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    let api = &fleet.api;
    let shop = api.running_with("shop", Postgres, json!({"min_acu": 0, "auto_pause_seconds": 5}));
    let session = shop.connect();
    let asked_for = api.back_up(&shop);
    fleet.command_text("cluster set shop --backup-every 5s --backups-kept 1");
    let scheduled = |name: &str| {
        let all = api.items(&format!("/v1/backups?cluster={name}")).into_iter();
        all.filter(|it| it["scheduled"] == true).collect::<Vec<_>>()
    };
    let is_one = |all: &Vec<Value>| all.len() == 1 && all[0]["state"] == "available";
    let first = until("a scheduled backup", || scheduled("shop"), |all| !all.is_empty()).pop().unwrap();
    eventually("a newer one to displace it", || api.fetch(&path(&first)).status == 404);
    assert!(!folder(&fleet, &first).exists());

    drop(session);
    api.wait_for_all(&shop, "paused");
    // Another cluster's schedule shows that this one's has had its turn.
    let clock = api.running_with("clock", Postgres, json!({"backup_interval_seconds": 5}));
    let _busy = clock.connect();
    until("its first backup", || scheduled("clock"), |all| all.iter().any(|it| it["state"] == "available"));
    let (last, rounds) = (until("one to be left", || scheduled("shop"), is_one), scheduled("clock").len());
    api.wait_for_all(&shop, "paused");
    eventually("two more rounds", || scheduled("clock").len() >= rounds + 2);
    assert_eq!(scheduled("shop"), last);
    assert_eq!(api.instance(&shop)["state"], "paused");
    assert_eq!(api.get(&path(&asked_for))["state"], "available");

    shop.connect().run("CREATE TABLE news (id INT)");
    until("a backup of what is new", || scheduled("shop"), |all| *all != last);
}

/// A backup that stays `running` until the engine is thawed.
fn stalled(fleet: &Fleet, database: &Database) -> (Value, Frozen) {
    let frozen = Frozen::new(&[fleet.engine(database)]);
    let backup = fleet.command_json(&format!("backup create {} --no-wait", database.name));
    (wait_for_state(&fleet.api, &backup, "running"), frozen)
}

#[test]
fn a_backup_that_is_cut_short_is_never_offered_and_leaves_nothing() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    let api = &fleet.api;
    let shop = api.running_with("shop", Postgres, json!({}));
    for (part, cause) in [("fleet-manager --listen", "the fleet manager stopped"), ("gateway --group", "cut short")] {
        let (backup, frozen) = stalled(&fleet, &shop);
        eventually("its folder", || fleet.dir.join("backups").exists() && folder(&fleet, &backup).exists());
        api.call("POST /v1/clusters/shop/backups", json!({})).refused(409, "backup_under_way", id(&backup));
        api.call("POST /v1/clusters", restoring(&backup, json!({}))).refused(409, "backup_not_available", "running");
        fleet.part(part).kill();
        assert_mentions(&wait_for_state(api, &backup, "failed")["error"], cause);
        drop(frozen);
        api.call("POST /v1/clusters", restoring(&backup, json!({}))).refused(409, "backup_not_available", cause);
        api.call(&format!("POST {}/verify", path(&backup)), json!({})).refused(409, "backup_not_available", cause);
        eventually("its files to go", || !folder(&fleet, &backup).exists());
    }
    assert_eq!(api.events(&shop, "backup_failed").len(), 2);

    let (unwanted, frozen) = stalled(&fleet, &shop);
    assert_eq!(fleet.command_json(&format!("backup delete {}", id(&unwanted)))["state"], "deleting");
    drop(frozen);
    eventually("it to be gone", || api.fetch(&path(&unwanted)).status == 404);
    let whole = api.back_up(&shop);
    let names = fs::read_dir(store(&fleet)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(names.collect::<BTreeSet<_>>(), [id(&whole).to_owned(), "tidepool-backups".to_owned()].into());
}

#[test]
fn damage_is_found_by_a_check_or_a_restore_and_a_missing_store_is_not_damage() {
    let mut fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    let shop = fleet.api.running_with("shop", Postgres, json!({}));
    shop.connect().run("CREATE TABLE kept AS SELECT 7 AS id");
    let backup = fleet.api.back_up(&shop);
    let (verify, part) = (format!("backup verify {}", id(&backup)), folder(&fleet, &backup).join("00000001.zst"));

    let (mounted, unmounted) = (fleet.dir.join("backups"), fleet.scratch().join("unmounted"));
    fs::rename(&mounted, &unmounted).unwrap();
    assert_mentions(complaint(&fleet, &verify), "could not be checked");
    assert_eq!(fleet.api.get(&path(&backup))["state"], "available");
    assert_mentions(complaint(&fleet, "backup create shop"), "mounted");
    fs::rename(&unmounted, &mounted).unwrap();
    assert_ne!(fleet.command_json(&verify)["verified_at"], backup["verified_at"]);

    let whole = fs::read(&part).unwrap();
    fs::write(&part, [&whole[..20], &[!whole[20]], &whole[21..]].concat()).unwrap();
    let copy = fleet.api.create_with("copy", Postgres, json!({"backup": id(&backup)}));
    assert_mentions(&wait_for_state(&fleet.api, &backup, "damaged")["error"], "00000001.zst");
    fleet.api.wait_for_instance(&copy, "the cause to show", |it| it["reason"].to_string().contains("damaged"));
    assert_ne!(fleet.api.cluster(&copy)["status"], "available");
    let another = restoring(&backup, json!({"name": "another"}));
    fleet.api.call("POST /v1/clusters", another).refused(409, "backup_not_available", "damaged");
    fleet.api.call(&format!("DELETE {}", path(&backup)), json!({})).refused(409, "backup_in_use", &copy.id);
    assert_eq!(fleet.api.events(&shop, "backup_damaged").len(), 1);

    // With its file put back, the restore that was stuck goes through.
    fleet.stop(Signal::SIGTERM);
    fs::write(&part, &whole).unwrap();
    fleet.start_again("--set backups.verify_every=1s");
    assert_eq!(fleet.command_json(&verify)["state"], "available");
    fleet.api.wait_for_all(&copy, "running");
    assert_eq!(copy.connect().one::<u8>("SELECT id FROM kept"), 7);

    fs::write(&part, &whole[..whole.len() - 1]).unwrap();
    wait_for_state(&fleet.api, &backup, "damaged");
}

#[test]
fn a_backup_is_its_tenants_alone_and_fits_only_its_own_engine() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    let token = fleet.command_json("tenant create acme")["token"].take();
    let (acme, other) = (fleet.api.with_token(token.as_str().unwrap()), &fleet.api);
    let shop = acme.running_with("shop", Postgres, json!({"min_acu": 2, "storage_limit_bytes": 512 << 20}));
    shop.fill(Bytes::mib(64));
    acme.wait_for_cluster(&shop, "its size to show", |it| it["storage_used_bytes"].as_u64() > Some(64 << 20));
    let backup = acme.back_up(&shop);

    for route in ["GET {}", "DELETE {}", "POST {}/verify"] {
        other.call(&route.replace("{}", &path(&backup)), json!({})).refused(404, "not_found", "no backup");
    }
    other.call("POST /v1/clusters", restoring(&backup, json!({}))).refused(404, "not_found", "no backup");
    other.call(&format!("POST /v1/clusters/{}/backups", shop.id), json!({})).refused(404, "not_found", "no cluster");
    other.fetch("/v1/backups?cluster=shop").refused(404, "not_found", "no cluster");
    assert!(
        other.items("/v1/backups").is_empty() && other.items(&format!("/v1/backups?cluster={}", shop.id)).is_empty()
    );
    acme.fetch(&format!("/internal/v1/clusters/{}/backup", shop.id)).refused(401, "unauthorized", "certificate");

    for (fields, rule) in [
        (json!({"engine": "mariadb"}), "engine must be postgres"),
        (json!({"engine_version": "9"}), "as in the backup"),
        (json!({"storage_limit_bytes": 64 << 20}), "storage_limit_bytes must be more than"),
    ] {
        acme.call("POST /v1/clusters", restoring(&backup, fields)).refused(422, "invalid_field", rule);
    }
    assert_eq!((acme.items("/v1/clusters").len(), acme.items("/v1/backups")), (1, vec![backup]));
}
