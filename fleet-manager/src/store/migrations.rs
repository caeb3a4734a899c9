//! Moves of instances between hosts.

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::api::{self, Phase};
use tidepool_model::{Bytes, HostId, InstanceId, Timestamp};
use tidepool_policy::{Move, Way};

use super::columns::{Columns, json};
use super::{Db, Result, Window, next_number};

/// What the reconciler needs of one.
#[derive(Clone, Debug)]
pub struct Migration {
    pub seq: i64,
    pub instance: InstanceId,
    pub from: HostId,
    pub to: HostId,
    pub way: Way,
    /// The one that its destination will own the volume in.
    pub epoch: i64,
    pub phase: Phase,
    pub phase_since: Timestamp,
    pub error: Option<String>,
}

fn way(row: &AnyRow) -> Result<Way> {
    Ok(match row.maybe_int("bandwidth")?.map(Bytes) {
        None => Way::Restart,
        Some(bandwidth) if row.flag("cold")? => Way::Copy { bandwidth },
        Some(bandwidth) => Way::Live { bandwidth, mirror: row.flag("mirror")? },
    })
}

fn migration(row: AnyRow) -> Result<Migration> {
    Ok(Migration {
        seq: row.int("seq")?,
        instance: row.word("instance")?,
        from: row.word("from_host")?,
        to: row.word("to_host")?,
        phase: row.word("phase")?,
        way: way(&row)?,
        epoch: row.int("epoch")?,
        phase_since: row.time("phase_ms")?,
        error: row.text("error")?,
    })
}

pub async fn insert(db: &mut Db, planned: &Move, epoch: i64, now: Timestamp) -> Result<i64> {
    let way = planned.to.way;
    let seq = next_number(db).await?;
    sqlx::query(
        "INSERT INTO migrations
         (seq, instance, from_host, to_host, phase, reason, decision, started_ms, phase_ms, bandwidth, mirror, cold, epoch)
         VALUES ($1, $2, $3, $4, 'reserving', $5, $6, $7, $7, $8, $9, $10, $11)",
    )
    .bind(seq)
    .bind(planned.instance.as_str())
    .bind(planned.from.as_str())
    .bind(planned.to.host.as_str())
    .bind(&planned.to.reason)
    .bind(json(&planned.to.decision)?)
    .bind(now.0)
    .bind(way.bandwidth().map(|bandwidth| bandwidth.0.cast_signed()))
    .bind(i64::from(way.takes_volume()))
    .bind(i64::from(way.is_copy()))
    .bind(epoch)
    .execute(db)
    .await?;
    Ok(seq)
}

pub async fn enter_phase(db: &mut Db, seq: i64, phase: Phase, error: Option<String>, now: Timestamp) -> Result<()> {
    sqlx::query("UPDATE migrations SET phase = $1, error = $2, phase_ms = $3, ended_ms = $4 WHERE seq = $5")
        .bind(phase.as_str())
        .bind(error)
        .bind(now.0)
        .bind(phase.has_ended().then_some(now.0))
        .bind(seq)
        .execute(db)
        .await
        .map(drop)
}

/// Those in flight, and those that ended after `ended_after`.
pub async fn recent(db: &mut Db, ended_after: Timestamp) -> Result<Vec<Migration>> {
    let query = sqlx::query(
        "SELECT seq, instance, from_host, to_host, bandwidth, mirror, cold, epoch, phase, phase_ms, error FROM migrations
         WHERE ended_ms IS NULL OR ended_ms > $1 ORDER BY seq",
    );
    query.bind(ended_after.0).try_map(migration).fetch_all(db).await
}

pub async fn in_flight(db: &mut Db, instance: &InstanceId) -> Result<Option<Migration>> {
    let query = sqlx::query("SELECT * FROM migrations WHERE instance = $1 AND ended_ms IS NULL");
    query.bind(instance.as_str()).try_map(migration).fetch_optional(db).await
}

/// Newest first, each with its number.
pub async fn list(db: &mut Db, window: Window) -> Result<Vec<(i64, api::Migration)>> {
    let described = |row: AnyRow| {
        let seq = row.int("seq")?;
        let migration = api::Migration {
            id: format!("mv_{seq}"),
            instance: row.word("instance")?,
            cluster: row.word("cluster")?,
            from: row.word("from_host")?,
            to: row.word("to_host")?,
            phase: row.word("phase")?,
            live: way(&row)?.is_live(),
            copies_volume: way(&row)?.takes_volume(),
            reason: row.try_get("reason")?,
            error: row.text("error")?,
            started_at: row.time("started_ms")?,
            ended_at: row.maybe_time("ended_ms")?,
            decision: row.json("decision")?,
        };
        Ok((seq, migration))
    };
    let query = sqlx::query(
        "SELECT m.*, i.cluster FROM migrations m JOIN instances i ON i.id = m.instance
         WHERE m.seq < $1 ORDER BY m.seq DESC LIMIT $2",
    );
    query.bind(window.after.unwrap_or(i64::MAX)).bind(window.limit).try_map(described).fetch_all(db).await
}

pub async fn get(db: &mut Db, seq: i64) -> Result<api::Migration> {
    let found = list(db, Window { after: Some(seq.saturating_add(1)), limit: 1 }).await?.pop();
    found.filter(|(found, _)| *found == seq).map(|(_, migration)| migration).ok_or(sqlx::Error::RowNotFound)
}

pub async fn forget_before(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    sqlx::query("DELETE FROM migrations WHERE ended_ms < $1").bind(cutoff.0).execute(db).await.map(drop)
}
