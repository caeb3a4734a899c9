use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Lending;
use crate::protocol::host::{Hypervisor, InstalledEngine};
use crate::settings::{DriverKind, Fleet};
use crate::{Acu, ClusterId, Decision, GatewayId, HostId, InstanceId, Timestamp, words};

words! {
    /// New values may be added.
    HostState {
        Ready = "ready",
        /// It takes no more instances.
        Cordoned = "cordoned",
        /// It takes no more, and those it has are being moved away.
        Draining = "draining",
        Drained = "drained",
        /// It has not been heard from. Its instances may still run.
        Suspect = "suspect",
        /// It has been suspect for `recovery.lost_after`. Its instances stay until it is fenced.
        Lost = "lost",
        /// It is known to write to no volume, so its instances start elsewhere.
        Fenced = "fenced",
    }
}

impl HostState {
    pub fn is_silent(self) -> bool {
        matches!(self, Self::Suspect | Self::Lost | Self::Fenced)
    }
}

words! {
    /// How it is known that a host writes to no volume.
    FencedBy {
        Command = "command",
        Provider = "provider",
        Operator = "operator",
    }
}

words! {
    /// Heat against the fleet's two thresholds.
    Temperature {
        Cool = "cool",
        Hot = "hot",
        Critical = "critical",
    }
}

impl Temperature {
    pub fn of(heat: f64, fleet: &Fleet) -> Self {
        if heat > fleet.critical_threshold {
            Self::Critical
        } else if heat > fleet.hot_threshold {
            Self::Hot
        } else {
            Self::Cool
        }
    }
}

/// Finer than a heat is shown, or else 99.5% would read as 100%.
pub fn threshold_percent(threshold: f64) -> String {
    format!("{}%", (threshold * 10_000.0).round() / 100.0)
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub id: HostId,
    pub state: HostState,
    /// Null unless it is fenced.
    pub fenced_by: Option<FencedBy>,
    pub agent_version: String,
    /// Its agent has been told to start its program again, and has not yet come back.
    pub upgrading: bool,
    pub capacity_acu: Acu,
    pub reserved_acu: Acu,
    /// The largest of reserved ACU, network and disk I/O, each over the host's limit.
    pub heat: f64,
    pub temperature: Temperature,
    pub instances: usize,
    pub driver: DriverKind,
    /// Null on the process driver.
    pub hypervisor: Option<Hypervisor>,
    pub storage_domain: String,
    pub failure_domain: String,
    pub engines: Vec<InstalledEngine>,
    pub bounds_enforced: bool,
    pub warnings: Vec<String>,
    /// Why nothing is leaving a host that is hot or draining.
    pub stuck: Option<Stuck>,
    /// Null unless harvesting is on, and the host reports.
    pub lending: Option<Lending>,
    pub metrics_url: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stuck {
    pub reason: String,
    #[schema(value_type = Decision)]
    pub decision: Box<Decision>,
}

words! {
    /// A move that is `starting` is past its point of no return. New values may be added.
    Phase {
        Reserving = "reserving",
        Stopping = "stopping",
        /// In place of `stopping`, for a live move, in which the instance serves, or for a copy of its volume.
        Copying = "copying",
        /// A live move or a copy is being given up, and its source has yet to say that it kept the instance.
        Cancelling = "cancelling",
        Starting = "starting",
        Completed = "completed",
        /// Given up before the point of no return. The instance stays where it was.
        Cancelled = "cancelled",
        /// The destination owns the instance, but did not have it running in time. It keeps trying.
        Failed = "failed",
    }
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled | Self::Failed)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Migration {
    pub id: String,
    pub instance: InstanceId,
    pub cluster: ClusterId,
    pub from: HostId,
    pub to: HostId,
    /// A live move keeps the connections open. Any other restarts the engine.
    pub live: bool,
    /// The volume is copied to another storage domain.
    pub copies_volume: bool,
    pub phase: Phase,
    pub reason: String,
    /// Why it was cancelled or failed.
    pub error: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub decision: Decision,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GatewayGroup {
    pub name: String,
    pub host: String,
    pub first_port: u16,
    pub last_port: u16,
    /// Whether any of its gateways is.
    pub ready: bool,
    pub gateways: Vec<Gateway>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Gateway {
    pub id: GatewayId,
    /// Whether it is reporting, and has its routes.
    pub ready: bool,
    pub listening: usize,
    pub warnings: Vec<String>,
    /// Null while it is silent.
    pub version: Option<String>,
    pub metrics_url: Option<String>,
}

/// The fleet manager that decides. The others pass requests on to it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Leader {
    /// Where the other fleet managers reach it.
    pub address: String,
    /// Higher than that of any leader before it.
    pub term: i64,
    pub since: Timestamp,
    pub version: String,
}
