//! Moves of instances between hosts.

use std::sync::Arc;

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::api::{self, Phase};
use tidepool_model::{Bytes, ClusterId, Decision, HostId, InstanceId, Timestamp};
use tidepool_policy::Way;

use super::columns::Columns;
use super::rows::{Row, json, printable, row};
use super::{Db, Result, Window};

const ID_PREFIX: &str = "mv_";

#[derive(Clone, Debug, PartialEq)]
pub struct Migration {
    pub seq: i64,
    pub instance: InstanceId,
    pub from: HostId,
    pub to: HostId,
    pub way: Way,
    /// The one that its destination will own the volume in.
    pub epoch: i64,
    pub phase: Phase,
    pub reason: String,
    /// Once it has ended, only the store has this.
    pub decision: Option<Arc<Decision>>,
    pub started_at: Timestamp,
    pub phase_since: Timestamp,
    pub error: Option<String>,
}

impl Migration {
    fn ended_at(&self) -> Option<Timestamp> {
        self.phase.has_ended().then_some(self.phase_since)
    }

    pub(super) fn row(&self) -> Row {
        row![
            seq: self.seq, instance: &self.instance, from_host: &self.from, to_host: &self.to,
            bandwidth: self.way.bandwidth(), mirror: self.way.takes_volume(), cold: self.way.is_copy(),
            epoch: self.epoch, phase: self.phase.as_str(), reason: &self.reason, decision: json(&self.decision),
            error: self.error.as_deref().map(printable), started_ms: self.started_at, phase_ms: self.phase_since,
            ended_ms: self.ended_at(),
        ]
    }

    pub fn describe(&self, cluster: ClusterId) -> api::Migration {
        let Self { seq, instance, from, to, way, phase, reason, decision, started_at, error, .. } = self.clone();
        api::Migration {
            id: format!("{ID_PREFIX}{seq}"),
            live: way.is_live(),
            copies_volume: way.takes_volume(),
            ended_at: self.ended_at(),
            decision: decision.map(Arc::unwrap_or_clone).unwrap_or_default(),
            instance,
            cluster,
            from,
            to,
            phase,
            reason,
            error,
            started_at,
        }
    }
}

fn read(row: &AnyRow) -> Result<Migration> {
    Ok(Migration {
        seq: row.int("seq")?,
        instance: row.word("instance")?,
        from: row.word("from_host")?,
        to: row.word("to_host")?,
        way: match row.maybe_int("bandwidth")?.map(Bytes) {
            None => Way::Restart,
            Some(bandwidth) if row.flag("cold")? => Way::Copy { bandwidth },
            Some(bandwidth) => Way::Live { bandwidth, mirror: row.flag("mirror")? },
        },
        epoch: row.int("epoch")?,
        phase: row.word("phase")?,
        reason: row.try_get("reason")?,
        decision: row.json("decision")?,
        started_at: row.time("started_ms")?,
        phase_since: row.time("phase_ms")?,
        error: row.text("error")?,
    })
}

/// Those in flight, and those that ended after `ended_after`, oldest first.
pub(super) async fn recent(db: &mut Db, ended_after: Timestamp) -> Result<Vec<Migration>> {
    let query = sqlx::query(
        "SELECT seq, instance, from_host, to_host, bandwidth, mirror, cold, epoch, phase, reason, started_ms, phase_ms,
             error, CASE WHEN ended_ms IS NULL THEN decision ELSE 'null' END AS decision
         FROM migrations WHERE ended_ms IS NULL OR ended_ms > $1 ORDER BY seq",
    );
    query.bind(ended_after.0).try_map(|row| read(&row)).fetch_all(db).await
}

/// Newest first, each with its number.
pub async fn list(db: &mut Db, window: Window) -> Result<Vec<(i64, api::Migration)>> {
    let described = |row: AnyRow| Ok((row.int("seq")?, read(&row)?.describe(row.word("cluster")?)));
    let query = sqlx::query(
        "SELECT m.*, i.cluster FROM migrations m JOIN instances i ON i.id = m.instance
         WHERE m.seq < $1 ORDER BY m.seq DESC LIMIT $2",
    );
    query.bind(window.after.unwrap_or(i64::MAX)).bind(window.limit).try_map(described).fetch_all(db).await
}

pub async fn find(db: &mut Db, id: &str) -> Result<Option<api::Migration>> {
    let Some(seq) = id.strip_prefix(ID_PREFIX).and_then(|seq| seq.parse::<i64>().ok()) else { return Ok(None) };
    let nearest = list(db, Window { after: Some(seq.saturating_add(1)), limit: 1 }).await?.pop();
    Ok(nearest.map(|(_, migration)| migration).filter(|migration| migration.id == id))
}
