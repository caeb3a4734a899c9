//! Adds instances to a cluster, and retires them from it.

use tidepool_model::{InstanceId, Timestamp};

use crate::new_id;
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::events::{self, About};
use crate::store::instances::{self, Instance};
use crate::store::{Db, Result};

pub const DEFAULT_TIER: u8 = 1;

pub async fn add_reader(db: &mut Db, cluster: &Cluster, tier: u8, now: Timestamp) -> Result<()> {
    let id: InstanceId = new_id("in")?;
    instances::insert(db, &id, &cluster.id, tier).await?;
    let message = format!("{id} was added as a reader, in promotion tier {tier}.");
    events::record(db, now, About::Cluster(cluster, None), "reader_added", &message).await
}

/// Its volume is only a copy, and goes once its engine has stopped.
pub async fn remove_reader(db: &mut Db, cluster: &Cluster, id: &InstanceId, now: Timestamp) -> Result<()> {
    let reader = instances::find(db, id).await?.ok_or(sqlx::Error::RowNotFound)?;
    let about = About::Cluster(cluster, reader.host.as_ref());
    events::record(db, now, about, "reader_removed", &format!("The reader {id} was removed.")).await?;
    instances::update(db, &Instance { lifecycle: Lifecycle::Purging, purge_after: Some(now), ..reader }).await
}

/// Its volume is kept, since it may have commits that no other has.
pub async fn replace_lost(
    db: &mut Db,
    cluster: &Cluster,
    id: &InstanceId,
    now: Timestamp,
    kept_until: Timestamp,
) -> Result<()> {
    let lost = instances::find(db, id).await?.ok_or(sqlx::Error::RowNotFound)?;
    let message = format!("{id} is retired, and a new reader takes its place. Its volume is kept until {kept_until}.");
    events::record(db, now, About::Cluster(cluster, lost.host.as_ref()), "instance_retired", &message).await?;
    let lost = Instance { lifecycle: Lifecycle::Deleted, lost: true, purge_after: Some(kept_until), ..lost };
    instances::update(db, &lost).await?;
    add_reader(db, cluster, lost.tier, now).await
}
