//! The most that the fleet had reserved in each hour.

use sqlx::any::AnyRow;
use tidepool_forecast::History;
use tidepool_model::Timestamp;
use tidepool_model::api::HourlyPeak;

use super::columns::Columns;
use super::{Db, Result};

/// The hours that have ended by `now`.
pub async fn history(db: &mut Db, now: Timestamp) -> Result<History> {
    let mut history = History::default();
    let ended = since(db, Timestamp(i64::MIN)).await?.into_iter().filter(|hour| hour.from < History::hour_of(now));
    ended.for_each(|hour| history.record(hour.from, hour.reserved_acu.as_f64()));
    Ok(history)
}

/// Oldest first.
pub async fn since(db: &mut Db, start: Timestamp) -> Result<Vec<HourlyPeak>> {
    let query = sqlx::query("SELECT * FROM hourly_peaks WHERE hour_ms >= $1 ORDER BY hour_ms");
    let hour = |row: AnyRow| Ok(HourlyPeak { from: row.time("hour_ms")?, reserved_acu: row.acu("peak_milli")? });
    query.bind(start.0).try_map(hour).fetch_all(db).await
}
