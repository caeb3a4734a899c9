//! Processes and directories.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use procfs::process::Process;
use tempfile::TempDir;
use tidepool_cgroups::Group;
use tidepool_model::Bytes;
use tidepool_model::settings::Settings;
use tidepool_platform::process::{ProcessIdentity, is_root};

pub const NOBODY: u32 = 65_534;

/// In CI a missing prerequisite is a failure. Elsewhere the test says that it was skipped.
pub fn given(present: bool, prerequisite: &str) -> bool {
    if !present {
        assert!(std::env::var_os("CI").is_none(), "CI needs {prerequisite}");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Not `eprintln!`, whose output is hidden when a test passes.
        writeln!(std::io::stderr(), "SKIPPED {test}: it needs {prerequisite}").ok();
    }
    present
}

pub fn has_root(for_what: &str) -> bool {
    given(is_root(), &format!("root, for {for_what}"))
}

/// Closed to other users and awkwardly named, as real ones are. Not in /tmp, which may be memory.
pub fn scratch_dir() -> TempDir {
    super::failure::remember_causes();
    let mut builder = tempfile::Builder::new();
    builder.prefix("tidepool test's 100% #?: ").permissions(PermissionsExt::from_mode(0o700));
    builder.tempdir_in("/var/tmp").unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(pub i32);

impl Pid {
    pub fn signal(self, signal: Signal) {
        kill(nix::unistd::Pid::from_raw(self.0), signal).unwrap();
    }

    pub fn kill(self) {
        self.signal(Signal::SIGKILL);
        super::eventually("a killed process to end", || !self.is_alive());
    }

    pub fn is_alive(self) -> bool {
        ProcessIdentity::of(self.0).is_some()
    }

    pub fn uid(self) -> u32 {
        Process::new(self.0).unwrap().status().unwrap().ruid
    }

    pub fn resident(self) -> Bytes {
        Bytes(Process::new(self.0).unwrap().status().unwrap().vmrss.unwrap() << 10)
    }

    pub fn cgroup(self) -> Group {
        Group::of_process(self.0).unwrap()
    }

    pub fn children(self) -> Vec<Self> {
        let stats = procfs::process::all_processes().unwrap().flatten().filter_map(|process| process.stat().ok());
        stats.filter(|stat| stat.ppid == self.0).map(|stat| Self(stat.pid)).collect()
    }

    /// By where they work, which their arguments need not say.
    pub fn postmasters_in(data: &Path) -> Vec<Self> {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let Some(data) = identity(data) else { return Vec::new() };
        let is_there = |pid| identity(format!("/proc/{pid}/cwd").as_ref()) == Some(data);
        // Its children rename themselves, but not at once.
        let is_server = |process: &Process| {
            process.cmdline().is_ok_and(|words| words.first().is_some_and(|first| first.ends_with("/postgres")))
                && process.stat().is_ok_and(|stat| is_there(stat.pid) && !is_there(stat.ppid))
        };
        procfs::process::all_processes().unwrap().flatten().filter(is_server).map(|it| Self(it.pid)).collect()
    }

    /// Every live process whose command line names something beneath `dir`, with its arguments.
    pub fn all_under(dir: &Path) -> Vec<(Self, Vec<String>)> {
        let processes = procfs::process::all_processes().unwrap().flatten();
        let described = processes.filter_map(|process| Some((Self(process.pid), process.cmdline().ok()?)));
        described.filter(|(_, words)| words.iter().any(|word| word.contains(dir.to_str().unwrap()))).collect()
    }
}

/// Processes, with their children, that are stopped until this is dropped.
pub struct Frozen(Vec<Pid>);

impl Frozen {
    pub fn new(parents: &[Pid]) -> Self {
        let mut all = parents.to_vec();
        parents.iter().for_each(|parent| parent.signal(Signal::SIGSTOP));
        all.extend(parents.iter().flat_map(|parent| parent.children()));
        let frozen = Self(all);
        frozen.signal(Signal::SIGSTOP);
        frozen
    }

    /// Some may have ended.
    pub fn signal(&self, signal: Signal) {
        for process in &self.0 {
            kill(nix::unistd::Pid::from_raw(process.0), signal).ok();
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.signal(Signal::SIGCONT);
    }
}

/// What a group has read from disks.
pub fn bytes_read(group: &Group) -> Bytes {
    let files = ["io.stat", "blkio.throttle.io_service_bytes"];
    let paths = group.directories().into_iter().flat_map(|dir| files.map(|file| dir.join(file)));
    let texts: Vec<_> = paths.filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    assert!(!texts.is_empty(), "the kernel counts no I/O for {:?}", group.directories());
    let read = |line: &str| {
        let (_, rest) = line.split_once(" rbytes=").or(line.split_once(" Read "))?;
        rest.split(' ').next()?.parse::<u64>().ok()
    };
    // Stacked devices each count the same bytes.
    Bytes(texts.iter().flat_map(|text| text.lines()).filter_map(read).max().unwrap_or_default())
}

/// The kernel's own text for a group's bound on writes, on v1 or v2.
pub fn disk_limit(group: &Group) -> String {
    let files = ["io.max", "blkio.throttle.write_bps_device"];
    let paths = group.directories().into_iter().flat_map(|dir| files.map(|file| dir.join(file)));
    paths.filter_map(|path| std::fs::read_to_string(path).ok()).collect()
}

/// A process that is stopped when it is dropped.
pub struct Daemon {
    child: Child,
    stop_with: Signal,
}

impl Daemon {
    pub fn start(command: &mut Command, log: &Path, stop_with: Signal) -> Self {
        let log = tidepool_platform::logs::open(log).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Self { child, stop_with }
    }

    pub fn pid(&self) -> Pid {
        Pid(self.child.id().try_into().unwrap())
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Closes its input, which tells a supervised part to stop with all that it runs.
    pub fn dismiss(&mut self) {
        self.child.stdin = None;
        if !self.has_ended() {
            self.pid().signal(Signal::SIGCONT);
        }
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.end_within(super::deadline(), signal)
    }

    fn end_within(&mut self, limit: Duration, signal: Signal) -> ExitStatus {
        if !self.has_ended() {
            self.pid().signal(signal);
            self.pid().signal(Signal::SIGCONT);
        }
        super::within(limit, "a process to stop", || self.child.try_wait().unwrap(), Option::is_some).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // MariaDB can hang as it stops, and a fleet waits this long before it kills it.
        self.end_within(super::deadline() + *Settings::default().moves.stop_deadline, self.stop_with);
    }
}
