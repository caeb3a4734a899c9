use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::protocol::host::GuestFigures;
use crate::{Acu, Bytes, ClusterId, Decision, HostId, InstanceId, PerResource, words};

words! {
    /// An instance's part in its cluster.
    Role {
        Writer = "writer",
        Reader = "reader",
    }
}

words! {
    /// New values may be added.
    InstanceState {
        /// It has no room on a host yet.
        Pending = "pending",
        Starting = "starting",
        Running = "running",
        /// Its engine failed and is being started again.
        Restarting = "restarting",
        /// It bills nothing, and the next connection wakes it.
        Paused = "paused",
        Migrating = "migrating",
        Stopping = "stopping",
        Stopped = "stopped",
        /// Its host has not been heard from.
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Instance {
    pub id: InstanceId,
    pub cluster: ClusterId,
    pub cluster_name: String,
    pub role: Role,
    /// The lowest is promoted first. Readers in 0 and 1 have at least the writer's capacity, and pause with it.
    pub promotion_tier: u8,
    /// How far a reader is behind. Null for the writer, and while that is unknown.
    pub lag_seconds: Option<f64>,
    pub state: InstanceState,
    /// Why it is not running, when it should be.
    pub reason: Option<String>,
    pub host: Option<HostId>,
    pub capacity_acu: Acu,
    pub reserved_acu: Acu,
    /// Use of its busiest resource over its capacity.
    pub utilization: f64,
    pub connections: u32,
    /// Null while it has no host.
    pub bounds_enforced: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeInstance {
    #[schema(minimum = 0, maximum = 15)]
    pub promotion_tier: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub instance: Instance,
    pub why_this_size: String,
    pub why_not_paused: String,
    pub why_pending: Option<String>,
    pub why_this_host: Option<String>,
    /// Limits that the tenant may not expect.
    pub notes: Vec<String>,
    /// Null unless it is running.
    pub sizing: Option<SizingFigures>,
    /// Null unless it is a guest that is running or paused.
    pub guest: Option<GuestFigures>,
    /// What was weighed to place it, or to leave it pending. Only operators see this.
    pub decision: Option<Decision>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SizingFigures {
    pub target_acu: Acu,
    /// What each decider asks for.
    pub demand_acu: PerResource,
    pub used_acu: PerResource,
    pub cache_bytes: Bytes,
    pub working_set_bytes: Bytes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MigrateInstance {
    /// Left out, the fleet policy chooses.
    pub host: Option<HostId>,
    /// If it cannot move live, restart its engine, even though it is a guest or its cluster has opted out of that.
    pub force: bool,
}
