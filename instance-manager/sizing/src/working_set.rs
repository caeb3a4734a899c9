//! Estimates how much of the cache is used again, without evicting anything to find out.
//!
//! The engine keeps pages in order of use, and counts the hits beyond a border that we choose. Those are the misses
//! that a cache ending at the border would have had. So move the border in while nothing beyond it is used, and out by
//! what is. A scan uses each page once, and moves nothing.

use std::time::Duration;

use tidepool_model::Bytes;

use super::EngineSample;
use super::probe::{Finding, Probe};

const LEAST_HEAD: Bytes = Bytes::mib(4);
/// Hits or misses below both of these are not worth memory: eight pages a second, and a thousandth of the requests.
pub(super) const NEGLIGIBLE_PER_SECOND: Bytes = Bytes(128 << 10);
pub(super) const NEGLIGIBLE_SHARE: f64 = 0.001;
/// In one sample a fast load goes round a small head many times, so its hits overstate what is beyond.
const FASTEST_GROWTH: f64 = 0.25;
/// The border moves in by this share a second at first, and twice as fast for each further quiet half second.
const FIRST_RETREAT: f64 = 0.05;
const FASTEST_RETREAT: f64 = 1.0;
/// A hot set that drifts, as under inserts, always has hits beyond the border. Old ones fade over this time.
const FADING: Duration = Duration::from_secs(120);
/// More cache is worth asking for only if the tail's hits are at least this share of the misses.
const LEAST_PAYOFF: f64 = 0.02;
/// A scan passes what was left in the cache in a burst of hits, which two samples can share.
const SAMPLES_BESIDE_SCAN: u32 = 3;
/// Nothing is read ahead for a scan's last pages.
const SCAN_LINGERS: Duration = Duration::from_secs(1);
pub(super) const SLACK: f64 = 1.1;
/// A head that sinks to this share of what it was, although it meets hits, is probed.
const PROBE_BELOW: f64 = 0.97;
const LEAST_PROBED: Bytes = Bytes::mib(64);

#[derive(Default)]
pub(super) struct WorkingSet {
    head: Bytes,
    estimate: Bytes,
    quiet_for: Duration,
    previous: Option<(Duration, EngineSample)>,
    /// It has had two samples to compare.
    measured: bool,
    /// The border has been elsewhere since the last sample, so the hits in the next say nothing.
    disturbed: bool,
    probe: Option<Probe>,
    /// The most that the head has been since a probe last found it in use.
    unprobed_head: Bytes,
    scanning_until: Duration,
    /// How many samples in a row have suggested that more cache would help.
    wanting_samples: u32,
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
        let idle = requested <= NEGLIGIBLE_PER_SECOND.times(seconds);
        let short_of_cache = sample.full && missed > negligible;
        if sample.read_ahead - before.read_ahead > negligible {
            self.scanning_until = now + SCAN_LINGERS;
        }

        if let Some(probe) = &mut self.probe {
            let finding =
                if idle || short_of_cache { Some(Finding::InUse) } else { probe.observe(elapsed, reused, requested) };
            if let Some(finding) = finding {
                self.end_probe(finding);
            }
            return;
        }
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
        self.unprobed_head = self.unprobed_head.max(self.head);
        let sinking = self.head < self.unprobed_head.times(PROBE_BELOW);
        if sinking && reused > negligible && !short_of_cache && self.head > LEAST_PROBED {
            (self.probe, self.disturbed) = (Some(Probe::of(self.head)), true);
        }

        let is_wanting = short_of_cache && reused > negligible.max(missed.times(LEAST_PAYOFF));
        self.wanting_samples = if is_wanting { self.wanting_samples.saturating_add(1) } else { 0 };
        let more_would_help = is_wanting && (now >= self.scanning_until || self.wanting_samples >= SAMPLES_BESIDE_SCAN);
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

    fn end_probe(&mut self, finding: Finding) {
        match finding {
            Finding::Stale(head) if head < self.head.times(PROBE_BELOW) => self.head = head,
            _ => self.unprobed_head = self.head,
        }
        (self.probe, self.disturbed) = (None, true);
    }

    /// A shrink moves the border for its own ends.
    pub fn cache_shrank(&mut self) {
        (self.probe, self.disturbed) = (None, true);
    }

    pub fn border(&self) -> Option<Bytes> {
        self.previous.map(|_| self.probe.as_ref().map_or(self.head, |probe| probe.border))
    }

    pub fn estimate(&self) -> Bytes {
        self.estimate
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const SAMPLE_EVERY: Duration = Duration::from_millis(200);

    /// A list of pages of 1 MiB in which, as in InnoDB's, only a hit beyond the border moves a page.
    struct Pool {
        order: VecDeque<u64>,
        border: Option<Bytes>,
        sample: EngineSample,
        now: Duration,
        random: StdRng,
        working_set: WorkingSet,
    }

    impl Pool {
        fn holding(pages: u64) -> Self {
            let size = Bytes::mib(pages);
            Self {
                order: (0..pages).map(|page| page * 7919 % pages).collect(),
                border: None,
                sample: EngineSample { cache: size.times(2.0), cached: size, ..EngineSample::default() },
                now: Duration::ZERO,
                random: StdRng::seed_from_u64(1),
                working_set: WorkingSet::default(),
            }
        }

        /// Sixty uniform hits a second. Gives the estimate in MiB after each sample.
        fn run(&mut self, seconds: usize, hot_pages: u64) -> Vec<u64> {
            let sample = |_| {
                for _ in 0..12 {
                    let page = self.random.random_range(0..hot_pages);
                    let place = self.order.iter().position(|it| *it == page).unwrap();
                    self.sample.requested = self.sample.requested + Bytes::mib(1);
                    if self.border.is_some_and(|border| Bytes::mib(place as u64) >= border) {
                        self.order.remove(place);
                        self.order.push_front(page);
                        self.sample.reused = self.sample.reused + Bytes::mib(1);
                    }
                }
                self.now += SAMPLE_EVERY;
                self.border = self.working_set.border();
                self.working_set.observe(self.now, self.sample);
                self.working_set.estimate().0 >> 20
            };
            (0..seconds * 5).map(sample).collect()
        }
    }

    /// Whether a full cache asks to grow after each sample, whose pages are (reused, missed, read ahead).
    fn asks_for_more(samples: &[(u64, u64, u64)]) -> Vec<bool> {
        let (cache, pages) = (Bytes::mib(160), |count: u64| Bytes(count << 14));
        let mut sample = EngineSample { cache, cached: cache, tail: cache, full: true, ..EngineSample::default() };
        let (mut working_set, mut now) = (WorkingSet::default(), Duration::ZERO);
        working_set.observe(now, sample);
        let observe = |&(reused, missed, read_ahead): &(u64, u64, u64)| {
            sample.requested = sample.requested + pages(10_000);
            sample.reused = sample.reused + pages(reused);
            sample.missed = sample.missed + pages(missed);
            sample.read_ahead = sample.read_ahead + pages(read_ahead);
            now += SAMPLE_EVERY;
            working_set.observe(now, sample);
            working_set.estimate() > cache
        };
        samples.iter().map(observe).collect()
    }

    #[test]
    fn a_scan_that_passes_cached_pages_asks_for_nothing_but_a_load_beside_it_does() {
        assert_eq!(asks_for_more(&[(0, 130, 6000), (120, 130, 6000), (80, 20, 0), (0, 0, 0)]), [false; 4]);
        assert_eq!(asks_for_more(&[(120, 130, 6000); 4]), [false, false, true, true]);
        assert_eq!(asks_for_more(&[(120, 130, 0)]), [true]);
    }

    #[test]
    fn a_large_hot_set_survives_probes_and_its_fall_is_soon_seen() {
        let mut pool = Pool::holding(1000);
        let large = pool.run(120, 1000);
        assert!(large.iter().all(|estimate| *estimate > 800), "{large:?}");
        let fallen = pool.run(60, 100);
        assert!(fallen[20 * 5] < 400, "{fallen:?}");
        assert!(fallen[40 * 5..].iter().all(|estimate| (70..150).contains(estimate)), "{fallen:?}");
    }
}
