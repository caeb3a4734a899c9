//! Estimates how much of the cache is used again, without evicting anything to find out.
//!
//! The engine keeps pages in order of use, and counts the hits beyond a border that we choose. Those are the misses
//! that a cache ending at the border would have had. So move the border in while nothing beyond it is used, and out by
//! what is. A scan uses each page once, and moves nothing.

use std::time::Duration;

use tidepool_model::Bytes;

use super::EngineSample;

const LEAST_HEAD: Bytes = Bytes::mib(4);
/// Hits or misses below both of these are not worth memory: eight pages a second, and a thousandth of the requests.
const NEGLIGIBLE_PER_SECOND: Bytes = Bytes(128 << 10);
const NEGLIGIBLE_SHARE: f64 = 0.001;
/// In one sample a fast load goes round a small head many times, so its hits overstate what is beyond.
const FASTEST_GROWTH: f64 = 0.25;
/// The border moves in by this share a second at first, and twice as fast for each further quiet half second.
const FIRST_RETREAT: f64 = 0.05;
const FASTEST_RETREAT: f64 = 1.0;
/// A hot set that drifts, as under inserts, always has hits beyond the border. Old ones fade over this time.
const FADING: Duration = Duration::from_secs(120);
/// More cache is worth asking for only if the tail's hits are at least this share of the misses.
const LEAST_PAYOFF: f64 = 0.02;
const SLACK: f64 = 1.1;

#[derive(Default)]
pub(super) struct WorkingSet {
    head: Bytes,
    estimate: Bytes,
    quiet_for: Duration,
    previous: Option<(Duration, EngineSample)>,
    /// It has had two samples to compare.
    measured: bool,
    disturbed: bool,
}

impl WorkingSet {
    pub fn observe(&mut self, now: Duration, sample: EngineSample) {
        let previous = self.previous.replace((now, sample));
        let disturbed = std::mem::take(&mut self.disturbed) || sample.warming;
        let Some((then, before)) = previous.filter(|(_, before)| !disturbed && !before.warming) else {
            if !self.measured {
                // Until shown otherwise, all that is cached is needed.
                (self.head, self.estimate) = (sample.cached, sample.cached);
            }
            return;
        };
        self.measured = true;
        let elapsed = now.saturating_sub(then);
        let seconds = elapsed.as_secs_f64();
        let (reused, missed) = (sample.reused - before.reused, sample.missed - before.missed);
        let requested = sample.requested - before.requested;
        let negligible = NEGLIGIBLE_PER_SECOND.times(seconds).max(requested.times(NEGLIGIBLE_SHARE));

        if reused > negligible {
            self.quiet_for = Duration::ZERO;
            let faded = self.head.times((-seconds / FADING.as_secs_f64()).exp());
            self.head = faded + reused.min(self.head.times(FASTEST_GROWTH).max(LEAST_HEAD));
        } else {
            self.quiet_for += elapsed;
            let retreat = (FIRST_RETREAT * (self.quiet_for.as_secs_f64() * 2.0).exp2()).min(FASTEST_RETREAT);
            self.head = self.head.times((-retreat * seconds).exp());
        }
        self.head = self.head.min(sample.cached).max(LEAST_HEAD);

        let idle = requested <= NEGLIGIBLE_PER_SECOND.times(seconds);
        let more_would_help = sample.full && missed > negligible && reused > negligible.max(missed.times(LEAST_PAYOFF));
        self.estimate = if more_would_help {
            // Pages outside the cache are wanted about as often as those in its tail, which says how many there are.
            let outside = sample.tail.times(missed.as_f64() / reused.as_f64());
            sample.cache + outside.min(sample.cache.times(0.5))
        } else if idle {
            Bytes::ZERO
        } else {
            self.head.times(SLACK).min(sample.cache)
        };
    }

    /// A shrink moves the border for its own ends, so the hits since the last sample say nothing.
    pub fn cache_shrank(&mut self) {
        self.disturbed = true;
    }

    pub fn head(&self) -> Option<Bytes> {
        self.previous.map(|_| self.head)
    }

    pub fn estimate(&self) -> Bytes {
        self.estimate
    }
}
