//! Capacity over time, and the maximums that cap what is billed for it.

use sqlx::any::AnyRow;
use tidepool_model::api::UsageSpan;
use tidepool_model::{Acu, ClusterId, InstanceId, Timestamp};

use super::columns::Columns;
use super::{Db, Result, Store};

const SPANS_AT_A_TIME: i64 = 10_000;

/// Up to `limit` spans that overlap the period, in order, after the one with the key `after`. Each comes with its key.
pub async fn spans(
    db: &mut Db,
    cluster: &ClusterId,
    (from, to): (Timestamp, Timestamp),
    after: (Timestamp, i64),
    limit: i64,
) -> Result<Vec<((Timestamp, i64), UsageSpan)>> {
    let keyed = |row| numbered(row).map(|(seq, span)| ((span.from, seq), span));
    sqlx::query(
        "SELECT s.seq, s.instance, s.start_ms, s.capacity_milli, COALESCE(s.end_ms, h.metered_ms) AS until_ms
         FROM usage_spans s LEFT JOIN hosts h ON h.id = s.host
         WHERE s.cluster = $1 AND COALESCE(s.end_ms, h.metered_ms) > $2 AND s.start_ms < $3
             AND (s.start_ms, s.seq) > ($4, $5)
         ORDER BY s.start_ms, s.seq LIMIT $6",
    )
    .bind(cluster.as_str())
    .bind(from.0)
    .bind(to.0)
    .bind(after.0.0)
    .bind(after.1)
    .bind(limit)
    .try_map(keyed)
    .fetch_all(db)
    .await
}

/// When an instance's first span begins, and its last ends.
pub struct Extent {
    pub instance: InstanceId,
    pub first: Timestamp,
    pub last: Timestamp,
    pub is_open: bool,
}

pub async fn extents(db: &mut Db, cluster: &ClusterId) -> Result<Vec<Extent>> {
    let query = sqlx::query(
        "SELECT s.instance, MIN(s.start_ms) AS first_ms, MAX(COALESCE(s.end_ms, h.metered_ms, s.start_ms)) AS last_ms,
             COUNT(*) - COUNT(s.end_ms) AS open_spans
         FROM usage_spans s LEFT JOIN hosts h ON h.id = s.host WHERE s.cluster = $1 GROUP BY s.instance",
    );
    let extent = |row: AnyRow| {
        let (first, last) = (row.time("first_ms")?, row.time("last_ms")?);
        Ok(Extent { instance: row.word("instance")?, first, last, is_open: row.flag("open_spans")? })
    };
    query.bind(cluster.as_str()).try_map(extent).fetch_all(db).await
}

/// Every span of any cluster that ends after a time. It holds no connection for long.
pub async fn each_since(store: &Store, since: Timestamp, mut take: impl FnMut(UsageSpan)) -> Result<()> {
    let mut after = 0;
    loop {
        let spans = of_all_since(&mut *store.read().await?, since, after, SPANS_AT_A_TIME).await?;
        let Some((last, _)) = spans.last() else { return Ok(()) };
        after = *last;
        spans.into_iter().for_each(|(_, span)| take(span));
    }
}

/// Of those spans: how many instances they are of, and when the first begins.
pub async fn extent_since(db: &mut Db, since: Timestamp) -> Result<(u64, Option<Timestamp>)> {
    let query = sqlx::query(
        "SELECT COUNT(DISTINCT instance) AS instances, MIN(start_ms) AS first_ms FROM usage_spans
         WHERE end_ms IS NULL OR end_ms > $1",
    );
    query
        .bind(since.0)
        .try_map(|row: AnyRow| Ok((row.int("instances")?, row.maybe_time("first_ms")?)))
        .fetch_one(db)
        .await
}

async fn of_all_since(db: &mut Db, since: Timestamp, after: i64, limit: i64) -> Result<Vec<(i64, UsageSpan)>> {
    let query = sqlx::query(
        "SELECT s.seq, s.instance, s.start_ms, s.capacity_milli, COALESCE(s.end_ms, h.metered_ms) AS until_ms
         FROM usage_spans s LEFT JOIN hosts h ON h.id = s.host
         WHERE s.seq > $1 AND COALESCE(s.end_ms, h.metered_ms) > $2 ORDER BY s.seq LIMIT $3",
    );
    query.bind(after).bind(since.0).bind(limit).try_map(numbered).fetch_all(db).await
}

fn numbered(row: AnyRow) -> Result<(i64, UsageSpan)> {
    let (from, to) = (row.time("start_ms")?, row.time("until_ms")?);
    Ok((
        row.int("seq")?,
        UsageSpan { instance: row.word("instance")?, from, to, capacity_acu: row.acu("capacity_milli")? },
    ))
}

/// Oldest first.
pub async fn maximums(db: &mut Db, cluster: &ClusterId) -> Result<Vec<(Timestamp, Acu)>> {
    let query = sqlx::query("SELECT at_ms, max_milli FROM maximum_changes WHERE cluster = $1 ORDER BY at_ms, seq");
    query
        .bind(cluster.as_str())
        .try_map(|row: AnyRow| Ok((row.time("at_ms")?, row.acu("max_milli")?)))
        .fetch_all(db)
        .await
}
