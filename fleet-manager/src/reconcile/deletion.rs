//! Stops a deleted cluster's instance, keeps its volume for a while, and then has it removed.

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
    let lifecycle = match cluster.lifecycle {
        Lifecycle::Deleted if cluster.purge_after.is_some_and(|time| time <= pass.now) => Lifecycle::Purging,
        Lifecycle::Purging if is_purged(pass, instance) => {
            instances::update(db, &Instance { user_slot: None, ..instance.clone() }).await?;
            let message = "Its volume was removed, and it can no longer be restored.";
            events::record(db, pass.now, About::Cluster(cluster, None), "cluster_purged", message).await?;
            Lifecycle::Purged
        }
        _ => return Ok(false),
    };
    clusters::update(db, &Cluster { lifecycle, ..cluster.clone() }).await?;
    Ok(true)
}

/// Every live host of the storage domain says so, since one that cannot see the volume would say it at once.
fn is_purged(pass: &Pass<'_>, instance: &Instance) -> bool {
    let Some(domain) = &instance.storage_domain else { return true };
    let hosts = pass.hosts.iter().filter(|host| host.facts.storage_domain == *domain);
    let mut live = hosts.filter_map(|host| pass.observed.host(&host.id)).peekable();
    live.peek().is_some() && live.all(|host| host.purged.contains(&instance.id))
}
