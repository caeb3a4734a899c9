//! How bad a host's load is, over three views of what may come: the next minutes, every instance at its likely peak,
//! and each period of the last week again. Instances that peaked together fill the same periods.

use tidepool_model::Acu;

use super::Weights;
use super::history::{History, PERIODS};

/// The weight of the next minutes, against which the others are set.
const SOON: f64 = 3.0;
const CROWDED: f32 = 2.0 / 3.0;
/// From the knee, risk grows with the square over a tenth of the host, and then in a straight line.
const STEEPNESS: f32 = 10.0;
const LANES: usize = 4;

/// In steps of 0.5 ACU. Those of a host's instances add up to the host's.
#[derive(Clone)]
pub(crate) struct Prospect {
    pub(super) soon: f32,
    pub(super) likely_peak: f32,
    pub(super) leap_powers: i64,
    pub(super) periods: [f32; PERIODS],
}

impl Prospect {
    pub(super) const NONE: Self = Self { soon: 0.0, likely_peak: 0.0, leap_powers: 0, periods: [0.0; PERIODS] };

    pub(super) fn of(history: &History) -> Self {
        let (soon, likely_peak) = (history.soon.into(), history.likely_peak.into());
        Self { soon, likely_peak, leap_powers: history.leap_power(), periods: history.in_periods() }
    }

    /// `sign` is 1 or -1.
    pub(super) fn add(&mut self, other: &Self, sign: i8) {
        self.soon += f32::from(sign) * other.soon;
        self.likely_peak += f32::from(sign) * other.likely_peak;
        self.leap_powers += i64::from(sign) * other.leap_powers;
        self.periods.iter_mut().zip(&other.periods).for_each(|(sum, part)| *sum += f32::from(sign) * part);
    }
}

#[derive(Clone)]
pub(super) struct Scales {
    pub weights: Weights,
    /// The share of a host from which the risk climbs steeply.
    knee: f32,
    /// Zero for a period that nothing is known of.
    of_periods: [f32; PERIODS],
}

#[expect(clippy::cast_possible_truncation, reason = "seven digits are enough, and four of them go in one instruction")]
fn narrow(number: f64) -> f32 {
    number as f32
}

// Plain comparisons, unlike `max` and `min`, become single instructions.
fn above_zero(x: f32) -> f32 {
    if x > 0.0 { x } else { 0.0 }
}

fn up_to_one(x: f32) -> f32 {
    if x < 1.0 { x } else { 1.0 }
}

impl Scales {
    pub fn new(weights: Weights, critical: f64) -> Self {
        Self { weights, knee: narrow(critical - weights.knee), of_periods: [0.0; PERIODS] }
    }

    pub fn weigh_periods(&mut self, known: impl ExactSizeIterator<Item = usize>) {
        let each = narrow(self.weights.together / known.len() as f64);
        known.for_each(|period| self.of_periods[period] = each);
    }

    /// From a share of a host to its risk.
    fn curve(&self) -> impl Fn(f32) -> f32 {
        let [spreading, crowding] = [self.weights.spreading, self.weights.crowding].map(narrow);
        move |share| {
            let (over, crowd) = (above_zero((share - self.knee) * STEEPNESS), above_zero(share - CROWDED));
            spreading * share * share + crowding * crowd * crowd + up_to_one(over) * (over - 0.5 * up_to_one(over))
        }
    }

    /// The steps that a host is likely to need within minutes, with `sign` times `part` added.
    pub fn soon(&self, host: &Prospect, part: &Prospect, sign: i8) -> f64 {
        let leaps = ((host.leap_powers + i64::from(sign) * part.leap_powers) as f64).sqrt().sqrt();
        f64::from(host.soon + f32::from(sign) * part.soon) + self.weights.leaps * leaps
    }

    /// Likewise, the risk of a host of this size.
    pub fn risk(&self, host: &Prospect, part: &Prospect, sign: i8, size: Acu) -> f64 {
        let (curve, per_step, factor) = (self.curve(), narrow(Acu::STEP.share_of(size)), f32::from(sign));
        let mut periods = [0.0; LANES];
        let [host_periods, part_periods, weights] =
            [&host.periods, &part.periods, &self.of_periods].map(|periods| periods.as_chunks::<LANES>().0);
        for ((host, part), weights) in host_periods.iter().zip(part_periods).zip(weights) {
            for lane in 0..LANES {
                periods[lane] += weights[lane] * curve((host[lane] + factor * part[lane]) * per_step);
            }
        }
        let soon = curve(narrow(self.soon(host, part, sign)) * per_step);
        let peak = curve((host.likely_peak + factor * part.likely_peak) * per_step);
        SOON * f64::from(soon) + self.weights.likely_peak * f64::from(peak) + f64::from(periods.iter().sum::<f32>())
    }
}
