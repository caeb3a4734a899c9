//! An instance together with all that the store intends for it.

use std::collections::BTreeMap;

use tidepool_model::api::{PromotionKind, PromotionPhase, Role};
use tidepool_model::{ClusterId, HostId, Timestamp};

use super::clusters::{self, Cluster, Lifecycle};
use super::instances::{self, Instance};
use super::migrations::{self, Migration};
use super::placements::{self, Placement};
use super::promotions::{self, Promotion};
use super::{Db, Result};

#[derive(Clone, Debug)]
pub struct Member {
    pub cluster: Cluster,
    pub instance: Instance,
    pub placements: Vec<Placement>,
    /// The move in flight.
    pub migration: Option<Migration>,
    /// The one in flight in its cluster.
    pub promotion: Option<Promotion>,
}

impl Member {
    /// Its own or its cluster's, whichever is further on.
    pub fn lifecycle(&self) -> Lifecycle {
        self.cluster.lifecycle.max(self.instance.lifecycle)
    }

    pub fn is_live(&self) -> bool {
        self.lifecycle() == Lifecycle::Live
    }

    pub fn is_writer(&self) -> bool {
        self.cluster.writer == self.instance.id
    }

    /// It is a writer that an operator is replacing.
    pub fn must_stop(&self) -> bool {
        let is_forcing = |it: &Promotion| it.kind == PromotionKind::Forced && it.phase == PromotionPhase::Fencing;
        self.is_writer() && self.promotion.as_ref().is_some_and(is_forcing)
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

pub async fn load(db: &mut Db, cluster: Cluster, instance: Instance) -> Result<Member> {
    let placements = placements::of_instance(db, &instance.id).await?;
    let migration = migrations::in_flight(db, &instance.id).await?;
    let promotion = promotions::in_flight(db, &cluster.id).await?;
    Ok(Member { cluster, instance, placements, migration, promotion })
}

/// Those that are not retired: the writer, and then the oldest first.
pub async fn of_cluster(db: &mut Db, cluster: &Cluster) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for instance in instances::of_cluster(db, &cluster.id).await?.into_iter().filter(|it| !it.is_retired()) {
        members.push(load(db, cluster.clone(), instance).await?);
    }
    members.sort_by_key(|member| !member.is_writer());
    Ok(members)
}

/// Every one whose volume may still exist, oldest first.
pub async fn all(db: &mut Db) -> Result<Vec<Member>> {
    let clusters: BTreeMap<_, _> = clusters::unpurged(db).await?.into_iter().map(|it| (it.id.clone(), it)).collect();
    let moves = migrations::recent(db, Timestamp(i64::MAX)).await?;
    let mut moves: BTreeMap<_, _> = moves.into_iter().map(|it| (it.instance.clone(), it)).collect();
    let promotions = promotions::all_in_flight(db).await?;
    let mut placed = BTreeMap::<_, Vec<_>>::new();
    for placement in placements::all(db).await? {
        placed.entry(placement.instance.clone()).or_default().push(placement);
    }
    let member = |instance: Instance| {
        Some(Member {
            cluster: clusters.get(&instance.cluster)?.clone(),
            placements: placed.remove(&instance.id).unwrap_or_default(),
            migration: moves.remove(&instance.id),
            promotion: promotions.iter().find(|it| it.cluster == instance.cluster).cloned(),
            instance,
        })
    };
    Ok(instances::unpurged(db).await?.into_iter().filter_map(member).collect())
}

pub fn by_cluster<'a>(members: impl IntoIterator<Item = &'a Member>) -> BTreeMap<&'a ClusterId, Vec<&'a Member>> {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    members.into_iter().for_each(|member| clusters.entry(&member.cluster.id).or_default().push(member));
    clusters
}
