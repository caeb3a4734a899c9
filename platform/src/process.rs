//! Processes that outlive whoever started them, and so must be found again.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use nix::sys::signal::Signal;
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::Doing;
use crate::stored::Stored;

/// Names one process for good, which a process id alone does not: ids are reused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub pid: i32,
    start_ticks: u64,
    boot: String,
}

impl Stored for ProcessIdentity {
    const FORMAT: u32 = 1;
}

impl ProcessIdentity {
    /// `None` if it has ended, reaped or not.
    pub fn of(pid: i32) -> Option<Self> {
        let stat = Process::new(pid).ok()?.stat().ok()?;
        // The main thread is a zombie while the others are still ending, and may still write.
        if matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1 {
            return None;
        }
        Some(Self { pid, start_ticks: stat.starttime, boot: procfs::sys::kernel::random::boot_id().ok()? })
    }

    pub fn myself() -> io::Result<Self> {
        Self::of(Pid::this().as_raw()).ok_or_else(|| io::Error::other("cannot read /proc/self/stat"))
    }

    pub fn is_alive(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&self, signal: Signal) {
        if self.is_alive()
            && let Err(error) = nix::sys::signal::kill(Pid::from_raw(self.pid), signal)
        {
            tracing::debug!(pid = self.pid, %error, "cannot send {signal}");
        }
    }
}

/// It can still be run after its file has been replaced.
pub const RUNNING_PROGRAM: &str = "/proc/self/exe";

pub fn is_own_program(path: &Path) -> bool {
    let file = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    file(path) == file(Path::new(RUNNING_PROGRAM))
}

/// The path by which this program was started, with its links unresolved, which is where a newer one will be put. The
/// first call must come before that.
pub fn own_program() -> io::Result<PathBuf> {
    static FOUND: OnceLock<Option<PathBuf>> = OnceLock::new();
    let named = || std::env::args_os().next().and_then(crate::tool::find).filter(|named| is_own_program(named));
    let found = FOUND.get_or_init(|| named().or_else(|| std::env::current_exe().ok()));
    found.clone().ok_or_else(|| io::Error::other(format!("cannot read {RUNNING_PROGRAM}")))
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Gives up root for good, for a user and a group of this id.
pub fn become_user(id: u32) -> io::Result<()> {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    let changed = setgroups(&[]).and_then(|()| setgid(group)).and_then(|()| setuid(user));
    changed.doing(format!("become user {id}; host.first_uid sets the range of ids"))
}

/// The usual soft limit of 1,024 files is too few for a server.
pub fn raise_open_file_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| {
        let soft = hard.min(1 << 20);
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)
    });
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
