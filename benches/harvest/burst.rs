//! One burst of load on a database that is at its minimum.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tidepool_cgroups::Group;
use tidepool_model::Bytes;

use crate::support::{Database, Fleet, Pid, output_of};

pub const MIN_ACU: f64 = 0.5;
pub const MAX_ACU: f64 = 4.0;
pub const LOAD: &str = "oltp_read_only --table-size=100000 --rand-type=uniform";
const ACU_MEMORY: Bytes = Bytes::mib(512);
const LOOK_EVERY: Duration = Duration::from_millis(5);
const IDLE: Duration = Duration::from_secs(2);

pub struct Rig {
    pub fleet: Fleet,
    pub database: Database,
    pub engine: Pid,
    pub group: Group,
}

pub struct Burst {
    pub per_second: f64,
    pub p99_ms: f64,
    /// Until the kernel bounds the engine at its maximum. Infinite if it never did.
    pub to_capacity_ms: f64,
}

impl Rig {
    pub fn burst(&self, length: Duration) -> Burst {
        let words = format!("{LOAD} --time={} --threads=8 --percentile=99 run", length.as_secs());
        let (mut sysbench, began) = (self.database.sysbench(self.fleet.scratch(), &words), Instant::now());
        let grow = || {
            while self.group.memory_limit().unwrap() < ACU_MEMORY.times(MAX_ACU) {
                if began.elapsed() > length {
                    return f64::INFINITY;
                }
                sleep(LOOK_EVERY);
            }
            began.elapsed().as_secs_f64() * 1000.0
        };
        let (text, to_capacity_ms) = thread::scope(|scope| {
            let growing = scope.spawn(grow);
            (output_of(&mut sysbench), growing.join().unwrap())
        });
        let after =
            |label| text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
        let per_second = after("total number of events:").expect("no total") / length.as_secs_f64();
        Burst { per_second, p99_ms: after("99th percentile:").expect("no percentile"), to_capacity_ms }
    }

    pub fn rest(&self) {
        self.fleet.api.wait_for_capacity(&self.database, MIN_ACU);
        // So that the next burst may fall anywhere between two of the instance manager's samples.
        sleep(IDLE + Duration::from_secs_f64(rand::random()));
    }
}
