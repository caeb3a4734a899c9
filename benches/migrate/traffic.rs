//! The clients of a guest that is moved: sysbench, and one session that times each of its commits.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::*;

const ROWS: u32 = 20_000;
const BETWEEN_COMMITS: Duration = Duration::from_millis(10);

fn sysbench(fleet: &Fleet, database: &Database, words: &str) -> Command {
    database.sysbench(fleet.scratch(), &format!("oltp_write_only --table-size={ROWS} --rand-type=uniform {words}"))
}

pub fn prepare(fleet: &Fleet, database: &Database) {
    assert!(sysbench(fleet, database, "prepare").output().expect("sysbench is missing").status.success());
    database.connect().run("CREATE TABLE probe (id INT PRIMARY KEY, commits INT); INSERT INTO probe VALUES (1, 0)");
}

pub struct Traffic {
    database: Database,
    sysbench: Daemon,
    report: PathBuf,
    /// How long each of the probe's commits took, as it ended.
    commits: Receiver<Duration>,
    probe: std::thread::JoinHandle<Result<u64, String>>,
}

impl Traffic {
    pub fn start(fleet: &Fleet, database: &Database, name: &str) -> Self {
        // Any error but a deadlock between its own threads ends it.
        let mut run =
            sysbench(fleet, database, "--threads=4 --time=0 --report-interval=1 --mysql-ignore-errors=1213 run");
        let report = fleet.scratch().join(format!("{name}.txt"));
        let (mut session, (sender, commits)) = (database.connect(), mpsc::channel());
        session.run("UPDATE probe SET commits = 0");
        let probe = std::thread::spawn(move || {
            for count in 1.. {
                let began = Instant::now();
                session.try_run("UPDATE probe SET commits = commits + 1")?;
                if sender.send(began.elapsed()).is_err() {
                    return Ok(count);
                }
                std::thread::sleep(BETWEEN_COMMITS);
            }
            unreachable!()
        });
        Self {
            database: database.clone(),
            sysbench: Daemon::start(&mut run, &report, Signal::SIGKILL),
            report,
            commits,
            probe,
        }
    }

    /// In milliseconds: the slowest commit from the start of `action` until `aftermath` after its end.
    pub fn longest_stall(&self, aftermath: Duration, action: impl FnOnce()) -> f64 {
        self.commits.try_iter().count();
        action();
        std::thread::sleep(aftermath);
        let mut commits: Vec<_> = self.commits.try_iter().collect();
        commits.push(self.commits.recv().expect("the probe's session has failed"));
        commits.into_iter().max().unwrap().as_secs_f64() * 1000.0
    }

    /// Says how the clients fared, and whether the tables are whole.
    pub fn finish(mut self) -> String {
        let errors = u8::from(self.sysbench.has_ended());
        drop((self.sysbench, self.commits));
        let acknowledged = self.probe.join().unwrap().expect("the probe's session has failed");
        let report = fs::read_to_string(&self.report).unwrap();
        let per_second = |label: &'static str| {
            report
                .lines()
                .filter_map(move |line| line.split_once(label)?.1.split_whitespace().next()?.parse::<f64>().ok())
        };
        let mut session = self.database.connect();
        let verdicts: Vec<(String, String, String, String)> = session.all("CHECK TABLE sbtest1, probe EXTENDED");
        let counts: (u32, u64) = session.one("SELECT (SELECT COUNT(*) FROM sbtest1), commits FROM probe");
        let clean = verdicts.len() == 2 && verdicts.iter().all(|it| it.3 == "OK") && counts == (ROWS, acknowledged);
        format!(
            "{errors} errors, {:.0} reconnects, {:.0} deadlocks, tables {}, {:.0} transactions a second",
            per_second("reconn/s:").sum::<f64>(),
            per_second("err/s:").sum::<f64>(),
            if clean { "clean".to_owned() } else { format!("DAMAGED ({verdicts:?}, {counts:?}, {acknowledged})") },
            per_second(" tps:").sum::<f64>() / per_second(" tps:").count() as f64,
        )
    }
}
