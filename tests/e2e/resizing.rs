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
fn rising_and_falling_many_times_leaves_no_memory_behind() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8");
    let shop = fleet.api.running("shop", 0.5, 4.0);
    let (engine, mut session) = (fleet.engine(&shop), shop.connect());
    let mut resident_after_a_round = || {
        fleet.api.change(&shop, json!({"min_acu": 4}));
        until("the pool to grow", || session.buffer_pool(), |pool| *pool > Bytes::mib(1536));
        fleet.api.change(&shop, json!({"min_acu": 0.5}));
        fleet.api.wait_for_capacity(&shop, 0.5);
        engine.resident()
    };
    let resident = [(); 5].map(|()| resident_after_a_round());
    assert!(resident[4] < resident[0] + Bytes::mib(12), "{resident:?}");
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
