//! Tenants, and the hashes of their tokens.

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::{Acu, Timestamp, words};

use super::columns::{Columns, milli};
use super::{Db, Result, Window, next_number};

/// The tenant that an operator's token acts as.
pub const DEFAULT_TENANT: &str = "default";

words! {
    TokenRole {
        Operator = "operator",
        Tenant = "tenant",
    }
}

#[derive(Clone, Debug)]
pub struct Tenant {
    pub seq: i64,
    pub name: String,
    pub quota: Option<Acu>,
    pub created_at: Timestamp,
}

fn tenant(row: AnyRow) -> Result<Tenant> {
    Ok(Tenant {
        seq: row.int("seq")?,
        name: row.try_get("name")?,
        quota: row.maybe_int("quota_milli")?.map(Acu::from_milli),
        created_at: row.time("created_ms")?,
    })
}

pub async fn insert(db: &mut Db, name: &str, quota: Option<Acu>, now: Timestamp) -> Result<Tenant> {
    let seq = next_number(db).await?;
    sqlx::query("INSERT INTO tenants (seq, name, lower_name, quota_milli, created_ms) VALUES ($1, $2, $3, $4, $5)")
        .bind(seq)
        .bind(name)
        .bind(name.to_ascii_lowercase())
        .bind(quota.map(milli))
        .bind(now.0)
        .execute(db)
        .await?;
    Ok(Tenant { seq, name: name.to_owned(), quota, created_at: now })
}

pub async fn named(db: &mut Db, name: &str) -> Result<Option<Tenant>> {
    let query = sqlx::query("SELECT * FROM tenants WHERE lower_name = $1").bind(name.to_ascii_lowercase());
    query.try_map(tenant).fetch_optional(db).await
}

pub async fn get(db: &mut Db, seq: i64) -> Result<Tenant> {
    sqlx::query("SELECT * FROM tenants WHERE seq = $1").bind(seq).try_map(tenant).fetch_one(db).await
}

pub async fn list(db: &mut Db, window: Window) -> Result<Vec<Tenant>> {
    let query = sqlx::query("SELECT * FROM tenants WHERE seq > $1 ORDER BY seq LIMIT $2");
    query.bind(window.after.unwrap_or(0)).bind(window.limit).try_map(tenant).fetch_all(db).await
}

pub async fn set_quota(db: &mut Db, seq: i64, quota: Option<Acu>) -> Result<()> {
    let query = sqlx::query("UPDATE tenants SET quota_milli = $1 WHERE seq = $2");
    query.bind(quota.map(milli)).bind(seq).execute(db).await.map(drop)
}

/// `max_acu` summed over the instances of its live clusters.
pub async fn used(db: &mut Db, seq: i64) -> Result<Acu> {
    let query = sqlx::query(
        "SELECT CAST(COALESCE(SUM(c.max_milli), 0) AS BIGINT) AS used
         FROM clusters c JOIN instances i ON i.cluster = c.id
         WHERE c.tenant = $1 AND c.lifecycle = 'live' AND i.lifecycle = 'live'",
    );
    query.bind(seq).fetch_one(db).await?.acu("used")
}

pub async fn add_token(db: &mut Db, hash: &str, tenant: i64, role: TokenRole, now: Timestamp) -> Result<()> {
    let query = sqlx::query("INSERT INTO tokens (hash, tenant, role, created_ms) VALUES ($1, $2, $3, $4)");
    query.bind(hash).bind(tenant).bind(role.as_str()).bind(now.0).execute(db).await.map(drop)
}

/// Makes this the only operator's token.
pub async fn set_operator_token(db: &mut Db, hash: &str, now: Timestamp) -> Result<()> {
    let default = match named(db, DEFAULT_TENANT).await? {
        Some(default) => default,
        None => insert(db, DEFAULT_TENANT, None, now).await?,
    };
    sqlx::query("DELETE FROM tokens WHERE role = 'operator'").execute(&mut *db).await?;
    add_token(db, hash, default.seq, TokenRole::Operator, now).await
}

pub async fn token_holder(db: &mut Db, hash: &str) -> Result<Option<(i64, TokenRole)>> {
    let query = sqlx::query("SELECT tenant, role FROM tokens WHERE hash = $1").bind(hash);
    query.try_map(|row: AnyRow| Ok((row.int("tenant")?, row.word("role")?))).fetch_optional(db).await
}
