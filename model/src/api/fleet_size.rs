use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ForecastMethod;
use crate::settings::{ProviderKind, SizingMode};
use crate::{Acu, Choice, HostId, Timestamp, words};

/// What the sizing loop last concluded.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FleetSize {
    /// The fleet's id, which its machines are tagged with.
    pub fleet: String,
    pub mode: SizingMode,
    pub provider: Option<ProviderKind>,
    /// Null just after a start, and until a host has joined or the provider has said what it offers.
    pub advice: Option<SizeAdvice>,
    /// Null with too little history.
    pub forecast: Option<ForecastMethod>,
    /// Such as the provider's last error.
    pub warnings: Vec<String>,
    /// The provider's, and the latest few that have ended. Newest first.
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SizeAdvice {
    pub time: Timestamp,
    /// Those that take instances, or will once they have booted.
    pub hosts: u32,
    pub wanted_hosts: u32,
    /// Of a new host.
    pub host_acu: Acu,
    /// How many to add now, within the limits.
    pub add: u32,
    /// The host to empty and return now.
    pub empty: Option<HostId>,
    pub reason: String,
    /// How the hosts were weighed for emptying, if one is spare.
    pub choice: Option<Choice>,
}

words! {
    /// New values may be added.
    MachinePhase {
        /// It has been asked for, and may exist.
        Launching = "launching",
        Booting = "booting",
        Serving = "serving",
        Emptying = "emptying",
        /// It is out of the fleet, and is being terminated.
        Returning = "returning",
        Returned = "returned",
        /// Its zone had no capacity.
        Unavailable = "unavailable",
    }
}

impl MachinePhase {
    pub fn is_coming(self) -> bool {
        matches!(self, Self::Launching | Self::Booting)
    }

    /// Its host may not report.
    pub fn is_out(self) -> bool {
        matches!(self, Self::Returning | Self::Returned | Self::Unavailable)
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Returned | Self::Unavailable)
    }
}

/// A host that the sizing loop has asked its provider for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Machine {
    pub host: HostId,
    /// Such as an EC2 instance's id, once it is known.
    pub provider_id: Option<String>,
    pub zone: String,
    pub phase: MachinePhase,
    /// Why it is in this phase.
    pub reason: String,
    pub launched_at: Timestamp,
    pub phase_since: Timestamp,
}
