//! How many connections are in some state.

use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub struct Count(AtomicUsize);

pub struct Counted<'a>(&'a Count);

impl Count {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn enter(&self) -> Counted<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self)
    }

    /// `None` if `limit` are in already.
    pub fn enter_below(&self, limit: usize) -> Option<Counted<'_>> {
        let one_more = |count| (count < limit).then_some(count + 1);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok().map(|_| Counted(self))
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
