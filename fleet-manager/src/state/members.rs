//! An instance together with all that the store intends for it.

use std::sync::Arc;

use tidepool_model::HostId;
use tidepool_model::api::{PromotionKind, PromotionPhase, Role};

use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::instances::Instance;
use crate::store::migrations::Migration;
use crate::store::placements::Placement;
use crate::store::promotions::Promotion;

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub cluster: Arc<Cluster>,
    pub instance: Instance,
    pub placements: Vec<Placement>,
    /// The move in flight.
    pub migration: Option<Arc<Migration>>,
    /// The one in flight in its cluster.
    pub promotion: Option<Arc<Promotion>>,
}

impl Member {
    pub fn unplaced(cluster: Arc<Cluster>, instance: Instance) -> Self {
        Self { cluster, instance, placements: Vec::new(), migration: None, promotion: None }
    }

    /// Its own or its cluster's, whichever is further on.
    pub fn lifecycle(&self) -> Lifecycle {
        self.cluster.lifecycle.max(self.instance.lifecycle)
    }

    pub fn is_live(&self) -> bool {
        self.lifecycle() == Lifecycle::Live
    }

    /// Its volume is on no host, and is not being removed.
    pub fn is_kept(&self) -> bool {
        self.placements.is_empty() && self.lifecycle() < Lifecycle::Purging
    }

    pub fn is_writer(&self) -> bool {
        self.cluster.writer == self.instance.id
    }

    /// It is a writer that an operator is replacing.
    pub fn must_stop(&self) -> bool {
        let is_forcing = |it: &Promotion| it.kind == PromotionKind::Forced && it.phase == PromotionPhase::Fencing;
        self.is_writer() && self.promotion.as_ref().is_some_and(|it| is_forcing(it))
    }

    pub fn role(&self) -> Role {
        if self.is_writer() { Role::Writer } else { Role::Reader }
    }

    pub fn placement_on(&self, host: &HostId) -> Option<&Placement> {
        self.placements.iter().find(|placement| placement.host == *host)
    }

    /// Its home, or else the host that has been asked to take it.
    pub fn foremost(&self) -> Option<&Placement> {
        self.home().or(self.placements.first())
    }

    /// On the host that owns its volume.
    pub fn home(&self) -> Option<&Placement> {
        self.placement_on(self.instance.host.as_ref()?)
    }
}
