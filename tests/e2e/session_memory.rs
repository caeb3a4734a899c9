//! Memory that sessions take for themselves never has the engine killed.

use std::{fs, thread};

use tidepool_model::Bytes;

use crate::support::*;

const TAKE_15_MIB: &str =
    "CREATE TEMPORARY TABLE own ENGINE = MEMORY SELECT CAST(seq AS BINARY(250)) AS body FROM seq_1_to_60000";

/// The sort's memory is held until its last row has been sent.
const SORT_15_MIB: &str = "SET STATEMENT sort_buffer_size = 33554432 FOR \
    SELECT CAST(seq AS BINARY(250)) AS body FROM seq_1_to_60000 ORDER BY REVERSE(body)";

/// Opens the sessions, and then has them all run `statement` at once. They stay open.
fn burst(database: &Database, sessions: usize, statement: &str) -> Vec<Session> {
    let mut sessions: Vec<_> = (0..sessions).map(|_| database.connect()).collect();
    thread::scope(|scope| sessions.iter_mut().for_each(|session| drop(scope.spawn(|| session.run(statement)))));
    sessions
}

fn raises_the_bound(sessions: usize, statement: &str) {
    let fleet = Fleet::start("--hosts 1 --host-acu 8");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running("shop", 0.5, 8.0);
    shop.fill(Bytes::mib(200));
    let engine = fleet.engine(&shop);
    let group = engine.cgroup();
    fleet.api.wait_for_capacity(&shop, 0.5);

    thread::scope(|scope| {
        let burst = scope.spawn(|| burst(&shop, sessions, statement));
        until("more than the old bound", || group.held_memory().unwrap(), |held| *held > Bytes::mib(400));
        burst.join().unwrap();
    });
    assert_eq!((fleet.engine(&shop), group.out_of_memory_kills().unwrap()), (engine, 0));
}

#[test]
fn a_burst_of_temporary_tables_raises_the_bound_before_the_kernel_kills() {
    raises_the_bound(30, TAKE_15_MIB);
}

#[test]
#[ignore = "a long matrix"]
fn so_does_a_burst_of_sorts() {
    raises_the_bound(50, SORT_15_MIB);
}

#[test]
#[ignore = "a long matrix"]
fn so_do_many_connections() {
    raises_the_bound(400, "SET @kept = REPEAT('x', 1000000)");
}

#[test]
fn at_the_maximum_a_burst_is_lent_memory_until_the_cache_has_given_way() {
    let fleet = Fleet::start("--hosts 1 --host-acu 8 --set acu.disk=1GiB");
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running("shop", 1.5, 1.5);
    shop.fill(Bytes::mib(620));
    let engine = fleet.engine(&shop);

    let mut sessions = burst(&shop, 30, TAKE_15_MIB);
    let log = fs::read_to_string(fleet.instance_dir(&shop).join("manager.log")).unwrap();
    assert_mentions(log, "resized capacity=2");
    until("the loan to end", || engine.cgroup().memory_limit().unwrap(), |limit| *limit == Bytes::mib(768));
    fleet.api.wait_for_instance(&shop, "its reservation to fall", |instance| instance["reserved_acu"] == 1.5);
    assert!(sessions[0].buffer_pool() < Bytes::mib(256));
    assert_eq!((fleet.engine(&shop), engine.cgroup().out_of_memory_kills().unwrap()), (engine, 0));
    let billed = fleet.api.items("/v1/clusters/shop/usage");
    assert!(!billed.is_empty() && billed.iter().all(|span| span["capacity_acu"] == 1.5), "{billed:?}");
}

#[test]
fn on_a_full_host_the_cache_gives_way_to_sessions() {
    let fleet = Fleet::start("--hosts 1 --host-acu 1.5 --set acu.disk=1GiB");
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
    until("the cache to give way", || sessions[0].buffer_pool(), |pool| *pool < Bytes::mib(448));
    assert_eq!((group.memory_limit().unwrap(), group.out_of_memory_kills().unwrap()), (Bytes::mib(768), 0));
}
