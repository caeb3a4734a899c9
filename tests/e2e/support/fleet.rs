//! A fleet under `tidepool up`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Api, Daemon, Database, Pid, PortBlock, Postgres, Site, eventually, failure, given, scratch_dir, until};

/// Small enough that several loaded fleets fit on two cores.
pub const SMALL_ACU: &str =
    "--acu-memory 512MiB --acu-cpu 0.125 --set scaling.shrink_after=3s --set fleet.interval=300ms";

/// The binary, with these words as its first arguments.
pub fn tidepool(words: &str) -> Command {
    let mut command = Command::new(super::program_in_guest().unwrap_or(env!("CARGO_BIN_EXE_tidepool").into()));
    command.args(words.split_whitespace()).env_remove("TIDEPOOL_URL").env_remove("TIDEPOOL_TOKEN");
    command.env_remove("TIDEPOOL_CA");
    command
}

pub struct Fleet {
    pub api: Api,
    pub up: Daemon,
    pub dir: PathBuf,
    scratch: TempDir,
    ports: Option<PortBlock>,
}

impl Fleet {
    pub fn start(flags: &str) -> Self {
        Self::start_with(tidepool(&format!("up {SMALL_ACU} {flags}")), scratch_dir())
    }

    /// With so much CPU and I/O in an ACU that copies are quick, and only memory is a reason to grow.
    pub fn roomy(flags: &str) -> Self {
        let acu = "--acu-memory 512MiB --acu-cpu 8 --set acu.disk=16GiB --set acu.network=16GiB";
        let pace = "--set scaling.shrink_after=3s --set fleet.interval=300ms";
        Self::start_with(tidepool(&format!("up {acu} {pace} {flags}")), scratch_dir())
    }

    pub fn start_with(command: Command, scratch: TempDir) -> Self {
        let dir = scratch.path().join("fleet");
        let has_own_ports = command.get_args().any(|it| it.to_string_lossy().contains(".first_port="));
        let ports = PortBlock::claim().filter(|_| !has_own_ports);
        let (up, api) = launch(command, &dir, ports.as_ref());
        Self { api, up, dir, scratch, ports }
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// For parts that join it by hand. They must be dropped before the fleet.
    pub fn site(&self) -> Site {
        Site { api: self.api.clone(), urls: self.api.url.replacen("http:", "https:", 1), root: self.scratch().into() }
    }

    pub fn authority(&self) -> PathBuf {
        self.dir.join("fleet-manager/authority.pem")
    }

    pub fn has_cgroups(&self) -> bool {
        given(self.api.get("/v1/hosts/host-1")["bounds_enforced"] == true, "root or a delegated cgroup, for bounds")
    }

    /// What `up` has printed.
    pub fn output(&self) -> String {
        fs::read_to_string(self.dir.with_extension("log")).unwrap()
    }

    pub fn stop(&mut self, signal: Signal) {
        let status = self.up.end(signal);
        assert!(status.success(), "{status}");
        assert_eq!(Pid::all_under(&self.dir), []);
    }

    pub fn start_again(&mut self, flags: &str) {
        self.start_again_with(tidepool(&format!("up {flags}")));
    }

    pub fn start_again_with(&mut self, command: Command) {
        (self.up, self.api) = launch(command, &self.dir, self.ports.as_ref());
    }

    /// The process that has all of these arguments, such as `host-agent host-1`.
    #[track_caller]
    pub fn part(&self, words: &str) -> Pid {
        let matches =
            |(_, arguments): &(Pid, Vec<String>)| words.split(' ').all(|word| arguments.iter().any(|it| it == word));
        until(words, || Pid::all_under(&self.dir).into_iter().find(matches), Option::is_some).unwrap().0
    }

    /// Kills a part, and keeps `up` from restarting it until `end_outage`.
    pub fn begin_outage(&self, part: &str) {
        self.up.pid().signal(Signal::SIGSTOP);
        self.part(part).kill();
    }

    pub fn end_outage(&self) {
        self.up.pid().signal(Signal::SIGCONT);
    }

    /// Every engine that is running on the instance's volume. Of PostgreSQL, that is the postmaster.
    pub fn engines(&self, database: &Database) -> Vec<Pid> {
        if database.engine == Postgres {
            return Pid::postmasters_in(&self.volume(database).join("data"));
        }
        let on_volume = Pid::all_under(&self.volume(database)).into_iter();
        on_volume.filter(|(_, arguments)| arguments[0].ends_with("mariadbd")).map(|(pid, _)| pid).collect()
    }

    #[track_caller]
    pub fn engine(&self, database: &Database) -> Pid {
        until("one engine", || self.engines(database), |engines| engines.len() == 1)[0]
    }

    pub fn instance_dir(&self, database: &Database) -> PathBuf {
        self.dir.join("hosts").join(self.api.host_of(database)).join("instances").join(&database.instance)
    }

    pub fn instance_manager(&self, database: &Database) -> Pid {
        let dir = self.instance_dir(database);
        let find = || Pid::all_under(&dir).into_iter().find(|(_, arguments)| arguments[1] == "instance-manager");
        until("an instance manager", find, Option::is_some).unwrap().0
    }

    pub fn volume(&self, database: &Database) -> PathBuf {
        self.dir.join("volumes").join(&database.instance)
    }

    /// The hosts that have a copy of it, in a fleet with local disks.
    pub fn copies(&self, database: &Database) -> Vec<String> {
        let hosts = fs::read_dir(self.dir.join("hosts")).unwrap().flatten();
        let keepers = hosts.filter(|host| host.path().join("volumes").join(&database.instance).exists());
        let mut keepers: Vec<_> = keepers.map(|host| host.file_name().into_string().unwrap()).collect();
        keepers.sort();
        keepers
    }

    pub fn client(&self, words: &str) -> Command {
        let mut command = tidepool(words);
        command.env("TIDEPOOL_URL", &self.api.url).env("TIDEPOOL_TOKEN", &self.api.token);
        command
    }

    pub fn command(&self, words: &str) -> Output {
        self.client(words).output().unwrap()
    }

    #[track_caller]
    pub fn command_json(&self, words: &str) -> Value {
        serde_json::from_str(&self.command_text(&format!("{words} --json"))).unwrap()
    }

    #[track_caller]
    pub fn command_text(&self, words: &str) -> String {
        let output = self.command(words);
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn launch(mut command: Command, dir: &Path, ports: Option<&PortBlock>) -> (Daemon, Api) {
    command.args(ports.into_iter().flat_map(PortBlock::flags));
    let log = dir.with_extension("log");
    // Supervised, so that it also stops if the tests are killed.
    let mut up = Daemon::start(command.arg("--supervised").arg("--dir").arg(dir), &log, Signal::SIGTERM);
    eventually("up to be ready", || {
        assert!(!up.has_ended(), "up ended: {}", fs::read_to_string(&log).unwrap());
        dir.join("env").exists()
    });
    let env = fs::read_to_string(dir.join("env")).unwrap();
    let value = |name: &str| env.lines().find_map(|line| line.strip_prefix(&format!("export {name}="))).unwrap();
    (up, Api::new(value("TIDEPOOL_URL"), value("TIDEPOOL_TOKEN")))
}

impl Drop for Fleet {
    fn drop(&mut self) {
        failure::describe(self.scratch.path(), Some(&self.api));
    }
}
