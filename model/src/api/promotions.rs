use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{InstanceId, Timestamp, words};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Switchover {
    /// Left out, the best reader is promoted.
    pub instance: Option<InstanceId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PromoteInstance {
    /// Without this the request is refused, and the refusal says what may be lost.
    pub confirm_loss: bool,
    /// You have made sure that the writer's engine has stopped. Needed if its host is silent.
    pub fenced: bool,
}

words! {
    /// New values may be added.
    PromotionKind {
        /// The writer hands over, and becomes a reader.
        Switchover = "switchover",
        /// The writer was lost, and replication was synchronous.
        Failover = "failover",
        /// The writer was lost, and an operator accepted that commits may be too.
        Forced = "forced",
    }
}

words! {
    /// One that is `promoting` is past its point of no return. New values may be added.
    PromotionPhase {
        /// The writer still serves, while the reader catches up.
        Preparing = "preparing",
        /// The writer is being kept from acknowledging any more commits.
        Fencing = "fencing",
        Promoting = "promoting",
        Completed = "completed",
        /// Given up. The writer is the one that it was.
        Cancelled = "cancelled",
        /// The reader is the writer, but did not serve in time. It keeps trying.
        Failed = "failed",
    }
}

impl PromotionPhase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled | Self::Failed)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Promotion {
    pub id: String,
    pub kind: PromotionKind,
    pub from: InstanceId,
    /// In a failover this changes if another reader turns out to have more.
    pub to: InstanceId,
    pub phase: PromotionPhase,
    pub reason: String,
    /// Why it was cancelled or failed.
    pub error: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}
