//! Runs jobs on what hosts lend, and offers the rest to frameworks. Pure, like the reconcilers.

mod dealing;
mod market;
pub mod tasks;

use std::sync::Arc;

use tidepool_model::HostId;
use tidepool_model::api::Allowance;
use tidepool_model::harvest::{Amount, Band, PerBand};
use tidepool_model::protocol::harvest::{HarvestOrders, RunOrder, Terms};

pub use self::market::{Market, Offer};
use crate::control::Control;
use crate::state::{Change, State};
use crate::store::events::About;
use crate::store::jobs::{Framework, Stage};
use crate::store::tenants::DEFAULT_TENANT;

pub const HIGHEST_PRIORITY: u8 = 100;
/// Of the newest ended runs on each host.
const MOST_LOGS: usize = 1000;

/// What a tenant may run. Operators' own jobs need no leave.
pub fn allowance(state: &State, tenant: i64) -> Option<Allowance> {
    let tenant = state.access.tenants.get(&tenant)?;
    let all = Some(Amount::UNLIMITED);
    let operators = Allowance { batch: all, best_effort: all, weight: 1.0, max_priority: HIGHEST_PRIORITY };
    tenant.harvest.or((tenant.name == DEFAULT_TENANT).then_some(operators))
}

pub fn quota(allowance: Allowance) -> PerBand<Option<Amount>> {
    PerBand { batch: allowance.batch, best_effort: allowance.best_effort }
}

/// Why a tenant can run nothing in a band, if it cannot.
fn bar(control: &Control, tenant: i64, band: Band) -> Option<&'static str> {
    let has_band = allowance(&control.state, tenant).is_some_and(|it| quota(it)[band].is_some());
    match () {
        () if !control.settings.harvest.enabled => Some("harvesting is off"),
        () if !has_band => Some("its tenant may not use its band"),
        () => None,
    }
}

/// Says whether there is more to do at once.
pub fn round(control: &mut Control) -> bool {
    if control.state.jobs.tasks_count() + control.state.jobs.frameworks.len() == 0 {
        control.market = Market::default();
        return false;
    }
    // After a restore of the state, hosts are given no orders until each has reported.
    if control.state.hosts.are_recounting() {
        return false;
    }
    for framework in Vec::from_iter(control.state.jobs.frameworks.values().cloned()) {
        watch_over(control, &framework);
    }
    tasks::advance_all(control);
    dealing::deal(control)
}

fn watch_over(Control { state, market, observed, settings, .. }: &mut Control, framework: &Framework) {
    match framework.lost_at {
        Some(at) if state.now.since(at) >= *settings.retention.jobs => state.put(Change::NoFramework(framework.seq)),
        None if market.absence(framework.seq, observed.clock) >= *framework.failover => {
            let Framework { name, failover, .. } = framework;
            let message = format!("The framework {name} had no subscription for {failover}, so its tasks are killed.");
            state.event(About::Tenant(framework.tenant), "framework_lost", &message);
            state.put(Change::Framework(Arc::new(Framework { lost_at: Some(state.now), ..framework.clone() })));
            market.forget(framework.seq);
        }
        _ => {}
    }
}

pub fn orders(Control { state, settings, .. }: &Control, host: &HostId) -> HarvestOrders {
    let runs = state.jobs.on_host(host).map(|(run, (_, index), job, task)| RunOrder {
        run,
        job: job.name.clone(),
        index,
        rank: job.rank,
        work: job.work.clone(),
        user_slot: job.user_slot,
        stop: if let Stage::Placed { stop, .. } = &task.stage { stop.clone() } else { None },
    });
    let mut logs = Vec::from_iter(state.jobs.logs_on(host).rev().take(MOST_LOGS));
    logs.reverse();
    let terms = settings.harvest.enabled.then(|| Terms::from(&settings.harvest));
    HarvestOrders { terms, runs: runs.collect(), logs }
}
