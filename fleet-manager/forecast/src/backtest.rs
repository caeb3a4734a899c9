//! Forecasts from points in the past, and compares with what followed. The errors are what an interval is made of.

use tidepool_model::api::{Backtest, ForecastMethod};

use crate::{DAY, Estimate, LEVEL, WEEK, highest, mean, methods, quantile};

const MOST_ORIGINS: usize = 16;
const LONGEST_HORIZON: usize = 8 * WEEK;

/// One forecast from the past.
struct Attempt {
    origin: usize,
    expected: Vec<f64>,
}

pub(crate) struct Trial {
    pub result: Backtest,
    attempts: Vec<Attempt>,
}

/// Errors are shares of this, so that those of a smaller fleet carry over.
fn scale(past: &[f64]) -> f64 {
    mean(&past[past.len() - WEEK..]).max(0.5)
}

/// How errors grow with the hours ahead.
fn widening(ahead: usize) -> f64 {
    (1.0 + ahead as f64 / WEEK as f64).sqrt()
}

impl Trial {
    pub fn of(method: ForecastMethod, peaks: &[f64]) -> Option<Self> {
        // Where it can be helped, no attempt is made without the weekly season that the real forecast will have.
        let least = if peaks.len() >= 18 * DAY { 2 * WEEK + DAY } else { WEEK };
        let span = (peaks.len() - least.max(peaks.len() / 3)) / DAY;
        let origins = (1..=span).rev().step_by(span.div_ceil(MOST_ORIGINS)).map(|days| peaks.len() - days * DAY);
        let attempt = |origin: usize| {
            let expected = methods::predict(method, &peaks[..origin], (peaks.len() - origin).min(LONGEST_HORIZON))?;
            Some(Attempt { origin, expected })
        };
        let attempts: Vec<_> = origins.map(attempt).collect::<Option<_>>()?;

        let (mut error, mut load, mut held, mut tested) = (0.0, 0.0, 0_u32, 0_u32);
        for (earlier, Attempt { origin, expected }) in attempts.iter().enumerate() {
            let actual = &peaks[*origin..][..expected.len()];
            error += expected.iter().zip(actual).map(|(expected, actual)| (expected - actual).abs()).sum::<f64>();
            load += actual.iter().sum::<f64>();
            // Each interval is made only of the errors that were known at its origin. The first has none.
            if earlier > 0 {
                for (estimate, actual) in surround(&attempts[..earlier], &peaks[..*origin], expected).iter().zip(actual)
                {
                    held += u32::from((estimate.low - 1e-6..=estimate.high + 1e-6).contains(actual));
                    tested += 1;
                }
            }
        }
        let result = Backtest {
            method,
            error: if load > 0.0 { error / load } else { 0.0 },
            coverage: f64::from(held) / f64::from(tested),
            forecasts: attempts.len(),
            days_ahead: attempts[0].expected.len() / DAY,
        };
        Some(Self { result, attempts })
    }

    pub fn surround(&self, past: &[f64], expected: &[f64]) -> Vec<Estimate> {
        surround(&self.attempts, past, expected)
    }

    /// In ACU at the present scale: the median by which a day's peak stood further above its mean than forecast.
    pub fn peak_excess(&self, peaks: &[f64]) -> f64 {
        let height = |hours: &[f64]| highest(hours) - mean(hours);
        let excesses = self.attempts.iter().flat_map(|Attempt { origin, expected }| {
            let days = peaks[*origin..].chunks_exact(DAY).zip(expected.chunks_exact(DAY)).take(7);
            days.map(|(actual, expected)| (height(actual) - height(expected)) / scale(&peaks[..*origin]))
        });
        quantile(excesses.collect(), 0.5).max(0.0) * scale(peaks)
    }
}

fn surround(attempts: &[Attempt], past: &[f64], expected: &[f64]) -> Vec<Estimate> {
    let errors = attempts.iter().flat_map(|Attempt { origin, expected }| {
        let (scale, hours) = (scale(&past[..*origin]), past[*origin..].iter().zip(expected).enumerate());
        hours.map(move |(ahead, (actual, expected))| ((actual - expected) / scale / widening(ahead)).abs())
    });
    let errors: Vec<_> = errors.collect();
    // The errors of a few days understate those to come.
    let days = attempts.first().map_or(1, |first| (past.len() - first.origin) / DAY);
    let width = quantile(errors, LEVEL) * scale(past) * (1.0 + 1.0 / days as f64);
    let estimate = |(ahead, &expected): (usize, &f64)| {
        let width = width * widening(ahead);
        Estimate { low: (expected - width).max(0.0), expected, high: expected + width }
    };
    expected.iter().enumerate().map(estimate).collect()
}
