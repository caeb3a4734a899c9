//! What an agent keeps in its state directory, so that it can carry on without the fleet manager.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::charter::Condition;
use tidepool_model::protocol::host::Orders;
use tidepool_model::settings::DriverKind;
use tidepool_model::{Acu, HostId, InstanceId};
use tidepool_platform::Doing;
use tidepool_platform::state_dir::create_private;
use tidepool_platform::stored::{self, Stored};

use crate::instance::Terms;

/// The latest orders, and who they are for.
#[derive(Serialize, Deserialize)]
pub struct HostState {
    pub host: HostId,
    pub driver: DriverKind,
    /// Gateways look for the agent here.
    pub port: u16,
    /// Rises with each start of the agent.
    #[serde(default)]
    pub run: i64,
    pub orders: Versioned<Orders>,
}

impl Stored for HostState {
    const FORMAT: u32 = 1;
}

impl HostState {
    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("host.json")
    }

    pub fn check_driver(&self, driver: DriverKind) -> io::Result<()> {
        if driver == self.driver || self.orders.content.assignments.is_empty() {
            return Ok(());
        }
        let Self { host, driver: before, .. } = self;
        Err(io::Error::other(format!(
            "{host} has instances of the {before} driver, which the {driver} driver cannot run"
        )))
    }
}

/// Written before an instance is told of a rise, and after a fall, so that it is never less than the instance believes.
#[derive(Serialize, Deserialize)]
struct Reservation {
    reserved: Acu,
}

impl Stored for Reservation {
    const FORMAT: u32 = 1;
}

/// How an instance stood when it was paused.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Paused {
    pub terms: Option<Terms>,
    pub condition: Option<Condition>,
}

/// Its engine has taken connections here, which the fleet manager may not yet have heard.
#[derive(Serialize, Deserialize)]
struct Served {}

impl Stored for Served {
    const FORMAT: u32 = 1;
}

impl Stored for Paused {
    const FORMAT: u32 = 1;
}

/// The passage whose offer was taken up. Durable, because a second one would empty a mirror that may by then be the volume.
#[derive(Serialize, Deserialize)]
struct Offered {
    passage: i64,
}

impl Stored for Offered {
    const FORMAT: u32 = 1;
}

/// What is known of the copy of a volume that the last offer has brought here.
#[derive(Clone, Copy)]
pub enum Mark {
    /// Its source may hand the volume over at any moment.
    Whole,
    /// Its source was lost then, and may have given up its own.
    Kept,
}

/// A directory for each instance that has, or had, anything on this host.
#[derive(Clone, Debug)]
pub struct InstanceDirs(PathBuf);

impl InstanceDirs {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let root = state_dir.join("instances");
        create_private(&root).doing(format!("create {}", root.display()))?;
        Ok(Self(root))
    }

    pub fn of(&self, instance: &InstanceId) -> PathBuf {
        self.0.join(instance.as_str())
    }

    pub fn list(&self) -> io::Result<Vec<InstanceId>> {
        let entries = fs::read_dir(&self.0).doing(format!("list {}", self.0.display()))?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
    }

    pub fn save_reservation(&self, instance: &InstanceId, reserved: Acu) -> io::Result<()> {
        fs::create_dir_all(self.of(instance)).doing("create the instance's directory")?;
        Reservation { reserved }.save_unsynced(&self.of(instance).join("reservation.json"))
    }

    pub fn reservation(&self, instance: &InstanceId) -> Option<Acu> {
        Reservation::load(&self.of(instance).join("reservation.json")).ok().flatten().map(|record| record.reserved)
    }

    /// So that a restart of the agent wakes nothing.
    pub fn set_paused(&self, instance: &InstanceId, paused: Option<&Paused>) -> io::Result<()> {
        let mark = self.of(instance).join("paused.json");
        let Some(paused) = paused else { return stored::remove(&mark) };
        fs::create_dir_all(self.of(instance)).doing("create the instance's directory")?;
        paused.save_unsynced(&mark)
    }

    /// A mark that cannot be read still counts.
    pub fn paused(&self, instance: &InstanceId) -> Option<Paused> {
        Paused::load(&self.of(instance).join("paused.json")).unwrap_or_else(|_| Some(Paused::default()))
    }

    pub fn save_served(&self, instance: &InstanceId) -> io::Result<()> {
        Served {}.save_unsynced(&self.of(instance).join("served.json"))
    }

    pub fn has_served(&self, instance: &InstanceId) -> bool {
        self.of(instance).join("served.json").exists()
    }

    pub fn set_mark(&self, instance: &InstanceId, mark: Mark) -> io::Result<()> {
        stored::write_private(&self.mark(instance, mark), b"")
    }

    pub fn has_mark(&self, instance: &InstanceId, mark: Mark) -> bool {
        self.mark(instance, mark).exists()
    }

    fn mark(&self, instance: &InstanceId, mark: Mark) -> PathBuf {
        self.of(instance).join(match mark {
            Mark::Whole => "copy.whole",
            Mark::Kept => "copy.kept",
        })
    }

    pub fn save_offered(&self, instance: &InstanceId, passage: i64) -> io::Result<()> {
        create_private(&self.of(instance)).doing("create the instance's directory")?;
        [Mark::Whole, Mark::Kept].into_iter().try_for_each(|mark| stored::remove(&self.mark(instance, mark)))?;
        Offered { passage }.save(&self.of(instance).join("offered.json"))
    }

    /// Also true if that cannot be told.
    pub fn was_offered(&self, instance: &InstanceId, passage: i64) -> bool {
        let record = Offered::load(&self.of(instance).join("offered.json"));
        record.map_or(true, |record| record.is_some_and(|offered| offered.passage == passage))
    }

    pub fn remove(&self, instance: &InstanceId) -> io::Result<()> {
        stored::remove(&self.of(instance))
    }
}
