//! The whole fleet at a glance, for the console and `tidepool top`.

use std::collections::BTreeSet;

use axum::Json;
use serde::Deserialize;
use tidepool_model::Span;
use tidepool_model::api::{self, FleetHistory, HostBrief, InstanceState, Overview, Waiting, WaitingKind};
use tidepool_platform::now;
use utoipa::IntoParams;

use super::auth::{Caller, Observer};
use super::request::Params;
use super::{Answer, Shared, cluster_rules, hosts, views};
use crate::control::Control;
use crate::store::peaks;

const MOST_WAITING: usize = 100;

/// Show whose token this is
#[utoipa::path(get, path = "/v1/caller", tag = "access",
    responses((status = OK, description = "The caller", body = api::Caller)))]
pub async fn get_caller(manager: Shared, caller: Caller) -> Json<api::Caller> {
    let tenant = manager.control().state.access.tenants.get(&caller.tenant).map(|tenant| tenant.name.clone());
    Json(api::Caller { role: caller.token.role, tenant: tenant.unwrap_or_default() })
}

/// Show every host in brief, and the work that waits
#[utoipa::path(get, path = "/v1/fleet", tag = "fleet",
    responses((status = OK, description = "The fleet", body = Overview)))]
pub async fn get_overview(manager: Shared, _: Observer) -> Json<Overview> {
    let mut hosts = Vec::new();
    hosts::each(&manager, |control, host| hosts.push(hosts::brief(control, host))).await;
    // A large fleet has more than an `Acu` holds.
    let total = |of: fn(&HostBrief) -> u32| {
        let reporting = hosts.iter().filter(|host| !host.state.is_silent());
        reporting.map(|host| u64::from(of(host))).sum::<u64>() as f64 / 1000.0
    };
    let (capacity_acu, reserved_acu) = (total(|it| it.capacity_acu.milli()), total(|it| it.reserved_acu.milli()));
    let control = manager.control();
    let census = control.state.clusters.census;
    Json(Overview {
        time: control.now(),
        hot_threshold: manager.settings.fleet.hot_threshold,
        critical_threshold: manager.settings.fleet.critical_threshold,
        capacity_acu,
        reserved_acu,
        instances: census.live,
        pending_instances: census.without_host,
        moving_instances: census.moving,
        waiting: waiting(&control),
        hosts,
    })
}

fn waiting(control @ Control { state, verdicts, market, .. }: &Control) -> Vec<Waiting> {
    let fenced = state.hosts.iter().filter(|host| host.fenced_by().is_some());
    let unplaced = verdicts.pending.keys().chain(fenced.flat_map(|host| state.clusters.resident_ids(&host.id)));
    let mut seen = BTreeSet::new();
    let instances = unplaced.filter(|id| seen.insert(*id)).filter_map(|id| {
        let view = views::instance(control, state.clusters.member(id)?);
        let reason = view.reason.filter(|_| view.state == InstanceState::Pending)?;
        Some(Waiting { kind: WaitingKind::Instance, id: id.to_string(), name: Some(view.cluster_name), reason })
    });
    let hosts = verdicts.stuck.iter().map(|(id, stuck)| Waiting {
        kind: WaitingKind::Host,
        id: id.to_string(),
        name: None,
        reason: stuck.reason.clone(),
    });
    let jobs = market.reasons.iter().filter_map(|(seq, reason)| {
        let job = &state.jobs.get(*seq)?.job;
        let (id, name) = (job.id.to_string(), Some(job.name.clone()));
        Some(Waiting { kind: WaitingKind::Job, id, name, reason: reason.clone() })
    });
    instances.take(MOST_WAITING).chain(hosts.take(MOST_WAITING)).chain(jobs.take(MOST_WAITING)).collect()
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Reach {
    /// How far back. The default is 30.
    #[param(minimum = 1, maximum = 400)]
    days: Option<i64>,
}

/// Show the most that the fleet had reserved in each hour
#[utoipa::path(get, path = "/v1/fleet/history", tag = "planning", params(Reach),
    responses((status = OK, description = "The hours", body = FleetHistory)))]
pub async fn get_fleet_history(manager: Shared, _: Observer, Params(reach): Params<Reach>) -> Answer<FleetHistory> {
    let days = cluster_rules::within("days", reach.days.unwrap_or(30), 1..=400)?;
    Ok(Json(FleetHistory { hours: peaks::since(&mut *manager.read().await?, now() - *Span::days(days)).await? }))
}
