//! Stops an instance that is retired or whose cluster is deleted, keeps its volume for a while, and then has it removed.

use tidepool_model::protocol::host::{Intent, Standing};

use super::Pass;
use crate::store::clusters::{self, Cluster, Lifecycle};
use crate::store::events::{self, About};
use crate::store::instances::{self, Instance};
use crate::store::members::Member;
use crate::store::{Db, Result, placements};

pub(super) async fn advance(pass: &Pass<'_>, db: &mut Db, member: &Member) -> Result<bool> {
    let Member { cluster, instance, .. } = member;
    if let Some(placement) = member.foremost() {
        let stopped = pass.observed.answer(placement).is_some_and(|answer| answer.standing == Standing::Stopped);
        match placement.intent {
            Intent::Run | Intent::Send => {
                placements::intend(db, &instance.id, &placement.host, Intent::Stop, pass.now).await?
            }
            // Until its host says so, the engine may be running, and a restore must go back to that host.
            Intent::Stop if !stopped => return Ok(false),
            Intent::Stop | Intent::Reserve => {
                placements::remove(db, &instance.id, &placement.host).await?;
                instances::update(db, &Instance { host: None, ..instance.clone() }).await?;
            }
        }
        return Ok(true);
    }
    match member.lifecycle() {
        Lifecycle::Deleted if instance.purge_after.is_some_and(|time| time <= pass.now) => {
            instances::update(db, &Instance { lifecycle: Lifecycle::Purging, ..instance.clone() }).await?;
        }
        Lifecycle::Purging if is_purged(pass, instance) => {
            instances::update(db, &Instance { user_slot: None, ..instance.clone() }).await?;
            if instances::of_cluster(db, &cluster.id).await?.iter().all(|it| it.user_slot.is_none()) {
                let message = "Its volumes were removed, and it can no longer be restored.";
                events::record(db, pass.now, About::Cluster(cluster, None), "cluster_purged", message).await?;
                clusters::update(db, &mut Cluster { lifecycle: Lifecycle::Purged, ..cluster.clone() }).await?;
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Ends the time in which a deleted cluster can be restored, once its instances have stopped.
pub(super) async fn expire(pass: &Pass<'_>, db: &mut Db, cluster: &Cluster, members: &[&Member]) -> Result<bool> {
    let is_due = cluster.lifecycle == Lifecycle::Deleted
        && cluster.purge_after.is_some_and(|time| time <= pass.now)
        && members.iter().all(|member| member.placements.is_empty() || member.instance.is_retired());
    if is_due {
        clusters::update(db, &mut Cluster { lifecycle: Lifecycle::Purging, ..cluster.clone() }).await?;
    }
    Ok(is_due)
}

/// Every live host of the storage domain says so, since one that cannot see the volume would say it at once.
fn is_purged(pass: &Pass<'_>, instance: &Instance) -> bool {
    let Some(domain) = &instance.storage_domain else { return true };
    let hosts = pass.hosts.iter().filter(|host| host.facts.storage_domain == *domain);
    let mut live = hosts.filter_map(|host| pass.observed.host(&host.id)).peekable();
    live.peek().is_some() && live.all(|host| host.purged.contains(&instance.id))
}
