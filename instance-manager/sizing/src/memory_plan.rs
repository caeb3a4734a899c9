//! How a capacity's memory is divided between the cache, the rest of the engine, and a margin.

use tidepool_model::{Acu, AcuSize, Bytes};

/// What an engine holds beside its cache once it has done some work.
pub(super) const LEAST_BESIDE_CACHE: Bytes = Bytes::mib(64);
/// A shrink below this can stall, because no page can be evicted.
pub(super) const LEAST_CACHE: Bytes = Bytes::mib(24);
pub(super) const CACHE_UNIT: Bytes = Bytes::mib(8);

#[derive(Clone, Copy, Debug)]
pub struct MemoryPlan {
    pub acu: AcuSize,
    /// The engine's own memory and its sessions', at their recent peak.
    pub beside_cache: Bytes,
}

impl MemoryPlan {
    pub fn at_start(acu: AcuSize) -> Self {
        Self { acu, beside_cache: LEAST_BESIDE_CACHE }
    }

    /// Kept free for what sessions allocate between two samples, and for the engine's code and kernel memory.
    pub fn margin(&self, capacity: Acu) -> Bytes {
        self.acu.memory_of(capacity).times(0.125).clamp(Bytes::mib(32), Bytes::gib(1))
    }

    pub fn cache_for(&self, capacity: Acu) -> Bytes {
        self.room_for_cache(capacity).max(LEAST_CACHE)
    }

    /// The least capacity with room for a cache of this size.
    pub fn capacity_for(&self, cache: Bytes) -> Acu {
        let cache = cache.max(LEAST_CACHE);
        let without_margin = (cache + self.beside_cache).as_f64() / self.acu.memory.as_f64();
        let mut capacity = Acu::from_f64(without_margin).step_down().min(Acu::LARGEST);
        while self.room_for_cache(capacity) < cache && capacity < Acu::LARGEST {
            capacity += Acu::STEP;
        }
        capacity
    }

    /// Whether `held` leaves at least half of the margin.
    pub fn is_safe(&self, held: Bytes, capacity: Acu) -> bool {
        held + self.margin(capacity).times(0.5) <= self.acu.memory_of(capacity)
    }

    fn room_for_cache(&self, capacity: Acu) -> Bytes {
        (self.acu.memory_of(capacity) - self.beside_cache - self.margin(capacity)).round_down_to(CACHE_UNIT)
    }
}
