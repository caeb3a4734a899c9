//! What a simulation found.

use std::time::Duration;

use serde::Serialize;
use tidepool_model::HostId;
use tidepool_model::harvest::PerBand;
use tidepool_traces::Reading;

use crate::harvest::Harvested;

/// The service that the benchmark asks for.
pub const LEAST_IN_PLACE: f64 = 0.9998;
pub const MOST_UNSERVED: f64 = 0.001;
pub const MOST_BILLED: f64 = 1.25;

/// docs/simulator.md defines each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub policy: String,
    pub threshold: Option<f64>,
    pub seed: u64,
    pub seconds: f64,
    pub instances: usize,
    pub hosts: usize,
    pub lower_bound_hosts: u64,
    pub peak_demand_acu: f64,
    pub host_hours: f64,
    pub lower_bound_host_hours: f64,
    pub hosts_added: u64,
    pub hosts_returned: u64,
    pub scale_ups: u64,
    pub in_place_ratio: f64,
    pub missed_scale_ups: Missed,
    pub unserved_ratio: f64,
    pub billed_ratio: f64,
    pub migrations: u64,
    pub cancelled_migrations: u64,
    pub migrated_gib: f64,
    pub migration_seconds: f64,
    pub restarts: u64,
    pub io_saturated_host_seconds: f64,
    pub pending_at_end: usize,
    pub drains: Vec<Drain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harvest: Option<PerBand<Harvested>>,
    pub trace: Reading,
}

impl Summary {
    pub fn serves_well(&self) -> bool {
        self.in_place_ratio >= LEAST_IN_PLACE
            && self.unserved_ratio <= MOST_UNSERVED
            && self.billed_ratio <= MOST_BILLED
    }
}

/// The scale-ups that were not met in place, by what they waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Missed {
    pub host_full: u64,
    pub token_bucket: u64,
    pub moving: u64,
    pub no_host: u64,
}

impl Missed {
    pub fn total(self) -> u64 {
        self.host_full + self.token_bucket + self.moving + self.no_host
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Drain {
    pub host: HostId,
    /// From the start of the drain. Absent if it never ended.
    pub seconds: Option<f64>,
    pub instances_left: usize,
}

/// A stretch of the simulation, for the charts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slice {
    pub from: Duration,
    /// The highest sums, in ACU.
    pub demand: f64,
    pub capacity: f64,
    pub reserved: f64,
    pub hosts: f64,
    /// Up to its end.
    pub migrations: u64,
    pub missed: u64,
    /// The highest of each host. Negative or missing while it has failed, or is not in the fleet.
    pub heats: Vec<f64>,
}

pub struct Outcome {
    pub summary: Summary,
    pub(crate) slices: Vec<Slice>,
    /// Every one that was ever in the fleet.
    pub(crate) hosts: Vec<HostId>,
}
