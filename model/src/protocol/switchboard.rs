//! How a cluster's instances reach each other, and their backups: through a port of their gateway, which is the only
//! part that can reach a guest. Each message is one line of JSON, and after the answer the bytes are passed through.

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
    /// Its engine, to replicate from.
    Engine,
    /// Its instance manager, which gets the request too, and answers each `Knock` with a `Pulse`.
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
