//! Answers kept for requests that may be repeated.

use std::time::Duration;

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::Timestamp;

use super::{Db, Result};

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

pub struct Kept {
    pub request_hash: String,
    pub sealed_answer: String,
}

pub async fn find(db: &mut Db, tenant: i64, key_hash: &str, now: Timestamp) -> Result<Option<Kept>> {
    let kept = |row: AnyRow| {
        Ok(Kept { request_hash: row.try_get("request_hash")?, sealed_answer: row.try_get("sealed_answer")? })
    };
    let query = sqlx::query("SELECT * FROM idempotency_keys WHERE tenant = $1 AND key_hash = $2 AND created_ms >= $3");
    query.bind(tenant).bind(key_hash).bind((now - KEPT_FOR).0).try_map(kept).fetch_optional(db).await
}

pub async fn keep(db: &mut Db, tenant: i64, key_hash: &str, kept: &Kept, now: Timestamp) -> Result<()> {
    sqlx::query(
        "INSERT INTO idempotency_keys (tenant, key_hash, request_hash, sealed_answer, created_ms)
         VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (tenant, key_hash) DO UPDATE SET request_hash = $3, sealed_answer = $4, created_ms = $5",
    )
    .bind(tenant)
    .bind(key_hash)
    .bind(&kept.request_hash)
    .bind(&kept.sealed_answer)
    .bind(now.0)
    .execute(db)
    .await
    .map(drop)
}

pub async fn forget_expired(db: &mut Db, now: Timestamp) -> Result<()> {
    sqlx::query("DELETE FROM idempotency_keys WHERE created_ms < $1")
        .bind((now - KEPT_FOR).0)
        .execute(db)
        .await
        .map(drop)
}
