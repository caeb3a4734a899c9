//! The working set of an engine whose cache is the kernel's. Refaults and pressure show that there is too little, and
//! the [footprint](crate::Footprint) that there is too much.

use std::time::Duration;

use tidepool_model::Bytes;

use super::EngineSample;
use super::rate::Rate;
use super::working_set::{NEGLIGIBLE_PER_SECOND, NEGLIGIBLE_SHARE, SLACK};

/// If this share of the refaults were nearly hits, more cache would help. A one-off scan has few such.
const NEARLY_KEPT_SHARE: f64 = 0.25;
/// Refaults are not negligible, however few, if they keep the engine waiting for this share of the time.
const STALLED_SHARE: f64 = 0.02;
const LEAST_GROWTH: f64 = 1.15;
const MOST_GROWTH: f64 = 1.5;
const SHORTAGE_REMEMBERED: Duration = Duration::from_secs(300);

/// What only an engine that relies on the page cache tells.
#[derive(Clone, Copy, Debug, Default)]
pub struct PageCacheSample {
    pub footprint: Option<Bytes>,
    /// Counts up.
    pub stalled: Duration,
}

/// It holds while the load that caused it does: repeated scans need cache too, and leave no footprint.
#[derive(Clone, Copy)]
struct Shortage {
    at: Duration,
    cache: Bytes,
    footprint: Bytes,
    requested: f64,
}

#[derive(Default)]
pub(super) struct PageCacheNeed {
    requested: Rate,
    refaulted: Rate,
    nearly_kept: Rate,
    stalled: Rate,
    shortage: Option<Shortage>,
    estimate: Bytes,
}

impl PageCacheNeed {
    pub fn observe(&mut self, now: Duration, sample: EngineSample, paged: PageCacheSample) {
        self.requested.record(now, sample.requested.as_f64());
        self.refaulted.record(now, sample.missed.as_f64());
        self.nearly_kept.record(now, sample.reused.as_f64());
        self.stalled.record(now, paged.stalled.as_secs_f64());
        let (requested, refaulted) = (self.requested.per_second(), self.refaulted.per_second());
        let share = if self.stalled.per_second() > STALLED_SHARE { 0.0 } else { NEGLIGIBLE_SHARE };
        let is_missing = sample.full && refaulted > NEGLIGIBLE_PER_SECOND.as_f64().max(requested * share);
        let (footprint, cache) = (paged.footprint.unwrap_or(sample.cached.min(sample.cache)), sample.cache);
        let would_help = footprint > cache || self.nearly_kept.per_second() > refaulted * NEARLY_KEPT_SHARE;

        if is_missing && would_help {
            self.shortage = Some(Shortage { at: now, cache, footprint, requested });
            self.estimate = footprint.times(SLACK).clamp(cache.times(LEAST_GROWTH), cache.times(MOST_GROWTH));
            return;
        }
        self.shortage = self.shortage.filter(|it| {
            now < it.at + SHORTAGE_REMEMBERED && requested > it.requested / 8.0 && footprint >= it.footprint.times(0.5)
        });
        let too_small = self.shortage.map_or(Bytes::ZERO, |shortage| shortage.cache);
        self.estimate = footprint.max(too_small).times(SLACK).min(cache);
    }

    pub fn estimate(&self) -> Bytes {
        self.estimate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Engine(PageCacheNeed, EngineSample, Duration);

    impl Engine {
        fn new() -> Self {
            Self(PageCacheNeed::default(), EngineSample { full: true, ..EngineSample::default() }, Duration::ZERO)
        }

        /// All in MiB, and the rates for each second. Gives the estimate.
        fn run(&mut self, cache: u64, footprint: u64, [requested, refaulted, nearly_kept]: [u64; 3]) -> u64 {
            let Self(need, sample, now) = self;
            (sample.cache, sample.cached) = (Bytes::mib(cache), Bytes::mib(cache));
            for _ in 0..3 {
                *now += Duration::from_secs(1);
                sample.requested = sample.requested + Bytes::mib(requested);
                sample.missed = sample.missed + Bytes::mib(refaulted);
                sample.reused = sample.reused + Bytes::mib(nearly_kept);
                let paged = PageCacheSample { footprint: Some(Bytes::mib(footprint)), ..PageCacheSample::default() };
                need.observe(*now, *sample, paged);
            }
            need.estimate().0 >> 20
        }
    }

    #[test]
    fn a_hot_set_asks_for_more_and_a_scan_does_not() {
        assert_eq!(Engine::new().run(100, 1000, [50, 40, 4]), 150);
        assert_eq!(Engine::new().run(100, 10, [200, 200, 4]), 11);
    }

    #[test]
    fn a_size_that_repeated_scans_outgrew_is_kept_until_they_end() {
        let mut engine = Engine::new();
        assert!(engine.run(100, 0, [200, 200, 150]) > 110);
        assert_eq!(engine.run(300, 0, [900, 0, 0]), 110);
        assert_eq!(engine.run(300, 0, [0, 0, 0]), 0);
    }
}
