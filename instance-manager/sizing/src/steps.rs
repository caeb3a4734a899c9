//! The safe order of a resize.
//!
//! To grow: get the reservation, raise the bound, grow the cache.
//! To shrink: shrink the cache in small steps, see that the memory is free, lower the bound, give back the reservation.

use tidepool_model::{Acu, Bytes};

use super::MemoryPlan;
use super::memory_plan::CACHE_UNIT;

/// The largest part of the cache that one step gives up. Each step holds the engine's cache lock for a moment.
const STEP_SHARE: f64 = 0.125;
const LEAST_STEP: Bytes = Bytes::mib(32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Bound(Acu),
    Cache(CacheStep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheStep {
    pub next: Bytes,
    /// Where the steps lead. An engine may go straight there when that is the gentler way.
    pub goal: Bytes,
    /// Freeing the memory matters more than keeping the hot pages.
    pub urgent: bool,
}

pub(super) struct Position {
    pub capacity: Acu,
    pub reserved: Acu,
    /// With any loan.
    pub target: Acu,
    /// What the target is stepping down to, or is about to.
    pub goal: Acu,
    /// `None` while it is unknown, changing, or to be left alone.
    pub cache: Option<Bytes>,
    pub held: Bytes,
    /// Sessions are about to reach the bound, and there is no time for small steps.
    pub endangered: bool,
}

impl Position {
    pub fn next_step(&self, plan: &MemoryPlan) -> Option<Step> {
        let granted = self.target.min(self.reserved.step_down());
        if granted > self.capacity {
            return Some(Step::Bound(granted));
        }
        let cache = self.cache?;
        // Sessions' memory wavers. The cache gives way only once they have taken a good part of the margin.
        let fits = |capacity| cache <= plan.cache_for(capacity) + plan.margin(capacity).times(0.25);

        let lower = (self.target.milli()..self.capacity.milli()).step_by(Acu::STEP.milli() as usize);
        if let Some(freed) = lower.map(Acu::from_milli).find(|&to| fits(to) && plan.is_safe(self.held, to)) {
            return Some(Step::Bound(freed));
        }
        let aim = self.goal.min(self.capacity);
        let wanted = plan.cache_for(aim);
        if cache > wanted && (self.endangered || !fits(aim) || !plan.is_safe(self.held, aim)) {
            let step = cache.times(STEP_SHARE).max(LEAST_STEP);
            let next = (cache - step).round_down_to(CACHE_UNIT).max(wanted);
            let urgent = self.endangered;
            return Some(Step::Cache(CacheStep { next: if urgent { wanted } else { next }, goal: wanted, urgent }));
        }
        (cache < wanted && self.goal >= self.capacity).then_some(Step::Cache(CacheStep {
            next: wanted,
            goal: wanted,
            urgent: false,
        }))
    }
}
