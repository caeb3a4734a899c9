use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Acu, ClusterId, HostId, InstanceId, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub id: i64,
    pub time: Timestamp,
    /// Stable, for programs. New values may be added.
    pub kind: String,
    pub message: String,
    pub cluster: Option<ClusterId>,
    pub host: Option<HostId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub cluster: ClusterId,
    pub from: Timestamp,
    pub to: Timestamp,
    /// For the whole period, whatever the page.
    pub acu_hours: f64,
    pub acu_seconds: f64,
    /// Billed capacity over time, oldest first.
    pub items: Vec<UsageSpan>,
    pub next: Option<String>,
}

/// A stretch of time at one billed capacity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageSpan {
    pub instance: InstanceId,
    pub from: Timestamp,
    pub to: Timestamp,
    pub capacity_acu: Acu,
}
