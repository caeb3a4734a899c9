//! Turns demand into a target: up at once for any one resource, down in steps once all have been lower for a while.
//!
//! Giving back cache takes time. So the *goal*, which the cache follows, falls a little before the target may.

use std::time::Duration;

use tidepool_model::settings::Scaling;
use tidepool_model::{Acu, AcuRange, PerResource, Resource};

use super::peak::Peak;

const BETWEEN_STEPS_DOWN: Duration = Duration::from_millis(250);
/// A fall in demand leaves the window bit by bit. Each resize of the cache has its cost, so a shrink waits until the
/// fall has paused for this long, or has gone on for the second time.
const FALL_ENDED_AFTER: Duration = Duration::from_millis(600);
const LONGEST_FALL: Duration = Duration::from_secs(5);
/// How much of `shrink_after` the goal runs ahead. It never runs ahead of memory's own need.
const LEAD_SHARE: f64 = 0.15;
const LONGEST_LEAD: Duration = Duration::from_secs(3);
/// A size that proved too small is avoided for this many times `shrink_after`.
const REGRET_WINDOWS: u32 = 30;
/// By this factor, since a step is little beside the wavering of a large load.
const ABOVE_TOO_SMALL: f64 = 1.125;
/// The windows are counted from the last time that a rate's demand was above this share of that size.
const NEARLY_TOO_SMALL: f64 = 0.9;
/// It is forgotten sooner once demand has been at most half of it for this long: that is another load.
const REGRET_FORGOTTEN_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Start,
    NoSample,
    Demand(Resource),
}

/// A shrink that had to be undone.
#[derive(Clone, Copy, Debug)]
struct Regret {
    too_small: Acu,
    resource: Resource,
    since: Duration,
    still_loaded_at: Duration,
}

impl Regret {
    /// Whether this is still the same load, and whether it would nearly undo the shrink again.
    fn standing(&self, demand: PerResource) -> (bool, bool) {
        let share = demand[self.resource].share_of(self.too_small);
        (share > 0.5, share > NEARLY_TOO_SMALL && self.resource != Resource::Memory)
    }
}

#[derive(Clone, Copy, Debug)]
struct Fall {
    began: Duration,
    to: Acu,
    there_since: Duration,
}

#[derive(Clone, Debug)]
pub struct Targeting {
    target: Acu,
    goal: Acu,
    fall: Option<Fall>,
    peak: Peak<Acu, Cause>,
    memory_peak: Peak<Acu>,
    stepped_down_at: Option<Duration>,
    regret: Option<Regret>,
}

impl Targeting {
    /// The starting size counts as a peak, so that a moved instance keeps room for its hot pages.
    pub fn new(now: Duration, start: Acu) -> Self {
        Self {
            target: start,
            goal: start,
            fall: None,
            peak: Peak::new(now, start, Cause::Start),
            memory_peak: Peak::new(now, start, ()),
            stepped_down_at: None,
            regret: None,
        }
    }

    pub fn target(&self) -> Acu {
        self.target
    }

    /// `demand` is `None` without a fresh sample, and then nothing shrinks but to obey the maximum.
    pub fn decide(
        &mut self,
        now: Duration,
        demand: Option<PerResource>,
        capacity: Acu,
        range: AcuRange,
        scaling: &Scaling,
    ) -> Acu {
        let window = *scaling.shrink_after;
        let (cause, need) = match demand.map(|demand| demand.largest()) {
            Some((resource, need)) => (Cause::Demand(resource), need.step_up().min(Acu::LARGEST)),
            None => (Cause::NoSample, capacity),
        };
        self.peak.record(now, window, need, cause);
        self.memory_peak.record(now, window, demand.map_or(need, |demand| demand.memory.step_up()), ());
        if let Some(demand) = demand {
            self.learn(now, demand, range, window);
        }

        let floor = self.floor();
        let soon = self.peak.since((now + window.mul_f64(LEAD_SHARE).min(LONGEST_LEAD)).saturating_sub(window));
        self.follow(now, range.capacity_for(soon.max(self.memory_peak.value()).max(floor)), range);
        let wanted = self.goal.max(range.capacity_for(self.peak.value()));
        if wanted >= self.target {
            self.target = wanted;
        } else if self.stepped_down_at.is_none_or(|at| now >= at + BETWEEN_STEPS_DOWN) {
            self.target -= (self.target - wanted).times(0.5).step_up();
            self.stepped_down_at = Some(now);
        }
        self.target = self.target.min(range.max);
        self.target
    }

    /// For a caller that samples seldom: decides at `now`, and takes at once those steps of a shrink that would follow
    /// within `held_for`.
    pub fn decide_for(
        &mut self,
        now: Duration,
        held_for: Duration,
        demand: PerResource,
        range: AcuRange,
        scaling: &Scaling,
    ) -> Acu {
        let mut at = now;
        loop {
            self.decide(at, Some(demand), self.target, range, scaling);
            at += match self.fall {
                Some(_) => FALL_ENDED_AFTER,
                None if self.target > self.goal.max(range.capacity_for(self.peak.value())) => BETWEEN_STEPS_DOWN,
                None => return self.target,
            };
            if at >= now + held_for {
                return self.target;
            }
        }
    }

    pub fn goal(&self) -> Acu {
        self.goal
    }

    /// Until when nothing changes but the time, if demand goes straight from the last one decided on to `then`, and
    /// needs the same step all the way. A caller may leave out the decisions before the last of those.
    pub fn steady_until(&self, last: PerResource, then: PerResource, range: AcuRange, scaling: &Scaling) -> Duration {
        let need = last.largest().1.step_up().min(Acu::LARGEST);
        let wanted = range.capacity_for(need.max(self.floor()));
        if self.fall.is_some() || self.goal != self.target || self.peak.value() != need || wanted != self.target {
            return Duration::ZERO;
        }
        let Some(regret) = self.regret else { return Duration::MAX };
        match [last, then].map(|demand| regret.standing(demand)) {
            [(true, true), (true, true)] => Duration::MAX,
            [(true, false), (true, false)] => regret.since + *scaling.shrink_after * REGRET_WINDOWS,
            _ => Duration::ZERO,
        }
    }

    fn floor(&self) -> Acu {
        self.regret.map_or(Acu::ZERO, |regret| regret.too_small.times(ABOVE_TOO_SMALL))
    }

    fn follow(&mut self, now: Duration, wanted: Acu, range: AcuRange) {
        let began = self.fall.map_or(now, |fall| fall.began);
        let fall = self.fall.filter(|fall| fall.to == wanted).unwrap_or(Fall { began, to: wanted, there_since: now });
        let ended =
            wanted == range.floor() || now >= fall.there_since + FALL_ENDED_AFTER || now >= began + LONGEST_FALL;
        if wanted >= self.goal || ended {
            (self.goal, self.fall) = (wanted, None);
        } else {
            (self.goal, self.fall) = (self.goal.min(range.max), Some(fall));
        }
    }

    fn learn(&mut self, now: Duration, demand: PerResource, range: AcuRange, window: Duration) {
        let (resource, need) = demand.largest();
        let shrank_within = |time| self.stepped_down_at.is_some_and(|at| now <= at + time);
        // A rate wavers, and may take minutes to show a size too small. Memory shows it at once, or else has a new load.
        let undoes_a_shrink = match resource {
            Resource::Memory => shrank_within(window) && self.target > range.floor(),
            _ => shrank_within(window * REGRET_WINDOWS),
        };
        if undoes_a_shrink && need.min(range.max) > self.target {
            self.regret = Some(Regret { too_small: self.target, resource, since: now, still_loaded_at: now });
            self.stepped_down_at = None;
        }
        self.regret = self.regret.and_then(|mut regret| {
            let (still_loaded, nearly_too_small) = regret.standing(demand);
            if still_loaded {
                regret.still_loaded_at = now;
            }
            if nearly_too_small {
                regret.since = now;
            }
            let remembered = now < regret.since + window * REGRET_WINDOWS;
            (remembered && now < regret.still_loaded_at + REGRET_FORGOTTEN_AFTER).then_some(regret)
        });
    }

    /// Why the target is not lower, or not higher.
    pub fn reason(&self, now: Duration, range: AcuRange, scaling: &Scaling) -> String {
        let (at, peak, cause) = self.peak.highest();
        let age = now.saturating_sub(at);
        let left = scaling.shrink_after.saturating_sub(age).as_secs();
        if let Some(Regret { too_small, resource, .. }) =
            self.regret.filter(|regret| regret.too_small.times(ABOVE_TOO_SMALL) > peak)
        {
            return format!("a recent shrink to {too_small} ACU left too little {}, and was undone", resource.label());
        }
        match cause {
            _ if peak <= range.floor() && range.min > Acu::ZERO => "demand fits in min_acu".to_owned(),
            _ if peak <= range.floor() => "demand fits in the smallest size at which an engine runs".to_owned(),
            Cause::Start => format!("it started at {peak} ACU, and may shrink in {left} s"),
            Cause::NoSample => format!("the engine could not be measured lately, so it may not shrink for {left} s"),
            Cause::Demand(resource) => {
                let capped = if peak > range.max { format!(", but max_acu is {}", range.max) } else { String::new() };
                match age.as_secs() {
                    0 => format!("{} needs {peak} ACU{capped}", resource.label()),
                    ago => format!(
                        "{} needed {peak} ACU {ago} s ago{capped}; it shrinks in {left} s if demand stays lower",
                        resource.label()
                    ),
                }
            }
        }
    }
}
