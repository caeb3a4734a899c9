//! The fewest hosts of one shape for one load: Borg's cell compaction.

use std::collections::BTreeMap;

use tidepool_model::api::{HostShape, NewTenant, PlanOption, PlanRequest, WhatIf};
use tidepool_model::settings::SizingMode;
use tidepool_model::{Acu, counted};

use crate::report::percent;
use crate::setup::MOST_HOSTS;
use crate::{Error, Replay, Setup, Summary, fewest};

/// An answer must hold however the instances happen to be placed at first, so it is tried in this many orders.
pub(super) const ORDERS: u64 = 3;
pub(super) const HOURS_A_MONTH: f64 = 730.0;
/// For showing progress.
const USUAL_REPLAYS: f64 = 10.0;
/// The smallest hosts that still serve are found to this share of their size.
const FINENESS: f64 = 0.02;

pub(super) struct Search<'a> {
    pub replay: &'a Replay,
    pub request: &'a PlanRequest,
    pub shape: &'a HostShape,
    pub what_if: WhatIf,
}

/// How many of these hosts may be lost.
pub(super) fn lost(hosts: u32, request: &PlanRequest) -> u32 {
    request.failure_domains.map_or(0, |domains| hosts.div_ceil(domains)).max(request.lose_hosts)
}

fn with_room_for_loss(serving: u32, request: &PlanRequest) -> u32 {
    (serving..u32::MAX).find(|hosts| hosts.saturating_sub(lost(*hosts, request)) >= serving).unwrap_or(u32::MAX)
}

impl Search<'_> {
    fn size(&self) -> Acu {
        Acu::from_f64(self.shape.acu)
    }

    fn setup(&self, hosts: u32, size: Acu, seed: u64) -> Result<Setup, Error> {
        let mut setup = Setup::new(hosts as usize, &[size], &self.replay.workload.settings)?;
        (setup.seed, setup.threshold) = (seed, self.what_if.threshold);
        setup.settings.fleet_size.mode = SizingMode::Recommend;
        Ok(setup)
    }

    fn attempt(&self, hosts: u32, size: Acu, seed: u64) -> Result<Option<Summary>, Error> {
        self.replay.run_if_it_serves(&self.setup(hosts, size, seed)?, self.request.in_place, self.request.unserved)
    }

    pub fn run(&self, mut progress: impl FnMut(f64) -> Result<(), Error>) -> Result<PlanOption, Error> {
        let (replay, size, mut replays) = (self.replay, self.size(), 0.0_f64);
        let (lower_bound, at_maximum) = (replay.lower_bound(size), replay.at_maximum(size));
        // With twice the hosts for every maximum, or one each, more would not help.
        let most = (2 * at_maximum as usize).clamp(1, replay.workload.instances().min(MOST_HOSTS));
        let most = u32::try_from(most).unwrap_or(u32::MAX);
        let mut tried = BTreeMap::new();
        let mut attempt = |hosts, seed| {
            if let Some(known) = tried.get(&(hosts, seed)) {
                return Ok(Option::clone(known));
            }
            replays += 1.0;
            progress(1.0 - (-2.0 * replays / USUAL_REPLAYS).exp())?;
            self.attempt(hosts, size, seed).inspect(|summary| _ = tried.insert((hosts, seed), summary.clone()))
        };
        let mut from = fewest(lower_bound, most, |hosts| attempt(hosts, 0).map(|summary| summary.is_some()))?;
        let (mut found, mut stride) = (None, 0);
        while let Some(hosts) = from.filter(|_| found.is_none()) {
            let summaries = (0..ORDERS).map(|seed| attempt(hosts, seed).transpose());
            found = summaries.collect::<Option<Result<Vec<_>, _>>>().transpose()?.map(|all| (hosts, all));
            stride += 1;
            from = (hosts < most).then(|| most.min(hosts + 1 + stride / 8 * stride));
        }
        let (serving, summaries) = match found {
            Some((hosts, summaries)) => (Some(hosts), summaries),
            None => {
                (None, (0..ORDERS).map(|seed| replay.run(&self.setup(most, size, seed)?)).collect::<Result<_, _>>()?)
            }
        };
        progress(1.0)?;

        let worst =
            summaries.iter().fold(&summaries[0], |a, b| if b.in_place_ratio < a.in_place_ratio { b } else { a });
        let unserved_ratio = summaries.iter().map(|it| it.unserved_ratio).fold(0.0, f64::max);
        let recommended = serving.map(|hosts| with_room_for_loss(hosts, self.request));
        let all_fit = replay.workload.largest_demand() <= size;
        let at_maximum = all_fit.then(|| with_room_for_loss(at_maximum, self.request));
        let cost =
            |hosts| Some((f64::from(hosts) * self.shape.price_per_hour? * HOURS_A_MONTH * 100.0).round() / 100.0);
        Ok(PlanOption {
            what_if: describe(self.what_if),
            shape: self.shape.label(),
            host_acu: size,
            instances: replay.workload.instances(),
            peak_demand_acu: replay.peak_demand(),
            lower_bound_hosts: lower_bound,
            serving_hosts: serving,
            recommended_hosts: recommended,
            at_maximum_hosts: at_maximum,
            monthly_cost: recommended.and_then(cost),
            at_maximum_monthly_cost: at_maximum.and_then(cost),
            in_place_ratio: worst.in_place_ratio,
            unserved_ratio,
            migrations: worst.migrations,
            problem: serving.is_none().then(|| self.problem(worst, unserved_ratio)),
        })
    }

    fn problem(&self, worst: &Summary, unserved: f64) -> String {
        let (largest, size) = (self.replay.workload.largest_demand(), self.size());
        let misses = [
            (worst.in_place_ratio < self.request.in_place)
                .then(|| format!("only {} of scale-ups are in place", percent(worst.in_place_ratio))),
            (unserved > self.request.unserved).then(|| format!("{} of demand is unserved", percent(unserved))),
        ];
        let misses = Vec::from_iter(misses.into_iter().flatten()).join(" and ");
        let misses = if misses.is_empty() { "the service level is not met" } else { &misses };
        let cause = match worst.waits() {
            _ if largest > size => format!(" An instance needs {largest} ACU, and a host has {size}."),
            _ if worst.pending_at_end > 0 => format!(" Instances that found no host: {}.", worst.pending_at_end),
            waits if waits.is_empty() => String::new(),
            waits => format!(" Scale-ups waited: {waits}."),
        };
        format!("Even on {}, {misses}.{cause}", counted(worst.hosts, "host"))
    }

    /// The peak of demand that the fleet serves well for each ACU of its hosts. The last of a few hosts may be nearly
    /// empty, so they are made smaller until they no longer serve.
    pub fn density(&self, serving: u32) -> Result<f64, Error> {
        let (peak, hosts) = (self.replay.peak_demand(), f64::from(serving));
        let (mut too_small, mut enough) = ((self.shape.acu * (hosts - 1.0)).max(peak) / hosts, self.shape.acu);
        while enough - too_small > FINENESS * enough && enough > 1.0 {
            let size = too_small.midpoint(enough);
            let serves = self.attempt(serving, Acu::from_f64(size).step_up(), 0)?.is_some();
            *(if serves { &mut enough } else { &mut too_small }) = size;
        }
        Ok(peak / (hosts * Acu::from_f64(enough).step_up().as_f64()))
    }
}

fn describe(WhatIf { growth, new_tenant, threshold }: WhatIf) -> Option<String> {
    let parts = [
        growth.map(|growth| format!("{} growth", percent(growth))),
        new_tenant.map(|NewTenant { instances, acu }| format!("new tenant of {instances} x {acu} ACU")),
        threshold.map(|threshold| format!("threshold {threshold}")),
    ];
    parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}"))
}
