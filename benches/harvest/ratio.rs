//! The ratio of two arms' medians, and how far chance could have moved it.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::median::median;

const RESAMPLES: usize = 10_000;

/// The middle 90% of the ratios that come of drawing each arm's bursts again, with replacement.
pub fn interval(over: &[f64], under: &[f64]) -> [f64; 2] {
    let mut random = SmallRng::seed_from_u64(0);
    let mut redrawn = |arm: &[f64]| median(arm.iter().filter_map(|_| arm.choose(&mut random).copied()));
    let mut ratios = Vec::from_iter((0..RESAMPLES).map(|_| redrawn(over) / redrawn(under)));
    ratios.sort_by(f64::total_cmp);
    [ratios[RESAMPLES / 20], ratios[RESAMPLES - 1 - RESAMPLES / 20]]
}
