//! What the instance manager needs from a database engine. Nothing above this knows which one is in use.

mod mariadb;
mod postgres;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::charter::Progress;
use tidepool_model::protocol::host::InstalledEngine;
use tidepool_model::settings::Engines;
use tidepool_model::{Bytes, EngineKind};
use tidepool_platform::process::Signal;
use tidepool_sizing::{CacheStep, EngineSample};

use crate::board::{Board, Terms};

/// The directory of a volume that holds the database. It appears whole or not at all.
pub const DATA_DIR: &str = "data";
/// Where the database is for a moment, while a new copy takes its place.
pub const FORMER_DIR: &str = "data.old";
/// In a volume. It is emptied at each start.
pub const SCRATCH_DIR: &str = "scratch";

pub(crate) trait Engine {
    /// Fills the volume's draft with an empty database.
    fn install(&self) -> io::Result<()>;
    /// Copies the database of the engine that serves on `port`.
    fn pack(&self, port: u16, out: &mut dyn Write) -> io::Result<()>;
    /// Fills the volume's draft from what `pack` wrote.
    fn unpack(&self, copy: &mut dyn Read) -> io::Result<()>;
    /// Readies the volume for a start, and gives the server's arguments.
    fn before_start(&self, terms: &Terms, port: u16, cache: Bytes) -> io::Result<Vec<OsString>>;
    /// Succeeds once the engine serves.
    fn connect(&self, port: u16, cache: Bytes) -> io::Result<Box<dyn Session + '_>>;
    /// Why a reader that has written this to its log can never catch up, if it cannot.
    fn staleness(&self, _log: &str) -> Option<String> {
        None
    }
    fn after_stop(&self) {}
    /// For a clean stop that waits for no session.
    fn stop_signal(&self) -> Signal;
    /// Whether this entry of the data directory is a log, which does not count against the storage limit.
    fn is_log(&self, name: &str) -> bool;
}

/// What a running engine cannot do, and why it has to be done.
pub(crate) enum Upheaval {
    Restart(String),
    Reseed(String),
}

/// The instance manager's own privileged connection.
pub(crate) trait Session {
    /// Once after a start: begins to load the pages that were hot at the last stop.
    fn warm_up(&mut self) -> io::Result<()>;
    fn sample(&mut self) -> io::Result<EngineSample>;
    /// Counts a page as reused only if it was not among the `head` most recently used bytes.
    fn protect(&mut self, _head: Bytes) -> io::Result<()> {
        Ok(())
    }
    /// Gives the size that it has afterwards. A shrink gives up the coldest pages.
    fn resize_cache(&mut self, step: CacheStep) -> io::Result<Bytes>;
    /// Brings the engine in line. It is called again and again, and costs little when nothing has changed.
    fn attend(&mut self, terms: &Terms) -> io::Result<Result<Progress, Upheaval>>;
    /// Where a writer's log ends.
    fn position(&mut self) -> io::Result<u64>;
    /// Ahead of the signal to stop: lists the `keep` hottest bytes for `warm_up`.
    fn list_hot_pages(&mut self, keep: Bytes) -> io::Result<()>;
}

pub(crate) fn of(board: &Board) -> Box<dyn Engine + '_> {
    match board.plan.installation.engine.engine {
        EngineKind::MariaDb => Box::new(mariadb::MariaDb(board)),
        EngineKind::Postgres => Box::new(postgres::Postgres(board)),
    }
}

/// An engine that this machine can run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation {
    pub engine: InstalledEngine,
    pub server: PathBuf,
}

/// Fails, with the remedy, unless there is at least one. One that is named in the settings has to work.
pub fn installed(settings: &Engines) -> io::Result<Vec<Installation>> {
    let mut found = postgres::locate(settings.postgres.as_deref())?;
    match mariadb::locate(settings.mariadb.as_deref()) {
        Ok(mariadb) => found.insert(0, mariadb),
        Err(error) if found.is_empty() || settings.mariadb.is_some() => return Err(error),
        Err(error) => tracing::warn!(%error, "this host runs only PostgreSQL"),
    }
    Ok(found)
}

fn path_option(option: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(option);
    argument.push(path);
    argument
}

/// The tenant has one for each 8 MiB of the maximum, so that no shrink drops a connection.
fn max_connections(board: &Board, terms: &Terms) -> u64 {
    (board.plan.acu.memory_of(terms.max).0 / Bytes::mib(8).0).clamp(150, MOST_CONNECTIONS)
}

const MOST_CONNECTIONS: u64 = 5000;
