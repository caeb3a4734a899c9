//! The most that the fleet had reserved in each hour.

use sqlx::any::AnyRow;
use tidepool_forecast::History;
use tidepool_model::Timestamp;

use super::columns::Columns;
use super::{Db, Result};

/// The hours that have ended by `now`.
pub async fn history(db: &mut Db, now: Timestamp) -> Result<History> {
    let query = sqlx::query("SELECT * FROM hourly_peaks WHERE hour_ms < $1 ORDER BY hour_ms");
    let hour = |row: AnyRow| Ok((row.time("hour_ms")?, row.acu("peak_milli")?));
    let hours = query.bind(History::hour_of(now).0).try_map(hour).fetch_all(db).await?;
    let mut history = History::default();
    hours.into_iter().for_each(|(at, peak)| history.record(at, peak.as_f64()));
    Ok(history)
}
