//! A network namespace, which only the threads that need it enter.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sched::{CloneFlags, setns, unshare};
use tidepool_platform::{Doing, tool};

const OWN: &str = "/proc/thread-self/ns/net";

#[derive(Clone, Debug)]
pub struct Namespace(Arc<File>);

impl Namespace {
    /// Without a path, the one that this thread is in.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let path = path.unwrap_or(Path::new(OWN));
        File::open(path).map(Arc::new).map(Self).doing(format!("open the network namespace {}", path.display()))
    }

    /// It has no name and no mount, so it ends with the last process that holds it, however that ends.
    pub fn create() -> io::Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).doing("create a network namespace")?;
            Self::open(None)
        })
    }

    /// By which another process opens it, for as long as this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    pub fn holds_process(&self, pid: i32) -> io::Result<bool> {
        Ok(std::fs::metadata(format!("/proc/{pid}/ns/net"))?.ino() == self.0.metadata()?.ino())
    }

    /// Moves this thread there for good.
    pub fn enter(&self) -> io::Result<()> {
        setns(&self.0, CloneFlags::CLONE_NEWNET).doing("enter the guests' network namespace")
    }

    /// Sockets and processes that `work` makes stay in the namespace.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| self.enter().and_then(|()| work()))
    }

    /// Runs `ip`, `tc` or `bridge` there, with a command on each line of `script`.
    pub fn batch(&self, program: &str, script: &str) -> io::Result<String> {
        self.inside(|| tool::run(tool::command(program, "iproute2")?.args(["-batch", "-"]), script))
    }

    /// The whole script takes effect at once, or none of it.
    pub(crate) fn nft(&self, script: &str) -> io::Result<()> {
        self.inside(|| tool::run(tool::command("nft", "nftables")?.args(["--file", "-"]), script)).map(drop)
    }

    pub(crate) fn has_device(&self, name: &str) -> bool {
        self.inside(|| Ok(nix::net::if_::if_nametoindex(name)?)).is_ok()
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| io::Error::other("a thread panicked"))?
}
