//! SplitMix64. A seed must mean the same after an upgrade of `rand`, which promises no such thing.

use std::ops::Range;

pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn within(&mut self, range: Range<u32>) -> u32 {
        range.start + (self.roll() >> 32) as u32 % (range.end - range.start)
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.within(0..100) < percent
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.within(0..u32::MAX) as usize % length
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.index(items.len())))
    }
}
