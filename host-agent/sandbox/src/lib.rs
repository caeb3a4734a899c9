//! Runs a task's commands in namespaces of their own, which bubblewrap makes.
//!
//! ```text
//! launcher     joins the task's cgroup, gives up root, and becomes
//! bubblewrap   which starts, as process 1 of the sandbox,
//! init         which starts the commands, keeps their log, checks their health, and passes on connections
//! ```
//!
//! Init sees no file of the host's state. It has three that were opened for it: the listener as its input, the status as
//! its output, and the log. So a task outlives its agent, and the next one reads how it has ended.

mod forwarding;
mod health;
pub mod init;
pub mod launcher;
mod log;
mod walls;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tidepool_model::harvest::Ending;
pub use walls::Walls;

/// Holds a status whose message is of the longest, even if all of it must be escaped.
const STATUS_BYTES: usize = 2048;

/// What init has to say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub has_begun: bool,
    pub is_healthy: Option<bool>,
    pub ending: Option<Ending>,
}

impl Status {
    /// `None` before the first, or if it is just being written.
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// Each is as long as the first, so a disk that has filled since takes it too.
    fn write(&self, file: &File) -> io::Result<()> {
        let mut text = serde_json::to_vec(self)?;
        text.resize(text.len().max(STATUS_BYTES), b' ');
        file.write_all_at(&text, 0)
    }
}
