//! What happened. A cluster's events are read by its tenant, so they name no other cluster or instance.

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::api::Event;
use tidepool_model::{ClusterId, HostId, InstanceId, Timestamp};

use super::clusters::Cluster;
use super::columns::Columns;
use super::rows::{Row, printable, row};
use super::{Db, Result, Window};

#[derive(Clone, Copy)]
pub enum About<'a> {
    Cluster(&'a Cluster, Option<&'a HostId>),
    Instance(&'a Cluster, &'a InstanceId, &'a HostId),
    /// For operators and planners only.
    Host(&'a HostId),
    /// Likewise.
    Fleet,
    Tenant(i64),
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// Null for one that only operators and planners see.
    pub tenant: Option<i64>,
    pub shown: Event,
}

impl Entry {
    pub fn new(id: i64, time: Timestamp, about: About<'_>, kind: &str, message: &str) -> Self {
        let (tenant, cluster, host) = match about {
            About::Cluster(cluster, host) => (Some(cluster.tenant), Some(cluster.id.clone()), host.cloned()),
            About::Instance(cluster, _, host) => (Some(cluster.tenant), Some(cluster.id.clone()), Some(host.clone())),
            About::Host(host) => (None, None, Some(host.clone())),
            About::Fleet => (None, None, None),
            About::Tenant(tenant) => (Some(tenant), None, None),
        };
        let instance = if let About::Instance(_, instance, _) = about { Some(instance.clone()) } else { None };
        let (kind, message) = (printable(kind), printable(message));
        Self { tenant, shown: Event { id, time, kind, message, cluster, instance, host } }
    }

    pub(super) fn row(self) -> Row {
        let Event { id, time, kind, message, cluster, instance, host } = self.shown;
        row![
            seq: id, at_ms: time, tenant: self.tenant, cluster: cluster.as_ref(), host: host.as_ref(), kind: kind,
            message: message, instance: instance.as_ref(),
        ]
    }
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
    query.try_map(read).fetch_all(db).await
}

/// The latest of those that a chart of a cluster marks, newest first.
pub async fn marks(db: &mut Db, cluster: &ClusterId, (from, to): (Timestamp, Timestamp)) -> Result<Vec<Event>> {
    let mut marks = Vec::new();
    // Apart, so that many pauses crowd out no move.
    for [one, other] in [["instance_paused", "instance_woken"], ["migration_completed", "promotion_completed"]] {
        let query = sqlx::query(
            "SELECT * FROM events WHERE cluster = $1 AND at_ms >= $2 AND at_ms <= $3 AND kind IN ($4, $5)
             ORDER BY seq DESC LIMIT 200",
        );
        let query = query.bind(cluster.as_str()).bind(from.0).bind(to.0).bind(one).bind(other);
        marks.extend(query.try_map(read).fetch_all(&mut *db).await?);
    }
    marks.sort_by_key(|mark| std::cmp::Reverse(mark.id));
    Ok(marks)
}

fn read(row: AnyRow) -> Result<Event> {
    Ok(Event {
        id: row.int("seq")?,
        time: row.time("at_ms")?,
        kind: row.try_get("kind")?,
        message: row.try_get("message")?,
        cluster: row.maybe_word("cluster")?,
        instance: row.maybe_word("instance")?,
        host: row.maybe_word("host")?,
    })
}
