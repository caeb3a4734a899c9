//! How a cluster's instances reach each other, and their backups: through a port of their gateway, which is the only
//! part that can reach a guest. Inside TLS, the caller sends a `Request` and gets an `Answer`, each one line of JSON.
//! The gateway does the same with the instance's manager, and then passes the bytes through.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Acu, ClusterId, InstanceId};

/// The only ports that a guest may connect to. Each gateway of a machine takes one.
pub const GUESTS_PORTS: RangeInclusive<u16> = 5520..=5535;
pub const LONGEST_LINE: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub cluster: ClusterId,
    pub secret: String,
    pub instance: InstanceId,
    pub want: Want,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    /// Its engine, to replicate from, by way of its instance manager.
    Engine,
    /// Its instance manager, which answers each `Knock` with a `Pulse`.
    Pulses,
    /// Likewise, for a copy of its data. Only this wakes it.
    Snapshot,
    /// The backup that the cluster is restored from.
    Backup,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Connected,
    Paused,
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Knock {
    /// The reader has clients, which keep the writer awake too.
    pub is_in_use: bool,
    /// What it has applied of this writer's log.
    pub position: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub position: u64,
    pub capacity: Acu,
}
