//! Forecasts a fleet's hourly peaks. Each method is tried on the fleet's own past, and the best is used. Pure.

mod backtest;
mod history;
mod methods;

use std::time::Duration;

pub use history::History;
use tidepool_model::Timestamp;
use tidepool_model::api::{Backtest, ForecastDay, ForecastMethod};

use self::backtest::Trial;

pub const HOUR: Duration = Duration::from_secs(3600);
const DAY: usize = 24;
const WEEK: usize = 7 * DAY;
/// A week to repeat, and three days to test on.
pub const LEAST_DAYS: usize = 10;
/// Further ahead than this many times its history, a forecast is a guess.
pub const REACH: usize = 2;
/// The share of hours that an interval is meant to hold.
pub const LEVEL: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub low: f64,
    pub expected: f64,
    pub high: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    pub method: ForecastMethod,
    /// Every method's, the one that is used included.
    pub backtests: Vec<Backtest>,
    /// Of the first of `hours`.
    pub start: Timestamp,
    pub hours: Vec<Estimate>,
    /// An expected curve is smoother than a real one, whose daily peak was usually this much higher.
    peak_excess: f64,
}

/// For the hours that follow the history, as many of `ahead` as it can bear. The error says what is lacking.
pub fn forecast(history: &History, ahead: Duration) -> Result<Forecast, String> {
    let peaks = history.unbroken();
    if peaks.len() < LEAST_DAYS * DAY {
        let days = (peaks.len() * 10 / DAY) as f64 / 10.0;
        return Err(format!("a forecast needs {LEAST_DAYS} days of unbroken history, and there are {days}"));
    }
    let hours =
        usize::try_from(ahead.as_secs().div_ceil(HOUR.as_secs())).unwrap_or(usize::MAX).min(REACH * peaks.len());
    let fitted = |method| Some((Trial::of(method, &peaks)?, methods::predict(method, &peaks, hours)?));
    let fits: Vec<_> = methods::ALL.into_iter().filter_map(fitted).collect();
    let backtests = fits.iter().map(|(trial, _)| trial.result.clone()).collect();
    let best = fits.into_iter().min_by(|a, b| a.0.result.error.total_cmp(&b.0.result.error));
    let (trial, expected) = best.ok_or("no method fits the history")?;
    Ok(Forecast {
        method: trial.result.method,
        backtests,
        start: history.end(),
        hours: trial.surround(&peaks, &expected),
        peak_excess: trial.peak_excess(&peaks),
    })
}

impl Forecast {
    /// The highest that is expected from one time to another, if the forecast covers any of it.
    pub fn highest(&self, from: Timestamp, to: Timestamp) -> Option<f64> {
        let index = |at: Timestamp| usize::try_from(at.since(self.start).as_secs() / HOUR.as_secs()).ok();
        let hours = self.hours.iter().take(index(to)? + 1).skip(index(from)?);
        hours.map(|hour| hour.expected).reduce(f64::max)
    }

    /// The peak of each 24 hours from its start.
    pub fn days(&self) -> Vec<ForecastDay> {
        let day = |(hours, number): (&[Estimate], u32)| {
            let highest = |part: fn(&Estimate) -> f64| hours.iter().map(part).fold(0.0, f64::max);
            let expected = highest(|it| it.expected) + self.peak_excess;
            ForecastDay {
                from: self.start + HOUR * 24 * number,
                low_acu: highest(|it| it.low).min(expected),
                expected_acu: expected,
                high_acu: highest(|it| it.high).max(expected),
            }
        };
        self.hours.chunks_exact(DAY).zip(0..).map(day).collect()
    }
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// Zero if there are no values.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the place lies within the list")]
fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((last as f64 * share).round() as usize, f64::total_cmp).1
}

#[cfg(test)]
mod tests;
