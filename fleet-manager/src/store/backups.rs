//! What is known of each backup. Its content is in the backup store.

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::api::{self, BackupState};
use tidepool_model::{BackupId, Bytes, ClusterId, Timestamp};

use super::columns::Columns;
use super::rows::printable;
use super::{Db, Result, Window};

#[derive(Clone, Debug)]
pub struct Backup {
    pub shown: api::Backup,
    pub seq: i64,
    pub tenant: i64,
    /// What the cluster's storage limit counted.
    pub data: Option<Bytes>,
    /// Of its manifest, once it has been whole.
    pub digest: Option<String>,
    /// When it is next to be made, checked or cleared out of the store.
    pub due: Option<Timestamp>,
}

impl Backup {
    pub fn is_under_way(&self) -> bool {
        matches!(self.shown.state, BackupState::Waiting | BackupState::Running)
    }
}

fn backup(row: AnyRow) -> Result<Backup> {
    Ok(Backup {
        shown: api::Backup {
            id: row.word("id")?,
            cluster: row.word("cluster")?,
            cluster_name: row.try_get("cluster_name")?,
            engine: row.word("engine")?,
            engine_version: row.try_get("engine_version")?,
            scheduled: row.flag("scheduled")?,
            state: row.word("state")?,
            error: row.text("error")?,
            size_bytes: row.maybe_int("size_bytes")?.map(Bytes),
            created_at: row.time("created_ms")?,
            started_at: row.maybe_time("started_ms")?,
            verified_at: row.maybe_time("verified_ms")?,
        },
        seq: row.int("seq")?,
        tenant: row.int("tenant")?,
        data: row.maybe_int("data_bytes")?.map(Bytes),
        digest: row.text("digest")?,
        due: row.maybe_time("due_ms")?,
    })
}

/// A new one, of which nothing has been done.
pub async fn insert(db: &mut Db, Backup { shown, seq, tenant, due, .. }: &Backup) -> Result<()> {
    sqlx::query(
        "INSERT INTO backups
             (id, seq, tenant, cluster, cluster_name, engine, engine_version, scheduled, state, created_ms, due_ms)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
    )
    .bind(shown.id.as_str())
    .bind(*seq)
    .bind(*tenant)
    .bind(shown.cluster.as_str())
    .bind(&shown.cluster_name)
    .bind(shown.engine.as_str())
    .bind(&shown.engine_version)
    .bind(i64::from(shown.scheduled))
    .bind(shown.state.as_str())
    .bind(shown.created_at.0)
    .bind(due.map(|time| time.0))
    .execute(db)
    .await
    .map(drop)
}

/// Stores the fields that can change.
pub async fn update(db: &mut Db, Backup { shown, data, digest, due, .. }: &Backup) -> Result<()> {
    let number = |size: Bytes| i64::try_from(size.0).unwrap_or(i64::MAX);
    sqlx::query(
        "UPDATE backups SET state = $1, error = $2, size_bytes = $3, data_bytes = $4, digest = $5, started_ms = $6,
             verified_ms = $7, due_ms = $8
         WHERE id = $9",
    )
    .bind(shown.state.as_str())
    .bind(shown.error.as_deref().map(printable))
    .bind(shown.size_bytes.map(number))
    .bind(data.map(number))
    .bind(digest.clone())
    .bind(shown.started_at.map(|time| time.0))
    .bind(shown.verified_at.map(|time| time.0))
    .bind(due.map(|time| time.0))
    .bind(shown.id.as_str())
    .execute(db)
    .await
    .map(drop)
}

pub async fn find(db: &mut Db, id: &BackupId) -> Result<Option<Backup>> {
    sqlx::query("SELECT * FROM backups WHERE id = $1").bind(id.as_str()).try_map(backup).fetch_optional(db).await
}

/// Newest first.
pub async fn list(db: &mut Db, tenant: i64, cluster: Option<&ClusterId>, window: Window) -> Result<Vec<Backup>> {
    sqlx::query(
        "SELECT * FROM backups WHERE tenant = $1 AND ($2 = '' OR cluster = $2) AND seq < $3 ORDER BY seq DESC LIMIT $4",
    )
    .bind(tenant)
    .bind(cluster.map_or("", ClusterId::as_str))
    .bind(window.after.unwrap_or(i64::MAX))
    .bind(window.limit)
    .try_map(backup)
    .fetch_all(db)
    .await
}

pub async fn of_cluster(db: &mut Db, cluster: &ClusterId) -> Result<Vec<Backup>> {
    sqlx::query("SELECT * FROM backups WHERE cluster = $1").bind(cluster.as_str()).try_map(backup).fetch_all(db).await
}

/// Those of live clusters, newest first.
pub async fn scheduled(db: &mut Db) -> Result<Vec<Backup>> {
    let query = sqlx::query(
        "SELECT b.* FROM backups b JOIN clusters c ON c.id = b.cluster
         WHERE b.scheduled = 1 AND c.lifecycle = 'live' ORDER BY b.seq DESC",
    );
    query.try_map(backup).fetch_all(db).await
}

/// Whether the backup store should hold anything.
pub async fn any_written(db: &mut Db) -> Result<bool> {
    Ok(sqlx::query("SELECT id FROM backups WHERE digest IS NOT NULL LIMIT 1").fetch_optional(db).await?.is_some())
}

/// Longest due first.
pub async fn due(db: &mut Db, now: Timestamp, limit: i64) -> Result<Vec<Backup>> {
    let query = sqlx::query("SELECT * FROM backups WHERE due_ms <= $1 ORDER BY due_ms LIMIT $2");
    query.bind(now.0).bind(limit).try_map(backup).fetch_all(db).await
}

/// For those that were last checked under a longer `backups.verify_every`.
pub async fn bring_forward(db: &mut Db, latest: Timestamp) -> Result<()> {
    sqlx::query("UPDATE backups SET due_ms = $1 WHERE due_ms > $1").bind(latest.0).execute(db).await.map(drop)
}

pub async fn forget(db: &mut Db, id: &BackupId) -> Result<()> {
    sqlx::query("DELETE FROM backups WHERE id = $1").bind(id.as_str()).execute(db).await.map(drop)
}

/// Only those that have left nothing in the store.
pub async fn forget_failed_before(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    let query = sqlx::query("DELETE FROM backups WHERE state = 'failed' AND due_ms IS NULL AND created_ms < $1");
    query.bind(cutoff.0).execute(db).await.map(drop)
}
