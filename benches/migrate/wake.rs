//! A wake from saved memory, against one that boots a guest which was stopped cleanly.

use std::fs;
use std::time::Instant;

use serde_json::json;
use tidepool_model::Bytes;

use crate::spread;
use crate::support::*;

const ROUNDS: usize = 5;

pub fn compare(fleet: &Fleet) {
    let shop = fleet.api.running("bench", 0.0, 2.0);
    let rows = shop.fill(Bytes::mib(64));
    fleet.api.change(&shop, json!({"auto_pause_seconds": 5}));
    // With a directory where the memory is first written, saving fails, and the agent stops the guest instead.
    let obstacle = fleet.volume(&shop).join("memory.new");
    let wake = |saved: bool| {
        if saved { tidepool_platform::stored::remove(&obstacle) } else { fs::create_dir(&obstacle) }.unwrap();
        fleet.api.wait_for_instance(&shop, "a pause", |instance| instance["state"] == "paused");
        assert_eq!(fleet.volume(&shop).join("memory.json").exists(), saved);
        let began = Instant::now();
        assert_eq!(shop.connect().one::<u64>("SELECT MAX(id) FROM wide"), rows);
        let took = began.elapsed().as_secs_f64();
        fleet.api.wait_for_instance(&shop, "it to run", |instance| instance["state"] == "running");
        took
    };
    let (restores, boots): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (wake(true), wake(false))).unzip();
    let ([restore, _, slowest_restore], [boot, _, slowest_boot]) = (spread(restores), spread(boots));
    println!(
        "Wake to the first answer, median of {ROUNDS}: {restore:.2} s from saved memory (slowest {slowest_restore:.2}), \
         {boot:.2} s by a boot (slowest {slowest_boot:.2}); {:.1} times as fast",
        boot / restore
    );
}
