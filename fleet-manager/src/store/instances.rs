//! Instances, and which host owns each one's volume.

use sqlx::any::AnyRow;
use tidepool_model::{ClusterId, Decision, HostId, InstanceId, Timestamp};

use super::clusters::Lifecycle;
use super::columns::{Columns, json};
use super::identity::USER_SLOTS;
use super::{Db, Result, Window, next_number};

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: InstanceId,
    pub seq: i64,
    pub cluster: ClusterId,
    pub tier: u8,
    /// Its own, apart from its cluster's. It is `Deleted` once it has been retired.
    pub lifecycle: Lifecycle,
    /// A promotion retired it, so it has never followed the present writer.
    pub lost: bool,
    pub purge_after: Option<Timestamp>,
    pub user_slot: Option<u32>,
    pub storage_domain: Option<String>,
    pub host: Option<HostId>,
    pub epoch: i64,
    pub has_data: bool,
}

impl Instance {
    pub fn is_retired(&self) -> bool {
        self.lifecycle != Lifecycle::Live
    }
}

fn instance(row: AnyRow) -> Result<Instance> {
    Ok(Instance {
        id: row.word("id")?,
        seq: row.int("seq")?,
        cluster: row.word("cluster")?,
        tier: row.int("tier")?,
        lifecycle: row.word("lifecycle")?,
        lost: row.flag("lost")?,
        purge_after: row.maybe_time("purge_after_ms")?,
        user_slot: row.maybe_int("user_slot")?,
        storage_domain: row.text("storage_domain")?,
        host: row.maybe_word("host")?,
        epoch: row.int("epoch")?,
        has_data: row.flag("has_data")?,
    })
}

pub async fn insert(db: &mut Db, id: &InstanceId, cluster: &ClusterId, tier: u8) -> Result<()> {
    let seq = next_number(db).await?;
    let slot = free_user_slot(db, seq).await?;
    sqlx::query(
        "INSERT INTO instances (id, seq, cluster, tier, user_slot, epoch, has_data, lifecycle, lost)
         VALUES ($1, $2, $3, $4, $5, 0, 0, 'live', 0)",
    )
    .bind(id.as_str())
    .bind(seq)
    .bind(cluster.as_str())
    .bind(i64::from(tier))
    .bind(slot)
    .execute(db)
    .await
    .map(drop)
}

async fn free_user_slot(db: &mut Db, from: i64) -> Result<i64> {
    let slots = i64::from(USER_SLOTS);
    for slot in (from..from + slots).map(|number| number % slots) {
        let taken = sqlx::query("SELECT seq FROM instances WHERE user_slot = $1").bind(slot);
        if taken.fetch_optional(&mut *db).await?.is_none() {
            return Ok(slot);
        }
    }
    Err(sqlx::Error::Protocol(format!("all {slots} user ids are in use")))
}

pub async fn update(db: &mut Db, instance: &Instance) -> Result<()> {
    sqlx::query(
        "UPDATE instances SET user_slot = $1, storage_domain = $2, host = $3, epoch = $4, has_data = $5, tier = $6,
             lifecycle = $7, lost = $8, purge_after_ms = $9
         WHERE id = $10",
    )
    .bind(instance.user_slot.map(i64::from))
    .bind(instance.storage_domain.clone())
    .bind(instance.host.as_ref().map(HostId::to_string))
    .bind(instance.epoch)
    .bind(i64::from(instance.has_data))
    .bind(i64::from(instance.tier))
    .bind(instance.lifecycle.as_str())
    .bind(i64::from(instance.lost))
    .bind(instance.purge_after.map(|time| time.0))
    .bind(instance.id.as_str())
    .execute(db)
    .await
    .map(drop)
}

pub async fn set_host_reason(db: &mut Db, id: &InstanceId, reason: &str, decision: &Decision) -> Result<()> {
    let query = sqlx::query("UPDATE instances SET host_reason = $1, host_decision = $2 WHERE id = $3");
    query.bind(reason).bind(json(decision)?).bind(id.as_str()).execute(db).await.map(drop)
}

pub async fn host_reason(db: &mut Db, id: &InstanceId) -> Result<(Option<String>, Option<Decision>)> {
    let query = sqlx::query("SELECT host_reason, host_decision FROM instances WHERE id = $1");
    let row = query.bind(id.as_str()).fetch_one(db).await?;
    Ok((row.text("host_reason")?, row.json("host_decision")?))
}

pub async fn find(db: &mut Db, id: &InstanceId) -> Result<Option<Instance>> {
    sqlx::query("SELECT * FROM instances WHERE id = $1").bind(id.as_str()).try_map(instance).fetch_optional(db).await
}

/// Retired ones too.
pub async fn of_cluster(db: &mut Db, cluster: &ClusterId) -> Result<Vec<Instance>> {
    let query = sqlx::query("SELECT * FROM instances WHERE cluster = $1 ORDER BY seq");
    query.bind(cluster.as_str()).try_map(instance).fetch_all(db).await
}

pub async fn unpurged(db: &mut Db) -> Result<Vec<Instance>> {
    sqlx::query("SELECT * FROM instances WHERE user_slot IS NOT NULL ORDER BY seq")
        .try_map(instance)
        .fetch_all(db)
        .await
}

/// Those of live clusters: one tenant's, or everyone's.
pub async fn list(db: &mut Db, tenant: Option<i64>, window: Window) -> Result<Vec<Instance>> {
    sqlx::query(
        "SELECT i.* FROM instances i JOIN clusters c ON c.id = i.cluster
         WHERE c.lifecycle = 'live' AND i.lifecycle = 'live' AND ($1 = 0 OR c.tenant = $1) AND i.seq > $2
         ORDER BY i.seq LIMIT $3",
    )
    .bind(tenant.unwrap_or(0))
    .bind(window.after.unwrap_or(0))
    .bind(window.limit)
    .try_map(instance)
    .fetch_all(db)
    .await
}

/// Forgets retired instances whose volumes are gone, and were due to go before `cutoff`.
pub async fn forget_retired(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    let statements = [
        "DELETE FROM migrations
         WHERE instance IN (SELECT id FROM instances WHERE user_slot IS NULL AND purge_after_ms < $1)",
        "DELETE FROM instances WHERE user_slot IS NULL AND purge_after_ms < $1",
    ];
    for statement in statements {
        sqlx::query(statement).bind(cutoff.0).execute(&mut *db).await?;
    }
    Ok(())
}
