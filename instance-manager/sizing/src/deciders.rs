//! One decider for each resource turns its need into ACU.

use std::time::Duration;

use tidepool_model::settings::Scaling;
use tidepool_model::{Acu, AcuSize, Bytes, PerResource, Resource};

use super::memory_plan::{CACHE_UNIT, LEAST_BESIDE_CACHE};
use super::page_cache::PageCacheNeed;
use super::peak::Peak;
use super::rate::Rate;
use super::working_set::WorkingSet;
use super::{EngineSample, KernelSample, MemoryPlan, need};

/// An engine that has been silent for longer may be in trouble, and is not shrunk.
pub(super) const FRESH_FOR: Duration = Duration::from_secs(3);
const CPU_PERIOD: Duration = Duration::from_millis(100);
/// One long query is not a load. Throttling counts once it has lasted this long.
const PRESSED_AFTER: Duration = Duration::from_millis(190);
const PRESSED_MEMORY: Duration = Duration::from_millis(400);
/// Disk I/O this close to its bound is being held back.
const DISK_PRESSED_SHARE: f64 = 0.9;
/// Memory that is rising is planned for as it will be this much later, since making room takes time.
const MEMORY_LOOKAHEAD: Duration = Duration::from_millis(400);
/// vCPUs. An idle engine uses less.
const BUSY_CORES: f64 = 0.005;

pub(super) struct Deciders {
    acu: AcuSize,
    tenants_cpu: Duration,
    cpu: Rate,
    disk: Rate,
    network: Rate,
    /// Rises while the CPU is throttled and falls while it is not.
    pressed_for: Duration,
    /// The bound at which the present spell of throttling began.
    first_pressed_at: Option<Acu>,
    kernel: Option<(Duration, KernelSample)>,
    engine: Option<(Duration, EngineSample)>,
    working_set: WorkingSet,
    /// In place of `working_set`, if the cache is the kernel's. It is then no part of what the engine holds.
    page_cache: Option<PageCacheNeed>,
    peak_working_set: Peak<Bytes>,
    /// The most of the cache that has been touched, which stays resident.
    resident_cache: Bytes,
    measured_beside_cache: Bytes,
    sessions_growing: bool,
    beside_cache: Peak<Bytes>,
    demand: PerResource,
    used: PerResource,
    vital: Acu,
}

impl Deciders {
    pub fn new(acu: AcuSize) -> Self {
        Self {
            acu,
            tenants_cpu: Duration::ZERO,
            cpu: Rate::default(),
            disk: Rate::default(),
            network: Rate::default(),
            pressed_for: Duration::ZERO,
            first_pressed_at: None,
            kernel: None,
            engine: None,
            working_set: WorkingSet::default(),
            page_cache: None,
            peak_working_set: Peak::new(Duration::ZERO, Bytes::ZERO, ()),
            resident_cache: Bytes::ZERO,
            measured_beside_cache: Bytes::ZERO,
            sessions_growing: false,
            beside_cache: Peak::new(Duration::ZERO, LEAST_BESIDE_CACHE, ()),
            demand: PerResource::default(),
            used: PerResource::default(),
            vital: Acu::ZERO,
        }
    }

    pub fn observe_engine(&mut self, now: Duration, sample: EngineSample, scaling: &Scaling) {
        match sample.paged {
            Some(paged) => self.page_cache.get_or_insert_default().observe(now, sample, paged),
            None => self.working_set.observe(now, sample),
        }
        let held = self.held().unwrap_or_default();
        // An adopted engine may have touched more than it now caches, and its history is unknown.
        let touched =
            if self.engine.is_none() { (held - LEAST_BESIDE_CACHE).max(sample.cached) } else { sample.cached };
        // Each page has a descriptor too.
        self.resident_cache = self.resident_cache.max(touched.times(1.02)).min(sample.own_cache());
        // `held` is from before this sample, so a cache that is filling is not mistaken for sessions.
        let before = std::mem::replace(&mut self.measured_beside_cache, held - self.resident_cache);
        self.sessions_growing = self.measured_beside_cache > before.max(LEAST_BESIDE_CACHE) + CACHE_UNIT;
        self.note_beside_cache(now, self.measured_beside_cache, scaling);

        self.network.record(now, sample.network.as_f64());
        let estimate = self.working_set().round_down_to(CACHE_UNIT);
        self.peak_working_set.record(now, *scaling.shrink_after, estimate, ());
        self.engine = Some((now, sample));
    }

    /// No sample can be taken during a resize, which may be slow.
    pub fn excuse_silence(&mut self, now: Duration) {
        self.engine.iter_mut().for_each(|(at, _)| *at = now);
    }

    pub fn cache_resized(&mut self, size: Bytes) {
        if let Some((_, sample)) = &mut self.engine {
            if size < sample.cache {
                self.working_set.cache_shrank();
            }
            sample.cache = size;
        }
        self.resident_cache = self.resident_cache.min(size);
    }

    /// `rates` is the capacity that CPU and disk are bounded at. `None` means that nothing may shrink.
    pub fn decide(
        &mut self,
        now: Duration,
        sample: Option<KernelSample>,
        capacity: Acu,
        rates: Acu,
        scaling: &Scaling,
    ) -> Option<PerResource> {
        let sample = sample?;
        let (cpu_pressed, soon_held) = (self.note_cpu(now, sample), self.project(now, sample.held));
        self.cpu.record(now, self.tenants_cpu.as_secs_f64());
        self.disk.record(now, sample.disk.as_f64());
        self.kernel = Some((now, sample));
        let paged = self.engine.and_then(|(_, engine)| engine.paged.map(|_| engine.cached)).unwrap_or_default();
        self.used = PerResource::from_fn(|resource| {
            let amount = match resource {
                Resource::Cpu => self.cpu.per_second(),
                Resource::Memory => (self.beside_cache.value() + self.working_set()).min(sample.held + paged).as_f64(),
                Resource::Network => self.network.per_second(),
                Resource::Disk => self.disk.per_second(),
            };
            self.acu.acu_for(resource, amount)
        });

        let memory = self.memory_need(now, soon_held, capacity, scaling);
        // A resource that is held back hides how much it wants, so ask for twice as much and look again.
        let twice = rates.times(2.0);
        let cpu_pressed = cpu_pressed.then(|| twice.max(self.after_second_throttling(rates)));
        // Loading the hot pages after a move is the fleet's doing, not the tenant's.
        let warming = self.engine.is_some_and(|(_, engine)| engine.warming);
        let demand_at = |speed: fn(&Rate) -> f64| {
            let used = |resource, rate| self.acu.acu_for(resource, speed(rate));
            let disk = if warming { Acu::ZERO } else { used(Resource::Disk, &self.disk) };
            let disk_pressed = (disk.share_of(rates) >= DISK_PRESSED_SHARE).then_some(twice);
            PerResource {
                cpu: need::for_cpu(used(Resource::Cpu, &self.cpu), self.acu, scaling)
                    .max(cpu_pressed.unwrap_or_default()),
                network: need::for_rate(used(Resource::Network, &self.network), scaling),
                disk: need::for_rate(disk, scaling).max(disk_pressed.unwrap_or_default()),
                memory,
            }
        };
        // The window before a shrink starts when a load ends, not when the mean of the last second has noticed.
        let (mean, present) = (demand_at(Rate::per_second), demand_at(Rate::still_per_second));
        self.demand = mean;
        let fresh = self.engine.is_some_and(|(at, _)| now <= at + FRESH_FOR);
        (fresh || present.largest().1 > capacity).then_some(present)
    }

    /// If doubling did not help, four times as much, up to the one core that a single busy session takes.
    fn after_second_throttling(&mut self, rates: Acu) -> Acu {
        let raised = *self.first_pressed_at.get_or_insert(rates) < rates;
        if raised { rates.times(4.0).min(self.acu.acu_for(Resource::Cpu, 1.0)) } else { Acu::ZERO }
    }

    /// Says whether the tenant is being held back. Sampling and shrinking use CPU too, and are not its demand.
    fn note_cpu(&mut self, now: Duration, sample: KernelSample) -> bool {
        let Some((then, before)) = self.kernel else { return false };
        let elapsed = now.saturating_sub(then);
        let used = sample.cpu.saturating_sub(before.cpu);
        let own = if before.own_cpu.is_zero() { Duration::ZERO } else { sample.own_cpu.saturating_sub(before.own_cpu) };
        self.tenants_cpu += used.saturating_sub(own);
        let periods = sample.throttled_periods.saturating_sub(before.throttled_periods);
        let periods = u32::try_from(if own > used / 2 { 0 } else { periods });
        // Samples that fall near the ends of periods count none and then two, so this can exceed `elapsed`.
        let throttled = CPU_PERIOD * periods.unwrap_or(u32::MAX);
        let covered = elapsed.max(throttled.min(CPU_PERIOD));
        self.pressed_for = (self.pressed_for + throttled * 2).saturating_sub(covered).min(PRESSED_MEMORY);
        self.first_pressed_at.take_if(|_| self.pressed_for.is_zero());
        !throttled.is_zero() && self.pressed_for >= PRESSED_AFTER
    }

    fn project(&self, now: Duration, held: Bytes) -> Bytes {
        let (Some((then, before)), Some((_, engine))) = (self.kernel, self.engine) else { return held };
        // A cache that is filling stops at its size. So unless sessions are known to be growing, only a rise past it counts.
        let filled = engine.own_cache() + self.measured_beside_cache.max(LEAST_BESIDE_CACHE);
        let rise = held - if self.sessions_growing { before.held } else { before.held.max(filled) };
        // A throttled engine allocates in a burst at the start of each CPU period, so a shorter time would mislead.
        let elapsed = now.saturating_sub(then).max(CPU_PERIOD);
        held + rise.times(MEMORY_LOOKAHEAD.div_duration_f64(elapsed))
    }

    fn memory_need(&mut self, now: Duration, held: Bytes, capacity: Acu, scaling: &Scaling) -> Acu {
        // Sessions can allocate while the engine is too busy to answer, so this does not wait for its sample.
        let (cache, own_cache) = self.engine.map_or((held, held), |(_, engine)| (engine.cache, engine.own_cache()));
        self.note_beside_cache(now, held - own_cache, scaling);
        let plan = self.memory_plan();
        self.vital = if plan.is_safe(held, capacity) {
            Acu::ZERO
        } else {
            self.acu.acu_for(Resource::Memory, (held + plan.margin(capacity)).as_f64()).step_up()
        };
        // The margin absorbs a small rise beside the cache, so an estimate that fits today's cache needs no more.
        let working_set = self.working_set();
        let for_cache = if working_set <= cache { working_set.min(plan.cache_for(capacity)) } else { working_set };
        plan.capacity_for(for_cache).max(self.vital)
    }

    fn note_beside_cache(&mut self, now: Duration, bytes: Bytes, scaling: &Scaling) {
        let rounded = (bytes + CACHE_UNIT - Bytes(1)).round_down_to(CACHE_UNIT).max(LEAST_BESIDE_CACHE);
        self.beside_cache.record(now, *scaling.shrink_after, rounded, ());
    }

    pub fn memory_plan(&self) -> MemoryPlan {
        MemoryPlan { acu: self.acu, beside_cache: self.beside_cache.value() }
    }

    pub fn held(&self) -> Option<Bytes> {
        self.kernel.map(|(_, sample)| sample.held)
    }

    pub fn cache(&self) -> Bytes {
        self.engine.map_or(Bytes::ZERO, |(_, sample)| sample.cache)
    }

    pub fn connections(&self) -> u32 {
        self.engine.map_or(0, |(_, sample)| sample.connections)
    }

    pub fn is_busy(&self) -> bool {
        self.cpu.per_second() > BUSY_CORES
    }

    pub fn protected(&self) -> Option<Bytes> {
        self.working_set.border()
    }

    pub fn working_set(&self) -> Bytes {
        self.page_cache.as_ref().map_or(self.working_set.estimate(), PageCacheNeed::estimate)
    }

    pub fn peak_working_set(&self) -> Bytes {
        self.peak_working_set.value()
    }

    pub fn demand(&self) -> PerResource {
        self.demand
    }

    pub fn used(&self) -> PerResource {
        self.used
    }

    /// The capacity without which the engine is in danger of being killed, or zero.
    pub fn vital(&self) -> Acu {
        self.vital
    }
}
