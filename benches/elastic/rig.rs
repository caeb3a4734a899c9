//! One real instance, with the engine on one core and all else on the other.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;
use tidepool_cgroups::Group;
use tidepool_model::{Acu, AcuRange, AcuSize, Bytes};

use crate::support::{
    Database, EngineKind, Fleet, MariaDb, Pid, Postgres, bytes_read, eventually, scratch_dir, tidepool,
};

pub const ACU: AcuSize = AcuSize { memory: Bytes::mib(512), cpu: 0.25, network: Bytes::mib(32), disk: Bytes::mib(64) };
pub const RANGE: AcuRange = AcuRange { min: Acu::STEP, max: Acu::whole(4) };
pub const SHRINK_AFTER: Duration = Duration::from_secs(15);
/// Fits the smallest cache.
pub const SMALL_SET: Bytes = Bytes::mib(24);
const INNODB_PAGE: u64 = 16 << 10;

/// How many of the table's first rows fill this much of the cache.
pub fn rows_in(engine: EngineKind, size: Bytes) -> u64 {
    match engine {
        MariaDb => size.0 / INNODB_PAGE * 73,
        // A page of 8 KiB holds 37 rows, or 366 entries of their index.
        Postgres => size.0 / (8192 / 37 + 8192 / 366 + 1),
    }
}

pub fn pin_to_cores(pid: Pid, cores: &str) {
    let mut taskset = Command::new("taskset");
    taskset.args(["--all-tasks", "--cpu-list", "--pid", cores, &pid.0.to_string()]);
    let is_pinned = taskset.stdout(Stdio::null()).status().unwrap().success();
    assert!(is_pinned || !pid.is_alive(), "the benchmark needs cores 0 and 1");
}

/// Its parts run on `cores`, as the benchmark itself does from now on.
pub fn start_fleet(hosts: u8, cores: &str) -> Fleet {
    pin_to_cores(Pid(std::process::id().try_into().unwrap()), cores);
    let (memory, cpu, window) = (ACU.memory.0, ACU.cpu, SHRINK_AFTER.as_secs());
    let flags = format!("--acu-memory {memory} --acu-cpu {cpu} --set scaling.shrink_after={window}s");
    Fleet::start_with(tidepool(&format!("up --hosts {hosts} --host-acu 16 {flags}")), scratch_dir())
}

fn load_table(database: &Database, rows: u64) {
    eprintln!("loading {rows} rows");
    let mut session = database.connect();
    let columns = "id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL";
    session.run(&format!("CREATE TABLE sbtest1 ({columns}) {}", database.dialect("CHARSET latin1", "")));
    let texts = database.dialect("REPEAT(MD5(seq), 3), MD5(-seq)", "REPEAT(MD5(seq::text), 3), MD5((-seq)::text)");
    for first in (1..=rows).step_by(1_000_000) {
        let series = database.series(first, rows.min(first + 999_999));
        session.run(&format!("INSERT INTO sbtest1 SELECT seq, seq, {texts} FROM {series}"));
    }
    if database.engine == Postgres {
        session.run("SET statement_timeout = 0");
        session.run("VACUUM (FREEZE, ANALYZE) sbtest1");
    }
}

/// Otherwise the first run would pay for writing the table out.
fn checkpoint(fleet: &Fleet, database: &Database) {
    if database.engine == Postgres {
        let engine = fleet.engine(database);
        fleet.api.call(&format!("POST /v1/clusters/{}/restart", database.name), json!({})).ok();
        eventually("the engine to restart", || !engine.is_alive() && database.try_connect().is_ok());
        return;
    }
    let mut root = Command::new("mariadb");
    root.current_dir(fleet.volume(database).join("scratch")).args(["--no-defaults", "-S", "./engine.sock", "-e"]);
    let done = root.arg("SET GLOBAL innodb_log_checkpoint_now = ON").status().unwrap().success();
    assert!(done, "the benchmark needs root");
}

pub struct Rig {
    pub fleet: Fleet,
    pub database: Database,
    pub group: Group,
}

impl Rig {
    pub fn start(engine: EngineKind, table: Bytes) -> Self {
        let fleet = start_fleet(1, "1");
        assert!(fleet.has_cgroups());
        let database = fleet.api.running_with("bench", engine, json!({"min_acu": RANGE.max, "max_acu": RANGE.max}));
        let pin_engine = || {
            let engine = fleet.engine(&database);
            pin_to_cores(engine, "0");
            engine.children().into_iter().for_each(|child| pin_to_cores(child, "0"));
            engine
        };
        pin_engine();
        load_table(&database, rows_in(engine, table));
        checkpoint(&fleet, &database);
        let group = pin_engine().cgroup();
        fleet.api.change(&database, json!({"min_acu": RANGE.min}));
        Self { fleet, database, group }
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

    pub fn rows_in(&self, size: Bytes) -> u64 {
        rows_in(self.database.engine, size)
    }

    pub fn read_rows_in(&self, size: Bytes) {
        self.database.connect().run(&format!("SELECT SUM(k) FROM sbtest1 WHERE id <= {}", self.rows_in(size)));
    }

    /// What the engine has read from the disk.
    pub fn bytes_read(&self) -> Bytes {
        match self.database.engine {
            MariaDb => Bytes(self.database.connect().counter("Innodb_pages_read") * INNODB_PAGE),
            Postgres => bytes_read(&self.group),
        }
    }

    /// The engine's memory with all of its cache.
    pub fn memory(&self) -> Bytes {
        self.group.held_memory().unwrap() + self.database.dialect(Bytes::ZERO, self.group.page_cache().unwrap().cached)
    }

    /// As Kubernetes counts it, which leaves out the inactive part of the page cache.
    pub fn active_memory(&self) -> Bytes {
        let stat = self.group.directories().into_iter().find_map(|it| fs::read_to_string(it.join("memory.stat")).ok());
        let active = stat.unwrap().lines().find_map(|line| line.strip_prefix("active_file ")?.parse().ok());
        self.group.held_memory().unwrap() + self.database.dialect(Bytes::ZERO, Bytes(active.unwrap()))
    }
}
