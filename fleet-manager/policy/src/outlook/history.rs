//! What one instance has asked for: its peaks in the last week, its present rise, and its sudden leaps.
//!
//! Sizes are whole steps of 0.5 ACU, so that a host's sums stay exact however often they change. Times are seconds.

use tidepool_model::Acu;

use super::Weights;

pub(super) const PERIOD: f64 = 2.0 * 3600.0;
pub(super) const PERIODS: usize = 84;
/// What is gained within this time is one leap.
const LEAP_WITHIN: f64 = 10.0;
/// Halves a leap in a day.
const LEAP_KEPT_EACH_PERIOD: f64 = 0.944;
/// Sizing takes a sudden step in several rises. Only growth that goes on for longer than this has a slope.
const SHORTEST_RISE: f64 = 8.0;
/// For the look ahead, no move counts as shorter, and a restart as this long.
const SHORTEST_MOVE: f64 = 10.0;
const LONGEST_PAUSE_IN_A_RISE: f64 = 120.0;
const RECENT: f64 = 300.0;
/// The present is entered in every period only once it has changed by more steps than this.
const NOTABLE: u16 = 4;
/// The fleet is sized as if a new instance had reached this share of its maximum, and half of it after so many periods.
const UNPROVEN: f64 = 0.6;
const UNPROVEN_HALVES_IN: f64 = 24.0;

pub(super) fn steps(acu: Acu) -> u16 {
    u16::try_from(acu.min(Acu::LARGEST).step_up().milli() / Acu::STEP.milli()).unwrap_or(u16::MAX)
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn whole(steps: f64) -> u16 {
    (steps + 0.5) as u16
}

#[derive(Clone)]
pub(super) struct History {
    pub present: u16,
    max: u16,
    /// The highest of each period, in a ring.
    peaks: [u16; PERIODS],
    /// How many of those it has lived through.
    periods: u16,
    highest: u16,
    /// What it may reach, for all that its short life shows.
    unproven: u16,
    /// The present, as of its last notable change.
    pub floor: u16,
    pub likely_peak: u16,
    /// Where its present rise leads.
    pub soon: u16,
    /// In steps a second. Zero unless it is rising.
    slope: f64,
    slope_from: Option<(f64, u16)>,
    rose_at: f64,
    pub rising_until: f64,
    leap: f64,
    leap_from: (f64, u16),
    recent_rises: f64,
}

impl History {
    pub fn new(now: f64, period: usize, wanted: Acu, max: Acu, weights: &Weights) -> Self {
        let present = steps(wanted);
        let mut history = Self {
            present,
            max: steps(max),
            peaks: [0; PERIODS],
            periods: 1,
            highest: present,
            unproven: 0,
            floor: present,
            likely_peak: 0,
            soon: present,
            slope: 0.0,
            slope_from: None,
            rose_at: now,
            rising_until: 0.0,
            leap: 0.0,
            leap_from: (now, present),
            recent_rises: 0.0,
        };
        history.peaks[period] = present;
        history.review(weights);
        history
    }

    /// A move of it takes `seconds_per_step` for each step of its size.
    pub fn observe(
        &mut self,
        now: f64,
        period: usize,
        (wanted, max): (u16, u16),
        seconds_per_step: f64,
        weights: &Weights,
    ) {
        let before = std::mem::replace(&mut self.present, wanted);
        (self.max, self.highest) = (max, self.highest.max(wanted));
        self.peaks[period] = self.peaks[period].max(wanted);
        if wanted > before {
            self.note_rise(now, before, weights);
        } else if wanted < before {
            (self.slope, self.slope_from) = (0.0, None);
        }
        let ahead = weights.lookahead * (f64::from(self.highest) * seconds_per_step).max(SHORTEST_MOVE);
        self.soon = wanted.saturating_add(whole(self.slope * ahead)).min(max.max(wanted));
    }

    fn note_rise(&mut self, now: f64, before: u16, weights: &Weights) {
        if now >= self.leap_from.0 + LEAP_WITHIN {
            self.leap_from = (now, before);
        }
        self.leap = self.leap.max(f64::from(self.present.saturating_sub(self.leap_from.1)));
        self.recent_rises = self.recent_rises_at(now) + 1.0;
        let latest = f64::from(self.present - before) / (now - self.rose_at).max(1.0);
        self.rose_at = now;
        let gap = self.slope_from.map_or(f64::MAX, |(at, _)| now - at);
        if gap < SHORTEST_RISE {
            return;
        }
        let since = self.slope_from.replace((now, self.present)).map(|(_, then)| self.present.saturating_sub(then));
        let slope = latest.min(f64::from(since.unwrap_or_default()) / gap);
        self.slope = if self.is_rising() { self.slope.midpoint(slope) } else { slope };
        self.rising_until = now + (gap * weights.patience).min(LONGEST_PAUSE_IN_A_RISE);
    }

    pub fn is_rising(&self) -> bool {
        self.slope > 0.0
    }

    pub fn end_rise(&mut self) {
        (self.slope, self.soon) = (0.0, self.present);
    }

    pub fn has_changed_notably(&self) -> bool {
        self.present.abs_diff(self.floor) > NOTABLE
    }

    /// What it would hold if that period came again, and it gave back nothing that it has now.
    pub fn in_period(&self, period: usize) -> u16 {
        self.peaks[period].max(self.floor)
    }

    pub fn in_periods(&self) -> [f32; PERIODS] {
        self.peaks.map(|peak| f32::from(peak.max(self.floor)))
    }

    pub fn begin_period(&mut self, period: usize) {
        self.peaks[period] = self.present;
        self.periods = self.periods.saturating_add(1);
        self.leap *= LEAP_KEPT_EACH_PERIOD;
    }

    pub fn recall(&mut self, period: usize, periods_ago: u16, peak: u16) {
        self.peaks[period] = self.peaks[period].max(peak);
        self.periods = self.periods.max(periods_ago + 1);
    }

    pub fn review(&mut self, weights: &Weights) {
        let add = |(sum, squares): (u32, u32), peak: &u16| (sum + u32::from(*peak), squares + u32::from(*peak).pow(2));
        let (sum, squares) = self.peaks.iter().fold((0, 0), add);
        let count = f64::from(self.periods).min(PERIODS as f64);
        let mean = f64::from(sum) / count;
        let deviation = (f64::from(squares) / count - mean * mean).max(0.0).sqrt();
        self.highest = self.peaks.iter().copied().max().unwrap_or_default();
        let unseen = f64::from(self.max) * weights.new_peak * 12.0 / (11.0 + f64::from(self.periods));
        self.likely_peak = whole((mean + weights.deviations * deviation).min(self.highest.into()).max(unseen));
        let fading = UNPROVEN_HALVES_IN / (UNPROVEN_HALVES_IN + f64::from(self.periods));
        self.unproven = whole(f64::from(self.max) * UNPROVEN * fading);
    }

    /// From the present to the highest that it has been, or may yet be.
    pub fn swing(&self) -> u16 {
        self.highest.max(self.unproven).min(self.max).saturating_sub(self.present)
    }

    /// Its largest leap that it still has the range for, to the fourth power. The root of a sum of these is a little
    /// more than the largest, since leaps seldom come together.
    pub fn leap_power(&self) -> i64 {
        i64::from(whole(self.leap).min(self.max.saturating_sub(self.present))).pow(4)
    }

    /// The rises that it is likely to want within this time, if it now holds `reserved`.
    pub fn rises_within(&self, now: f64, seconds: f64, reserved: Acu) -> f64 {
        let room = f64::from(self.max.saturating_sub(steps(reserved)));
        let of_this_rise = if self.is_rising() { seconds.min(room / self.slope) / LEAP_WITHIN } else { 0.0 };
        if room > 0.0 { self.recent_rises_at(now) / RECENT * seconds + of_this_rise } else { 0.0 }
    }

    fn recent_rises_at(&self, now: f64) -> f64 {
        self.recent_rises / (1.0 + (now - self.rose_at).max(0.0) / RECENT)
    }
}
