//! What tenants asked for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::protocol::charter::Account;
use tidepool_model::{
    AcuRange, BackupId, Bytes, ClusterId, EngineKind, InstanceId, Span, Timestamp, check_name, words,
};

use super::columns::{Columns, json, milli};
use super::{Db, Result, Window, next_number};

words! {
    /// Only `deleted` can go back to `live`.
    Lifecycle {
        Live = "live",
        Deleted = "deleted",
        /// Its hosts have been told to remove its volumes.
        Purging = "purging",
        /// Only its usage and events are left.
        Purged = "purged",
    }
}

/// How far synchronous replication has got. In any state but `Off`, the writer is told to wait for a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Synchrony {
    Off,
    Asked {
        revision: i64,
    },
    /// The writer waits, and had written this much when that was learnt.
    Waiting {
        position: u64,
        since: Timestamp,
    },
    /// Every acknowledged commit is on some reader.
    Proven,
}

#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: ClusterId,
    /// Given by `insert`.
    pub seq: i64,
    pub tenant: i64,
    pub name: String,
    pub engine: EngineKind,
    /// The major version. Absent until a host has the engine.
    pub engine_version: Option<String>,
    pub range: AcuRange,
    pub auto_pause_seconds: Option<i64>,
    pub readers: u32,
    pub synchronous: bool,
    pub max_reader_lag_seconds: i64,
    pub storage_limit: Bytes,
    pub backup_interval_seconds: Option<i64>,
    pub backups_kept: u32,
    pub restored_from: Option<BackupId>,
    pub deletion_protection: bool,
    pub allow_disruptive_moves: bool,
    pub account: Account,
    pub gateway_group: String,
    pub port: u16,
    /// Kept from its first reader on.
    pub reader_port: Option<u16>,
    pub writer: InstanceId,
    /// Raised by `update`.
    pub revision: i64,
    pub password_revision: i64,
    pub restart_revision: i64,
    pub synchrony: Synchrony,
    pub lifecycle: Lifecycle,
    pub created_at: Timestamp,
    pub purge_after: Option<Timestamp>,
}

impl Cluster {
    pub fn is_live(&self) -> bool {
        self.lifecycle == Lifecycle::Live
    }

    /// The one that the next `update` gives it.
    pub fn next_revision(&self) -> i64 {
        self.revision + 1
    }

    pub fn max_lag(&self) -> Span {
        Span::seconds(self.max_reader_lag_seconds.unsigned_abs())
    }

    pub fn open_reader_port(&self) -> Option<u16> {
        self.reader_port.filter(|_| self.readers > 0)
    }

    pub fn open_ports(&self) -> impl Iterator<Item = u16> {
        [self.port].into_iter().chain(self.open_reader_port())
    }

    fn live_name(&self) -> Option<String> {
        self.is_live().then(|| self.name.to_ascii_lowercase())
    }
}

fn cluster(row: AnyRow) -> Result<Cluster> {
    Ok(Cluster {
        id: row.word("id")?,
        seq: row.int("seq")?,
        tenant: row.int("tenant")?,
        name: row.try_get("name")?,
        engine: row.word("engine")?,
        range: AcuRange { min: row.acu("min_milli")?, max: row.acu("max_milli")? },
        auto_pause_seconds: row.number("auto_pause_seconds")?,
        engine_version: row.text("engine_version")?,
        readers: row.int("readers")?,
        synchronous: row.flag("synchronous")?,
        max_reader_lag_seconds: row.int("max_reader_lag_seconds")?,
        storage_limit: Bytes(row.int("storage_limit")?),
        backup_interval_seconds: row.number("backup_interval_seconds")?,
        backups_kept: row.int("backups_kept")?,
        restored_from: row.maybe_word("restored_from")?,
        deletion_protection: row.flag("deletion_protection")?,
        allow_disruptive_moves: row.flag("allow_disruptive_moves")?,
        account: Account {
            database: row.try_get("database_name")?,
            username: row.try_get("username")?,
            password_hash: row.try_get("password_hash")?,
        },
        gateway_group: row.try_get("gateway_group")?,
        port: row.int("port")?,
        reader_port: row.maybe_int("reader_port")?,
        writer: row.word("writer")?,
        revision: row.int("revision")?,
        password_revision: row.int("password_revision")?,
        restart_revision: row.int("restart_revision")?,
        synchrony: row.json("synchrony")?,
        lifecycle: row.word("lifecycle")?,
        created_at: row.time("created_ms")?,
        purge_after: row.maybe_time("purge_after_ms")?,
    })
}

pub async fn insert(db: &mut Db, cluster: &mut Cluster) -> Result<()> {
    cluster.seq = next_number(db).await?;
    update(db, cluster).await
}

/// Stores the fields that can change, as a new revision.
pub async fn update(db: &mut Db, cluster: &mut Cluster) -> Result<()> {
    cluster.revision = cluster.next_revision();
    sqlx::query(
        "INSERT INTO clusters (id, seq, tenant, engine, restored_from, database_name, username, gateway_group, port,
             created_ms, name, live_name, engine_version, min_milli, max_milli, auto_pause_seconds, readers, synchronous,
             max_reader_lag_seconds, storage_limit, backup_interval_seconds, backups_kept, deletion_protection,
             allow_disruptive_moves, password_hash, reader_port, writer, revision, password_revision, restart_revision,
             synchrony, lifecycle, purge_after_ms)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22,
             $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33)
         ON CONFLICT (id) DO UPDATE SET name = $11, live_name = $12, engine_version = $13, min_milli = $14,
             max_milli = $15, auto_pause_seconds = $16, readers = $17, synchronous = $18, max_reader_lag_seconds = $19,
             storage_limit = $20, backup_interval_seconds = $21, backups_kept = $22, deletion_protection = $23,
             allow_disruptive_moves = $24, password_hash = $25, reader_port = $26, writer = $27, revision = $28,
             password_revision = $29, restart_revision = $30, synchrony = $31, lifecycle = $32, purge_after_ms = $33",
    )
    .bind(cluster.id.as_str())
    .bind(cluster.seq)
    .bind(cluster.tenant)
    .bind(cluster.engine.as_str())
    .bind(cluster.restored_from.as_ref().map(BackupId::to_string))
    .bind(&cluster.account.database)
    .bind(&cluster.account.username)
    .bind(&cluster.gateway_group)
    .bind(i64::from(cluster.port))
    .bind(cluster.created_at.0)
    .bind(&cluster.name)
    .bind(cluster.live_name())
    .bind(cluster.engine_version.clone())
    .bind(milli(cluster.range.min))
    .bind(milli(cluster.range.max))
    .bind(cluster.auto_pause_seconds)
    .bind(i64::from(cluster.readers))
    .bind(i64::from(cluster.synchronous))
    .bind(cluster.max_reader_lag_seconds)
    .bind(cluster.storage_limit.0.cast_signed())
    .bind(cluster.backup_interval_seconds)
    .bind(i64::from(cluster.backups_kept))
    .bind(i64::from(cluster.deletion_protection))
    .bind(i64::from(cluster.allow_disruptive_moves))
    .bind(&cluster.account.password_hash)
    .bind(cluster.reader_port.map(i64::from))
    .bind(cluster.writer.as_str())
    .bind(cluster.revision)
    .bind(cluster.password_revision)
    .bind(cluster.restart_revision)
    .bind(json(&cluster.synchrony)?)
    .bind(cluster.lifecycle.as_str())
    .bind(cluster.purge_after.map(|time| time.0))
    .execute(db)
    .await
    .map(drop)
}

pub async fn get(db: &mut Db, id: &ClusterId) -> Result<Cluster> {
    sqlx::query("SELECT * FROM clusters WHERE id = $1").bind(id.as_str()).try_map(cluster).fetch_one(db).await
}

/// One of a tenant's clusters: a live one by its name, or any by its id.
pub async fn find(db: &mut Db, tenant: i64, name_or_id: &str) -> Result<Option<Cluster>> {
    let query = if check_name(name_or_id).is_ok() {
        sqlx::query("SELECT * FROM clusters WHERE tenant = $1 AND live_name = $2")
    } else if name_or_id.parse::<ClusterId>().is_ok() {
        sqlx::query("SELECT * FROM clusters WHERE tenant = $1 AND id = $2")
    } else {
        return Ok(None);
    };
    query.bind(tenant).bind(name_or_id.to_ascii_lowercase()).try_map(cluster).fetch_optional(db).await
}

pub async fn list(db: &mut Db, tenant: i64, lifecycle: Lifecycle, window: Window) -> Result<Vec<Cluster>> {
    sqlx::query("SELECT * FROM clusters WHERE tenant = $1 AND lifecycle = $2 AND seq > $3 ORDER BY seq LIMIT $4")
        .bind(tenant)
        .bind(lifecycle.as_str())
        .bind(window.after.unwrap_or(0))
        .bind(window.limit)
        .try_map(cluster)
        .fetch_all(db)
        .await
}

pub async fn unpurged(db: &mut Db) -> Result<Vec<Cluster>> {
    sqlx::query("SELECT * FROM clusters WHERE lifecycle <> 'purged'").try_map(cluster).fetch_all(db).await
}

pub async fn ports_taken(db: &mut Db, group: &str) -> Result<BTreeSet<u16>> {
    let query = sqlx::query(
        "SELECT port FROM clusters WHERE gateway_group = $1 AND lifecycle <> 'purged' UNION ALL
         SELECT reader_port FROM clusters WHERE gateway_group = $1 AND lifecycle <> 'purged' AND reader_port IS NOT NULL",
    );
    query.bind(group).fetch_all(db).await?.iter().map(|row| row.int("port")).collect()
}

/// Forgets clusters that were purged before `cutoff`, with all that refers to them.
pub async fn forget_purged(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    macro_rules! expired {
        () => {
            "(SELECT id FROM clusters WHERE lifecycle = 'purged' AND purge_after_ms < $1)"
        };
    }
    let statements = [
        concat!(
            "DELETE FROM migrations WHERE instance IN (SELECT id FROM instances WHERE cluster IN ",
            expired!(),
            ")"
        ),
        concat!("DELETE FROM maximum_changes WHERE cluster IN ", expired!()),
        concat!("DELETE FROM promotions WHERE cluster IN ", expired!()),
        concat!("DELETE FROM certificates WHERE cluster IN ", expired!()),
        concat!("DELETE FROM instances WHERE cluster IN ", expired!()),
        concat!("DELETE FROM clusters WHERE id IN ", expired!()),
    ];
    for statement in statements {
        sqlx::query(statement).bind(cutoff.0).execute(&mut *db).await?;
    }
    Ok(())
}
