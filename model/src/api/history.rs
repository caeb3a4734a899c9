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
    /// For what an instance's host tells of it, and for the start and the end of a move.
    pub instance: Option<InstanceId>,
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
    /// Had each instance held `max_acu` all the time, pauses included.
    pub acu_hours_at_maximum: f64,
    /// At the present price.
    pub cost: f64,
    pub cost_at_maximum: f64,
    pub acu_hour_price: f64,
    /// An ISO 4217 code, such as USD.
    pub currency: String,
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

/// A cluster's sizes over a period, in equal steps.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterHistory {
    pub from: Timestamp,
    pub to: Timestamp,
    pub step_seconds: u64,
    /// The 32 that were last part of it in the period, oldest first.
    pub instances: Vec<InstanceHistory>,
    /// The period's latest 200 pauses and wakes, and as many moves and promotions. Newest first.
    pub marks: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InstanceHistory {
    pub instance: InstanceId,
    /// One for each step in which it existed and its host reported.
    pub points: Vec<HistoryPoint>,
}

/// The highest figures of the step that begins at `time`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HistoryPoint {
    pub time: Timestamp,
    /// As it is billed.
    pub capacity_acu: Acu,
    /// This and the next two are null beyond `retention.demand`.
    pub demand_acu: Option<Acu>,
    pub reserved_acu: Option<Acu>,
    /// Whether it had a client, then or in the 30 s before.
    pub connected: Option<bool>,
}

/// The range that a cluster's history speaks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Suggestion {
    pub min_acu: Acu,
    pub max_acu: Acu,
    pub why_this_minimum: String,
    pub why_this_maximum: String,
    /// How much history it rests on. With none, it is the present range.
    pub observed_seconds: u64,
}
