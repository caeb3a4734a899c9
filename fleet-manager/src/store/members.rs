//! An instance together with all that the store intends for it.

use std::collections::BTreeMap;

use tidepool_model::{HostId, Timestamp};

use super::clusters::{self, Cluster};
use super::instances::{self, Instance};
use super::migrations::{self, Migration};
use super::placements::{self, Placement};
use super::{Db, Result};

#[derive(Clone, Debug)]
pub struct Member {
    pub cluster: Cluster,
    pub instance: Instance,
    pub placements: Vec<Placement>,
    /// The move in flight.
    pub migration: Option<Migration>,
}

impl Member {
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
    Ok(Member { cluster, instance, placements, migration })
}

pub async fn of_cluster(db: &mut Db, cluster: &Cluster) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for instance in instances::of_cluster(db, &cluster.id).await? {
        members.push(load(db, cluster.clone(), instance).await?);
    }
    Ok(members)
}

/// Every one whose volume may still exist, oldest first.
pub async fn all(db: &mut Db) -> Result<Vec<Member>> {
    let clusters: BTreeMap<_, _> = clusters::unpurged(db).await?.into_iter().map(|it| (it.id.clone(), it)).collect();
    let moves = migrations::recent(db, Timestamp(i64::MAX)).await?;
    let mut moves: BTreeMap<_, _> = moves.into_iter().map(|it| (it.instance.clone(), it)).collect();
    let mut placed = BTreeMap::<_, Vec<_>>::new();
    for placement in placements::all(db).await? {
        placed.entry(placement.instance.clone()).or_default().push(placement);
    }
    let member = |instance: Instance| {
        Some(Member {
            cluster: clusters.get(&instance.cluster)?.clone(),
            placements: placed.remove(&instance.id).unwrap_or_default(),
            migration: moves.remove(&instance.id),
            instance,
        })
    };
    Ok(instances::unpurged(db).await?.into_iter().filter_map(member).collect())
}
