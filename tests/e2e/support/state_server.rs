//! Debian's PostgreSQL, as a fleet's store.

use std::fs;
use std::io::Write;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tidepool_platform::process::is_root;

use super::{Daemon, NOBODY, Port, eventually, output_of, scratch_dir};

pub struct StateServer {
    /// For `store.url`.
    pub url: String,
    pub server: Daemon,
    address: String,
    port: Port,
    dir: TempDir,
}

fn program(name: &str, dir: &Path) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is missing; `make test` installs it");
    let bins = versions.flatten().map(|version| version.path().join("bin"));
    let mut command = Command::new(bins.filter(|bin| bin.join("initdb").exists()).max().unwrap().join(name));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir).env_clear();
    command
}

fn launch(dir: &Path, address: &str, port: u16) -> Daemon {
    let (port, log) = (port.to_string(), dir.join("postgres.log"));
    let words = ["-D", "data", "-h", address, "-p", &port, "-k", ""];
    let mut server = Daemon::start(program("postgres", dir).args(words), &log, Signal::SIGINT);
    eventually("PostgreSQL", || {
        assert!(!server.has_ended(), "PostgreSQL ended: {}", fs::read_to_string(&log).unwrap());
        let words = ["-q", "-h", address, "-p", &port, "-U", "tidepool", "-d", "postgres"];
        program("pg_isready", dir).args(words).status().unwrap().success()
    });
    server
}

impl StateServer {
    pub fn start() -> Self {
        Self::start_on("127.0.0.1")
    }

    /// On an address of a network that the test has made. It trusts whoever is on that network.
    pub fn start_on(address: &str) -> Self {
        let (dir, port) = (scratch_dir(), Port::claim());
        if is_root() {
            chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        output_of(program("initdb", dir.path()).args(["-D", "data", "-U", "tidepool", "-A", "trust", "--no-sync"]));
        let mut rules = fs::File::options().append(true).open(dir.path().join("data/pg_hba.conf")).unwrap();
        writeln!(rules, "host all all {address}/16 trust").unwrap();
        let (url, server) = (
            format!("postgres://tidepool@{address}:{}/postgres", port.number),
            launch(dir.path(), address, port.number),
        );
        Self { url, server, address: address.into(), port, dir }
    }

    /// It ends its sessions, and does not wait for them.
    pub fn stop(&mut self) {
        self.server.end(Signal::SIGINT);
    }

    /// At the same URL. It is stopped first if it runs.
    pub fn restart(&mut self) {
        self.stop();
        self.server = launch(self.dir.path(), &self.address, self.port.number);
    }

    /// The rows, one a line, with `|` between their cells.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        output_of(program("psql", self.dir.path()).args(["-qXAt", "-d", &self.url, "-c", statement]))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("postgres.log")).unwrap()
    }
}
