//! The ways to continue a series of hours.

use augurs_core::{Fit, Predict};
use augurs_ets::AutoETS;
use augurs_mstl::MSTLModel;
use augurs_mstl::stlrs::MstlParams;
use tidepool_model::api::ForecastMethod;

use crate::{DAY, WEEK, highest, mean, quantile};

/// The simplest first, which wins a tie.
pub(crate) const ALL: [ForecastMethod; 3] =
    [ForecastMethod::LastWeek, ForecastMethod::MstlLine, ForecastMethod::MstlEts];

/// `past` is a week or more. `None` if the method finds no fit. A fit that is past belief gives way to last week.
pub(crate) fn predict(method: ForecastMethod, past: &[f64], wanted: usize) -> Option<Vec<f64>> {
    let hours = wanted.max(WEEK);
    // A season is told from noise only once it has come twice.
    let seasons: Vec<_> = [DAY, WEEK].into_iter().filter(|season| past.len() > 2 * season).collect();
    let predicted: Vec<f64> = match method {
        ForecastMethod::LastWeek => past[past.len() - WEEK..].iter().copied().cycle().take(hours).collect(),
        ForecastMethod::MstlLine => {
            let parts = MstlParams::new().fit(past, &seasons).ok()?;
            let level: Vec<_> = parts.trend().iter().zip(parts.remainder()).map(|(trend, rest)| trend + rest).collect();
            let (next, slope) = line(&level);
            let seasonal = |hour: usize| {
                let parts = seasons.iter().zip(parts.seasonal());
                parts.map(|(season, part)| part[part.len() - season + hour % season]).sum::<f64>()
            };
            (0..hours).map(|hour| next + slope * hour as f64 + seasonal(hour)).collect()
        }
        ForecastMethod::MstlEts => {
            let model = MSTLModel::new(seasons, AutoETS::non_seasonal().into_trend_model());
            model.fit(past).ok()?.predict(hours, None).ok()?.point
        }
    };
    if method != ForecastMethod::LastWeek && !is_credible(highest(&predicted[..WEEK]), past) {
        return predict(ForecastMethod::LastWeek, past, wanted);
    }
    predicted
        .iter()
        .all(|acu| acu.is_finite())
        .then(|| predicted.into_iter().take(wanted).map(|acu| acu.max(0.0)).collect())
}

/// One large step, as when a tenant arrives, can pass for a season or a trend. So the next week's peak must lie between
/// the least mean of the last three days and the last week's peak, give or take twice the last days' usual pace.
fn is_credible(next_peak: f64, past: &[f64]) -> bool {
    let days: Vec<_> = past.rchunks_exact(DAY).take(5).map(mean).collect();
    let change = 2.0 * 7.0 * quantile(days.array_windows().map(|[later, earlier]| later - earlier).collect(), 0.5);
    let most = highest(&past[past.len() - WEEK..]) + change.max(0.0) + 0.1 * mean(&days);
    (quantile(days[..3].to_vec(), 0.0) + change.min(0.0) - 1e-6..=most).contains(&next_peak)
}

/// Its value in the next hour, and its rise in an hour. The slope is the median of those between two days, and counts
/// only if most of them have its sign.
fn line(level: &[f64]) -> (f64, f64) {
    let days: Vec<_> = level.rchunks_exact(DAY).map(mean).collect();
    // No weekend lies between days that are whole weeks apart. Without enough of those, nearly all must agree.
    let (apart, dissent) = if days.len() >= 14 { (7, 0.25) } else { (1, 0.1) };
    let earlier = |later: usize| (later + apart..days.len()).step_by(apart).map(move |earlier| (later, earlier));
    let slope = |(later, earlier): (usize, usize)| (days[later] - days[earlier]) / ((earlier - later) * DAY) as f64;
    let slopes: Vec<_> = (0..days.len()).flat_map(earlier).map(slope).collect();
    let [lower, median, upper] = [dissent, 0.5, 1.0 - dissent].map(|share| quantile(slopes.clone(), share));
    let slope = if lower * upper > 0.0 { median } else { 0.0 };
    let carried = level.iter().rev().take(WEEK).zip(1..).map(|(acu, ago)| acu + slope * f64::from(ago));
    (quantile(carried.collect(), 0.5), slope)
}
