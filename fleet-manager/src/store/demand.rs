//! Samples of instances' demand and reservation.

use sqlx::any::AnyRow;
use tidepool_model::{InstanceId, Timestamp};

use super::columns::Columns;
use super::rows::{Row, row};
use super::{Db, Result};
use crate::control::demand::Sample;

const AT_A_TIME: i64 = 5000;

pub(super) fn row(seq: i64, instance: &InstanceId, sample: Sample) -> Row {
    row![
        seq: seq, instance: instance, at_ms: sample.at, demand_milli: sample.demand, reserved_milli: sample.reserved,
        connected: sample.is_connected,
    ]
}

fn read(row: AnyRow) -> Result<(i64, Sample)> {
    let (demand, reserved) = (row.acu("demand_milli")?, row.acu("reserved_milli")?);
    Ok((row.int("seq")?, Sample { at: row.time("at_ms")?, demand, reserved, is_connected: row.flag("connected")? }))
}

/// In the order of time, from the one that holds at the period's start.
pub async fn each(
    db: &mut Db,
    instance: &InstanceId,
    (from, to): (Timestamp, Timestamp),
    mut take: impl FnMut(Sample),
) -> Result<()> {
    let before = sqlx::query(
        "SELECT * FROM demand_samples WHERE instance = $1 AND at_ms <= $2 ORDER BY at_ms DESC, seq DESC LIMIT 1",
    );
    let mut chunk = before.bind(instance.as_str()).bind(from.0).try_map(read).fetch_all(&mut *db).await?;
    let mut after = (from, i64::MAX);
    loop {
        chunk.into_iter().for_each(|(_, sample)| take(sample));
        let next = sqlx::query(
            "SELECT * FROM demand_samples WHERE instance = $1 AND (at_ms, seq) > ($2, $3) AND at_ms < $4
             ORDER BY at_ms, seq LIMIT $5",
        );
        let next = next.bind(instance.as_str()).bind(after.0.0).bind(after.1).bind(to.0).bind(AT_A_TIME);
        chunk = next.try_map(read).fetch_all(&mut *db).await?;
        let Some((seq, last)) = chunk.last() else { return Ok(()) };
        after = (last.at, *seq);
    }
}
