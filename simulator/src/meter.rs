//! Adds up what a simulation's steps come to.

use std::time::Duration;

use tidepool_ledger::HeldBack;
use tidepool_model::{Bytes, Resource};

use crate::harvest::Harvest;
use crate::outcome::{Drain, Missed, Slice};
use crate::sizing::Step;
use crate::world::World;
use crate::{Mishap, Outcome, Setup, Summary, Workload};

const SLICES: usize = 336;

struct Draining {
    host: usize,
    began: Duration,
    is_under_way: bool,
    result: Drain,
}

#[derive(Default)]
pub(crate) struct Meter {
    /// How many have been measured.
    pub step: usize,
    /// In milli-ACU, each instance's rounded up to a step.
    present_demand: i64,
    /// In ACU, summed over the steps.
    pub demand: f64,
    pub unserved: f64,
    billed: f64,
    scale_ups: u64,
    pub missed: Missed,
    pub harvest: Harvest,
    saturated_host_steps: usize,
    host_steps: usize,
    /// Each hour's highest `present_demand`, and its steps.
    hours: Vec<(i64, usize)>,
    drains: Vec<Draining>,
    slices: Vec<Slice>,
}

impl Meter {
    /// A host that fails is empty, and has not been drained.
    pub fn note(&mut self, at: Duration, host: usize, mishap: Mishap, world: &World) {
        if mishap == Mishap::Drain {
            let result = Drain { host: world.machines[host].facts.id.clone(), seconds: None, instances_left: 0 };
            self.drains.push(Draining { host, began: at, is_under_way: true, result });
            return;
        }
        for draining in self.drains.iter_mut().filter(|draining| draining.host == host && draining.is_under_way) {
            (draining.result.instances_left, draining.is_under_way) = (world.machines[host].residents.len(), false);
        }
    }

    pub fn measure(&mut self, step: &Step, world: &World, workload: &Workload) {
        self.present_demand += step.demand_rise;
        self.scale_ups += u64::from(step.scale_ups);
        self.billed += world.totals.capacity as f64 / 1000.0;
        for &instance in &world.short {
            let (database, Some(moment)) = (&world.databases[instance], workload.moment(instance, self.step)) else {
                continue;
            };
            self.unserved += (f64::from(moment.demand) - database.capacity.as_f64()).max(0.0);
            let before = || workload.moment(instance, self.step.checked_sub(1)?);
            if moment.rounded() > database.capacity
                && before().is_some_and(|before| before.rounded() < moment.rounded())
            {
                *match database.host.map(|host| world.machines[host].ledger.held_back(&instance)) {
                    None => &mut self.missed.no_host,
                    Some(None) => &mut self.missed.moving,
                    Some(Some(HeldBack::Full | HeldBack::Lent)) => &mut self.missed.host_full,
                    Some(Some(HeldBack::Paced | HeldBack::Rationed)) => &mut self.missed.token_bucket,
                } += 1;
            }
        }
        for draining in self.drains.iter_mut().filter(|draining| draining.is_under_way) {
            draining.result.instances_left = world.machines[draining.host].residents.len();
            if draining.result.instances_left == 0 {
                (draining.result.seconds, draining.is_under_way) =
                    (Some((world.now - draining.began).as_secs_f64()), false);
            }
        }
        if self.step.is_multiple_of(workload.steps.div_ceil(SLICES)) {
            self.slices.push(Slice { from: world.now, ..Slice::default() });
        }
        self.step += 1;
        self.host_steps += world.totals.hosts;
        let hour = crate::whole(world.now.as_secs_f64() / 3600.0);
        self.hours.resize(hour + 1, (0, 0));
        self.hours[hour] = (self.hours[hour].0.max(self.present_demand), self.hours[hour].1 + 1);
        let Some(slice) = self.slices.last_mut() else { return };
        slice.demand = slice.demand.max(self.present_demand as f64 / 1000.0);
        slice.capacity = slice.capacity.max(world.totals.capacity as f64 / 1000.0);
        slice.reserved = slice.reserved.max(world.totals.reserved as f64 / 1000.0);
        (slice.migrations, slice.missed) = (world.totals.migrations, self.missed.total());
        slice.heats.resize(world.machines.len(), -1.0);
        let mut size = 0.0;
        for (machine, heat) in world.machines.iter().zip(&mut slice.heats).filter(|(machine, _)| machine.facts.alive) {
            size += machine.facts.size.as_f64();
            *heat = heat.max(machine.heat());
            let is_over = |resource| machine.used[resource] > machine.facts.limits[resource];
            self.saturated_host_steps += usize::from(is_over(Resource::Network) || is_over(Resource::Disk));
        }
        slice.hosts = slice.hosts.max(size);
    }

    pub fn finish(self, world: &World, workload: &Workload, setup: &Setup) -> Outcome {
        let step = workload.shape.step.as_secs_f64();
        let peak = self.slices.iter().map(|slice| slice.demand).fold(0.0, f64::max);
        let mean_size = setup.hosts.iter().map(|host| host.size.as_f64()).sum::<f64>() / setup.hosts.len() as f64;
        let of_demand = |acu: f64| if self.demand > 0.0 { acu / self.demand } else { 0.0 };
        let least = |(demand, steps): &(i64, usize)| (*demand as f64 / 1000.0 / mean_size).ceil() * *steps as f64;
        let summary = Summary {
            policy: setup.policy.to_string(),
            threshold: setup.threshold(),
            seed: setup.seed,
            seconds: workload.time_of(self.step).as_secs_f64(),
            instances: workload.instances(),
            hosts: setup.hosts.len(),
            lower_bound_hosts: crate::whole((peak / mean_size).ceil()) as u64,
            peak_demand_acu: peak,
            host_hours: self.host_steps as f64 * step / 3600.0,
            lower_bound_host_hours: self.hours.iter().map(least).sum::<f64>() * step / 3600.0,
            hosts_added: world.totals.hosts_added,
            hosts_returned: world.totals.hosts_returned,
            scale_ups: self.scale_ups,
            in_place_ratio: 1.0 - self.missed.total() as f64 / self.scale_ups.max(1) as f64,
            missed_scale_ups: self.missed,
            unserved_ratio: of_demand(self.unserved),
            billed_ratio: of_demand(self.billed),
            migrations: world.totals.migrations,
            cancelled_migrations: world.totals.cancelled,
            migrated_gib: world.totals.moved_bytes / Bytes::gib(1).as_f64(),
            migration_seconds: world.totals.moving_seconds,
            restarts: world.totals.restarts,
            io_saturated_host_seconds: self.saturated_host_steps as f64 * step,
            pending_at_end: world.homeless.len(),
            drains: self.drains.iter().map(|draining| draining.result.clone()).collect(),
            harvest: setup.settings.harvest.enabled.then_some(self.harvest.totals),
            trace: workload.reading.clone(),
        };
        Outcome { summary, slices: self.slices, hosts: world.machines.iter().map(|it| it.facts.id.clone()).collect() }
    }
}
