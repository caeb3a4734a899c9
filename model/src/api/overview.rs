//! The whole fleet at a glance.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{HostState, Temperature, TokenRole};
use crate::{Acu, HostId, Timestamp, words};

/// Whose token a request came with.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    pub role: TokenRole,
    /// The one that it acts as.
    pub tenant: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub time: Timestamp,
    /// Above this heat, instances are moved off a host.
    pub hot_threshold: f64,
    /// Above this, the host rations growth.
    pub critical_threshold: f64,
    /// Of the hosts that report.
    pub capacity_acu: f64,
    pub reserved_acu: f64,
    pub instances: usize,
    /// Those that have no host.
    pub pending_instances: usize,
    pub moving_instances: usize,
    /// Every one, by id.
    pub hosts: Vec<HostBrief>,
    /// Up to 100 of each kind.
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostBrief {
    pub id: HostId,
    pub state: HostState,
    pub heat: f64,
    pub temperature: Temperature,
    pub capacity_acu: Acu,
    pub reserved_acu: Acu,
    pub instances: usize,
}

words! {
    /// New values may be added.
    WaitingKind {
        /// It has no room on a host.
        Instance = "instance",
        /// It is hot or draining, and nothing can leave it.
        Host = "host",
        /// Some of its tasks have no room.
        Job = "job",
    }
}

/// Work that cannot be done yet.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub kind: WaitingKind,
    pub id: String,
    /// The cluster's, or the job's.
    pub name: Option<String>,
    pub reason: String,
}

/// The most that the fleet had reserved in one hour.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HourlyPeak {
    pub from: Timestamp,
    pub reserved_acu: Acu,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FleetHistory {
    /// Oldest first, up to the present hour. Those in which no fleet manager led are missing.
    pub hours: Vec<HourlyPeak>,
}
