//! What happened. A cluster's events are read by its tenant, so they name no other cluster or instance.

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::api::Event;
use tidepool_model::{ClusterId, HostId, Timestamp};

use super::clusters::Cluster;
use super::columns::Columns;
use super::{Db, Result, Window, next_number};

#[derive(Clone, Copy)]
pub enum About<'a> {
    Cluster(&'a Cluster, Option<&'a HostId>),
    /// For operators only.
    Host(&'a HostId),
    /// Likewise.
    Fleet,
    Tenant(i64),
}

pub async fn record(db: &mut Db, at: Timestamp, about: About<'_>, kind: &str, message: &str) -> Result<()> {
    let (tenant, cluster, host) = match about {
        About::Cluster(cluster, host) => (Some(cluster.tenant), Some(cluster.id.to_string()), host),
        About::Host(host) => (None, None, Some(host)),
        About::Fleet => (None, None, None),
        About::Tenant(tenant) => (Some(tenant), None, None),
    };
    tracing::info!(kind, cluster, host = host.map(HostId::as_str), "{message}");
    let seq = next_number(db).await?;
    sqlx::query(
        "INSERT INTO events (seq, at_ms, tenant, cluster, host, kind, message) VALUES ($1, $2, $3, $4, $5, $6, $7)",
    )
    .bind(seq)
    .bind(at.0)
    .bind(tenant)
    .bind(cluster)
    .bind(host.map(HostId::to_string))
    .bind(kind)
    // An engine's log can hold anything, and PostgreSQL stores no NUL.
    .bind(message.replace(char::is_control, " "))
    .execute(db)
    .await
    .map(drop)
}

pub enum Scope<'a> {
    Everything,
    Tenant(i64),
    Cluster(&'a ClusterId),
}

/// Newest first.
pub async fn list(db: &mut Db, scope: Scope<'_>, window: Window) -> Result<Vec<Event>> {
    macro_rules! page {
        ($filter:literal) => {
            sqlx::query(concat!("SELECT * FROM events WHERE seq < $1", $filter, " ORDER BY seq DESC LIMIT $2"))
                .bind(window.after.unwrap_or(i64::MAX))
                .bind(window.limit)
        };
    }
    let query = match scope {
        Scope::Everything => page!(""),
        Scope::Tenant(tenant) => page!(" AND tenant = $3").bind(tenant),
        Scope::Cluster(cluster) => page!(" AND cluster = $3").bind(cluster.as_str()),
    };
    let event = |row: AnyRow| {
        Ok(Event {
            id: row.int("seq")?,
            time: row.time("at_ms")?,
            kind: row.try_get("kind")?,
            message: row.try_get("message")?,
            cluster: row.maybe_word("cluster")?,
            host: row.maybe_word("host")?,
        })
    };
    query.try_map(event).fetch_all(db).await
}

pub async fn forget_before(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    sqlx::query("DELETE FROM events WHERE at_ms < $1").bind(cutoff.0).execute(db).await.map(drop)
}
