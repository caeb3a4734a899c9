//! PostgreSQL has what MariaDB has.

use serde_json::{Value, json};
use tidepool_model::Bytes;

use crate::support::*;

const ROWS_PER_MIB: u64 = 256;

#[test]
fn the_tenants_role_owns_its_database_and_nothing_else_and_the_version_is_recorded() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 4");
    let unknown = json!({"name": "shop", "engine": "postgres", "engine_version": "7", "min_acu": 1, "max_acu": 1});
    let refusal = fleet.api.call("POST /v1/clusters", unknown);
    assert_eq!(fleet.api.get("/v1/clusters")["items"], json!([]), "{refusal:?}");

    let shop = fleet.api.running_with("shop", Postgres, json!({}));
    let mut session = shop.connect();
    let major = (session.one::<u32>("SHOW server_version_num") / 10_000).to_string();
    assert_eq!(fleet.api.cluster(&shop)["engine_version"], major);
    // It says what there is instead.
    refusal.refused(422, "invalid_field", &major);

    session.run("CREATE SCHEMA reports; CREATE TABLE reports.days (day DATE); CREATE VIEW one AS SELECT 1");
    session.run("CREATE FUNCTION two() RETURNS INT LANGUAGE plpgsql AS 'BEGIN RETURN 2; END'");
    let powers = "SELECT rolsuper, rolcreaterole, rolreplication FROM pg_roles WHERE rolname = current_user";
    assert_eq!(session.one::<(bool, bool, bool)>(powers), (false, false, false));
    let forbidden = [
        "ALTER SYSTEM SET shared_buffers = '1GB'",
        "SET temp_file_limit = -1",
        "SELECT pg_reload_conf()",
        "ALTER ROLE current_user SUPERUSER",
        "SET ROLE tidepool_admin",
        "SELECT * FROM pg_authid",
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT lo_import('PG_VERSION')",
        "COPY (SELECT 1) TO PROGRAM 'true'",
        "CREATE EXTENSION file_fdw",
        "CREATE FUNCTION native() RETURNS INT LANGUAGE c AS 'nothing'",
        "SELECT pg_create_physical_replication_slot('keeps_the_log')",
    ];
    for statement in forbidden {
        let error = session.try_run(statement).expect_err(statement);
        assert!(error.contains("permission denied") || error.contains("must be superuser"), "{statement}: {error}");
    }
}

#[test]
fn load_raises_capacity_bounds_and_work_mem_under_an_open_transaction_and_idleness_lowers_them() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running_with("shop", Postgres, json!({"max_acu": 4}));
    let engine = fleet.engine(&shop);
    let (group, mut session, mut observer) = (engine.cgroup(), shop.connect().begin_work(), shop.connect());
    let bounds = || (group.memory_limit().unwrap(), group.cpu_limit().unwrap());
    fleet.api.wait_for_capacity(&shop, 0.5);
    until("the least bounds", bounds, |bounds| *bounds == (Bytes::mib(256), Some(0.0625)));

    let load = Load::cpu(&shop);
    fleet.api.wait_for_capacity(&shop, 4.0);
    until("the bounds to rise", bounds, |bounds| *bounds == (Bytes::gib(2), Some(0.5)));
    assert_mentions(&fleet.api.explain(&shop)["why_this_size"], "CPU");
    shop.fill(Bytes::mib(280));
    let cached = group.page_cache().unwrap().cached;
    assert!(cached > Bytes::mib(256), "{cached}");
    let large_work_mem = observer.size_setting("work_mem");
    session.assert_work_goes_on();
    assert_eq!(load.errors(), 0);

    drop(load);
    fleet.api.wait_for_capacity(&shop, 0.5);
    until("the bounds to fall", bounds, |bounds| *bounds == (Bytes::mib(256), Some(0.0625)));
    until("work_mem to fall", || observer.size_setting("work_mem"), |size| *size < large_work_mem);
    session.assert_work_goes_on();
    assert_eq!((fleet.engine(&shop), group.out_of_memory_kills().unwrap()), (engine, 0));
}

#[test]
fn a_raised_maximum_is_used_at_once_and_its_fixed_settings_wait_for_a_restart() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 16");
    let shop = fleet.api.running_with("shop", Postgres, json!({"max_acu": 1}));
    let fixed =
        |session: &mut Session| (session.one::<u32>("SHOW max_connections"), session.size_setting("shared_buffers"));
    let (engine, mut session) = (fleet.engine(&shop), shop.connect().begin_work());
    let before = fixed(&mut session);

    fleet.api.change(&shop, json!({"min_acu": 2, "max_acu": 8}));
    fleet.api.wait_for_capacity(&shop, 2.0);
    let is_restart = |change: &Value| change["field"] == "max_acu" && change["needs_restart"] == true;
    let has_one = |cluster: &Value| cluster["pending_changes"].as_array().unwrap().iter().any(is_restart);
    fleet.api.wait_for_cluster(&shop, "a pending restart", has_one);
    session.assert_work_goes_on();
    assert_eq!((fleet.engine(&shop), fixed(&mut session)), (engine, before));

    drop(session);
    let writer = Writer::start(&shop);
    assert_eq!(fleet.api.call("POST /v1/clusters/shop/restart", json!({})).status, 202);
    eventually("the engine to stop", || !engine.is_alive());
    writer.assert_nothing_lost();
    fleet.api.wait_for_cluster(&shop, "nothing to be pending", |cluster| cluster["pending_changes"] == json!([]));
    let after = fixed(&mut shop.connect());
    assert!(after > before, "from {before:?} to {after:?}");
    assert_eq!(fleet.api.events(&shop, "engine_failed"), [] as [Value; 0]);
}

#[test]
fn a_scan_is_no_working_set_a_hot_set_is_and_a_shrink_keeps_the_hot_pages() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running_with("shop", Postgres, json!({"max_acu": 8}));
    shop.fill(Bytes::mib(600));
    let (group, mut session) = (fleet.engine(&shop).cgroup(), shop.connect());
    let working_set = || Bytes(fleet.api.explain(&shop)["sizing"]["working_set_bytes"].as_u64().unwrap());
    fleet.api.wait_for_capacity(&shop, 0.5);

    let before = bytes_read(&group);
    session.run(Load::READ);
    let scanned = bytes_read(&group) - before;
    assert!(scanned > Bytes::mib(300), "{scanned}");
    assert_eq!(group.memory_limit().unwrap(), Bytes::mib(256), "{:#}", fleet.api.explain(&shop));

    let wide_load = Load::reads(&shop, 350 * ROWS_PER_MIB);
    until("the hot set to be measured", working_set, |size| (Bytes::mib(315)..Bytes::mib(525)).contains(size));
    let explanation = fleet.api.explain(&shop);
    assert_mentions(&explanation["why_this_size"], "memory");
    assert!(explanation["instance"]["capacity_acu"].as_f64() <= Some(2.5), "{explanation:#}");

    // The minimum holds the shrink back until the queries have ended, since they would read back whatever it lost.
    fleet.api.change(&shop, json!({"min_acu": 3}));
    drop(wide_load);
    let hot = format!("{} WHERE id <= {}", Load::READ, 30 * ROWS_PER_MIB);
    let after_a_query = || {
        session.run(&hot);
        working_set()
    };
    until("the estimate to fall", after_a_query, |size| *size < Bytes::mib(100));
    let before = bytes_read(&group);
    fleet.api.change(&shop, json!({"min_acu": 0.5}));
    fleet.api.wait_for_capacity(&shop, 0.5);
    session.run(&hot);
    let read_again = bytes_read(&group) - before;
    assert!(read_again < Bytes::mib(30).times(0.05), "{read_again} of 30 MiB were read again");
    assert_eq!(group.out_of_memory_kills().unwrap(), 0);
}

#[test]
fn it_loses_no_commit_in_a_crash_or_a_move_and_then_pauses_and_wakes() {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4");
    let shop = fleet.api.running_with("shop", Postgres, json!({}));
    let writer = Writer::with_open_sessions(&shop, 1);

    // Its other processes are left for the next start to deal with.
    let crashed = fleet.engine(&shop);
    crashed.kill();
    until("the event", || fleet.api.events(&shop, "engine_failed"), |events| events.len() == 1);
    let (engine, mut session) = (fleet.engine(&shop), shop.connect().begin_work());
    writer.wait_for_more();

    let manager = fleet.instance_manager(&shop);
    manager.kill();
    fleet.api.change(&shop, json!({"min_acu": 1}));
    fleet.api.wait_for_capacity(&shop, 1.0);
    session.assert_work_goes_on();
    drop(session);

    fleet.api.migrate(&shop, json!({"host": "host-2"})).ok();
    let moved = fleet.api.wait_for_move();
    assert_eq!((&moved["phase"], engine.is_alive()), (&json!("completed"), false), "{moved:#}");
    assert_mentions(&fleet.api.explain(&shop)["why_this_host"], "It moved here from host-1");
    writer.assert_nothing_lost();

    let (stored, session) = (shop.ledger(), shop.connect());
    fleet.api.change(&shop, json!({"min_acu": 0, "auto_pause_seconds": 5}));
    let why = || fleet.api.explain(&shop)["why_not_paused"].to_string();
    until("the connection to be the reason", why, |why| why.contains("1 connection is open"));
    drop(session);
    let paused = fleet.api.wait_for_instance(&shop, "it to pause", |instance| instance["state"] == "paused");
    assert_eq!((&paused["reserved_acu"], fleet.engines(&shop)), (&json!(0), vec![]));
    std::thread::scope(|scope| {
        let clients = [(); 10].map(|()| scope.spawn(|| shop.ledger()));
        clients.into_iter().for_each(|client| assert_eq!(client.join().unwrap(), stored));
    });
    until("one wake", || fleet.api.events(&shop, "instance_woken"), |events| events.len() == 1);
}
