//! How much the databases may soon need: their use and a margin, which widens at once and narrows slowly.

use std::time::Duration;

use tidepool_model::harvest::Cores;
use tidepool_model::protocol::harvest::Terms;
use tidepool_model::{Acu, AcuSize, Bytes};

/// Lendable CPU is rounded to this many thousandths, so that an idle database does not cost a whole task.
const CPU_GRAIN: u64 = 50;

/// What a host's ledger has promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promises {
    pub size: Acu,
    /// The reservations, with what is being claimed beyond them.
    pub claimed: Acu,
    /// The most that any one instance could still add.
    pub largest_growth: Acu,
}

impl Promises {
    /// With one step of growth. A busy database can go to its maximum in one, and so keeps that much, up to a share of
    /// the host.
    fn with_step(self, terms: Terms) -> Acu {
        let step = self.largest_growth.min(self.size.times(terms.step).step_down()).max(Acu::STEP);
        (self.claimed + step).min(self.size)
    }
}

/// The most memory that tasks may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryLimits {
    /// Beyond this, `batch` is in the way of a database's next step.
    pub batch: Bytes,
    /// Beyond this, a database is waiting for it.
    pub batch_at_worst: Bytes,
    /// For both bands together.
    pub all: Bytes,
}

#[derive(Clone, Debug)]
pub struct Estimate {
    acu: AcuSize,
    promises: Promises,
    terms: Terms,
    at: Duration,
    /// Both in ACU.
    cpu: f64,
    memory: f64,
}

impl Estimate {
    /// Nothing is known yet of the memory in use, so all that was promised counts.
    pub fn new(acu: AcuSize, promises: Promises, terms: Terms, now: Duration) -> Self {
        Self { acu, promises, terms, at: now, cpu: 0.0, memory: promises.with_step(terms).as_f64() }
    }

    /// `used` is the databases' CPU and memory. The excess over use and its margin halves in each `half_life`.
    pub fn observe(&mut self, now: Duration, promises: Promises, used: (Acu, Acu), terms: Terms, half_life: Duration) {
        let kept = 0.5_f64.powf(now.saturating_sub(self.at).as_secs_f64() / half_life.as_secs_f64());
        let follow = |before: f64, target: f64| target + (before - target).max(0.0) * kept;
        let [cpu, memory] = [used.0, used.1].map(|used| used.as_f64() * (1.0 + terms.margin));
        // A database asks for more because it is about to use it.
        let rise = (promises.claimed - self.promises.claimed).as_f64();
        self.cpu = follow(self.cpu, cpu).min(promises.claimed.as_f64());
        self.memory = (follow(self.memory, memory + Acu::STEP.as_f64()) + rise).min(promises.with_step(terms).as_f64());
        (self.at, self.promises, self.terms) = (now.max(self.at), promises, terms);
    }

    /// It limits what is started, and evicts nothing: a task yields its CPU by its weight.
    pub fn lendable_cpu(&self) -> Cores {
        let Cores(exact) = self.acu.cores_of(self.promises.size - Acu::from_f64(self.cpu)).into();
        let Cores(whole) = self.acu.cores_of(self.promises.size).into();
        Cores(whole.saturating_sub((whole.saturating_sub(exact) + CPU_GRAIN / 2) / CPU_GRAIN * CPU_GRAIN))
    }

    pub fn memory_limits(&self) -> MemoryLimits {
        let beyond = |kept| self.acu.memory_of(self.promises.size - kept);
        MemoryLimits {
            batch: beyond(self.promises.with_step(self.terms)),
            batch_at_worst: beyond(self.promises.claimed),
            all: beyond(Acu::from_f64(self.memory)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_LIFE: Duration = Duration::from_secs(60);

    fn terms() -> Terms {
        Terms::from(&tidepool_model::settings::Harvest::default())
    }

    fn promised(claimed: u32) -> Promises {
        Promises { size: Acu::whole(32), claimed: Acu::whole(claimed), largest_growth: Acu::whole(1) }
    }

    /// Gives the lendable vCPUs, and the lendable GiB of `batch` and of both bands.
    fn see(estimate: &mut Estimate, second: u64, claimed: u32, used: u32) -> (f64, f64, f64) {
        let used = Acu::whole(used);
        estimate.observe(Duration::from_secs(second), promised(claimed), (used, used), terms(), HALF_LIFE);
        let (limits, gib) = (estimate.memory_limits(), |size: Bytes| size.as_f64() / Bytes::gib(1).as_f64());
        (estimate.lendable_cpu().into(), gib(limits.batch), gib(limits.all))
    }

    fn start() -> Estimate {
        let acu = AcuSize { memory: Bytes::gib(1), cpu: 1.0, ..AcuSize::default() };
        Estimate::new(acu, promised(20), terms(), Duration::ZERO)
    }

    #[test]
    fn the_margin_narrows_slowly_and_widens_at_once() {
        let estimate = &mut start();
        assert_eq!(see(estimate, 0, 20, 4), (27.0, 11.0, 11.0));
        assert_eq!(see(estimate, 60, 20, 4), (27.0, 11.0, 18.75));
        assert_eq!(see(estimate, 6000, 20, 4), (27.0, 11.0, 26.5));
        assert_eq!(see(estimate, 6000, 20, 12), (17.0, 11.0, 16.5));
        assert_eq!(see(estimate, 6060, 20, 4), (22.0, 11.0, 21.5));
    }

    #[test]
    fn batch_leaves_what_one_database_could_add_up_to_a_quarter_of_the_host() {
        let kept =
            |growth| Promises { largest_growth: Acu::whole(growth), ..promised(4) }.with_step(terms()).as_f64() - 4.0;
        assert_eq!([0, 3, 100].map(kept), [0.5, 3.0, 8.0]);
    }

    #[test]
    fn a_claim_takes_its_memory_before_it_is_used_and_a_shrink_frees_it_at_once() {
        let estimate = &mut start();
        assert_eq!(see(estimate, 6000, 20, 4), (27.0, 11.0, 26.5));
        assert_eq!(see(estimate, 6000, 28, 4), (27.0, 3.0, 18.5));
        assert_eq!(estimate.memory_limits().batch_at_worst, Bytes::gib(4));
        assert_eq!(see(estimate, 6000, 4, 4), (28.0, 27.0, 27.0));
    }
}
