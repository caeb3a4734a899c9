//! A cluster's demand, capacity and reservation in equal steps.

pub mod suggestion;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tidepool_model::api::{HistoryPoint, InstanceHistory};
use tidepool_model::{Acu, InstanceId, Timestamp};

use crate::control::demand::Sample;
use crate::metering::{Meter, Period};
use crate::store::{Db, Result, demand};

const MOST_INSTANCES: usize = 32;

#[derive(Clone, Copy)]
pub struct Steps {
    from: Timestamp,
    pub length: Duration,
    count: usize,
}

impl Steps {
    /// They begin at multiples of their length, so that a live chart's past stays as it is.
    pub fn over((from, to): Period, about: u64) -> Self {
        let length = Duration::from_secs(to.since(from).as_secs().div_ceil(about).max(1));
        let from = Timestamp(from.0 - from.0.rem_euclid(length.as_secs().cast_signed() * 1000));
        let count = to.since(from).as_millis().div_ceil(length.as_millis());
        Self { from, length, count: count.try_into().unwrap_or_default() }
    }

    fn start_of(&self, step: usize) -> Timestamp {
        self.from + self.length * u32::try_from(step).unwrap_or(u32::MAX)
    }

    fn period(&self) -> Period {
        (self.from, self.start_of(self.count))
    }

    fn touched_by(&self, (from, to): Period) -> Range<usize> {
        let (length, index) = (self.length.as_millis(), |it| usize::try_from(it).unwrap_or(usize::MAX).min(self.count));
        let first = index(from.since(self.from).as_millis() / length);
        first..if from < to { index(to.since(self.from).as_millis().div_ceil(length)) } else { first }
    }
}

/// The highest figures of one instance in each step.
struct Peaks {
    steps: Steps,
    capacities: Vec<Acu>,
    samples: Vec<Option<Sample>>,
    /// It holds until the next.
    last: Option<Sample>,
}

impl Peaks {
    fn new(steps: Steps) -> Self {
        Self { steps, capacities: vec![Acu::ZERO; steps.count], samples: vec![None; steps.count], last: None }
    }

    fn add_capacity(&mut self, period: Period, capacity: Acu) {
        self.capacities[self.steps.touched_by(period)].iter_mut().for_each(|peak| *peak = capacity.max(*peak));
    }

    fn add_sample(&mut self, next: Sample) {
        if self.last.is_none_or(|last| last.at <= next.at) {
            self.hold_last_until(next.at);
            self.last = Some(next);
        }
    }

    fn hold_last_until(&mut self, end: Timestamp) {
        let Some(last) = self.last else { return };
        for peak in &mut self.samples[self.steps.touched_by((last.at, end))] {
            peak.get_or_insert(last).raise_to(&last);
        }
    }

    fn points(mut self, life: Period) -> Vec<HistoryPoint> {
        self.hold_last_until(life.1);
        let point = |step: usize| {
            let capacity = self.capacities[step];
            // Metering is exact, and a sample may outlast a stop or miss a start.
            let sample = if capacity == Acu::ZERO { Some(Sample::default()) } else { self.samples[step] };
            HistoryPoint {
                time: self.steps.start_of(step),
                capacity_acu: capacity,
                demand_acu: sample.map(|it| it.demand),
                reserved_acu: sample.map(|it| it.reserved.max(capacity)),
                connected: sample.map(|it| it.is_connected),
            }
        };
        self.steps.touched_by(life).map(point).collect()
    }
}

/// `unstored` has the samples that the store may not have yet.
pub async fn read(
    db: &mut Db,
    meter: &Meter,
    steps: Steps,
    unstored: &BTreeMap<InstanceId, Sample>,
) -> Result<Vec<InstanceHistory>> {
    let mut lives = Vec::from_iter(meter.lives.iter().filter(|(_, life)| !steps.touched_by(**life).is_empty()));
    lives.sort_by_key(|(_, (_, end))| Reverse(*end));
    let mut peaks: BTreeMap<_, _> = lives.iter().take(MOST_INSTANCES).map(|(id, _)| (*id, Peaks::new(steps))).collect();
    let adding = meter.each_span(db, steps.period(), |span| {
        if let Some(peaks) = peaks.get_mut(&span.instance) {
            peaks.add_capacity((span.from, span.to), span.capacity_acu);
        }
    });
    adding.await?;
    let mut histories = Vec::new();
    for (instance, mut peaks) in peaks {
        demand::each(db, instance, steps.period(), |sample| peaks.add_sample(sample)).await?;
        unstored.get(instance).into_iter().for_each(|sample| peaks.add_sample(*sample));
        histories.push(InstanceHistory { instance: instance.clone(), points: peaks.points(meter.lives[instance]) });
    }
    Ok(histories)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_has_its_peaks_a_pause_is_zero_and_what_was_not_sampled_is_unknown() {
        let second = |second: i64| Timestamp(second * 1000);
        let mut peaks = Peaks::new(Steps::over((second(103), second(183)), 8));
        for (from, to, acu) in [(112, 131, 1), (131, 132, 4), (132, 140, 2), (155, 170, 1)] {
            peaks.add_capacity((second(from), second(to)), Acu::whole(acu));
        }
        for (at, milli) in [(125, 700), (131, 3500), (133, 1500), (156, 600), (140, 9000)] {
            peaks.add_sample(Sample { at: second(at), demand: Acu::from_milli(milli), ..Sample::default() });
        }
        let figures = |it: &HistoryPoint| (it.time.0 / 1000, it.capacity_acu.milli(), it.demand_acu.map(Acu::milli));
        assert_eq!(
            Vec::from_iter(peaks.points((second(112), second(170))).iter().map(figures)),
            [
                (110, 1000, None),
                (120, 1000, Some(700)),
                (130, 4000, Some(3500)),
                (140, 0, Some(0)),
                (150, 1000, Some(1500)),
                (160, 1000, Some(600)),
            ]
        );
    }
}
