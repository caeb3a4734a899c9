//! Whether a database is short of memory that is its own.

use tidepool_model::Bytes;

const NOTICEABLE: Bytes = Bytes::mib(1);
/// Above this share of its bound, a database pushes out its own pages.
const FULL: f64 = 0.9;

#[derive(Clone, Copy, Debug)]
pub struct CacheSample {
    /// With its page cache.
    pub used: Bytes,
    pub cached: Bytes,
    pub limit: Bytes,
    /// Read again after an eviction. It counts up.
    pub refaulted: Bytes,
}

/// It reads pages again, has room for them, and yet caches no more: so the machine is taking them from it.
pub fn is_pressed(before: CacheSample, present: CacheSample) -> bool {
    let refaulted = present.refaulted - before.refaulted;
    let has_room = [before, present].iter().all(|sample| sample.used < sample.limit.times(FULL));
    refaulted >= NOTICEABLE && has_room && present.cached - before.cached < refaulted.times(0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_were_taken_from_beneath_its_bound_are_pressure() {
        let sample = |used, refaulted| CacheSample {
            used: Bytes::mib(used),
            cached: Bytes::mib(used - 100),
            limit: Bytes::mib(1000),
            refaulted: Bytes::mib(refaulted),
        };
        assert!(is_pressed(sample(500, 10), sample(495, 30)));
        let (idle, warming, too_small) = ((500, 500, 0), (500, 520, 20), (990, 985, 20));
        for (before, after, refaulted) in [idle, warming, too_small] {
            assert!(!is_pressed(sample(before, 0), sample(after, refaulted)), "{before} to {after}");
        }
    }
}
