use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidepool_cgroups::{Disk, Group};
use tidepool_model::protocol::charter::Charter;
use tidepool_model::settings::Scaling;
use tidepool_model::{Acu, AcuRange, AcuSize, Bytes};
use tidepool_platform::state_dir::with_short_path;
use tidepool_platform::stored::Stored;

use crate::engine::Installation;

/// All that an instance manager needs in order to start, written by its driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub installation: Installation,
    pub volume: PathBuf,
    /// Whether the volume should already hold a database.
    pub has_data: bool,
    /// An empty database, to copy instead of making one.
    pub template: Option<PathBuf>,
    /// Take over the engine that is running, and never start one: the volume's lock was not passed.
    pub adopt: bool,
    pub address: IpAddr,
    /// The volume may hold a later one.
    pub charter: Charter,
    pub uid: Option<u32>,
    /// The engine's own group, which the instance manager bounds.
    pub group: Option<Group>,
    pub disk: Option<Disk>,
    pub acu: AcuSize,
    pub range: AcuRange,
    pub scaling: Scaling,
    /// Already reserved.
    pub start: Acu,
    /// Ceilings that are fixed at start come from this, so that raising `max_acu` needs no restart.
    pub host_memory: Bytes,
}

impl Stored for Plan {
    const FORMAT: u32 = 1;
}

/// An instance's files on its host, which only Tidepool's own user can read.
#[derive(Clone, Debug)]
pub struct RunDir(PathBuf);

impl RunDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn plan(&self) -> PathBuf {
        self.0.join("plan.json")
    }

    pub fn running_engine(&self) -> PathBuf {
        self.0.join("engine.json")
    }

    pub fn running_manager(&self) -> PathBuf {
        self.0.join("manager.json")
    }

    pub fn engine_log(&self) -> PathBuf {
        self.0.join("engine.log")
    }

    pub fn manager_log(&self) -> PathBuf {
        self.0.join("manager.log")
    }

    pub(crate) fn manager_lock(&self) -> PathBuf {
        self.0.join("manager.lock")
    }

    /// Lets a benchmark choose the size by another formula, and have it reached by the same steps.
    #[cfg(feature = "pinned-sizing")]
    pub(crate) fn pinned_capacity(&self) -> Option<Acu> {
        std::fs::read_to_string(self.0.join("pinned")).ok()?.parse().ok().map(Acu::from_f64)
    }

    pub fn with_socket<T>(&self, using: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        with_short_path(&self.0, "manager.sock", using)
    }
}
