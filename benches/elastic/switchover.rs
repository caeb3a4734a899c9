//! How long new connections wait while the writer changes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::median::median;
use crate::rig::{RANGE, start_fleet};
use crate::support::{Database, EngineKind, Writer, until};

const SWITCHOVERS: usize = 10;
const PROBES: usize = 2;
const BETWEEN_PROBES: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Waits {
    longest: Duration,
    retries: usize,
}

/// From opening a connection until a commit is acknowledged. One that the old writer ends is opened again.
fn probe(database: &Database, ended: &AtomicBool) -> Waits {
    let mut waits = Waits::default();
    while !ended.load(Ordering::Relaxed) {
        let began = Instant::now();
        let commit = || {
            let outcome = database.try_connect().and_then(|mut it| it.try_run("INSERT INTO probes VALUES (1)"));
            outcome.inspect_err(|_| waits.retries += 1)
        };
        until("a commit", commit, Result::is_ok).unwrap();
        waits.longest = waits.longest.max(began.elapsed());
        sleep(BETWEEN_PROBES);
    }
    waits
}

pub fn waits(engine: EngineKind) {
    let fleet = start_fleet(2, "0,1");
    let database = fleet.api.running_with("bench", engine, json!({"max_acu": RANGE.max, "readers": 1}));
    database.connect().run("CREATE TABLE probes (id INT)");
    let writer = Writer::with_open_sessions(&database, 2);
    let switch = |_| {
        sleep(Duration::from_secs(2));
        let ended = AtomicBool::new(false);
        thread::scope(|scope| {
            let probes = [(); PROBES].map(|()| scope.spawn(|| probe(&database, &ended)));
            // In a thread, so that the probes end even if it fails.
            let outcome = scope.spawn(|| fleet.api.switch_over(&database, json!({}))).join();
            sleep(Duration::from_millis(500));
            ended.store(true, Ordering::Relaxed);
            outcome.unwrap();
            let seen = probes.map(|probe| probe.join().unwrap());
            let longest = seen.iter().map(|it| it.longest).max().unwrap_or_default();
            (longest.as_secs_f64(), seen.iter().map(|it| it.retries).sum::<usize>())
        })
    };
    let (longest, retries): (Vec<_>, Vec<_>) = (0..SWITCHOVERS).map(switch).unzip();
    writer.assert_nothing_lost();
    println!(
        "switchover: the longest wait for a commit on a new connection was {:.2} s at the median and {:.2} s at worst, \
         of {longest:.2?}; {} connections were opened again; no acknowledged commit was lost",
        median(longest.clone()),
        longest.iter().copied().fold(0.0, f64::max),
        retries.iter().sum::<usize>(),
    );
}
