//! A reader becomes the writer: by a switchover, or because the writer is lost.

use std::fs::{self, File};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const QUICK_TO_GIVE_UP: &str = "--set fleet.silent_after=3s --set readers.failover_after=4s";

/// Every reader comes to have just the writer's rows.
#[track_caller]
fn assert_readers_agree(fleet: &Fleet, database: &Database) {
    let (readers, stored) = (fleet.api.wait_for_readers(database).len(), Vec::from_iter(database.ledger()));
    for mut session in fleet.api.reader_endpoint(database).spread_over(readers).into_values() {
        assert_mentions(session.try_run("DELETE FROM ledger").unwrap_err(), "read-only");
        let look = || {
            let rows = session.all::<u64>("SELECT id FROM ledger ORDER BY id");
            (rows == stored, rows.len())
        };
        until(&format!("a reader to have the same {} rows", stored.len()), look, |(same, _)| *same);
    }
}

fn switch_around(engine: EngineKind) {
    let fleet = Fleet::roomy("--hosts 3 --host-acu 4");
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 2}));
    let [second, third] = &fleet.api.wait_for_readers(&shop)[..] else { panic!("not two readers") };
    let endpoints = || ["endpoint", "reader_endpoint"].map(|field| fleet.api.cluster(&shop)[field].take());
    let (first_endpoints, writer) = (endpoints(), Writer::with_open_sessions(&shop, 2));
    let mut unfinished = shop.connect().begin_work();

    // The lowest tier is the best.
    fleet.api.set_tier(third, 0);
    let requests = [
        (json!({}), third),
        (json!({"instance": second.instance}), second),
        (json!({"instance": shop.instance}), &shop),
    ];
    for (request, expected) in requests {
        let (from, promotion) = (fleet.api.writer(&shop), fleet.api.switch_over(&shop, request));
        assert_eq!([&promotion["from"], &promotion["to"]], [from.instance.as_str(), expected.instance.as_str()]);
        assert_eq!(fleet.api.instance(&from)["role"], "reader");
        writer.wait_for_more();
    }
    assert!(unfinished.try_run("COMMIT").is_err(), "a transaction outlived its writer");
    assert_eq!(shop.connect().one::<u8>("SELECT COUNT(*) FROM unfinished"), 0);

    fleet.api.wait_for_readers(&shop);
    let host = fleet.api.host_of(&shop);
    fleet.api.call(&format!("POST /v1/hosts/{host}/drain"), json!({})).ok();
    fleet.api.wait_for_cluster(&shop, "the drain to switch over", |it| it["promotion"]["from"] == shop.instance);
    assert_mentions(&fleet.api.wait_for_promotion(&shop, "switchover")["reason"], &host);
    until("the drain to end", || fleet.api.get(&format!("/v1/hosts/{host}")), |host| host["state"] == "drained");

    writer.assert_nothing_lost();
    assert_readers_agree(&fleet, &shop);
    assert_eq!(endpoints(), first_endpoints);
}

#[test]
fn on_postgres_switchovers_to_the_best_a_named_the_first_and_off_a_draining_host_lose_no_commit() {
    switch_around(Postgres);
}

#[test]
fn on_mariadb_switchovers_to_the_best_a_named_the_first_and_off_a_draining_host_lose_no_commit() {
    switch_around(MariaDb);
}

fn find_no_fit_reader(engine: EngineKind) {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4 --set readers.switchover_deadline=2s");
    let shop = fleet.api.running_with("shop", engine, json!({"max_reader_lag_seconds": 1}));
    let (writer, mut session) = (Writer::start(&shop), shop.connect().begin_work());
    let switch = |request| fleet.api.call("POST /v1/clusters/shop/switchover", request);
    switch(json!({})).refused(409, "no_fit_reader", "reader");

    fleet.api.change(&shop, json!({"readers": 1}));
    let reader = fleet.api.wait_for_readers(&shop).remove(0);
    for unfit in [shop.instance.as_str(), "nobody"] {
        let reply = switch(json!({"instance": unfit}));
        assert!((400..500).contains(&reply.status) && reply.text.contains(unfit), "{reply:?}");
    }
    let held = shop.hold_back_a_reader(&fleet.api.reader_endpoint(&shop));
    fleet.api.wait_for_instance(&reader, "it to fall behind", |it| it["lag_seconds"].as_f64() > Some(2.0));
    switch(json!({})).refused(409, "no_fit_reader", &reader.instance);

    drop(held);
    let cluster = fleet.api.cluster(&shop);
    assert_eq!((&cluster["promotion"], &cluster["instances"][0]["id"]), (&Value::Null, &json!(shop.instance)));
    session.assert_work_goes_on();
    writer.assert_nothing_lost();
}

#[test]
#[ignore = "a long matrix"]
fn on_postgres_a_switchover_without_a_fit_reader_is_refused_and_changes_nothing() {
    find_no_fit_reader(Postgres);
}

#[test]
fn on_mariadb_a_switchover_without_a_fit_reader_is_refused_and_changes_nothing() {
    find_no_fit_reader(MariaDb);
}

#[track_caller]
fn assert_replaced(fleet: &Fleet, lost: &Database) {
    let readers = fleet.api.wait_for_readers(lost);
    assert!(readers.iter().chain([&fleet.api.writer(lost)]).all(|it| it.instance != lost.instance), "{readers:?}");
    until("the lost writer to be stopped", || fleet.engines(lost), Vec::is_empty);
    assert!(fleet.volume(lost).join("data").exists(), "the lost writer's volume is gone");
    assert_readers_agree(fleet, lost);
}

fn fail_over(engine: EngineKind) {
    let fleet = Fleet::roomy(&format!("--hosts 3 --host-acu 4 {QUICK_TO_GIVE_UP}"));
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 2, "synchronous": true}));
    let (writer, mut stale) = (Writer::with_open_sessions(&shop, 2), shop.connect());
    fleet.api.wait_for_cluster(&shop, "replication to be synchronous", |it| it["pending_changes"] == json!([]));
    writer.wait_for_more();

    // Cut off rather than dead, so that it comes back believing that it is the writer.
    let agent = fleet.part(&format!("host-agent {}", fleet.api.host_of(&shop)));
    let cut_off = Frozen::new(&[agent, fleet.instance_manager(&shop), fleet.engine(&shop)]);
    assert_eq!(fleet.api.wait_for_promotion(&shop, "failover")["from"], shop.instance);
    shop.connect().run("CREATE TABLE later (id INT); INSERT INTO later VALUES (1)");

    drop(cut_off);
    assert!(stale.try_run("INSERT INTO ledger VALUES (0)").is_err(), "the old writer acknowledged a commit");
    writer.assert_nothing_lost();
    assert_eq!(shop.connect().one::<u8>("SELECT COUNT(*) FROM later"), 1);
    assert_replaced(&fleet, &shop);
}

#[test]
fn on_postgres_a_synchronous_cluster_fails_over_unasked_and_its_old_writer_takes_no_write() {
    fail_over(Postgres);
}

#[test]
#[ignore = "a long matrix"]
fn on_mariadb_a_synchronous_cluster_fails_over_unasked_and_its_old_writer_takes_no_write() {
    fail_over(MariaDb);
}

/// With several sessions, since one commit that waits can hold up the engine's log for the rest.
fn lose_the_only_reader(engine: EngineKind) {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4 --set readers.wait_for_reader=3s --set fleet.silent_after=3s");
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 1, "synchronous": true}));
    let (reader, writer) = (fleet.api.wait_for_readers(&shop).remove(0), Writer::with_open_sessions(&shop, 4));
    let is_proven = |cluster: &Value| cluster["pending_changes"] == json!([]);
    fleet.api.wait_for_cluster(&shop, "replication to be synchronous", is_proven);

    let agent = fleet.part(&format!("host-agent {}", fleet.api.host_of(&reader)));
    let cut_off = Frozen::new(&[agent, fleet.instance_manager(&reader), fleet.engine(&reader)]);
    until("commits to go on alone", || fleet.api.events(&shop, "synchronous_relaxed"), |events| events.len() == 1);
    shop.connect().run("CREATE TABLE alone (id INT)");
    writer.wait_for_more();
    assert!(!is_proven(&fleet.api.cluster(&shop)));

    drop(cut_off);
    fleet.api.wait_for_cluster(&shop, "it to be synchronous again", is_proven);
    writer.assert_nothing_lost();
    assert_readers_agree(&fleet, &shop);
}

#[test]
#[ignore = "a long matrix"]
fn on_postgres_synchronous_commits_go_on_without_a_lost_reader() {
    lose_the_only_reader(Postgres);
}

#[test]
fn on_mariadb_synchronous_commits_go_on_without_a_lost_reader() {
    lose_the_only_reader(MariaDb);
}

#[test]
fn on_mariadb_an_acknowledgement_that_is_lost_holds_up_no_commit() {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4");
    let shop = fleet.api.running_with("shop", MariaDb, json!({"readers": 1, "synchronous": true}));
    let (reader, mut session) = (fleet.api.wait_for_readers(&shop).remove(0), shop.connect());
    fleet.api.wait_for_cluster(&shop, "replication to be synchronous", |it| it["pending_changes"] == json!([]));
    session.run("CREATE TABLE kept (id INT)");

    // The commit reaches the reader's socket, and the way back is cut before the reader answers.
    let (stopped, mut observer) = (Frozen::new(&[fleet.engine(&reader)]), shop.connect());
    std::thread::scope(|scope| {
        let commit = scope.spawn(|| session.try_run("INSERT INTO kept VALUES (1)"));
        eventually("the commit to wait", || observer.counter("Rpl_semi_sync_master_wait_sessions") == 1);
        fleet.part("gateway").kill();
        drop(stopped);
        assert!(commit.join().unwrap().is_err());
    });
    until("the commit to complete", || shop.try_connect()?.try_one("SELECT COUNT(*) FROM kept"), |it| *it == Ok(1u8))
        .unwrap();
    assert_eq!(fleet.api.events(&shop, "synchronous_relaxed"), [] as [Value; 0]);
}

#[test]
fn on_mariadb_half_a_transaction_at_the_end_of_the_log_holds_up_no_commit() {
    const TORN_ROW: u64 = 20_000;
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4");
    let shop = fleet.api.running_with("shop", MariaDb, json!({"readers": 1, "synchronous": true}));
    let (reader, mut observer) = (fleet.api.wait_for_readers(&shop).remove(0), shop.connect());
    fleet.api.wait_for_cluster(&shop, "replication to be synchronous", |it| it["pending_changes"] == json!([]));
    observer.run("CREATE TABLE kept (id INT, body TEXT)");
    let files = fs::read_dir(fleet.volume(&shop).join("data")).unwrap().map(|entry| entry.unwrap().path());
    let log = files.filter(|path| path.to_string_lossy().contains("/binlog.0")).max().unwrap();
    let (log, engines) = (File::options().write(true).open(log).unwrap(), [&shop, &reader].map(|it| fleet.engine(it)));
    let length = || log.metadata().unwrap().len();

    // Neither commit is acknowledged. The reader misses the first, and so has to read up to the second.
    let (_stopped, before) = (Frozen::new(&engines[1..]), length());
    std::thread::scope(|scope| {
        scope.spawn(|| shop.connect().try_run("INSERT INTO kept VALUES (1, '')").unwrap_err());
        eventually("the commit to wait", || observer.counter("Rpl_semi_sync_master_wait_sessions") == 1);
        let insert = format!("INSERT INTO kept VALUES (2, REPEAT('x', {TORN_ROW}))");
        scope.spawn(move || observer.try_run(&insert).unwrap_err());
        until("the second to be logged", length, |length| *length > before + TORN_ROW);
        let _no_restart = Frozen::new(&[fleet.instance_manager(&shop)]);
        engines.into_iter().for_each(|engine| engine.signal(Signal::SIGKILL));
        log.set_len(before + TORN_ROW / 2).unwrap();
    });

    until("a commit", || shop.try_connect()?.try_run("INSERT INTO kept VALUES (3, '')"), Result::is_ok).unwrap();
    let endpoint = fleet.api.reader_endpoint(&shop);
    let rows = || {
        let mut session = endpoint.try_connect()?;
        Ok::<_, String>((session.is_reader()?, session.try_all::<u8>("SELECT DISTINCT id FROM kept ORDER BY id")?))
    };
    until("the reader to have the whole commits", rows, |it| *it == Ok((true, vec![1, 3]))).unwrap();
    assert_eq!(fleet.api.events(&shop, "reader_stale"), [] as [Value; 0]);
}

fn promote_by_hand(engine: EngineKind) {
    let fleet = Fleet::roomy(&format!("--hosts 2 --host-acu 4 {QUICK_TO_GIVE_UP}"));
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 1}));
    let reader = fleet.api.wait_for_readers(&shop).remove(0);
    let promote = |request| fleet.api.call(&format!("POST /v1/instances/{}/promote", reader.instance), request);
    Writer::start(&shop).assert_nothing_lost();
    assert_readers_agree(&fleet, &shop);
    let replicated = shop.ledger();
    let reply = promote(json!({"confirm_loss": true, "fenced": true}));
    assert_eq!(reply.status, 409, "a writer that serves is not lost: {reply:?}");

    let instance = [fleet.instance_manager(&shop), fleet.engine(&shop)];
    fleet.begin_outage(&format!("host-agent {}", fleet.api.host_of(&shop)));
    Frozen::new(&instance).signal(Signal::SIGKILL);
    let told = |reply: &Reply| reply.text.contains("loss_not_confirmed") || reply.status != 409;
    until("the writer to be lost", || promote(json!({"fenced": true})), told).refused(
        409,
        "loss_not_confirmed",
        "lost",
    );
    promote(json!({"confirm_loss": true})).refused(409, "writer_not_fenced", "fenced");
    fleet.api.call("PATCH /v1/clusters/shop", json!({"readers": 0})).refused(409, "writer_unavailable", "promote one");
    assert_eq!(fleet.api.cluster(&shop)["promotion"], Value::Null);

    assert_eq!(promote(json!({"confirm_loss": true, "fenced": true})).ok()["kind"], "forced");
    assert_eq!(fleet.api.wait_for_promotion(&shop, "forced")["to"], reader.instance);
    assert_eq!(shop.ledger(), replicated);
    shop.connect().run("INSERT INTO ledger VALUES (0)");

    fleet.end_outage();
    until("both hosts", || fleet.api.items("/v1/hosts"), |hosts| hosts.iter().all(|host| host["state"] == "ready"));
    assert_replaced(&fleet, &shop);
    assert!(shop.ledger().contains(&0));
}

#[test]
#[ignore = "a long matrix"]
fn on_postgres_an_asynchronous_cluster_waits_for_an_operator_to_confirm_the_loss() {
    promote_by_hand(Postgres);
}

#[test]
fn on_mariadb_an_asynchronous_cluster_waits_for_an_operator_to_confirm_the_loss() {
    promote_by_hand(MariaDb);
}

/// Whatever the switchover comes to, it must end with one writer and no row lost.
fn crash_during_a_switchover(engine: EngineKind, part: &str) {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4");
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 1}));
    let (reader, writer) = (fleet.api.wait_for_readers(&shop).remove(0), Writer::with_open_sessions(&shop, 2));
    let victim = match part {
        "the writer's engine" => fleet.engine(&shop),
        "the writer's manager" => fleet.instance_manager(&shop),
        "the reader's engine" => fleet.engine(&reader),
        "the reader's manager" => fleet.instance_manager(&reader),
        part => fleet.part(part),
    };
    fleet.api.call("POST /v1/clusters/shop/switchover", json!({})).ok();
    fleet.api.wait_for_cluster(&shop, "it to be under way", |it| it["promotion"]["phase"] != "preparing");
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(victim.0), Signal::SIGKILL).ok();

    fleet.api.wait_for_cluster(&shop, "it to end", |it| !it["promotion"]["ended_at"].is_null());
    fleet.api.wait_for_readers(&shop);
    writer.assert_nothing_lost();
    assert_readers_agree(&fleet, &shop);
}

#[test]
#[ignore = "a long matrix"]
fn a_switchover_survives_a_crash_of_any_part() {
    let parts = ["fleet-manager", "gateway", "host-agent host-1", "host-agent host-2"];
    let processes = ["the writer's engine", "the writer's manager", "the reader's engine", "the reader's manager"];
    for engine in [Postgres, MariaDb] {
        for part in parts.into_iter().chain(processes) {
            println!("killing {part} with {engine}");
            crash_during_a_switchover(engine, part);
        }
    }
}
