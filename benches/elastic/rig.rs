//! One real instance, with the engine on one core and all else on the other.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;
use tidepool_cgroups::Group;
use tidepool_model::{Acu, AcuRange, AcuSize, Bytes};

use crate::support::{Database, Fleet, Pid, scratch_dir, tidepool};

pub const ACU: AcuSize = AcuSize { memory: Bytes::mib(512), cpu: 0.25, network: Bytes::mib(32), disk: Bytes::mib(64) };
pub const RANGE: AcuRange = AcuRange { min: Acu::STEP, max: Acu::whole(4) };
pub const SHRINK_AFTER: Duration = Duration::from_secs(15);
pub const PAGE: Bytes = Bytes(16 << 10);
/// Fits the smallest cache.
pub const SMALL_SET: Bytes = Bytes::mib(24);
const TABLE: Bytes = Bytes::gib(4);
const ROWS_PER_PAGE: u64 = 73;

/// How many of the table's first rows fill this much of the cache.
pub fn rows_in(size: Bytes) -> u64 {
    size.0 / PAGE.0 * ROWS_PER_PAGE
}

pub fn pin_to_core(pid: Pid, core: u8) {
    let mut taskset = Command::new("taskset");
    taskset.args(["--all-tasks", "--cpu-list", "--pid", &core.to_string(), &pid.0.to_string()]);
    assert!(taskset.stdout(Stdio::null()).status().unwrap().success(), "the benchmark needs cores 0 and 1");
}

pub struct Rig {
    pub fleet: Fleet,
    pub database: Database,
    pub engine: Pid,
    pub group: Group,
}

impl Rig {
    pub fn start(whole_table: bool) -> Self {
        pin_to_core(Pid(std::process::id().try_into().unwrap()), 1);
        let flags = format!(
            "--acu-memory {} --acu-cpu {} --set scaling.shrink_after={}s",
            ACU.memory.0,
            ACU.cpu,
            SHRINK_AFTER.as_secs()
        );
        let fleet = Fleet::start_with(tidepool(&format!("up --hosts 1 --host-acu 16 {flags}")), scratch_dir());
        assert!(fleet.has_cgroups());
        let database = fleet.api.running("bench", RANGE.max.as_f64(), RANGE.max.as_f64());
        let engine = fleet.engine(&database);
        pin_to_core(engine, 0);

        let rows = rows_in(if whole_table { TABLE } else { SMALL_SET });
        eprintln!("loading {rows} rows");
        let mut session = database.connect();
        session.run("CREATE TABLE sbtest1 (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL) CHARSET latin1");
        for first in (1..=rows).step_by(1_000_000) {
            let last = rows.min(first + 999_999);
            session.run(&format!(
                "INSERT INTO sbtest1 SELECT seq, seq, REPEAT(MD5(seq), 3), MD5(-seq) FROM seq_{first}_to_{last}"
            ));
        }
        // Otherwise the first run would pay for writing the table out.
        let mut root = Command::new("mariadb");
        root.current_dir(fleet.volume(&database).join("scratch")).args(["--no-defaults", "-S", "./engine.sock", "-e"]);
        assert!(
            root.arg("SET GLOBAL innodb_log_checkpoint_now = ON").status().unwrap().success(),
            "the benchmark needs root"
        );
        fleet.api.change(&database, json!({"min_acu": RANGE.min}));
        Self { group: engine.cgroup(), fleet, database, engine }
    }

    /// Sets the size, in place of Tidepool's own choice.
    pub fn pin(&self, capacity: Acu) {
        let file = self.fleet.instance_dir(&self.database).join("pinned");
        fs::write(file.with_extension("new"), capacity.to_string()).unwrap();
        fs::rename(file.with_extension("new"), file).unwrap();
    }

    pub fn pin_and_wait(&self, capacity: Acu) {
        self.pin(capacity);
        self.fleet.api.wait_for_capacity(&self.database, capacity.as_f64());
    }

    /// Gives the choice back, at the minimum and to a new instance manager, which remembers nothing of earlier runs.
    pub fn unpin(&self) {
        self.pin_and_wait(RANGE.min);
        self.fleet.instance_manager(&self.database).kill();
        fs::remove_file(self.fleet.instance_dir(&self.database).join("pinned")).unwrap();
        self.fleet.instance_manager(&self.database);
    }

    /// As the kernel has it.
    pub fn capacity(&self) -> Acu {
        Acu::from_f64(self.group.memory_limit().unwrap().as_f64() / ACU.memory.as_f64())
    }

    pub fn read_rows_in(&self, size: Bytes) {
        self.database.connect().run(&format!("SELECT SUM(k) FROM sbtest1 WHERE id <= {}", rows_in(size)));
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.database.connect().counter(name)
    }
}
