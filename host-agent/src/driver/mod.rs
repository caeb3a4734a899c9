//! What an instance runs in. Nothing above this knows which driver is in use.

mod process;

use std::io;
use std::os::unix::net::UnixStream;

pub use process::ProcessDriver;
use tidepool_model::protocol::host::{Assignment, InstalledEngine, Rules};
use tidepool_model::{Acu, InstanceId};

/// The host's outer bound on an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub reserved: Acu,
    /// Lends CPU while an engine starts or stops, so that a small instance does not keep its clients waiting.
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
    /// Claims the volume, and starts an instance of which nothing is running.
    fn start(&self, assignment: &Assignment, rules: &Rules, capacity: Acu, bounds: Bounds) -> io::Result<()>;
    /// Replaces the instance manager of an engine that is running.
    fn restart_manager(&self, instance: &InstanceId, capacity: Acu) -> io::Result<()>;
    fn connect(&self, instance: &InstanceId) -> io::Result<UnixStream>;
    /// Fails, and kills nothing, while more memory is in use than the bounds allow.
    fn bound(&self, instance: &InstanceId, rules: &Rules, bounds: Bounds) -> io::Result<()>;
    fn kill_manager(&self, instance: &InstanceId);
    fn kill(&self, instance: &InstanceId);
    /// Removes what an ended instance left on the machine. Fails while any of it still runs.
    fn clean_up(&self, instance: &InstanceId) -> io::Result<()>;
    /// The last thing that an instance manager said before it ended.
    fn last_words(&self, instance: &InstanceId) -> String;
}
