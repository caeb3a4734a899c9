//! The range that a cluster's history speaks for. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_model::api::{InstanceHistory, Suggestion};
use tidepool_model::{Acu, AcuRange};

const HEADROOM: f64 = 1.25;
/// Demand beyond the capacity of the time is an estimate, and counts only up to this many times that capacity.
const MOST_BELIEVED: f64 = 2.0;
/// Pausing makes a client wait, so it has to save this share of the time.
const WORTH_PAUSING: f64 = 0.25;
const PAUSES_AFTER: Duration = Duration::from_secs(300);
/// A shorter history may have missed the daily peak.
const WHOLE_DAY: Duration = Duration::from_secs(86_400);
const LEAST_RUNNING: Duration = Duration::from_secs(3600);

/// One step of the whole cluster, whose range has to suit its busiest instance.
#[derive(Clone, Copy, Default)]
struct Step {
    demand: Acu,
    capacity: Acu,
    is_connected: bool,
}

pub fn suggest(instances: &[InstanceHistory], length: Duration, present: AcuRange) -> Suggestion {
    let mut steps = BTreeMap::<_, Step>::new();
    for point in instances.iter().flat_map(|instance| &instance.points) {
        let Some(demand) = point.demand_acu else { continue };
        let step = steps.entry(point.time).or_default();
        step.demand = step.demand.max(demand);
        step.capacity = step.capacity.max(point.capacity_acu);
        step.is_connected |= point.connected == Some(true);
    }
    let steps = Vec::from_iter(steps.into_values());
    let observed = length.mul_f64(steps.len() as f64);
    let mut running = Vec::from_iter(steps.iter().copied().filter(|it| it.capacity > Acu::ZERO));
    let is_enough = observed >= WHOLE_DAY && length.mul_f64(running.len() as f64) >= LEAST_RUNNING;
    running.sort_by_key(|step| step.demand);
    let ((min_acu, why_this_minimum), (max_acu, why_this_maximum)) = match running.get(running.len() / 10) {
        Some(usual) => {
            (minimum(&steps, length, usual.demand.min(usual.capacity), present), maximum(&running, is_enough, present))
        }
        None => {
            let why = "It has not run lately, so there is nothing to go by.";
            ((present.min, why.into()), (present.max, why.into()))
        }
    };
    Suggestion { min_acu, max_acu, why_this_minimum, why_this_maximum, observed_seconds: observed.as_secs() }
}

fn percent(part: usize, whole: usize) -> String {
    match 100.0 * part as f64 / whole as f64 {
        percent if part > 0 && percent < 1.0 => "under 1%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// It needed `usual` or more for nine tenths of the time that it ran.
fn minimum(steps: &[Step], length: Duration, usual: Acu, present: AcuRange) -> (Acu, String) {
    let (mut unused, mut pausable) = (Duration::ZERO, 0);
    for step in steps {
        unused = if step.is_connected { Duration::ZERO } else { unused + length };
        pausable += usize::from(step.capacity == Acu::ZERO || unused > PAUSES_AFTER);
    }
    let share = percent(pausable, steps.len());
    if present.min == Acu::ZERO {
        return (Acu::ZERO, format!("Pausing is on, and suits {share} of the time."));
    }
    if pausable as f64 >= WORTH_PAUSING * steps.len() as f64 {
        let why = format!("With a minimum of 0 it would have paused for {share} of the time, and cost nothing then.");
        return (Acu::ZERO, format!("{why} The first connection after a pause waits for it to wake."));
    }
    let usual = usual.min(present.max);
    let why = format!("It needed at least {:.1} ACU for 90% of the time that it ran.", usual.as_f64());
    (usual.step_down().max(Acu::STEP), why)
}

fn maximum(running: &[Step], is_enough: bool, present: AcuRange) -> (Acu, String) {
    let peak = |factor: f64| {
        let believed = running.iter().map(|step| step.demand.times(factor).min(step.capacity.times(MOST_BELIEVED)));
        believed.max().unwrap_or_default()
    };
    let wanted = peak(HEADROOM).step_up().clamp(Acu::whole(1), Acu::LARGEST);
    let why = format!("Its highest demand was about {:.1} ACU", peak(1.0).as_f64());
    match running.iter().filter(|step| step.demand > present.max && step.capacity >= present.max).count() {
        0 if wanted < present.max && !is_enough => (
            present.max,
            format!(
                "{why}, but the history is too little to lower the maximum: that takes a day, with an hour of running."
            ),
        ),
        0 => (wanted, format!("{why}.")),
        held => {
            let share = percent(held, running.len());
            (wanted, format!("For {share} of the time that it ran, it needed more than the present maximum."))
        }
    }
}

#[cfg(test)]
mod tests {
    use tidepool_model::api::HistoryPoint;
    use tidepool_model::{InstanceId, Timestamp};

    use super::*;

    /// Each stretch has its minutes, its demand, and whether it had a client.
    fn history(stretches: &[(usize, f64, bool)]) -> InstanceHistory {
        let minutes = stretches.iter().flat_map(|&(minutes, acu, used)| vec![(Acu::from_f64(acu), used); minutes]);
        let point = |(minute, (demand, used)): (i64, (Acu, bool))| HistoryPoint {
            time: Timestamp(minute * 60_000),
            capacity_acu: demand.step_up(),
            demand_acu: Some(demand),
            reserved_acu: Some(demand.step_up()),
            connected: Some(used),
        };
        InstanceHistory { instance: InstanceId::numbered(1), points: (0..).zip(minutes).map(point).collect() }
    }

    fn capped(mut history: InstanceHistory, max: u32) -> InstanceHistory {
        history.points.iter_mut().for_each(|point| point.capacity_acu = point.capacity_acu.min(Acu::whole(max)));
        history
    }

    #[track_caller]
    fn check(histories: &[InstanceHistory], (min, max): (f64, f64), expected: (f64, f64), words: &str) {
        let present = AcuRange { min: Acu::from_f64(min), max: Acu::from_f64(max) };
        let found = suggest(histories, Duration::from_secs(60), present);
        assert_eq!((found.min_acu.as_f64(), found.max_acu.as_f64()), expected, "{found:?}");
        assert!(format!("{} {}", found.why_this_minimum, found.why_this_maximum).contains(words), "{found:?}");
    }

    #[test]
    fn the_range_follows_the_usual_floor_and_the_peak_of_the_busiest_instance() {
        let day = || history(&[(100, 0.4, true), (1300, 2.2, true), (40, 6.1, true)]);
        check(&[day()], (0.5, 64.0), (2.0, 8.0), "at least 2.2 ACU");
        check(&[day(), history(&[(5, 16.0, true)])], (0.5, 64.0), (2.0, 20.0), "about 16.0 ACU");
        check(&[day()], (0.5, 4.0), (2.0, 8.0), "For 3%");
    }

    #[test]
    fn a_maximum_that_held_it_back_is_doubled_once() {
        let held = || capped(history(&[(1440, 32.0, true)]), 8);
        check(&[held()], (1.0, 8.0), (8.0, 16.0), "For 100%");
        check(&[held()], (8.0, 16.0), (8.0, 16.0), "about 16.0 ACU");
    }

    #[test]
    fn pausing_is_suggested_only_for_long_stretches_without_a_client() {
        check(&[history(&[(600, 1.0, true), (845, 0.3, false)])], (0.5, 2.0), (0.0, 1.5), "paused for 58%");
        check(&[history(&[(1, 1.0, true), (5, 0.3, false)].repeat(240))], (1.0, 2.0), (0.5, 1.5), "at least 0.3");
        check(&[history(&[(1080, 1.0, true), (360, 0.0, false)])], (0.0, 2.0), (0.0, 1.5), "suits 25%");
    }

    #[test]
    fn a_short_history_may_raise_the_maximum_and_never_lowers_it() {
        check(&[history(&[(60, 1.0, true)])], (0.5, 16.0), (1.0, 16.0), "too little to lower");
        check(&[history(&[(60, 3.0, true)])], (0.5, 2.0), (2.0, 4.0), "needed more");
        check(&[history(&[(5, 1.0, true), (3000, 0.0, false)])], (0.0, 64.0), (0.0, 64.0), "too little to lower");
        check(&[], (1.0, 4.0), (1.0, 4.0), "nothing to go by");
    }
}
