//! Fills what each host can lend from endless queues of like tasks, with the product's own estimate and evictions.

use std::time::Duration;

use serde::Serialize;
use tidepool_harvest::{Borrower, Estimate, Going, Promises, evictions};
use tidepool_model::harvest::{Band, PerBand, Rank};
use tidepool_model::{Acu, Bytes};

use crate::Setup;
use crate::world::{Machine, World};

/// Each task of both bands.
#[derive(Clone, Copy, Debug)]
pub struct TaskShape {
    pub size: Acu,
    pub length: Duration,
}

impl Default for TaskShape {
    fn default() -> Self {
        Self { size: Acu::whole(2), length: Duration::from_secs(3600) }
    }
}

/// One band's. docs/simulator.md defines each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Harvested {
    pub lendable_acu_hours: f64,
    pub harvested_acu_hours: f64,
    pub lost_acu_hours: f64,
    pub evictions: u64,
}

#[derive(Default)]
struct Lender {
    estimate: Option<Estimate>,
    /// Each with when it began.
    tasks: Vec<(Borrower, Duration)>,
}

#[derive(Default)]
pub(crate) struct Harvest {
    hosts: Vec<Lender>,
    runs: i64,
    pub totals: PerBand<Harvested>,
}

impl Harvest {
    /// For the `step` that begins now.
    pub fn take(&mut self, world: &World, setup: &Setup, step: Duration) {
        self.hosts.resize_with(world.machines.len(), Lender::default);
        for (host, machine) in world.machines.iter().enumerate() {
            self.lend(host, machine, world.now, setup, step);
        }
    }

    fn lend(&mut self, host: usize, machine: &Machine, now: Duration, setup: &Setup, step: Duration) {
        let (Lender { estimate, tasks }, settings, shape) = (&mut self.hosts[host], &setup.settings, setup.task);
        let (memory, hours) = (settings.acu.memory_of(shape.size), |time: Duration| time.as_secs_f64() / 3600.0);
        tasks.retain(|(_, began)| now - *began < shape.length);

        let ledger = &machine.ledger;
        let promises =
            Promises { size: ledger.size(), claimed: ledger.total_claimed(), largest_growth: ledger.largest_growth() };
        let terms = (&settings.harvest).into();
        let estimate = estimate.get_or_insert_with(|| Estimate::new(settings.acu, promises, terms, now));
        let used = (machine.used.cpu, machine.used.memory);
        estimate.observe(now, promises, used, terms, *settings.scaling.shrink_after);
        let limits = if machine.takes_instances() { estimate.memory_limits() } else { Default::default() };

        let held = |tasks: &[(Borrower, Duration)], lowest: Band| {
            Bytes(memory.0 * tasks.iter().filter(|(task, _)| task.rank.band >= lowest).count() as u64)
        };
        let mut fill = |tasks: &mut Vec<_>, band, limit: Bytes| {
            for _ in 0..(limit - held(tasks, band)).0 / memory.0 {
                self.runs += 1;
                let rank = Rank { band, priority: 0 };
                tasks.push((Borrower { run: self.runs, rank, memory, node: 0, going: Going::No }, now));
            }
        };
        fill(tasks, Band::Batch, limits.batch);
        if held(tasks, Band::Batch) > limits.batch || held(tasks, Band::BestEffort) > limits.all {
            let borrowers = Vec::from_iter(tasks.iter().map(|(task, _)| *task));
            let evicted = Vec::from_iter(evictions(&borrowers, limits, &[], false).into_iter().map(|it| it.run));
            for (task, began) in tasks.extract_if(.., |(task, _)| evicted.contains(&task.run)) {
                let (totals, lost) = (&mut self.totals[task.rank.band], shape.size.as_f64() * hours(now - began));
                totals.evictions += 1;
                (totals.lost_acu_hours, totals.harvested_acu_hours) =
                    (totals.lost_acu_hours + lost, totals.harvested_acu_hours - lost);
            }
        }
        fill(tasks, Band::BestEffort, limits.all);

        for (band, lendable) in [(Band::Batch, limits.batch), (Band::BestEffort, limits.all - limits.batch)] {
            self.totals[band].lendable_acu_hours += lendable.as_f64() / settings.acu.memory.as_f64() * hours(step);
        }
        for (task, began) in tasks {
            let worked = step.min(shape.length - (now - *began));
            self.totals[task.rank.band].harvested_acu_hours += shape.size.as_f64() * hours(worked);
        }
    }
}
