//! What a host can lend, what it takes back, and who gets it. Pure: time is passed in, as time since any fixed moment.

pub mod allocation;
mod estimate;
mod eviction;
pub mod numa;
mod pressure;

pub use estimate::{Estimate, MemoryLimits, Promises};
pub use eviction::{Borrower, Cause, Eviction, Going, evictions};
pub use pressure::{CacheSample, is_pressed};
