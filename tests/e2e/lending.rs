//! What a host lends, and how it takes that back.

use std::fs;

use serde_json::{Value, json};
use tidepool_model::Bytes;

use crate::support::*;

/// Touches this many MiB, and keeps them. It ignores a notice.
fn holding(mib: u64) -> String {
    format!("trap '' TERM; head -c {mib}M /dev/zero >/tmp/held; echo holding; {STAY}")
}

fn lendable(api: &Api, band: &str) -> Bytes {
    Bytes(api.get("/v1/hosts/host-1")["lending"]["lendable"][band]["memory"].as_u64().unwrap())
}

fn last_words(task: &Value) -> &str {
    task["last_attempt"]["message"].as_str().unwrap_or_default()
}

#[test]
fn batch_is_evicted_with_notice_for_a_step_and_at_once_for_a_claim_or_an_arrival() {
    let Some(fleet) = Fleet::lending("--set host.acu=8 --set harvest.notice=600s") else { return };
    let (api, shop) = (&fleet.api, fleet.api.running("shop", 1.0, 1.0));
    let resize = |acu: f64| {
        api.change(&shop, json!({"min_acu": acu, "max_acu": acu}));
        api.wait_for_capacity(&shop, acu);
    };
    until("all but its reservation and a step", || lendable(api, "batch"), |it| *it == Bytes::mib(3328));
    for (name, priority, mib) in [("high", 2, 1024), ("middle", 1, 1024), ("low", 0, 1280)] {
        fleet.submit(name, &holding(64), json!({"priority": priority, "memory": Bytes::mib(mib)}));
        api.wait_for_log(name, 0, "holding");
    }
    let host = api.get("/v1/hosts/host-1");
    assert_eq!((&host["reserved_acu"], &host["temperature"]), (&json!(1), &json!("cool")));
    assert_eq!(host["lending"]["lent"]["batch"]["memory"], 3328_u64 << 20);
    let [high, middle, low] = ["high", "middle", "low"].map(|name| fleet.shells(name)[0]);
    let idle =
        low.cgroup().directories().into_iter().find_map(|it| fs::read_to_string(it.with_file_name("cpu.idle")).ok());
    assert_eq!(idle.as_deref(), Some("1\n"));

    resize(1.5);
    api.wait_for_reason("low", "next step of growth");
    assert!(low.is_alive() && api.task("low")["state"] == "stopping");
    resize(2.0);
    assert!(!low.is_alive() && middle.is_alive());
    api.wait_for_tasks("low", &["pending"]);

    let blog = api.running("blog", 3.0, 3.0);
    assert!(!middle.is_alive() && high.is_alive());
    assert_mentions(last_words(&api.wait_for_tasks("middle", &["pending"])[0]), "a database is waiting");
    api.call(&format!("DELETE /v1/clusters/{}", blog.name), json!({})).ok();
    resize(1.0);
    for name in ["high", "middle", "low"] {
        api.wait_for_tasks(name, &["running"]);
        // It would sit out its notice.
        until("its shell", || fleet.shells(name), |shells| !shells.is_empty())[0].kill();
    }
    assert_eq!(api.events(&shop, "engine_failed"), [] as [Value; 0]);
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn best_effort_uses_idle_reservations_and_the_agent_alone_kills_it_first() {
    let Some(fleet) = Fleet::lending("--set acu.cpu=0.1 --set host.acu=8") else { return };
    let (api, shop) = (&fleet.api, fleet.api.running("shop", 4.0, 7.0));
    let mut session = shop.connect();
    api.wait_for_capacity(&shop, 4.0);
    until("the margin to narrow", || lendable(api, "best_effort"), |it| *it > Bytes::gib(3));
    fleet.submit("too-large", STAY, json!({"cpu": 0.01, "memory": "2560MiB"}));
    fleet.submit("small", STAY, json!({"cpu": 0.01}));
    fleet.submit(
        "spare",
        &holding(64),
        json!({"cpu": 0.01, "memory": "2560MiB", "band": "best-effort", "priority": 9}),
    );
    api.wait_for_log("spare", 0, "holding");
    api.wait_for_reason("too-large", "cannot lend that much");
    api.wait_for_tasks("small", &["running"]);
    let [small, spare] = ["small", "spare"].map(|name| until("a shell", || fleet.shells(name), |it| !it.is_empty())[0]);

    fleet.begin_outage("fleet-manager");
    let load = Load::cpu(&shop);
    eventually("the database's growth to kill it", || !spare.is_alive());
    assert!(small.is_alive() && load.errors() == 0 && session.one::<u8>("SELECT 1") == 1);
    drop(load);
    fleet.end_outage();
    let again = until("another attempt", || api.task("spare"), |task| task["attempts"] == 2);
    assert_eq!((last_words(&again), &again["failures"]), ("databases are about to use its memory", &json!(0)));
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn a_database_that_loses_its_cache_has_the_lowest_priority_evicted() {
    let Some(fleet) = Fleet::lending("--set scaling.shrink_after=10m") else { return };
    let (api, shop) = (&fleet.api, fleet.api.running_with("shop", Postgres, json!({"min_acu": 2, "max_acu": 2})));
    let rows = shop.fill(Bytes::mib(96));
    for (name, priority) in [("high", 1), ("low", 0)] {
        fleet.submit(name, STAY, json!({"priority": priority}));
        api.wait_for_tasks(name, &["running"]);
    }
    let (group, _load) = (fleet.engine(&shop).cgroup(), Load::reads(&shop, rows));
    // As the kernel would on a machine that is short.
    eventually("an eviction", || {
        for file in group
            .directories()
            .into_iter()
            .flat_map(|dir| ["memory.force_empty", "memory.reclaim"].map(|it| dir.join(it)))
        {
            file.exists().then(|| fs::write(file, "1G"));
        }
        !api.fleet_events("task_evicted").is_empty()
    });
    assert_mentions(
        &api.fleet_events("task_evicted")[0]["message"],
        "of low had to leave host-1: a database is losing its cached pages",
    );
    api.wait_for_tasks("low", &["pending"]);
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn a_host_that_cannot_lend_says_why() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4 --set harvest.enabled=true --set harvest.nodes=[999]");
    if !fleet.has_cgroups() {
        return;
    }
    let warnings = || fleet.api.get("/v1/hosts/host-1")["warnings"].to_string();
    until("a warning", warnings, |text| text.contains("it lends nothing: harvest.nodes names no NUMA node"));
    fleet.submit("work", STAY, json!({}));
    fleet.api.wait_for_reason("work", "Hosts that lend nothing, and say why in their warnings: 1");
}
