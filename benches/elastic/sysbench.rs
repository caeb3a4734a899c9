//! Runs sysbench, and reads its report.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tidepool_model::Bytes;

use crate::rig::rows_in;
use crate::support::Database;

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

    pub fn run(&self, database: &Database, scratch: &Path) -> Outcome {
        // In a file, to keep the password off the command line.
        let login = scratch.join("sysbench.conf");
        tidepool_platform::stored::write_private(&login, format!("mysql-password={}\n", database.password).as_bytes())
            .unwrap();
        let options = format!(
            "--config-file=sysbench.conf --mysql-host=127.0.0.1 --mysql-port={} --mysql-user={} --mysql-db={} --table-size={} \
             --rate={} --time={} --threads=8 --rand-type=uniform --percentile=99 --report-interval=1 run",
            database.port,
            database.username,
            database.schema,
            rows_in(self.hot),
            self.rate,
            self.length.as_secs().max(1),
        );
        let mut command = Command::new("sysbench");
        command.current_dir(scratch).args(self.script.split(' ')).args(options.split(' ')).stderr(Stdio::inherit());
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
