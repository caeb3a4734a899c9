//! The forecast, and the day on which it passes what a fleet can carry.

use tidepool_model::api::{ForecastDay, PlanForecast, PlanOption, PlanRequest, Runway, WhatIf};
use tidepool_model::{Acu, Span};

use super::Subject;
use super::search::{Search, lost};
use crate::{Error, Replay};

/// `options` has one for each shape. The inner error says why there can be no forecast.
pub(super) fn forecast(
    subject: &Subject,
    request: &PlanRequest,
    replay: &Replay,
    options: &[PlanOption],
    best: &PlanOption,
) -> Result<Result<PlanForecast, String>, Error> {
    let forecast = match tidepool_forecast::forecast(&subject.history, *Span::days(request.forecast_days.into())) {
        Ok(forecast) => forecast,
        Err(lack) => return Ok(Err(lack)),
    };
    let alike = |option: &PlanOption, hosts: u32| vec![option.host_acu; hosts as usize];
    let (option, mut hosts) = match request.hosts {
        Some(hosts) => (&options[0], alike(&options[0], hosts)),
        None if subject.present.is_empty() => (best, alike(best, best.recommended_hosts.unwrap_or_default())),
        None => {
            (options.iter().find(|it| subject.present.contains(&it.host_acu)).unwrap_or(best), subject.present.clone())
        }
    };
    let shape = request.shapes.iter().find(|shape| shape.label() == option.shape).unwrap_or(&request.shapes[0]);
    let search = Search { replay, request, shape, what_if: WhatIf::default() };
    let density = option.serving_hosts.map(|serving| search.density(serving)).transpose()?;

    let days = forecast.days();
    let runway = |density: f64| {
        let count = u32::try_from(hosts.len()).unwrap_or(u32::MAX);
        // The largest are the ones that are lost.
        hosts.sort_unstable_by(|a, b| b.cmp(a));
        let left: f64 = hosts.iter().skip(lost(count, request) as usize).copied().map(Acu::as_f64).sum();
        let carries_acu = (left * density * 10.0).round() / 10.0 + 0.0;
        let passes =
            |peak: fn(&ForecastDay) -> f64| days.iter().find(|day| peak(day) > carries_acu + 0.05).map(|day| day.from);
        Runway {
            hosts: count,
            carries_acu,
            runs_out: passes(|day| day.expected_acu),
            earliest: passes(|day| day.high_acu),
            latest: passes(|day| day.low_acu),
        }
    };
    let fleet = density.map(runway);
    Ok(Ok(PlanForecast {
        method: forecast.method,
        backtests: forecast.backtests,
        past_acu: subject.history.days(),
        days,
        fleet,
    }))
}
