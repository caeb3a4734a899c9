//! Readers are seeded, follow their writer, and serve the reader endpoint.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mysql::{Conn, OptsBuilder};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::Bytes;
use tidepool_platform::secret;
use tidepool_platform::state_dir::with_short_path;

use crate::support::*;

fn come_and_go(engine: EngineKind) {
    let fleet = Fleet::roomy("--hosts 3 --host-acu 4");
    let shop = fleet.api.running_with("shop", engine, json!({"max_reader_lag_seconds": 1}));
    assert_eq!(fleet.api.cluster(&shop)["reader_endpoint"], Value::Null);
    let (rows, writer) = (shop.fill(Bytes::mib(20)), Writer::start(&shop));
    let mut session = shop.connect().begin_work();

    fleet.api.change(&shop, json!({"readers": 2}));
    let readers = fleet.api.wait_for_readers(&shop);
    session.assert_work_goes_on();
    let hosts: BTreeSet<_> = readers.iter().chain([&shop]).map(|instance| fleet.api.host_of(instance)).collect();
    assert_eq!(hosts.len(), 3, "{hosts:?}");
    let endpoint = fleet.api.reader_endpoint(&shop);
    for (port, mut reading) in endpoint.spread_over(2) {
        assert_ne!(port, session.engine_port());
        assert_eq!(reading.one::<u64>("SELECT COUNT(*) FROM wide"), rows);
        assert_mentions(reading.try_run("DELETE FROM wide").unwrap_err(), "read-only");
    }

    let mut held = shop.hold_back_a_reader(&endpoint);
    let behind = held.engine_port();
    let lags = |instance: &Value| instance["lag_seconds"].as_f64() > Some(1.0);
    fleet.api.wait_for_cluster(&shop, "the lag to show", |it| it["instances"].as_array().unwrap().iter().any(lags));
    assert!(!endpoint.spread_over(1).contains_key(&behind), "the reader that is behind was not skipped");
    drop(held);
    let mut both = endpoint.spread_over(2);

    writer.assert_nothing_lost();
    let stored = shop.ledger().len();
    for reading in both.values_mut() {
        until("every row", || reading.one::<usize>("SELECT COUNT(*) FROM ledger"), |count| *count == stored);
    }
    drop(both);

    let running = || readers.iter().flat_map(|reader| fleet.engines(reader)).count();
    fleet.api.change(&shop, json!({"readers": 1}));
    until("one reader to stop", running, |count| *count == 1);
    assert_eq!(fleet.api.wait_for_readers(&shop).len(), 1);
    assert_eq!(endpoint.ledger().len(), stored);
    fleet.api.change(&shop, json!({"readers": 0}));
    until("the other to stop", running, |count| *count == 0);
    eventually("their volumes to go", || !readers.iter().any(|reader| fleet.volume(reader).exists()));
    session.assert_work_goes_on();
}

#[test]
#[ignore = "a long matrix"]
fn on_postgres_readers_are_seeded_under_load_kept_apart_skipped_when_behind_and_removed() {
    come_and_go(Postgres);
}

#[test]
fn on_mariadb_readers_are_seeded_under_load_kept_apart_skipped_when_behind_and_removed() {
    come_and_go(MariaDb);
}

fn follow_by_tier(engine: EngineKind) {
    let fleet = Fleet::start("--hosts 3 --host-acu 8");
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 2, "min_acu": 4, "max_acu": 4}));
    let [near, far] = &fleet.api.wait_for_readers(&shop)[..] else { panic!("not two readers") };
    let endpoint = fleet.api.reader_endpoint(&shop);
    fleet.api.set_tier(far, 2);
    let load = Load::cpu(&shop);
    fleet.api.change(&shop, json!({"min_acu": 0, "max_acu": 2, "auto_pause_seconds": 5}));

    // By the time that one has paused, the other would have shrunk.
    fleet.api.wait_for_instance(far, "tier 2 to pause alone", |instance| instance["state"] == "paused");
    fleet.api.wait_for_capacity(&shop, 2.0);
    fleet.api.wait_for_capacity(near, 2.0);
    assert_mentions(&fleet.api.explain(near)["why_this_size"], "its writer's 2 ACU");
    assert_eq!((load.errors(), fleet.api.events(&shop, "instance_woken")), (0, vec![]));

    drop(load);
    fleet.api.wait_for_all(&shop, "paused");
    let mut session = shop.connect();
    session.run("CREATE TABLE kept (word TEXT); INSERT INTO kept VALUES ('tide')");
    fleet.api.wait_for_instance(near, "tier 1 to wake with its writer", |instance| instance["state"] == "running");
    assert_eq!(fleet.api.instance(far)["state"], "paused");

    drop(session);
    fleet.api.wait_for_all(&shop, "paused");
    assert_eq!(endpoint.connect().one::<String>("SELECT word FROM kept"), "tide");
}

#[test]
fn on_postgres_tier_1_follows_its_writer_tier_2_does_not_and_replication_keeps_nothing_awake() {
    follow_by_tier(Postgres);
}

#[test]
#[ignore = "a long matrix"]
fn on_mariadb_tier_1_follows_its_writer_tier_2_does_not_and_replication_keeps_nothing_awake() {
    follow_by_tier(MariaDb);
}

fn size_of_tree(path: &Path) -> Bytes {
    // The engine removes files meanwhile.
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let own = path.symlink_metadata().map_or(0, |it| it.blocks() * 512);
    Bytes(own + entries.map(|entry| size_of_tree(&entry.path()).0).sum::<u64>())
}

fn fall_far_behind(engine: EngineKind) {
    const BATCH_ROWS: u64 = 2048;
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4 --set readers.kept_log=32MiB");
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 1}));
    shop.fill(Bytes(BATCH_ROWS * 4096));
    let reader = fleet.api.wait_for_readers(&shop).remove(0);
    let data = || fleet.volume(&reader).join("data").metadata().ok().map(|it| it.ino());
    let (first_data, first_size) = (data(), size_of_tree(&fleet.volume(&shop)));

    let stopped = Frozen::new(&[fleet.engine(&reader)]);
    let mut session = shop.connect();
    // 300 MiB of log, and no more data.
    for batch in 1..=40 {
        session.run("TRUNCATE TABLE wide");
        session.run(&shop.wide_rows(batch * BATCH_ROWS + 1, (batch + 1) * BATCH_ROWS));
    }
    let size = || size_of_tree(&fleet.volume(&shop));
    until("the writer to drop its log", size, |size| *size < first_size + Bytes::mib(160));

    drop(stopped);
    until("the reader to be seeded again", data, |data| data.is_some() && *data != first_data);
    let mut reading = fleet.api.reader_endpoint(&shop).connect();
    assert_eq!(reading.is_reader(), Ok(true));
    session.run(&shop.wide_rows(1, 1));
    let contents = || reading.one::<(u64, u64)>("SELECT COUNT(*), MAX(id) FROM wide");
    until("it to follow again", contents, |found| *found == (BATCH_ROWS + 1, 41 * BATCH_ROWS));
}

#[test]
fn on_postgres_a_stopped_reader_cannot_fill_the_writers_disk_and_is_seeded_again() {
    fall_far_behind(Postgres);
}

#[test]
#[ignore = "a long matrix"]
fn on_mariadb_a_stopped_reader_cannot_fill_the_writers_disk_and_is_seeded_again() {
    fall_far_behind(MariaDb);
}

fn mariadb_administrator(volume: &Path) -> Session {
    let password = secret::read(&volume.join("admin.secret")).unwrap();
    let options = OptsBuilder::new().user(Some("tidepool_admin")).pass(Some(password));
    let connect = |socket: &Path| Ok(Conn::new(options.socket(socket.to_str())).unwrap());
    Session::MariaDb(with_short_path(&volume.join("scratch"), "engine.sock", connect).unwrap())
}

#[test]
fn on_mariadb_a_reader_that_crashes_between_a_change_of_schema_and_noting_it_is_not_seeded_again() {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4");
    let shop = fleet.api.running_with("shop", MariaDb, json!({"readers": 1}));
    let reader = fleet.api.wait_for_readers(&shop).remove(0);
    let mut administrator = mariadb_administrator(&fleet.volume(&reader));
    administrator.run("LOCK TABLES mysql.gtid_slave_pos WRITE");
    shop.connect().run("CREATE TABLE kept (id INT)");
    let positions = || administrator.one::<(String, String)>("SELECT @@gtid_binlog_pos, @@gtid_slave_pos");
    until("the change to be logged and not noted", positions, |(logged, noted)| logged != noted);
    fleet.engine(&reader).signal(Signal::SIGKILL);

    shop.connect().run("INSERT INTO kept VALUES (1)");
    let endpoint = fleet.api.reader_endpoint(&shop);
    let rows = || {
        let mut session = endpoint.try_connect()?;
        Ok::<_, String>((session.is_reader()?, session.try_all::<u8>("SELECT id FROM kept")?))
    };
    until("the reader to have the row", rows, |it| *it == Ok((true, vec![1]))).unwrap();
    assert_eq!(fleet.api.events(&shop, "reader_stale"), [] as [Value; 0]);
}
