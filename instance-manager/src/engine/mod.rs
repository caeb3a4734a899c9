//! What the instance manager needs from a database engine. Nothing above this knows which one is in use.

mod mariadb;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use tidepool_model::protocol::host::InstalledEngine;
use tidepool_model::settings::Engines;
use tidepool_model::{Acu, Bytes, EngineKind};

use crate::{Plan, RunDir};
use tidepool_sizing::{CacheStep, EngineSample};

/// The directory of a volume that holds the database. It appears whole or not at all.
pub const DATA_DIR: &str = "data";
/// In a volume. It is emptied at each start.
pub const SCRATCH_DIR: &str = "scratch";

pub(crate) trait Engine {
    /// Creates the database and its tenant's account, unless the volume has them.
    fn prepare_volume(&self, dir: &RunDir) -> io::Result<()>;
    fn server_arguments(&self, port: u16, cache: Bytes) -> Vec<OsString>;
    /// Succeeds once the engine serves.
    fn connect(&self) -> io::Result<Box<dyn Session>>;
}

/// The instance manager's own privileged connection.
pub(crate) trait Session {
    /// Once after a start: begins to load the pages that were hot at the last stop.
    fn warm_up(&mut self) -> io::Result<()>;
    fn sample(&mut self) -> io::Result<EngineSample>;
    /// Counts a page as reused only if it was not among the `head` most recently used bytes.
    fn protect(&mut self, head: Bytes) -> io::Result<()>;
    /// Gives the size that it has afterwards. A shrink gives up the coldest pages.
    fn resize_cache(&mut self, step: CacheStep) -> io::Result<Bytes>;
    /// Applies the settings that derive from the maximum, and so never change in a shrink.
    fn follow_maximum(&mut self, max: Acu) -> io::Result<()>;
    /// Begins a clean stop, which lists the `keep` hottest bytes for `warm_up`.
    fn stop(&mut self, keep: Bytes) -> io::Result<()>;
}

pub(crate) fn of(plan: &Plan) -> io::Result<Box<dyn Engine + '_>> {
    match plan.engine {
        EngineKind::MariaDb => Ok(Box::new(mariadb::MariaDb(plan))),
        EngineKind::Postgres => Err(io::Error::other("this version of Tidepool does not run PostgreSQL")),
    }
}

/// An engine that this machine can run.
#[derive(Clone, Debug)]
pub struct Installation {
    pub engine: InstalledEngine,
    pub server: PathBuf,
}

/// Fails, with the remedy, unless there is at least one.
pub fn installed(settings: &Engines) -> io::Result<Vec<Installation>> {
    Ok(vec![mariadb::locate(settings.mariadb.as_deref())?])
}
