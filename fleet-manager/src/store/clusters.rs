//! What tenants asked for.

use std::collections::BTreeSet;

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::protocol::manager::Account;
use tidepool_model::{AcuRange, ClusterId, EngineKind, Timestamp, check_name, words};

use super::columns::{Columns, milli};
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

#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: ClusterId,
    /// Given by `insert`.
    pub seq: i64,
    pub tenant: i64,
    pub name: String,
    pub engine: EngineKind,
    pub range: AcuRange,
    pub auto_pause_seconds: Option<i64>,
    pub deletion_protection: bool,
    pub allow_disruptive_moves: bool,
    pub account: Account,
    pub gateway_group: String,
    pub port: u16,
    pub lifecycle: Lifecycle,
    pub created_at: Timestamp,
    pub purge_after: Option<Timestamp>,
}

impl Cluster {
    pub fn is_live(&self) -> bool {
        self.lifecycle == Lifecycle::Live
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
        deletion_protection: row.flag("deletion_protection")?,
        allow_disruptive_moves: row.flag("allow_disruptive_moves")?,
        account: Account {
            database: row.try_get("database_name")?,
            username: row.try_get("username")?,
            password_hash: row.try_get("password_hash")?,
        },
        gateway_group: row.try_get("gateway_group")?,
        port: row.int("port")?,
        lifecycle: row.word("lifecycle")?,
        created_at: row.time("created_ms")?,
        purge_after: row.maybe_time("purge_after_ms")?,
    })
}

pub async fn insert(db: &mut Db, cluster: &mut Cluster) -> Result<()> {
    cluster.seq = next_number(db).await?;
    sqlx::query(
        "INSERT INTO clusters (id, seq, tenant, name, live_name, engine, min_milli, max_milli, auto_pause_seconds,
             deletion_protection, allow_disruptive_moves, database_name, username, password_hash, gateway_group, port,
             lifecycle, created_ms)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)",
    )
    .bind(cluster.id.as_str())
    .bind(cluster.seq)
    .bind(cluster.tenant)
    .bind(&cluster.name)
    .bind(cluster.live_name())
    .bind(cluster.engine.as_str())
    .bind(milli(cluster.range.min))
    .bind(milli(cluster.range.max))
    .bind(cluster.auto_pause_seconds)
    .bind(i64::from(cluster.deletion_protection))
    .bind(i64::from(cluster.allow_disruptive_moves))
    .bind(&cluster.account.database)
    .bind(&cluster.account.username)
    .bind(&cluster.account.password_hash)
    .bind(&cluster.gateway_group)
    .bind(i64::from(cluster.port))
    .bind(cluster.lifecycle.as_str())
    .bind(cluster.created_at.0)
    .execute(db)
    .await
    .map(drop)
}

/// Stores the fields that can change.
pub async fn update(db: &mut Db, cluster: &Cluster) -> Result<()> {
    sqlx::query(
        "UPDATE clusters SET name = $1, live_name = $2, min_milli = $3, max_milli = $4, auto_pause_seconds = $5,
             deletion_protection = $6, allow_disruptive_moves = $7, lifecycle = $8, purge_after_ms = $9
         WHERE id = $10",
    )
    .bind(&cluster.name)
    .bind(cluster.live_name())
    .bind(milli(cluster.range.min))
    .bind(milli(cluster.range.max))
    .bind(cluster.auto_pause_seconds)
    .bind(i64::from(cluster.deletion_protection))
    .bind(i64::from(cluster.allow_disruptive_moves))
    .bind(cluster.lifecycle.as_str())
    .bind(cluster.purge_after.map(|time| time.0))
    .bind(cluster.id.as_str())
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
    let query = sqlx::query("SELECT port FROM clusters WHERE gateway_group = $1 AND lifecycle <> 'purged'");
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
        concat!("DELETE FROM instances WHERE cluster IN ", expired!()),
        concat!("DELETE FROM clusters WHERE id IN ", expired!()),
    ];
    for statement in statements {
        sqlx::query(statement).bind(cutoff.0).execute(&mut *db).await?;
    }
    Ok(())
}
