//! What every part needs from the machine, and its link to the fleet manager.

pub mod disk;
pub mod fleet_link;
pub mod frames;
pub mod logs;
pub mod part_server;
pub mod process;
pub mod provider;
pub mod secret;
pub mod service;
pub mod state_dir;
pub mod stored;
pub mod switchboard;
pub mod tool;
pub mod trust;

use std::fmt::Display;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use tidepool_model::Timestamp;

pub fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// A panic in one task must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says what was being done, which an operating system's error does not.
pub trait Doing<T> {
    fn doing(self, what: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            io::Error::new(error.kind(), format!("cannot {what}: {error}"))
        })
    }
}

/// The last cause in an error's chain, which for a failed request is the one that says something.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
