use std::net::SocketAddr;
use std::sync::Arc;

use axum::Json;
use tidepool_model::HostId;
use tidepool_model::api::{Host, HostBrief, HostState, List, Temperature};

use super::auth::Observer;
use super::problem::ApiError;
use super::request::{Named, Page, Params};
use super::{Answer, Shared, job_views};
use crate::control::Control;
use crate::manager::Manager;
use crate::reconcile::{planner, recovery};
use crate::state::State;
use crate::store::hosts::{self, Fence, Schedule};

pub(super) fn metrics_url(address: SocketAddr) -> String {
    format!("{}://{address}/metrics", if address.ip().is_loopback() { "http" } else { "https" })
}

pub(super) fn state_of(control: &Control, host: &hosts::Host) -> HostState {
    let (State { hosts, clusters, jobs, .. }, domain) = (&control.state, &host.facts.storage_domain);
    let is_empty = || {
        let has_stranded = hosts.is_given_up(domain) && clusters.kept_in(domain).next().is_some();
        clusters.resident_ids(&host.id).next().is_none() && !has_stranded && jobs.on_host(&host.id).next().is_none()
    };
    match host.schedule {
        _ if host.fenced_by().is_some() => HostState::Fenced,
        _ if recovery::is_lost(control, &host.id) => HostState::Lost,
        _ if control.observed.host(&host.id).is_none() => HostState::Suspect,
        Schedule::Open => HostState::Ready,
        Schedule::Cordoned => HostState::Cordoned,
        Schedule::Draining if is_empty() => HostState::Drained,
        Schedule::Draining => HostState::Draining,
    }
}

/// Its heat is as the policy was last told.
pub(super) fn brief(control: &Control, host: &hosts::Host) -> HostBrief {
    let (id, Control { state, observed, settings, .. }) = (&host.id, control);
    let heat = control.planner.heat(id).map_or(0.0, |heat| heat.share);
    let reports = state.clusters.resident_ids(id).filter_map(|instance| observed.last_report_of(id, instance));
    HostBrief {
        id: id.clone(),
        state: state_of(control, host),
        heat: (heat * 1000.0).round() / 1000.0,
        temperature: Temperature::of(heat, &settings.fleet),
        capacity_acu: host.facts.size,
        reserved_acu: reports.map(|report| report.reserved).sum(),
        instances: state.clusters.resident_ids(id).count(),
    }
}

pub(super) fn describe(control: &Control, host: &hosts::Host) -> Host {
    let (hosts::Host { id, facts, .. }, Control { state, observed, settings, .. }) = (host, control);
    let (brief, seen) = (brief(control, host), observed.host(id));
    let short_of_disk = seen.filter(|seen| seen.free_disk < settings.fleet.min_free_disk);
    let short_of_disk =
        short_of_disk.map(|seen| format!("only {} of disk is free, so it takes no instances", seen.free_disk));
    let cannot_migrate = facts.hypervisor.as_ref().and_then(|hypervisor| hypervisor.cannot_migrate.clone());
    let is_held_up = control.recovery.is_stopped && seen.is_none() && state.clusters.resident_ids(id).next().is_some();
    let recovery = match host.fence {
        _ if is_held_up => Some("so many hosts are silent that only those that an operator fences are recovered"),
        Some(Fence::Asked) => Some("the fencing command has yet to succeed"),
        _ => None,
    };
    let cannot_lend = observed.harvest(id).filter(|_| settings.harvest.enabled).and_then(|it| it.problem.as_ref());
    let cannot_lend = cannot_lend.map(|problem| format!("it lends nothing: {problem}"));
    Host {
        id: brief.id,
        state: brief.state,
        fenced_by: host.fenced_by(),
        agent_version: facts.agent_version.clone(),
        upgrading: host.upgrade.is_some(),
        capacity_acu: brief.capacity_acu,
        reserved_acu: brief.reserved_acu,
        heat: brief.heat,
        temperature: brief.temperature,
        instances: brief.instances,
        driver: facts.driver,
        warnings: [facts.unenforced.clone(), cannot_migrate, short_of_disk, recovery.map(str::to_owned), cannot_lend]
            .into_iter()
            .flatten()
            .collect(),
        hypervisor: facts.hypervisor.clone(),
        storage_domain: facts.storage_domain.clone(),
        failure_domain: facts.failure_domain.clone(),
        engines: facts.engines.clone(),
        bounds_enforced: facts.unenforced.is_none(),
        stuck: control.verdicts.stuck.get(id).map(|stuck| stuck.as_ref().clone()),
        lending: job_views::lending(control, id),
        metrics_url: metrics_url(facts.address),
    }
}

/// Up to `most`, in the order of their ids.
fn some_after<T>(
    control: &mut Control,
    after: Option<&HostId>,
    most: usize,
    mut view: impl FnMut(&Control, &hosts::Host) -> T,
) -> Vec<T> {
    planner::catch_up_a_little(control);
    control.state.hosts.after(after).take(most).map(|host| view(control, host)).collect()
}

/// Other work goes on meanwhile.
pub(super) async fn each(manager: &Manager, mut visit: impl FnMut(&Control, &hosts::Host)) {
    const AT_A_TIME: usize = 100;
    let mut after = None;
    loop {
        let visited = some_after(&mut manager.control(), after.as_ref(), AT_A_TIME, |control, host| {
            visit(control, host);
            host.id.clone()
        });
        let Some(last) = visited.into_iter().next_back() else { return };
        after = Some(last);
        tokio::task::yield_now().await;
    }
}

pub(super) fn find(state: &State, id: &str) -> Result<Arc<hosts::Host>, ApiError> {
    let found = id.parse().ok().and_then(|id| state.hosts.get(&id).cloned());
    found.ok_or_else(|| ApiError::not_found(format!("there is no host {id:?}")))
}

pub(super) fn show(control: &mut Control, id: &str) -> Result<Host, ApiError> {
    planner::catch_up_a_little(control);
    Ok(describe(control, &*find(&control.state, id)?))
}

/// List hosts, by id
#[utoipa::path(get, path = "/v1/hosts", tag = "fleet", params(Page),
    responses((status = OK, description = "A page", body = List<Host>)))]
pub async fn list_hosts(manager: Shared, _: Observer, Params(page): Params<Page>) -> Answer<List<Host>> {
    let (after, most) = page.stretch_by_id()?;
    let hosts = some_after(&mut manager.control(), after.as_ref(), most, describe);
    page.list(hosts.into_iter().map(|host| (host.id.clone(), host)).collect()).map(Json)
}

/// Show a host
#[utoipa::path(get, path = "/v1/hosts/{id}", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn get_host(manager: Shared, _: Observer, Named(id): Named) -> Answer<Host> {
    show(&mut manager.control(), &id).map(Json)
}
