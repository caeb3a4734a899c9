use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CreateJob, GivenAmount, Task, given};
use crate::harvest::{Amount, Band, Cores};
use crate::{Bytes, HostId, JobId, OfferId, Timestamp, words};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "builds"})))]
pub struct CreateFramework {
    #[schema(pattern = "^[A-Za-z][A-Za-z0-9-]{0,62}$")]
    pub name: String,
    /// Of its offers and its tasks. The default is `batch`.
    pub band: Option<Band>,
    /// Likewise. The default is 0.
    #[schema(minimum = 0, maximum = 100)]
    pub priority: Option<i64>,
    /// Its share beside its tenant's other frameworks, and the built-in queue, which has 1. The default is 1.
    #[schema(minimum = 0.01, maximum = 1000)]
    pub weight: Option<f64>,
    /// Only these are offered. By default, any.
    #[schema(max_items = 100)]
    pub hosts: Option<Vec<HostId>>,
    /// Each offer is a multiple of this. Without it, an offer is all that a host has free.
    pub least: Option<GivenAmount>,
    /// Without a subscription for this long it is lost, and its tasks are killed. The default is 60.
    #[schema(minimum = 1, maximum = 604800)]
    pub failover_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeFramework {
    /// False while it has nothing to run. True also ends what its declines have filtered out.
    pub wants_offers: Option<bool>,
    /// An empty list allows any.
    #[schema(max_items = 100)]
    pub hosts: Option<Vec<HostId>>,
    /// Null removes it.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<GivenAmount>)]
    pub least: Option<Option<GivenAmount>>,
}

words! {
    /// New values may be added.
    FrameworkState {
        Connected = "connected",
        /// It has no subscription, and so no offers. Its tasks run on.
        Disconnected = "disconnected",
        /// It stayed away for `failover_seconds`. It must register again.
        Lost = "lost",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Framework {
    pub name: String,
    pub state: FrameworkState,
    pub band: Band,
    pub priority: u8,
    pub weight: f64,
    pub hosts: Vec<HostId>,
    pub least: Option<Amount>,
    pub wants_offers: bool,
    pub failover_seconds: u64,
    /// By its tasks that are on hosts.
    pub held: Amount,
    pub offers: Vec<Offer>,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Offer {
    pub id: OfferId,
    pub host: HostId,
    pub failure_domain: String,
    pub cpu: Cores,
    /// In bytes.
    pub memory: Bytes,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptOffer {
    /// All are started on the offer's host, or none is. They have no `band`, `priority`, `retries` or `constraints`.
    #[schema(min_items = 1)]
    pub jobs: Vec<CreateJob>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeclineOffer {
    /// The framework is not offered this host again for so long. The default is 5.
    #[schema(minimum = 1, maximum = 86400)]
    pub refuse_seconds: Option<i64>,
}

/// One line of a subscription. New types may be added.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FrameworkEvent {
    /// It comes first, and each second that nothing else does.
    Heartbeat,
    Offer {
        offer: Offer,
    },
    /// The offer can no longer be accepted.
    Rescind {
        offer: OfferId,
        reason: String,
    },
    /// A task has changed. A new subscription has one for each task that the framework has.
    Update {
        job: String,
        job_id: JobId,
        task: Task,
    },
}
