//! The real fleet manager and its store, and what they use of the machine.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use tidepool_model::Bytes;
use tidepool_platform::logs;
use tidepool_platform::process::{ProcessIdentity, is_root};
use tokio::time::sleep;

const NOBODY: u32 = 65_534;
const STOP_DEADLINE: Duration = Duration::from_secs(10);
const POSTGRES_DEADLINE: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub struct Manager {
    pub url: String,
    command: Command,
    process: Daemon,
    postgres: Option<Postgres>,
    dir: TempDir,
}

#[derive(Clone, Copy)]
pub struct Footprint {
    pub resident: Bytes,
    pub peak: Bytes,
    pub open_files: usize,
}

impl Manager {
    /// With every setting at its default, but for the gateway groups.
    pub async fn start(on_postgres: bool, groups: &[String]) -> Result<Self> {
        let dir = on_disk()?;
        let postgres = if on_postgres { Some(Postgres::start().await?) } else { None };
        let group =
            |name| format!("[endpoints.{name}]\nhost = \"db.example\"\nfirst_port = 20000\nlast_port = 29999\n");
        let store = postgres.as_ref().map(|postgres| format!("[store]\nurl = \"{}\"\n", postgres.url));
        fs::write(dir.path().join("tidepool.toml"), groups.iter().map(group).chain(store).collect::<String>())?;
        let address = free_address()?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidepool"));
        command.args(["fleet-manager", "--listen", &address.to_string()]);
        command.arg("--dir").arg(dir.path().join("state")).arg("--config").arg(dir.path().join("tidepool.toml"));
        let process = Daemon::start(&mut command, &dir.path().join("log"), Signal::SIGKILL)?;
        let manager = Self { url: format!("https://{address}"), command, process, postgres, dir };
        manager.introduce();
        Ok(manager)
    }

    /// Gives the time of the kill.
    pub fn kill_and_start(&mut self) -> Result<Instant> {
        let killed = Instant::now();
        self.process.child.kill()?;
        self.process.child.wait()?;
        self.process = Daemon::start(&mut self.command, &self.dir.path().join("log"), Signal::SIGKILL)?;
        self.introduce();
        Ok(killed)
    }

    fn introduce(&self) {
        println!("The fleet manager has pid {}, at {}, in {}.", self.process.pid, self.url, self.dir.path().display());
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join("state").join(name)
    }

    pub fn check_alive(&self) -> Result<()> {
        ensure!(ProcessIdentity::of(self.process.pid).is_some(), "the fleet manager ended");
        Ok(())
    }

    /// Its log goes with its directory.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow!("{error:#}\n\nThe end of the fleet manager's log:\n{}", logs::tail(&self.dir.path().join("log"), 0))
    }

    pub fn footprint(&self) -> Result<Footprint> {
        let process = Process::new(self.process.pid)?;
        let status = process.status()?;
        let bytes = |kib: Option<u64>| kib.map(|kib| Bytes(kib << 10)).context("the fleet manager ended");
        Ok(Footprint { resident: bytes(status.vmrss)?, peak: bytes(status.vmhwm)?, open_files: process.fd_count()? })
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        Ok(cpu_seconds(&Process::new(self.process.pid)?.stat()?))
    }

    pub fn postgres_cpu_seconds(&self) -> Result<Option<f64>> {
        let Some(Postgres { server, .. }) = &self.postgres else { return Ok(None) };
        let stats = procfs::process::all_processes()?.flatten().filter_map(|process| process.stat().ok());
        let with_reaped =
            |stat: Stat| cpu_seconds(&stat) + (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64;
        Ok(Some(stats.filter(|stat| server.pid == stat.pid || server.pid == stat.ppid).map(with_reaped).sum()))
    }

    /// Its tables and indexes. The write-ahead log is reused, and would hide their growth.
    pub async fn store_size(&self) -> Result<Bytes> {
        let bytes: i64 = if let Some(postgres) = &self.postgres {
            let mut db = PgConnection::connect(&postgres.url).await?;
            sqlx::query_scalar("SELECT pg_database_size(current_database())").fetch_one(&mut db).await?
        } else {
            let options = SqliteConnectOptions::new().filename(self.file("fleet.db")).read_only(true);
            let mut db = SqliteConnection::connect_with(&options).await?;
            let query = "SELECT (page_count - freelist_count) * page_size \
                         FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size()";
            sqlx::query_scalar(query).fetch_one(&mut db).await?
        };
        Ok(Bytes(bytes.try_into()?))
    }
}

pub fn cpu_seconds(stat: &Stat) -> f64 {
    (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
}

/// Not in /tmp, which may be memory.
fn on_disk() -> Result<TempDir> {
    Ok(TempDir::with_prefix_in("tidepool-bench-", "/var/tmp")?)
}

/// Below the ephemeral ports, or a stand-in could take it during a restart.
fn free_address() -> Result<SocketAddr> {
    let mut addresses = (17_000..18_000).map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    addresses.find(|address| TcpListener::bind(address).is_ok()).context("no port from 17000 to 17999 is free")
}

/// Debian's, with its default settings.
struct Postgres {
    url: String,
    server: Daemon,
    _dir: TempDir,
}

impl Postgres {
    async fn start() -> Result<Self> {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let bin = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
        let (bin, dir) = (bin.context("PostgreSQL is missing; `make bench-control` installs it")?, on_disk()?);
        if is_root() {
            chown(dir.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let command = |name: &str| {
            let mut command = Command::new(bin.join(name));
            if is_root() {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(dir.path()).env_clear().args(["-D", "data"]);
            command
        };
        let made = command("initdb").args(["-U", "tidepool", "-A", "trust", "-E", "UTF8", "--no-sync"]).output()?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        let (address, log, mut server) = (free_address()?, dir.path().join("log"), command("postgres"));
        server.args(["-h", "127.0.0.1", "-p", &address.port().to_string(), "-k", ""]);
        let server = Daemon::start(&mut server, &log, Signal::SIGQUIT)?;
        let (url, began) = (format!("postgres://tidepool@{address}/postgres"), Instant::now());
        while let Err(error) = PgConnection::connect(&url).await {
            if began.elapsed() > POSTGRES_DEADLINE {
                bail!("PostgreSQL did not start: {error}\n{}", logs::tail(&log, 0));
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(Self { url, server, _dir: dir })
    }
}

/// A process that is stopped when it is dropped.
struct Daemon {
    child: Child,
    pid: i32,
    stop_with: Signal,
}

impl Daemon {
    fn start(command: &mut Command, log: &Path, stop_with: Signal) -> Result<Self> {
        let log = logs::open(log)?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        Ok(Self { pid: child.id().cast_signed(), child, stop_with })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let began = Instant::now();
        if matches!(self.child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(self.pid), self.stop_with).ok();
        }
        while matches!(self.child.try_wait(), Ok(None)) && began.elapsed() < STOP_DEADLINE {
            std::thread::sleep(LOOK_EVERY);
        }
        self.child.kill().ok();
    }
}
