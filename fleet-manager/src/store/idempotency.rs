//! Answers kept for requests that may be repeated.

use std::time::Duration;

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::Timestamp;

use super::columns::Columns;
use super::rows::{Row, row};
use super::{Db, Result};

pub(super) const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Kept {
    pub tenant: i64,
    pub key_hash: String,
    pub request_hash: String,
    pub sealed_answer: String,
    pub created_at: Timestamp,
}

impl Kept {
    pub(super) fn row(self) -> Row {
        row![
            tenant: self.tenant, key_hash: self.key_hash, request_hash: self.request_hash,
            sealed_answer: self.sealed_answer, created_ms: self.created_at,
        ]
    }
}

pub async fn find(db: &mut Db, tenant: i64, key_hash: &str, now: Timestamp) -> Result<Option<Kept>> {
    let kept = |row: AnyRow| {
        Ok(Kept {
            tenant,
            key_hash: key_hash.to_owned(),
            request_hash: row.try_get("request_hash")?,
            sealed_answer: row.try_get("sealed_answer")?,
            created_at: row.time("created_ms")?,
        })
    };
    let query = sqlx::query("SELECT * FROM idempotency_keys WHERE tenant = $1 AND key_hash = $2 AND created_ms >= $3");
    query.bind(tenant).bind(key_hash).bind((now - KEPT_FOR).0).try_map(kept).fetch_optional(db).await
}
