use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

fn at(hour: u32) -> Timestamp {
    Timestamp(0) + HOUR * hour
}

fn history(days: u32, mut load: impl FnMut(u32) -> f64) -> History {
    let mut history = History::default();
    (0..days * 24).for_each(|hour| history.record(at(hour), load(hour)));
    history
}

/// It grows by 5 ACU a day, is busy from 9 to 17, and rests at weekends.
fn office(hour: u32) -> f64 {
    let is_busy = (9..17).contains(&(hour % 24)) && hour / 24 % 7 < 5;
    500.0 + 5.0 * f64::from(hour) / 24.0 + if is_busy { 300.0 } else { 0.0 }
}

#[test]
fn both_seasons_and_the_trend_are_found_and_the_interval_holds_what_follows() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut noisy = |hour| office(hour) + random.random_range(-40.0..40.0);
    let forecast = forecast(&history(35, &mut noisy), HOUR * 24 * 56).unwrap();

    let error = |method| forecast.backtests.iter().find(|it| it.method == method).unwrap().error;
    assert!(error(forecast.method) < 0.7 * error(ForecastMethod::LastWeek), "{:?}", forecast.backtests);
    assert_eq!((forecast.start, forecast.days().len()), (at(35 * 24), 56));
    let hours = || forecast.hours.iter().zip(35 * 24..);
    let distance = hours().map(|(estimate, hour)| (estimate.expected - office(hour)).abs() / office(hour));
    assert!(mean(&distance.collect::<Vec<_>>()) < 0.03);
    let held = hours().filter(|(estimate, hour)| (estimate.low..estimate.high).contains(&noisy(*hour))).count();
    assert!(held as f64 >= LEVEL * forecast.hours.len() as f64, "{held}");
    assert!(hours().all(|(estimate, _)| estimate.high - estimate.low < 0.5 * estimate.expected));
}

#[test]
fn a_clear_trend_is_followed_from_the_least_history() {
    let load = |hour: u32| 100.0 + f64::from(hour) / 4.0 + f64::from(hour % 24);
    for days in [10, 14, 17, 18] {
        let last = *forecast(&history(days, load), HOUR * 24 * 20).unwrap().hours.last().unwrap();
        assert!((last.expected / load((days + 20) * 24 - 1) - 1.0).abs() < 0.02, "{days} days: {last:?}");
    }
}

#[test]
fn one_tenants_arrival_is_not_taken_for_growth() {
    for (arrives, days) in [(14, 20), (8, 12), (20, 30), (25, 28)] {
        let history = history(days, |hour| if hour < arrives * 24 { 40.0 } else { 200.0 });
        let highest =
            forecast(&history, HOUR * 24 * 7).unwrap().days().iter().map(|day| day.expected_acu).fold(0.0, f64::max);
        assert!((190.0..=230.0).contains(&highest), "{highest}, after an arrival on day {arrives} of {days}");
    }
}

#[test]
fn last_week_is_used_where_nothing_beats_it() {
    let forecast = forecast(&history(12, |hour| f64::from(hour % 168 * 37 % 101)), HOUR * 24).unwrap();
    assert_eq!((forecast.method, forecast.backtests[0].error), (ForecastMethod::LastWeek, 0.0));
    assert_eq!(forecast.highest(at(288), at(288)), Some(f64::from(120 * 37 % 101)));
    assert_eq!(forecast.highest(at(400), at(401)), None);
}

#[test]
fn a_backtest_knows_nothing_of_what_it_forecasts() {
    let leaps_on_the_last_day = history(14, |hour| if hour < 13 * 24 { 100.0 } else { 200.0 });
    for Backtest { method, error, coverage, .. } in forecast(&leaps_on_the_last_day, HOUR).unwrap().backtests {
        // Each of seven forecasts misses one day by 100, of 28 days in all. Six have an interval.
        assert!((error - 700.0 / 3500.0).abs() < 0.01 && coverage <= 15.0 / 21.0, "{method}: {error}, {coverage}");
    }
}

#[test]
fn too_little_history_is_said_and_a_forecast_reaches_only_twice_as_far_as_its_history() {
    let year = HOUR * 24 * 365;
    assert_eq!(
        forecast(&history(9, office), year).unwrap_err(),
        "a forecast needs 10 days of unbroken history, and there are 9"
    );
    assert_eq!(forecast(&history(10, office), year).unwrap().days().len(), 20);
    assert_eq!(forecast(&history(10, |_| 0.0), year).unwrap().days()[0].high_acu, 0.0);
    assert!(forecast(&History::default(), year).is_err());
}

#[test]
fn a_short_gap_is_filled_from_the_week_before_and_a_long_one_begins_afresh() {
    let mut history = history(10, office);
    history.record(at(12 * 24), 1.0);
    assert_eq!(history.unbroken()[10 * 24 + 9], office(3 * 24 + 9));
    assert_eq!(history.before(at(12 * 24) + HOUR / 2).unbroken().len(), 10 * 24);
    history.record(at(16 * 24), 2.0);
    assert_eq!(history.unbroken(), [2.0]);
    history.record(at(400 * 24), 3.0);
    assert_eq!(history.hours().count(), 1);
}
