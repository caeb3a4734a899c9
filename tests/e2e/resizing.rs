//! An instance grows and shrinks in place.

use serde_json::json;
use tidepool_cgroups::Group;
use tidepool_model::Bytes;

use crate::support::*;

fn bounds(group: &Group) -> (Bytes, Option<f64>) {
    (group.memory_limit().unwrap(), group.cpu_limit().unwrap())
}

#[test]
fn load_raises_capacity_bounds_and_cache_under_an_open_transaction_and_idleness_lowers_them() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running("shop", 0.5, 4.0);
    let engine = fleet.engine(&shop);
    let group = engine.cgroup();
    let mut session = shop.connect().begin_work();
    fleet.api.wait_for_capacity(&shop, 0.5);
    assert_eq!(bounds(&group), (Bytes::mib(256), Some(0.0625)));
    let small_pool = session.buffer_pool();

    let load = Load::cpu(&shop);
    fleet.api.wait_for_capacity(&shop, 4.0);
    until("the bounds to rise", || bounds(&group), |bounds| *bounds == (Bytes::gib(2), Some(0.5)));
    until("the pool to grow", || session.buffer_pool(), |pool| *pool > Bytes::mib(1536));
    assert_mentions(&fleet.api.explain(&shop)["why_this_size"], "CPU");
    shop.fill(Bytes::mib(320));
    assert!(engine.resident() > Bytes::mib(320), "{}", engine.resident());
    session.assert_work_goes_on();
    assert_eq!(load.errors(), 0);

    drop(load);
    fleet.api.wait_for_capacity(&shop, 0.5);
    until("the bounds to fall", || bounds(&group), |bounds| *bounds == (Bytes::mib(256), Some(0.0625)));
    assert!(session.buffer_pool() <= small_pool + Bytes::mib(8));
    assert!(engine.resident() < Bytes::mib(280), "{}", engine.resident());
    session.assert_work_goes_on();
    assert_eq!((fleet.engine(&shop), group.out_of_memory_kills().unwrap()), (engine, 0));
}

#[test]
fn lowering_the_maximum_under_load_takes_effect_without_a_kill() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running("shop", 4.0, 4.0);
    let (engine, rows) = (fleet.engine(&shop), shop.fill(Bytes::mib(600)));
    let (load, writer) = (Load::reads(&shop, rows), Writer::start(&shop));
    assert!(engine.resident() > Bytes::mib(600));

    let answer = fleet.api.change(&shop, json!({"min_acu": 0.5, "max_acu": 1}));
    assert_eq!(answer["pending_changes"][0]["field"], "max_acu");
    fleet.api.wait_for_capacity(&shop, 1.0);
    assert_eq!(bounds(&engine.cgroup()), (Bytes::mib(512), Some(0.125)));
    assert_eq!(fleet.api.cluster(&shop)["pending_changes"], json!([]));
    writer.assert_nothing_lost();
    assert_eq!((load.errors(), engine.cgroup().out_of_memory_kills().unwrap()), (0, 0));

    let changed_at = fleet.api.events(&shop, "cluster_changed")[0]["time"].as_str().unwrap().to_owned();
    let usage = || fleet.api.items(&format!("/v1/clusters/shop/usage?from={changed_at}"));
    let billed = until("usage since the change", usage, |spans| !spans.is_empty());
    assert!(billed.iter().all(|span| span["capacity_acu"] == 1), "{billed:?}");

    // Past the maximum with which the engine was started.
    fleet.api.change(&shop, json!({"min_acu": 6, "max_acu": 6}));
    until("the pool to grow", || shop.connect().buffer_pool(), |pool| *pool > Bytes::gib(2));
    assert_eq!(fleet.engine(&shop), engine);
}

#[test]
fn the_cache_follows_the_working_set_and_a_shrink_keeps_the_hot_pages() {
    // With this much CPU and disk in an ACU, only memory can be the reason for a size.
    let flags =
        "up --hosts 1 --host-acu 8 --acu-memory 512MiB --acu-cpu 8 --set acu.disk=16GiB --set scaling.shrink_after=3s";
    let fleet = Fleet::start_with(tidepool(flags), scratch_dir());
    let shop = fleet.api.running("shop", 0.5, 8.0);
    let rows = shop.fill(Bytes::mib(500));
    let mut session = shop.connect();
    fleet.api.wait_for_capacity(&shop, 0.5);

    let wide_load = Load::reads(&shop, rows);
    until("the table to be cached", || session.counter("Innodb_buffer_pool_bytes_data"), |bytes| *bytes > 480 << 20);
    let explanation = fleet.api.explain(&shop);
    assert_mentions(&explanation["why_this_size"], "memory");
    assert!(explanation["instance"]["capacity_acu"].as_f64() <= Some(2.5), "{explanation}");

    // A twentieth stays hot. The minimum holds the shrink back until the queries have ended, since they would
    // themselves read back whatever it lost.
    fleet.api.change(&shop, json!({"min_acu": 3}));
    drop(wide_load);
    let hot = format!("SELECT SUM(LENGTH(body)) FROM wide WHERE id <= {}", rows / 20);
    let working_set = || {
        session.run(&hot);
        fleet.api.explain(&shop)["sizing"]["working_set_bytes"].as_u64().unwrap()
    };
    until("the estimate to fall", working_set, |bytes| (16 << 20..48 << 20).contains(bytes));
    fleet.api.change(&shop, json!({"min_acu": 0.5}));
    fleet.api.wait_for_capacity(&shop, 0.5);
    let read_before = session.counter("Innodb_pages_read");
    session.run(&hot);
    let (read_again, hot_pages) = (session.counter("Innodb_pages_read") - read_before, rows / 20 / 4);
    assert!(read_again < hot_pages / 10, "{read_again} of {hot_pages} hot pages were read again");
}

#[test]
fn network_and_disk_traffic_each_raise_capacity() {
    // With so much CPU and so little I/O in an ACU, only the traffic can be the reason for a size.
    let flags = "up --hosts 1 --host-acu 8 --acu-memory 512MiB --acu-cpu 8 --set acu.network=1MiB --set acu.disk=1MiB";
    let fleet = Fleet::start_with(tidepool(flags), scratch_dir());
    let loads = [
        ("talker", "SELECT REPEAT('x', 2000000)", "network need"),
        ("scribe", "REPLACE INTO notes VALUES (1, REPEAT(UUID(), 10000))", "disk I/O need"),
    ];
    for (name, statement, cause) in loads {
        let database = fleet.api.running(name, 0.5, 2.0);
        let mut session = database.connect();
        session.run("CREATE TABLE notes (id INT PRIMARY KEY, body MEDIUMBLOB)");
        let explanation = || {
            session.run(statement);
            fleet.api.explain(&database)
        };
        until(cause, explanation, |it| {
            it["instance"]["capacity_acu"] == 2 && it["why_this_size"].to_string().contains(cause)
        });
    }
}

const TAKE_15_MIB: &str =
    "CREATE TEMPORARY TABLE own ENGINE = MEMORY SELECT CAST(seq AS BINARY(250)) AS body FROM seq_1_to_60000";

#[test]
fn a_burst_of_session_memory_raises_the_bound_before_the_kernel_kills() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running("shop", 0.5, 8.0);
    shop.fill(Bytes::mib(200));
    let (engine, mut sessions): (_, Vec<_>) = (fleet.engine(&shop), (0..30).map(|_| shop.connect()).collect());
    fleet.api.wait_for_capacity(&shop, 0.5);

    std::thread::scope(|scope| sessions.iter_mut().for_each(|session| drop(scope.spawn(|| session.run(TAKE_15_MIB)))));
    assert_eq!((fleet.engine(&shop), engine.cgroup().out_of_memory_kills().unwrap()), (engine, 0));
    assert!(engine.cgroup().held_memory().unwrap() > Bytes::mib(450));
}

#[test]
fn at_the_maximum_the_cache_gives_way_to_sessions() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8 --set acu.disk=1GiB");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running("shop", 1.5, 1.5);
    shop.fill(Bytes::mib(620));
    let group = fleet.engine(&shop).cgroup();
    let take = |_| {
        until("room for another session", || group.held_memory().unwrap(), |held| *held < Bytes::mib(768 - 48));
        let mut session = shop.connect();
        session.run(TAKE_15_MIB);
        session
    };
    let mut sessions: Vec<_> = (0..16).map(take).collect();
    assert!(sessions[0].buffer_pool() < Bytes::mib(448));
    assert_eq!((group.memory_limit().unwrap(), group.out_of_memory_kills().unwrap()), (Bytes::mib(768), 0));
}

#[test]
fn a_full_host_holds_growth_back_and_says_so() {
    let fleet = Fleet::start("--hosts 1 --host-acu 2");
    let (_blog, shop) = (fleet.api.running("blog", 1.0, 1.0), fleet.api.running("shop", 0.5, 8.0));
    fleet.api.change(&shop, json!({"min_acu": 3}));
    until(
        "the host to fill",
        || fleet.api.explain(&shop),
        |it| it["why_this_size"].to_string().contains("its host is full"),
    );

    assert_mentions(&fleet.api.explain(&shop)["notes"], "no host holds more than 2 ACU");
    assert_mentions(&fleet.api.cluster(&shop)["pending_changes"], "has 1 ACU so far: its host is full");
    let host = until("the verdict", || fleet.api.get("/v1/hosts/host-1"), |host| !host["stuck"].is_null());
    assert_eq!((&host["reserved_acu"], &host["temperature"]), (&json!(2), &json!("critical")));
    assert_mentions(&host["stuck"]["reason"], "no other host can take it");
}
