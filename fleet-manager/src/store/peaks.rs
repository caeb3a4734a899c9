//! The most that the fleet had reserved in each hour.

use sqlx::any::AnyRow;
use tidepool_forecast::History;
use tidepool_model::{Acu, Timestamp};

use super::columns::{Columns, milli};
use super::{Db, Result};

pub async fn record(db: &mut Db, at: Timestamp, reserved: Acu) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO hourly_peaks (hour_ms, peak_milli) VALUES ($1, $2)
         ON CONFLICT (hour_ms) DO UPDATE SET peak_milli = $2 WHERE hourly_peaks.peak_milli < $2",
    );
    query.bind(History::hour_of(at).0).bind(milli(reserved)).execute(db).await.map(drop)
}

/// The hours that have ended by `now`.
pub async fn history(db: &mut Db, now: Timestamp) -> Result<History> {
    let query = sqlx::query("SELECT * FROM hourly_peaks WHERE hour_ms < $1 ORDER BY hour_ms");
    let hour = |row: AnyRow| Ok((row.time("hour_ms")?, row.acu("peak_milli")?));
    let hours = query.bind(History::hour_of(now).0).try_map(hour).fetch_all(db).await?;
    let mut history = History::default();
    hours.into_iter().for_each(|(at, peak)| history.record(at, peak.as_f64()));
    Ok(history)
}

pub async fn forget_before(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    sqlx::query("DELETE FROM hourly_peaks WHERE hour_ms < $1").bind(cutoff.0).execute(db).await.map(drop)
}
