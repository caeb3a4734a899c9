//! What an instance runs in. Nothing above this knows which driver is in use.

mod process;
mod qemu;

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use process::ProcessDriver;
pub use qemu::QemuDriver;
use serde_json::Value;
use tidepool_cgroups::Group;
use tidepool_instance_manager::engine::Installation;
use tidepool_instance_manager::{Plan, RunDir, RunningEngine};
use tidepool_model::protocol::host::{Assignment, GuestFigures, Hypervisor, InstalledEngine, Passage, Rules};
use tidepool_model::settings::Moves;
use tidepool_model::{Acu, EngineKind, HostId, InstanceId};
use tidepool_platform::Doing;
use tidepool_platform::process::{ProcessIdentity, RUNNING_PROGRAM, is_own_program};
use tidepool_platform::stored::Stored;
pub use tidepool_qemu::migration::Sent;
use tokio::process::Command;

use crate::state::InstanceDirs;
use crate::volumes::Volumes;

const BOOST_CORES: f64 = 1.0;

/// What every driver knows of its host.
#[derive(Clone)]
pub struct Site {
    pub host: HostId,
    pub size: Acu,
    pub first_uid: Option<u32>,
    /// This binary.
    pub program: PathBuf,
    pub dirs: InstanceDirs,
    pub volumes: Volumes,
    /// The group beneath which instances get theirs, or why there is none.
    pub parent: Result<Group, String>,
}

impl Site {
    /// What is at its path may have been replaced, by a program that this agent has yet to check.
    fn program(&self) -> &Path {
        if is_own_program(&self.program) { &self.program } else { Path::new(RUNNING_PROGRAM) }
    }

    /// Agents on one machine share a parent, and during a move both have a group for the instance.
    fn group_for(&self, instance: &InstanceId) -> Option<Group> {
        self.parent.as_ref().ok().map(|parent| parent.child(&format!("tidepool-{}-{instance}", self.host)))
    }

    pub fn uid(&self, rules: &Rules, user_slot: u32) -> u32 {
        self.first_uid.unwrap_or(rules.first_uid) + user_slot
    }

    /// This program, as a process that outlives the agent.
    pub fn own_command(&self, subcommand: &str, dir: &Path) -> Command {
        let mut command = Command::new(self.program());
        command.arg0(&self.program).arg(subcommand).arg("--dir").arg(dir).env_remove("TIDEPOOL_TOKEN").current_dir("/");
        // A Ctrl-C that is meant for the agent must not reach it.
        command.process_group(0);
        command
    }

    /// `None` if it has ended already.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Option<ProcessIdentity>> {
        let mut child = command.spawn().doing(format!("run {}", self.program.display()))?;
        let identity = child.id().and_then(|pid| ProcessIdentity::of(pid.try_into().ok()?));
        tokio::spawn(async move { child.wait().await });
        Ok(identity)
    }

    /// A plan with no user, bounds or template of its own.
    fn plan(
        &self,
        assignment: &Assignment,
        rules: &Rules,
        start: Acu,
        installation: Installation,
        address: IpAddr,
    ) -> Plan {
        Plan {
            installation,
            volume: self.volumes.path(&assignment.instance),
            has_data: assignment.has_data,
            template: None,
            adopt: false,
            address,
            charter: assignment.charter.clone(),
            uid: None,
            group: None,
            disk: None,
            acu: rules.acu,
            range: assignment.range,
            scaling: rules.scaling.clone(),
            start,
            host_memory: rules.acu.memory_of(self.ceiling()),
        }
    }

    /// The most that one instance can have here.
    fn ceiling(&self) -> Acu {
        self.size.min(Acu::LARGEST)
    }
}

/// Those that run for the instance with this directory, under either driver.
pub fn processes(dir: &Path) -> impl Iterator<Item = ProcessIdentity> + use<> {
    let run_dir = RunDir::new(dir);
    let manager = ProcessIdentity::load(&run_dir.running_manager()).ok().flatten().filter(ProcessIdentity::is_alive);
    let engine = RunningEngine::find(&run_dir).map(|engine| engine.process);
    [manager, engine, tidepool_qemu::Vm::new(dir).process()].into_iter().flatten()
}

/// The newest release of the major version that is asked for, or of any.
pub fn release<'a, T>(
    installed: &'a [T],
    describe: fn(&T) -> &InstalledEngine,
    engine: EngineKind,
    major: Option<&str>,
) -> io::Result<&'a T> {
    let fitting = installed.iter().filter(|it| describe(it).is(engine, major));
    fitting.max_by_key(|it| describe(it).numbers()).ok_or_else(|| {
        io::Error::other(format!("this host has no {engine}{}", major.map(|it| format!(" {it}")).unwrap_or_default()))
    })
}

/// The host's outer bound on an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub reserved: Acu,
    /// Lends CPU while an engine starts, moves or stops, so that a small instance does not keep its clients waiting.
    pub boosted: bool,
}

/// What is left of an instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    pub manager: bool,
    pub engine: bool,
}

impl Presence {
    pub fn any(self) -> bool {
        self.manager || self.engine
    }
}

/// Calls block briefly. Instances outlive the agent, so a driver keeps what it knows of them on disk.
pub trait Driver: Send + Sync {
    fn engines(&self) -> Vec<InstalledEngine>;
    /// Why bounds are not enforced, if they are not.
    fn unenforced(&self) -> Option<String>;
    fn presence(&self, instance: &InstanceId) -> Presence;
    /// The cgroup that holds its engine and bounds its cache, if it has one.
    fn engine_group(&self, instance: &InstanceId) -> Option<Group>;
    /// Where its engine listens.
    fn address(&self, assignment: &Assignment) -> IpAddr;
    /// Claims the volume, and starts an instance of which nothing is running. Gives the cause if it had saved memory
    /// that could not be used.
    fn start(
        &self,
        assignment: &Assignment,
        rules: &Rules,
        capacity: Acu,
        bounds: Bounds,
    ) -> io::Result<Option<String>>;
    /// Replaces the instance manager of an engine that is running.
    fn restart_manager(&self, instance: &InstanceId, capacity: Acu) -> io::Result<()>;
    fn connect(&self, instance: &InstanceId) -> io::Result<UnixStream>;
    /// Gives the reservation whose memory the instance now has: less while some is still to come, and more while some
    /// is still in use. It kills nothing. Calling it again goes on from there.
    fn bound(&self, instance: &InstanceId, rules: &Rules, bounds: Bounds) -> io::Result<Acu>;
    /// An instance manager reports every second. One that is silent for this long is killed.
    fn patience(&self) -> Duration;
    fn kill_manager(&self, instance: &InstanceId);
    fn kill(&self, instance: &InstanceId);
    /// Removes what an ended instance left on the machine. Fails while any of it still runs.
    fn clean_up(&self, instance: &InstanceId) -> io::Result<()>;
    /// The last thing that an instance manager said before it ended.
    fn last_words(&self, instance: &InstanceId) -> String;
    /// Absent if an instance's memory cannot outlive its processes.
    fn live(&self) -> Option<&dyn Live> {
        None
    }
}

/// What a destination is told of an instance that is to come.
pub struct Arrival<'a> {
    pub assignment: &'a Assignment,
    pub passage: &'a Passage,
    pub bounds: Bounds,
    pub machine: Value,
    pub key: &'a str,
    /// Reads a file that the source's `shared_file` names.
    pub fetch: &'a dyn Fn(&str) -> io::Result<Box<dyn Read>>,
}

/// What a source needs in order to copy an instance.
pub struct Departure<'a> {
    pub passage: &'a Passage,
    pub moves: &'a Moves,
    pub landing: Value,
    pub key: &'a str,
    pub cancelled: &'a dyn Fn() -> bool,
}

/// Freezes an instance with its sessions, and has it go on later or elsewhere. Calls may block for long.
pub trait Live: Send + Sync {
    fn hypervisor(&self) -> Hypervisor;
    fn reach(&self, gateways: &[Ipv4Addr]) -> io::Result<()>;
    /// Ends what is left of any move, and lets the instance run. The inner error is why it never can here.
    fn resume(&self, instance: &InstanceId) -> io::Result<Result<(), &'static str>>;
    /// Ends an instance of the smallest size, and keeps its memory for the next start. A failure may leave it frozen.
    fn save(&self, instance: &InstanceId) -> io::Result<()>;
    /// With `resample`, also begins to measure how fast it changes memory. Until that has ended the figure is `before`'s.
    fn measure(&self, instance: &InstanceId, before: GuestFigures, resample: bool) -> io::Result<GuestFigures>;
    /// For `Arrival::machine`.
    fn describe(&self, instance: &InstanceId) -> io::Result<Value>;
    fn shared_file(&self, name: &str) -> Option<PathBuf>;
    /// Gives `Departure::landing`. What arrives stays frozen until `resume`.
    fn receive(&self, rules: &Rules, arrival: Arrival) -> io::Result<Value>;
    /// On success the instance is frozen, whole, on both hosts. A failure may leave it frozen here.
    fn send(&self, instance: &InstanceId, departure: Departure) -> io::Result<Sent>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_gets_its_major_version_or_else_the_newest() {
        let engine = EngineKind::Postgres;
        let installed = ["9.6", "16.2", "15.8"].map(|version| InstalledEngine { engine, version: version.into() });
        let chosen = |major| release(&installed, |it| it, engine, major).map(|it| it.version.as_str());
        assert_eq!([None, Some("15")].map(|major| chosen(major).unwrap()), ["16.2", "15.8"]);
        assert_eq!(chosen(Some("17")).unwrap_err().to_string(), "this host has no postgres 17");
        let lacking = release(&installed, |it| it, EngineKind::MariaDb, None).unwrap_err();
        assert_eq!(lacking.to_string(), "this host has no mariadb");
    }
}
