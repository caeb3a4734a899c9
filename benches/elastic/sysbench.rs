//! Runs sysbench, and reads its report.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tidepool_model::Bytes;

use crate::rig::rows_in;
use crate::support::Database;

const TALLIED: &str = "./tallied.lua";
const TALLYING_SCRIPT: &str = r#"
require("oltp_read_only")
local transaction, tally = event, io.open("tally", "a")
function event(...)
   transaction(...)
   tally:write(".")
   tally:flush()
end
"#;

/// How many transactions the tallied loads have done. sysbench, and PostgreSQL, tell that only each second.
pub fn tally(scratch: &Path) -> u64 {
    scratch.join("tally").metadata().map_or(0, |file| file.len())
}

pub struct Load<'a> {
    pub script: &'a str,
    pub hot: Bytes,
    /// Transactions a second. 0 is as fast as they are answered.
    pub rate: u64,
    pub length: Duration,
}

#[derive(Clone, Default)]
pub struct Outcome {
    pub transactions: f64,
    pub p99_ms: f64,
    pub per_second: Vec<f64>,
}

impl Load<'_> {
    pub fn read_only(hot: Bytes, rate: u64, length: Duration) -> Self {
        Self { script: "oltp_read_only", hot, rate, length }
    }

    /// Read-only, unthrottled, and tallied.
    pub fn step(hot: Bytes, length: Duration) -> Self {
        Self { script: TALLIED, hot, rate: 0, length }
    }

    pub fn run(&self, database: &Database, scratch: &Path) -> Outcome {
        fs::write(scratch.join(TALLIED), TALLYING_SCRIPT).unwrap();
        let (rows, seconds) = (rows_in(database.engine, self.hot), self.length.as_secs().max(1));
        let words = format!(
            "{} --table-size={rows} --rate={} --time={seconds} --threads=8 --rand-type=uniform --percentile=99 \
             --report-interval=1 run",
            self.script, self.rate,
        );
        let mut command = database.sysbench(scratch, &words);
        command.stderr(Stdio::inherit());
        let output = command.output().expect("sysbench is missing");
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{text}");
        let after = |label: &'static str| {
            text.lines()
                .filter_map(move |line| line.split_once(label)?.1.split_whitespace().next()?.parse::<f64>().ok())
        };
        Outcome {
            transactions: after("total number of events:").next().expect("no total"),
            p99_ms: after("99th percentile:").next().expect("no percentile"),
            per_second: after(" tps:").collect(),
        }
    }
}
