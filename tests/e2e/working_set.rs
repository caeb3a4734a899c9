//! The estimate of the working set, against loads whose hot set is known.

use std::collections::VecDeque;
use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use rand::{random_bool, random_range};
use serde_json::json;
use tidepool_model::Bytes;

use crate::support::*;

const ROWS_PER_MIB: u64 = 256;
const PAGES_PER_MIB: u64 = 64;
/// About five seconds.
const SETTLED_LOOKS: usize = 100;

/// With this much CPU and disk in an ACU, only memory can be the reason for a size.
fn sized_by_memory_alone() -> Fleet {
    let flags =
        "up --hosts 1 --host-acu 8 --acu-memory 512MiB --acu-cpu 8 --set acu.disk=16GiB --set scaling.shrink_after=3s";
    Fleet::start_with(tidepool(flags), scratch_dir())
}

/// A table of 600 MiB, in an instance at its minimum that could cache all of it.
fn cold_table(fleet: &Fleet) -> Database {
    let shop = fleet.api.running("shop", 0.5, 8.0);
    shop.fill(Bytes::mib(600));
    wait_until_idle(fleet, &shop);
    fleet.api.wait_for_capacity(&shop, 0.5);
    shop
}

/// Reports lag, and this shows that the latest is from after a load that lasted some seconds.
fn wait_until_idle(fleet: &Fleet, database: &Database) {
    until("it to be idle", || fleet.api.explain(database), |it| it["sizing"]["working_set_bytes"] == 0);
}

fn row_in(mib: Range<u64>) -> u64 {
    random_range(mib.start * ROWS_PER_MIB..mib.end * ROWS_PER_MIB) + 1
}

/// Waits until the estimate stays from 0.9 to 1.4 times the known size, with the hot pages cached.
#[track_caller]
fn assert_settles_at(fleet: &Fleet, database: &Database, known_mib: u64) {
    let (mut session, mut seen) = (database.connect(), VecDeque::new());
    let look = || {
        let estimate = fleet.api.explain(database)["sizing"]["working_set_bytes"].as_f64().unwrap();
        seen.push_front((estimate / Bytes::mib(known_mib).as_f64(), session.counter("Innodb_pages_read")));
        seen.truncate(SETTLED_LOOKS);
        let ratios = || seen.iter().map(|(ratio, _)| *ratio);
        let pages_read = seen.get(SETTLED_LOOKS - 1).map(|(_, before)| seen[0].1 - before);
        (ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max), pages_read)
    };
    until("the estimate to settle", look, |(least, most, pages_read)| {
        *least >= 0.9 && *most <= 1.4 && pages_read.is_some_and(|pages| pages < known_mib * PAGES_PER_MIB / 100)
    });
}

#[test]
fn a_uniform_hot_set_is_measured_before_and_after_it_shifts() {
    let fleet = sized_by_memory_alone();
    let shop = cold_table(&fleet);
    for first_mib in [0, 300] {
        let _load = Load::on_rows(&shop, Load::READ, move || row_in(first_mib..first_mib + 250));
        assert_settles_at(&fleet, &shop, 250);
    }
}

#[test]
#[ignore = "a long matrix"]
fn a_skewed_hot_set_includes_its_cooler_part() {
    let fleet = sized_by_memory_alone();
    let shop = cold_table(&fleet);
    let _load = Load::on_rows(&shop, Load::READ, || row_in(if random_bool(0.9) { 0..40 } else { 40..240 }));
    assert_settles_at(&fleet, &shop, 240);
}

#[test]
#[ignore = "a long matrix"]
fn a_written_hot_set_is_measured() {
    let fleet = sized_by_memory_alone();
    let shop = cold_table(&fleet);
    let _load = Load::on_rows(&shop, "UPDATE wide SET body = INSERT(body, 1, 8, RANDOM_BYTES(8))", || row_in(0..250));
    assert_settles_at(&fleet, &shop, 250);
}

#[test]
fn a_scan_is_not_a_working_set() {
    let fleet = sized_by_memory_alone();
    let shop = cold_table(&fleet);
    let mut session = shop.connect();
    let read_before = session.counter("Innodb_pages_read");
    session.run(Load::READ);
    assert!(session.counter("Innodb_pages_read") - read_before > 400 * PAGES_PER_MIB);
    // Its last pages were still cached, and the manager judges that a sample or two later.
    for _ in 0..10 {
        let pool = session.buffer_pool();
        assert!(pool < Bytes::mib(256), "{pool}");
        sleep(Duration::from_millis(100));
    }
}

#[test]
fn the_cache_follows_the_working_set_and_a_shrink_keeps_the_hot_pages() {
    let fleet = sized_by_memory_alone();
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
    let read_before = session.counter("Innodb_pages_read");
    fleet.api.change(&shop, json!({"min_acu": 0.5}));
    fleet.api.wait_for_capacity(&shop, 0.5);
    session.run(&hot);
    let (read_again, hot_pages) = (session.counter("Innodb_pages_read") - read_before, rows / 20 / 4);
    assert!(read_again < hot_pages / 100, "{read_again} of {hot_pages} hot pages were read again");
}
