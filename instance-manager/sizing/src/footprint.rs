//! Which parts of an engine's files it has lately read from the page cache.
//!
//! The kernel cannot say: a page that was once used twice stays on its active list until memory is short, and is then
//! taken off whether or not it is still in use. But every such read passes through the engine's own small cache, which
//! can be listed. A scan goes round a few buffers of its own, and so leaves almost no trace there.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use tidepool_model::Bytes;

const ROUND: Duration = Duration::from_secs(3);
/// Extents begin at 128 KiB, and double whenever there would be more of them than the second figure.
const FINEST_SHIFT: u32 = 17;
const MOST_EXTENTS: usize = 50_000;
/// Only rounds in which something was read count, so that an idle engine forgets nothing.
const ROUNDS_REMEMBERED: u32 = 200;
/// With fewer extents in common, two rounds say nothing of those that neither saw.
const LEAST_OVERLAP: usize = 8;

pub struct Footprint<File> {
    shift: u32,
    /// The last round in which each extent was read.
    extents: HashMap<(File, u64), u32>,
    round: u32,
    round_began: Duration,
    seen_before: usize,
    seen_now: usize,
    seen_in_both: usize,
    size: Option<Bytes>,
}

impl<File: Copy + Ord + std::hash::Hash> Footprint<File> {
    pub fn new(now: Duration) -> Self {
        Self {
            shift: FINEST_SHIFT,
            extents: HashMap::new(),
            round: 1,
            round_began: now,
            seen_before: 0,
            seen_now: 0,
            seen_in_both: 0,
            size: None,
        }
    }

    pub fn note(&mut self, file: File, offset: u64) {
        let last = self.extents.insert((file, offset >> self.shift), self.round);
        self.seen_now += usize::from(last != Some(self.round));
        self.seen_in_both += usize::from(last == Some(self.round - 1));
    }

    /// The bytes that are being read again and again. Unknown for the first seconds.
    pub fn size(&mut self, now: Duration) -> Option<Bytes> {
        if now < self.round_began + ROUND {
            return self.size;
        }
        let (now_seen, in_both) = (std::mem::take(&mut self.seen_now), std::mem::take(&mut self.seen_in_both));
        let before = std::mem::replace(&mut self.seen_before, now_seen);
        // As with fish that are marked and caught again: the fewer that two rounds share, the more there are.
        let extents = if in_both >= LEAST_OVERLAP { before * now_seen / in_both } else { now_seen };
        (self.size, self.round_began) = (Some(Bytes((extents as u64) << self.shift)), now);
        if now_seen > 0 {
            self.round += 1;
            self.keep_in_bounds();
        }
        self.size
    }

    fn keep_in_bounds(&mut self) {
        self.extents.retain(|_, round| *round + ROUNDS_REMEMBERED > self.round);
        let is_crowded = self.extents.len() > MOST_EXTENTS;
        if !is_crowded && (self.shift == FINEST_SHIFT || self.extents.len() > MOST_EXTENTS / 8) {
            return;
        }
        self.shift = if is_crowded { self.shift + 1 } else { self.shift - 1 };
        for ((file, number), round) in std::mem::take(&mut self.extents) {
            for number in if is_crowded { number / 2..=number / 2 } else { number * 2..=number * 2 + 1 } {
                self.extents.entry((file, number)).and_modify(|last| *last = round.max(*last)).or_insert(round);
            }
        }
        self.seen_before = self.extents.values().filter(|round| **round + 1 == self.round).count();
    }

    /// The most recently read, up to `most`, in the order of files and offsets.
    pub fn hottest(&self, most: Bytes) -> Vec<(File, Range<u64>)> {
        let mut extents: Vec<_> = self.extents.iter().map(|(extent, round)| (u32::MAX - round, *extent)).collect();
        extents.sort_unstable();
        extents.truncate(usize::try_from(most.0 >> self.shift).unwrap_or(usize::MAX));
        extents.sort_unstable_by_key(|(_, extent)| *extent);
        let mut ranges: Vec<(File, Range<u64>)> = Vec::new();
        for (_, (file, number)) in extents {
            let (start, end) = (number << self.shift, (number + 1) << self.shift);
            match ranges.last_mut().filter(|(last, range)| *last == file && range.end == start) {
                Some((_, range)) => range.end = end,
                None => ranges.push((file, start..end)),
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    struct Reader(Footprint<u8>, Duration, StdRng);

    impl Reader {
        fn new() -> Self {
            Self(Footprint::new(Duration::ZERO), Duration::ZERO, StdRng::seed_from_u64(1))
        }

        /// Gives the estimate over the truth.
        fn read(&mut self, rounds: u32, each: u32, mib: Range<u64>) -> f64 {
            let mut size = None;
            for _ in 0..rounds {
                (0..each).for_each(|_| self.0.note(0, self.2.random_range(mib.start << 20..mib.end << 20)));
                self.1 += ROUND;
                size = self.0.size(self.1);
            }
            size.unwrap().as_f64() / Bytes::mib(mib.end - mib.start).as_f64()
        }
    }

    #[test]
    fn a_hot_set_is_measured_although_a_round_sees_little_of_it() {
        for (each, mib) in [(10_000, 100), (2000, 1024), (20_000, 65_536)] {
            let mut reader = Reader::new();
            let ratio = reader.read(12, each, 0..mib);
            assert!((0.85..1.15).contains(&ratio), "{mib} MiB: {ratio}");
            assert!(reader.0.extents.len() < 2 * MOST_EXTENTS);
        }
    }

    #[test]
    fn after_a_fall_the_hottest_is_what_is_still_read_even_through_idleness() {
        let mut reader = Reader::new();
        reader.read(3, 20_000, 0..1024);
        assert_eq!(reader.read(2, 20_000, 300..400), 1.0);
        assert_eq!(reader.read(2 * ROUNDS_REMEMBERED, 0, 0..1), 0.0);
        assert_eq!(reader.0.hottest(Bytes::mib(100)), [(0, 300 << 20..400 << 20)]);
    }
}
