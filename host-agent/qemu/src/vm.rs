//! One QEMU process, known by the files in its directory, so that it outlives the agent that started it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use procfs::process::Process;
use serde_json::json;
use tidepool_model::Bytes;
use tidepool_model::settings::Accelerator;
use tidepool_network::Namespace;
use tidepool_platform::process::{ProcessIdentity, Signal};
use tidepool_platform::state_dir::with_short_path;
use tidepool_platform::stored::{self, Stored};
use tidepool_platform::{Doing, logs};

use crate::Monitor;
use crate::launcher::{Launch, SUBCOMMAND};

pub(crate) const AGENT_SOCKET: &str = "agent";
const CONTROL_SOCKET: &str = "control";
/// A monitor of its own for the one long job, so that the other stays free.
const MIGRATION_SOCKET: &str = "migration";
/// Tidepool never uses it.
const OPERATOR_SOCKET: &str = "operator";
pub(crate) const MONITORS: [&str; 3] = [CONTROL_SOCKET, MIGRATION_SOCKET, OPERATOR_SOCKET];
pub(crate) const POLL_EVERY: Duration = Duration::from_millis(2);
const PROCESS_DEADLINE: Duration = Duration::from_secs(30);
const MEMORY_DEVICE: &str = "/machine/peripheral/memory";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// It is whole, and can go on.
    Frozen,
    /// Its memory has not all come.
    Arriving,
    Broken,
}

#[derive(Clone, Debug)]
pub struct Vm(PathBuf);

impl Vm {
    pub fn new(dir: &Path) -> Self {
        Self(dir.to_owned())
    }

    pub(crate) fn process_record(&self) -> PathBuf {
        self.0.join("qemu.json")
    }

    fn launch_record(&self) -> PathBuf {
        self.0.join("launch.json")
    }

    pub(crate) fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    /// QEMU's complaints, and the guest's console.
    pub fn log(&self) -> PathBuf {
        self.0.join("guest.log")
    }

    pub fn launch(&self) -> io::Result<Launch> {
        Launch::load(&self.launch_record())?.ok_or_else(|| io::Error::other("the instance has no guest here"))
    }

    pub fn process(&self) -> Option<ProcessIdentity> {
        ProcessIdentity::load(&self.process_record()).ok().flatten().filter(ProcessIdentity::is_alive)
    }

    /// Comes before anything that the launch names is made, so that a crash leaves nothing unknown.
    pub fn plan(&self, launch: &Launch) -> io::Result<()> {
        launch.save_unsynced(&self.launch_record())?;
        fs::create_dir_all(self.keys())?;
        // The directory above it is closed, and only this guest's QEMU is shown a way in.
        fs::set_permissions(self.keys(), Permissions::from_mode(0o755))
    }

    /// Returns once QEMU answers. `program` is Tidepool's binary.
    pub fn spawn(&self, program: &Path, namespace: &Namespace) -> io::Result<Monitor> {
        let mut command = Command::new(program);
        command.args([SUBCOMMAND, "--dir"]).arg(&self.0).env_remove("TIDEPOOL_TOKEN").stdin(Stdio::null());
        // A Ctrl-C that is meant for the agent must not reach its guests.
        command.stdout(logs::open(&self.log())?).stderr(logs::open(&self.log())?).process_group(0);
        let mut child = namespace.inside(|| command.spawn()).doing(format!("run {}", program.display()))?;
        let identity = child.id().try_into().ok().and_then(ProcessIdentity::of);
        std::thread::Builder::new().name("qemu".into()).spawn(move || child.wait())?;
        // The launcher writes the same record for itself, so losing a race for the file is harmless.
        identity.as_ref().map(|identity| identity.save_unsynced(&self.process_record()));
        let began = Instant::now();
        loop {
            match self.monitor() {
                Ok(monitor) => return Ok(monitor),
                Err(_) if !identity.as_ref().is_some_and(ProcessIdentity::is_alive) => {
                    return Err(io::Error::other(self.last_words()));
                }
                Err(error) if began.elapsed() > PROCESS_DEADLINE => return Err(error),
                Err(_) => std::thread::sleep(POLL_EVERY),
            }
        }
    }

    /// Returns once it has gone, and so has closed its disk.
    pub fn kill(&self) -> io::Result<()> {
        let began = Instant::now();
        while let Some(process) = self.process() {
            if began.elapsed() > PROCESS_DEADLINE {
                return Err(io::Error::other("QEMU does not end, perhaps because its disk does not answer"));
            }
            process.signal(Signal::SIGKILL);
            std::thread::sleep(POLL_EVERY);
        }
        Ok(())
    }

    /// For a QEMU that has ended. Its log stays.
    pub fn forget(&self) -> io::Result<()> {
        let sockets = MONITORS.iter().chain([&AGENT_SOCKET]).map(|name| self.0.join(format!("{name}.sock")));
        sockets.chain([self.keys(), self.launch_record()]).try_for_each(|file| stored::remove(&file))
    }

    fn connect(&self, name: &str) -> io::Result<UnixStream> {
        with_short_path(&self.0, &format!("{name}.sock"), |path| UnixStream::connect(path)).doing("reach QEMU")
    }

    /// The guest must be running.
    pub fn serial_port(&self) -> io::Result<UnixStream> {
        // QEMU misses a hang-up while the guest is frozen, and may then hold back its output until the next one.
        drop(self.connect(AGENT_SOCKET)?);
        self.connect(AGENT_SOCKET)
    }

    pub fn monitor(&self) -> io::Result<Monitor> {
        Monitor::new(self.connect(CONTROL_SOCKET)?)
    }

    pub(crate) fn migration_monitor(&self) -> io::Result<Monitor> {
        Monitor::new(self.connect(MIGRATION_SOCKET)?)
    }

    pub fn resident(&self) -> Option<Bytes> {
        let status = Process::new(self.process()?.pid).ok()?.status().ok()?;
        Some(Bytes((status.vmrss? + status.vmpte?) << 10))
    }

    /// The complaint among the last lines of its log.
    pub fn last_words(&self) -> String {
        let log = logs::tail(&self.log(), 0);
        let complaint = log.lines().rev().take(3).find_map(|line| {
            let from_qemu = line.starts_with("qemu").then_some(line);
            line.strip_prefix("error: ").or(from_qemu).or(line.contains("Kernel panic").then_some(line))
        });
        complaint.unwrap_or("QEMU was killed").trim().chars().take(300).collect()
    }
}

impl Monitor {
    pub fn run_state(&mut self) -> io::Result<RunState> {
        Ok(match self.ask("query-status")?["status"].as_str().unwrap_or_default() {
            "running" => RunState::Running,
            "prelaunch" | "paused" | "finish-migrate" | "postmigrate" => RunState::Frozen,
            "inmigrate" => RunState::Arriving,
            _ => RunState::Broken,
        })
    }

    /// Lets it run, and tells the bridges where it is.
    pub fn thaw(&mut self) -> io::Result<()> {
        self.ask("cont")?;
        self.announce().inspect_err(|error| tracing::warn!(%error, "cannot announce the guest")).or(Ok(()))
    }

    pub(crate) fn announce(&mut self) -> io::Result<()> {
        self.call("announce-self", json!({"initial": 50, "max": 1000, "rounds": 5, "step": 200})).map(drop)
    }

    pub fn plugged(&mut self) -> io::Result<Bytes> {
        let size = self.call("qom-get", json!({"path": MEMORY_DEVICE, "property": "size"}))?;
        size.as_u64().map(Bytes).ok_or_else(|| io::Error::other("QEMU gave no size of memory"))
    }

    /// Asking again for the same has the guest try again.
    pub fn ask_to_plug(&mut self, size: Bytes) -> io::Result<()> {
        self.call("qom-set", json!({"path": MEMORY_DEVICE, "property": "requested-size", "value": size.0})).map(drop)
    }

    /// Takes a second, in the background. Only KVM can count dirty pages; otherwise some are compared.
    pub fn sample_dirtying(&mut self, accelerator: Accelerator) -> io::Result<()> {
        let arguments = match accelerator {
            Accelerator::Kvm => json!({"calc-time": 1, "mode": "dirty-bitmap"}),
            Accelerator::Emulation => json!({"calc-time": 1, "mode": "page-sampling", "sample-pages": 1024}),
        };
        self.call("calc-dirty-rate", arguments).map(drop)
    }

    /// Per second, if a sample has ended.
    pub fn dirtied(&mut self) -> io::Result<Option<Bytes>> {
        Ok(self.ask("query-dirty-rate")?["dirty-rate"].as_u64().map(Bytes::mib))
    }
}
