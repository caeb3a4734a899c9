//! Who asked for each change.

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::api::{AuditEntry, TokenRole};
use tidepool_model::{Timestamp, TokenId};

use super::columns::Columns;
use super::rows::{Row, printable, row};
use super::{Db, Result, Window};

#[derive(Clone, Debug)]
pub struct Entry {
    pub seq: i64,
    pub at: Timestamp,
    pub token: TokenId,
    pub role: TokenRole,
    pub tenant: Option<i64>,
    pub address: String,
    pub method: String,
    pub path: String,
    pub request: Option<String>,
}

impl Entry {
    pub(super) fn row(&self) -> Row {
        row![
            seq: self.seq, at_ms: self.at, token: &self.token, role: self.role.as_str(), tenant: self.tenant,
            address: &self.address, method: &self.method, path: &self.path,
            request: self.request.as_deref().map(printable),
        ]
    }
}

/// Newest first: everyone's, or those of one tenant's own tokens.
pub async fn list(db: &mut Db, tenant: Option<i64>, window: Window) -> Result<Vec<AuditEntry>> {
    macro_rules! page {
        ($filter:literal) => {
            sqlx::query(concat!(
                "SELECT a.*, t.name FROM audit a LEFT JOIN tenants t ON t.seq = a.tenant WHERE a.seq < $1",
                $filter,
                " ORDER BY a.seq DESC LIMIT $2"
            ))
            .bind(window.after.unwrap_or(i64::MAX))
            .bind(window.limit)
        };
    }
    let query = match tenant {
        None => page!(""),
        Some(tenant) => page!(" AND a.tenant = $3 AND a.role = 'tenant'").bind(tenant),
    };
    let entry = |row: AnyRow| {
        Ok(AuditEntry {
            id: row.int("seq")?,
            time: row.time("at_ms")?,
            token: row.word("token")?,
            role: row.word("role")?,
            tenant: row.text("name")?,
            address: row.try_get("address")?,
            method: row.try_get("method")?,
            path: row.try_get("path")?,
            request: row.text("request")?,
        })
    };
    query.try_map(entry).fetch_all(db).await
}
