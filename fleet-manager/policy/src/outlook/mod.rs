//! What present load cannot see: where each host is heading, and what its instances have done before.

mod history;
mod risk;
mod weights;

use tidepool_model::{Acu, Timestamp};
pub use weights::Weights;

use self::history::{History, PERIOD, PERIODS, steps};
pub(crate) use self::risk::Prospect;
use self::risk::Scales;
use crate::{Instance, Peaks};

struct Member {
    history: History,
    /// The host whose prospect it is part of: where it is, or where it is going.
    host: Option<usize>,
    is_listed_as_rising: bool,
}

pub(crate) struct Outlook {
    scales: Scales,
    now: f64,
    /// Counted from 1970.
    period: i64,
    periods_known: i64,
    members: Vec<Member>,
    hosts: Vec<Prospect>,
    rising: Vec<usize>,
}

fn seconds(time: Timestamp) -> f64 {
    time.0 as f64 / 1000.0
}

#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
fn period_of(seconds: f64) -> i64 {
    (seconds / PERIOD).floor() as i64
}

const RING: i64 = 84;
const _: () = assert!(RING.unsigned_abs() == PERIODS as u64);

fn place_in_ring(period: i64) -> usize {
    usize::try_from(period.rem_euclid(RING)).unwrap_or_default()
}

impl Outlook {
    pub fn new(now: Timestamp, weights: Weights, critical: f64) -> Self {
        let (scales, now) = (Scales::new(weights, critical), seconds(now));
        let (members, hosts, rising) = (Vec::new(), Vec::new(), Vec::new());
        let mut outlook = Self { scales, now, period: period_of(now), periods_known: 0, members, hosts, rising };
        outlook.know(1);
        outlook
    }

    fn weights(&self) -> &Weights {
        &self.scales.weights
    }

    fn know(&mut self, periods: i64) {
        self.periods_known = periods.clamp(self.periods_known, RING);
        let known: Vec<_> = (0..self.periods_known).map(|ago| place_in_ring(self.period - ago)).collect();
        self.scales.weigh_periods(known.into_iter());
    }

    /// A clock that is set back only makes the present period longer.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = seconds(now);
        let mut rising = std::mem::take(&mut self.rising);
        rising.retain(|&index| {
            let goes_on = self.members[index].history.rising_until >= self.now;
            if !goes_on {
                self.members[index].is_listed_as_rising = false;
                self.change(index, History::end_rise);
            }
            goes_on
        });
        self.rising = rising;

        let (period, weights) = (period_of(self.now), self.scales.weights);
        for next in (self.period + 1).max(period - RING + 1)..=period {
            self.period = next;
            for index in 0..self.members.len() {
                self.change(index, |history| {
                    history.begin_period(place_in_ring(next));
                    history.review(&weights);
                });
            }
            self.know(self.periods_known + 1);
        }
    }

    /// For a change that leaves every period but the present one as it is.
    fn change(&mut self, index: usize, change: impl FnOnce(&mut History)) {
        let (Member { history, host, .. }, period) = (&mut self.members[index], place_in_ring(self.period));
        let parts = |it: &History| ([it.soon, it.likely_peak, it.in_period(period)].map(f32::from), it.leap_power());
        let before = parts(history);
        change(history);
        if let Some(host) = host.map(|host| &mut self.hosts[host]) {
            let after = parts(history);
            host.soon += after.0[0] - before.0[0];
            host.likely_peak += after.0[1] - before.0[1];
            host.periods[period] += after.0[2] - before.0[2];
            host.leap_powers += after.1 - before.1;
        }
    }

    fn rewrite(&mut self, index: usize, change: impl FnOnce(&mut History)) {
        let host = self.members[index].host;
        self.count_on(index, None);
        change(&mut self.members[index].history);
        self.count_on(index, host);
    }

    pub fn add_host(&mut self) {
        self.hosts.push(Prospect::NONE);
    }

    /// In the place of one that has gone, or else after the last.
    pub fn begin(&mut self, index: usize, instance: &Instance) {
        let history = History::new(self.now, place_in_ring(self.period), instance.wanted, instance.max, self.weights());
        match self.members.get_mut(index) {
            Some(member) => member.history = history,
            None => self.members.push(Member { history, host: None, is_listed_as_rising: false }),
        }
    }

    /// A move off its host takes `seconds_per_acu`.
    pub fn observe(&mut self, index: usize, instance: &Instance, seconds_per_acu: f64) {
        let (now, period, weights) = (self.now, place_in_ring(self.period), self.scales.weights);
        let (sizes, seconds_per_step) =
            ((steps(instance.wanted), steps(instance.max)), seconds_per_acu * Acu::STEP.as_f64());
        self.change(index, |history| history.observe(now, period, sizes, seconds_per_step, &weights));
        let member = &mut self.members[index];
        if member.history.is_rising() && !std::mem::replace(&mut member.is_listed_as_rising, true) {
            self.rising.push(index);
        }
        if member.history.has_changed_notably() {
            self.rewrite(index, |history| history.floor = history.present);
        }
    }

    pub fn recall(&mut self, index: usize, before: Timestamp, peaks: &Peaks) {
        let (present, weights, mut longest_ago) = (self.period, self.scales.weights, 0);
        self.rewrite(index, |history| {
            for (ago, peak) in peaks.ago() {
                let period = period_of(seconds(before - ago - Peaks::INTERVAL / 2)).min(present);
                if let Some(ago) = u16::try_from(present - period).ok().filter(|ago| i64::from(*ago) < RING) {
                    history.recall(place_in_ring(period), ago, steps(peak));
                    longest_ago = longest_ago.max(ago);
                }
            }
            history.review(&weights);
        });
        if i64::from(longest_ago) >= self.periods_known {
            self.know(i64::from(longest_ago) + 1);
        }
    }

    pub fn count_on(&mut self, index: usize, host: Option<usize>) {
        let member = &mut self.members[index];
        for (host, sign) in [(std::mem::replace(&mut member.host, host), -1), (host, 1)] {
            host.inspect(|host| self.hosts[*host].add(&Prospect::of(&member.history), sign));
        }
    }

    /// What a host is likely to need within minutes, with the room that it keeps for leaps.
    pub fn soon(&self, host: usize) -> Acu {
        Acu::STEP.times(self.scales.soon(&self.hosts[host], &Prospect::NONE, 0))
    }

    /// To try an instance on several hosts.
    pub fn prospect(&self, index: usize) -> Prospect {
        Prospect::of(&self.members[index].history)
    }

    pub fn risk(&self, host: usize, size: Acu) -> f64 {
        self.scales.risk(&self.hosts[host], &Prospect::NONE, 0, size)
    }

    pub fn risk_with(&self, arriving: &Prospect, host: usize, size: Acu) -> f64 {
        self.scales.risk(&self.hosts[host], arriving, 1, size)
    }

    pub fn risk_without(&self, leaving: &Prospect, host: usize, size: Acu) -> f64 {
        self.scales.risk(&self.hosts[host], leaving, -1, size)
    }

    /// How far each instance that has a host may yet rise.
    pub fn swings(&self) -> impl Iterator<Item = Acu> {
        let placed = self.members.iter().filter(|member| member.host.is_some());
        placed.map(|member| Acu::from_milli(Acu::STEP.milli() * u32::from(member.history.swing())))
    }

    /// The rises that an instance would miss in a move of this length.
    pub fn rises_within(&self, index: usize, reserved: Acu, seconds: f64) -> f64 {
        self.members[index].history.rises_within(self.now, seconds, reserved)
    }

    /// What a move of this length leaves of a gain, and what it costs.
    pub fn terms_of_move(&self, index: usize, reserved: Acu, seconds: f64, host: Acu) -> (f64, f64) {
        let weights = self.weights();
        let missed = self.rises_within(index, reserved, seconds);
        // Gains are shares of a host, so on a very large one even a needed move gains little.
        let move_cost = weights.move_cost * Acu::LARGEST.share_of(host).min(1.0);
        (1.0 / (1.0 + weights.delay * seconds / 300.0), move_cost + weights.freeze_cost * missed)
    }
}
