//! Decides an instance's size. Pure: every time is passed in, as time since the manager started.
//!
//! Samples become a demand per resource (`deciders`, with `working_set` or `page_cache`, and `memory_plan`), demand
//! becomes a target (`target`), and the way there is taken in a safe order (`steps`), within what the host grants
//! (`claims`).

mod claims;
mod deciders;
mod footprint;
mod memory_plan;
mod need;
mod page_cache;
mod peak;
mod probe;
mod rate;
mod steps;
mod target;
mod working_set;

use std::time::Duration;

pub use footprint::Footprint;
pub use memory_plan::MemoryPlan;
pub use need::steady_demand;
pub use page_cache::PageCacheSample;
pub use steps::{CacheStep, Step};
pub use target::Targeting;
use tidepool_model::protocol::manager::{Claim, Sizing};
use tidepool_model::settings::Scaling;
use tidepool_model::{Acu, AcuRange, AcuSize, Bytes, Resource};

use self::claims::Claims;
use self::deciders::{Deciders, FRESH_FOR};
use self::memory_plan::LEAST_CACHE;
use self::steps::Position;

const RETRY_STEP_AFTER: Duration = Duration::from_millis(500);

/// What the kernel says of the engine. All but `held` count up from its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelSample {
    pub cpu: Duration,
    /// The part of `cpu` that the instance manager's own session used. It starts again with each session.
    pub own_cpu: Duration,
    pub throttled_periods: u64,
    /// Memory that cannot be reclaimed, with the cache if that is the engine's own.
    pub held: Bytes,
    pub disk: Bytes,
}

/// What the engine says of itself. `requested`, `reused`, `missed`, `read_ahead` and `network` count up from its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineSample {
    /// The cache's size.
    pub cache: Bytes,
    pub cached: Bytes,
    /// The part of `cached` that is not protected.
    pub tail: Bytes,
    /// A miss now evicts a page.
    pub full: bool,
    pub requested: Bytes,
    /// Pages that were used again while in the tail.
    pub reused: Bytes,
    /// Pages read on demand.
    pub missed: Bytes,
    /// Pages read before they were asked for, which is how scans are served.
    pub read_ahead: Bytes,
    pub network: Bytes,
    pub connections: u32,
    /// It is loading the pages that were hot at its last stop.
    pub warming: bool,
    /// The kernel's id of the thread that serves the instance manager's session.
    pub own_thread: Option<i32>,
    /// The cache is the kernel's. `missed` is then its refaults, and `reused` those of pages that it nearly kept.
    pub paged: Option<PageCacheSample>,
}

impl EngineSample {
    fn own_cache(&self) -> Bytes {
        if self.paged.is_some() { Bytes::ZERO } else { self.cache }
    }
}

/// The whole sizing state of one instance.
pub struct InstanceSizer {
    range: AcuRange,
    /// A reader's least, beside the range's.
    writers_capacity: Acu,
    scaling: Scaling,
    deciders: Deciders,
    targeting: Targeting,
    claims: Claims,
    /// What the engine's memory is bounded at.
    capacity: Acu,
    /// The bound has been raised past the maximum, to keep the engine alive until its cache has given way.
    on_loan: bool,
    /// It wanted more at the sample before, and has not had it.
    kept_waiting: bool,
    /// Unknown before the first sample, and after a failed resize.
    cache: Option<Bytes>,
    cache_resizing: bool,
    no_step_before: Duration,
    empty_at: Option<Duration>,
}

impl InstanceSizer {
    pub fn new(acu: AcuSize, range: AcuRange, scaling: Scaling, start: Acu) -> Self {
        Self {
            range,
            writers_capacity: Acu::ZERO,
            scaling,
            deciders: Deciders::new(acu),
            targeting: Targeting::new(Duration::ZERO, start),
            claims: Claims::new(start),
            capacity: start,
            on_loan: false,
            kept_waiting: false,
            cache: None,
            cache_resizing: false,
            no_step_before: Duration::ZERO,
            empty_at: None,
        }
    }

    pub fn configure(&mut self, range: AcuRange, scaling: Scaling) {
        (self.range, self.scaling) = (range, scaling);
        self.on_loan &= self.capacity > range.max;
    }

    pub fn match_writer(&mut self, capacity: Acu) {
        self.writers_capacity = capacity;
    }

    fn range_as_reader(&self) -> AcuRange {
        AcuRange { min: self.range.min.max(self.writers_capacity.min(self.range.max)), ..self.range }
    }

    /// Holds until the next `configure`.
    #[cfg(feature = "pinned-sizing")]
    pub fn pin(&mut self, capacity: Acu) {
        self.range = AcuRange { min: capacity, max: capacity };
    }

    /// `None` is a sample that failed.
    pub fn observe_kernel(&mut self, now: Duration, sample: Option<KernelSample>) {
        self.kept_waiting = self.wanted() > self.capacity;
        if self.cache_resizing {
            self.deciders.excuse_silence(now);
        }
        let rates = self.capacity.min(self.range.max);
        let demand = self.deciders.decide(now, sample, self.capacity, rates, &self.scaling);
        self.targeting.decide(now, demand, self.capacity, self.range_as_reader(), &self.scaling);
    }

    pub fn observe_engine(&mut self, now: Duration, sample: EngineSample) {
        self.deciders.observe_engine(now, sample, &self.scaling);
        self.empty_at = (sample.connections == 0).then_some(now);
        if !self.cache_resizing {
            self.cache = Some(sample.cache);
        }
    }

    pub fn next_step(&self, now: Duration) -> Option<Step> {
        // The cache gives way to sessions only once the host has refused, or is slow to answer.
        let asking = self.wanted() > self.capacity && !self.kept_waiting && !self.claims.is_answered(self.wanted());
        let position = Position {
            capacity: self.capacity,
            reserved: self.claims.reserved(),
            target: self.wanted(),
            goal: self.targeting.goal(),
            cache: self.cache.filter(|_| !self.cache_resizing && (!asking || self.on_loan)),
            held: self.deciders.held()?,
            endangered: self.on_loan || self.deciders.vital() > self.capacity,
        };
        // A failed shrink must not delay the raising of a bound.
        let raises = |step: &Step| matches!(step, Step::Bound(to) if *to > self.capacity);
        position.next_step(&self.deciders.memory_plan()).filter(|step| now >= self.no_step_before || raises(step))
    }

    fn wanted(&self) -> Acu {
        self.target().max(self.vital())
    }

    /// What keeps the engine alive, as far as it may have that. A loan is only for as much as the cache can repay.
    fn vital(&self) -> Acu {
        let repayable =
            self.deciders.memory_plan().acu.acu_for(Resource::Memory, (self.deciders.cache() - LEAST_CACHE).as_f64());
        self.deciders.vital().min(self.range.max + repayable.step_down()).min(self.range.max_with_loan())
    }

    pub fn bounded(&mut self, capacity: Acu) {
        self.on_loan = capacity > self.range.max && (self.on_loan || capacity > self.capacity);
        self.capacity = capacity;
    }

    pub fn cache_resizing(&mut self) {
        self.cache_resizing = true;
    }

    /// `None` if the resize failed. The kernel is to be observed next: its last sample includes what was given back.
    pub fn cache_resized(&mut self, now: Duration, size: Option<Bytes>) {
        (self.cache, self.cache_resizing) = (size, false);
        match size {
            Some(size) => self.deciders.cache_resized(size),
            None => self.step_failed(now),
        }
    }

    pub fn step_failed(&mut self, now: Duration) {
        self.no_step_before = now + RETRY_STEP_AFTER;
    }

    /// A claim to send, if it differs from the last.
    pub fn new_claim(&mut self) -> Option<Claim> {
        self.claims.update(self.capacity.max(self.wanted()), self.vital())
    }

    pub fn claim(&self) -> Claim {
        self.claims.current()
    }

    pub fn granted(&mut self, claim: u64, reserved: Acu) {
        self.claims.granted(claim, reserved);
    }

    pub fn capacity(&self) -> Acu {
        self.capacity
    }

    pub fn target(&self) -> Acu {
        self.targeting.target()
    }

    pub fn range(&self) -> AcuRange {
        self.range
    }

    pub fn connections(&self) -> u32 {
        self.deciders.connections()
    }

    /// When the latest sample was taken, if it saw no session.
    pub fn empty_at(&self) -> Option<Duration> {
        self.empty_at
    }

    pub fn is_measured(&self) -> bool {
        self.deciders.demand().memory > Acu::ZERO && self.deciders.cache() > Bytes::ZERO
    }

    pub fn is_busy(&self) -> bool {
        self.capacity != self.targeting.goal() || self.deciders.is_busy()
    }

    /// How much of the cache the engine should treat as in use.
    pub fn protected(&self) -> Option<Bytes> {
        self.deciders.protected()
    }

    /// How much of the cache is worth loading again after a stop.
    pub fn hot_pages(&self) -> Bytes {
        // The smallest instance's cache costs nothing extra to keep.
        self.deciders.peak_working_set().times(1.25).max(self.deciders.memory_plan().cache_for(self.range.floor()))
    }

    pub fn account(&self, now: Duration) -> Sizing {
        let (capacity, target) = (self.capacity, self.target());
        let why = match self.range_as_reader().min {
            least if least > self.range.floor() && least == target => {
                format!("in promotion tier 0 or 1 it has at least its writer's {least} ACU")
            }
            _ => self.targeting.reason(now, self.range, &self.scaling),
        };
        let reason = if self.on_loan {
            format!("At {target} ACU, with memory lent up to {capacity} while its sessions and cache hold more: {why}.")
        } else if target > capacity {
            format!("Growing to {target} ACU, as soon as its host grants that: {why}.")
        } else if target < capacity {
            let beside_cache = self.deciders.memory_plan().beside_cache;
            format!(
                "Shrinking to {target} ACU, as the cache is given back (the engine and its sessions hold \
                 {beside_cache} besides): {why}."
            )
        } else {
            format!("At {capacity} ACU: {why}.")
        };
        Sizing {
            capacity,
            target,
            demand: self.deciders.demand(),
            used: self.deciders.used(),
            cache: self.deciders.cache(),
            working_set: self.deciders.working_set(),
            connections: self.connections(),
            unused: self.empty_at.is_some_and(|at| now <= at + FRESH_FOR),
            needed_because: None,
            reason,
        }
    }
}

#[cfg(test)]
mod tests;
