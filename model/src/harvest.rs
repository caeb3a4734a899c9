//! What is lent, and the work that runs on it.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Index, IndexMut, Sub};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Bytes, Span, words};

/// vCPUs, held as whole thousandths so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(from = "f64", into = "f64")]
#[schema(value_type = f64, description = "vCPUs")]
pub struct Cores(pub u64);

impl From<f64> for Cores {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    fn from(cores: f64) -> Self {
        Self((cores * 1000.0).round() as u64)
    }
}

impl From<Cores> for f64 {
    fn from(cores: Cores) -> Self {
        cores.0 as f64 / 1000.0
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// CPU and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Amount {
    pub cpu: Cores,
    /// In bytes.
    pub memory: Bytes,
}

impl Amount {
    pub const ZERO: Self = Self { cpu: Cores(0), memory: Bytes::ZERO };
    /// The sandbox itself takes a few MiB.
    pub const LEAST_TASK: Self = Self { cpu: Cores(10), memory: Bytes::mib(16) };
    pub const UNLIMITED: Self = Self { cpu: Cores(u64::MAX), memory: Bytes(u64::MAX) };

    pub fn holds(self, other: Self) -> bool {
        self.cpu >= other.cpu && self.memory >= other.memory
    }

    /// The lesser of each resource.
    pub fn within(self, other: Self) -> Self {
        Self { cpu: self.cpu.min(other.cpu), memory: self.memory.min(other.memory) }
    }

    pub fn times(self, count: u64) -> Self {
        Self { cpu: Cores(self.cpu.0.saturating_mul(count)), memory: Bytes(self.memory.0.saturating_mul(count)) }
    }

    /// How many of `unit` it holds.
    pub fn count_of(self, unit: Self) -> u64 {
        (self.cpu.0 / unit.cpu.0.max(1)).min(self.memory.0 / unit.memory.0.max(1))
    }

    /// The larger of its two shares of `whole`.
    pub fn dominant_share(self, whole: Self) -> f64 {
        (self.cpu.0 as f64 / whole.cpu.0.max(1) as f64).max(self.memory.as_f64() / whole.memory.as_f64().max(1.0))
    }
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { cpu: Cores(self.cpu.0.saturating_add(other.cpu.0)), memory: self.memory + other.memory }
    }
}

/// Each resource stops at zero.
impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { cpu: Cores(self.cpu.0.saturating_sub(other.cpu.0)), memory: self.memory - other.memory }
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} vCPU and {}", self.cpu, self.memory)
    }
}

words! {
    /// What a task may use. The lower comes first, and databases are above both.
    Band {
        /// Also memory that databases have reserved and do not use. It is killed first, and without notice.
        BestEffort = "best-effort",
        /// Only memory that no database has reserved.
        Batch = "batch",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PerBand<T> {
    pub batch: T,
    pub best_effort: T,
}

impl<T> PerBand<T> {
    pub fn from_fn(mut value: impl FnMut(Band) -> T) -> Self {
        Self { batch: value(Band::Batch), best_effort: value(Band::BestEffort) }
    }
}

impl<T> Index<Band> for PerBand<T> {
    type Output = T;
    fn index(&self, band: Band) -> &T {
        if band == Band::Batch { &self.batch } else { &self.best_effort }
    }
}

impl<T> IndexMut<Band> for PerBand<T> {
    fn index_mut(&mut self, band: Band) -> &mut T {
        if band == Band::Batch { &mut self.batch } else { &mut self.best_effort }
    }
}

/// The higher is served first, and evicted last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub band: Band,
    pub priority: u8,
}

/// What one task runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// Each is a program and its arguments. They run side by side.
    pub commands: Vec<Vec<String>>,
    pub size: Amount,
    /// Where it listens in its sandbox, if it is to have an address.
    pub port: Option<u16>,
    pub health: Option<HealthCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthCheck {
    pub command: Vec<String>,
    /// Also its deadline.
    pub interval: Span,
    /// This many in a row fail the task.
    pub failures: u32,
    /// Until it has passed once, failures count only after this long.
    pub grace: Span,
}

words! {
    /// How an attempt ended. New values may be added.
    EndingKind {
        Succeeded = "succeeded",
        /// A command failed, or could not be started.
        Failed = "failed",
        OutOfMemory = "out_of_memory",
        Unhealthy = "unhealthy",
        /// Its host took the room back.
        Evicted = "evicted",
        /// The fleet had it stopped, as for a higher priority or a drain.
        Stopped = "stopped",
        /// Its host had no room by the time that it arrived.
        Refused = "refused",
        /// Its host or its sandbox was lost.
        Lost = "lost",
    }
}

impl EndingKind {
    /// Only these count against a job's retries.
    pub fn is_own_failure(self) -> bool {
        matches!(self, Self::Failed | Self::OutOfMemory | Self::Unhealthy)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub kind: EndingKind,
    /// As a shell gives it: 128 and the number of a signal, or 127 if there was no such program.
    pub exit_status: Option<i32>,
    pub message: String,
}

impl Ending {
    pub fn new(kind: EndingKind, message: impl Into<String>) -> Self {
        Self { kind, exit_status: None, message: message.into() }
    }
}

/// What a host lends from one NUMA node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NodeReport {
    pub node: u32,
    pub total_bytes: Bytes,
    /// With what is lent already.
    pub lendable_bytes: Bytes,
    pub lent_bytes: Bytes,
}
