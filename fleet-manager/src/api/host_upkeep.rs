//! What an operator may have done to a host.

use axum::Json;
use axum::http::StatusCode;
use tidepool_model::api::{FencedBy, Host, HostState};

use super::auth::{Caller, Operator};
use super::hosts::{describe, find, show, state_of};
use super::problem::ApiError;
use super::request::{Body, Named, NoFields};
use super::{Answer, Shared};
use crate::control::Control;
use crate::manager::Manager;
use crate::reconcile::recovery;
use crate::sizing;
use crate::store::events::About;
use crate::store::hosts::{self, Schedule, Upgrade};

async fn change(
    manager: &Manager,
    caller: &Caller,
    id: &str,
    change: impl FnOnce(&mut Control, &hosts::Host) -> Result<(), ApiError>,
) -> Answer<Host> {
    let changing = caller.change(manager, |control| {
        let host = find(&control.state, id)?;
        change(control, &host).and_then(|()| show(control, id))
    });
    changing.await.map(Json)
}

fn set_schedule(schedule: Schedule) -> impl FnOnce(&mut Control, &hosts::Host) -> Result<(), ApiError> {
    move |Control { state, .. }, host @ hosts::Host { id, .. }| {
        if schedule == Schedule::Draining {
            sizing::leave_to_operator(state, id);
        }
        if host.schedule != schedule {
            let (kind, message) = match schedule {
                Schedule::Open => ("host_uncordoned", format!("{id} takes instances again.")),
                Schedule::Cordoned => ("host_cordoned", format!("{id} takes no more instances.")),
                Schedule::Draining => ("host_draining", format!("{id} is being drained.")),
            };
            state.event(About::Host(id), kind, &message);
            state.put_host(hosts::Host { schedule, ..host.clone() });
        }
        Ok(())
    }
}

/// Put no more instances on a host
#[utoipa::path(post, path = "/v1/hosts/{id}/cordon", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn cordon_host(manager: Shared, Operator(caller): Operator, Named(id): Named) -> Answer<Host> {
    change(&manager, &caller, &id, set_schedule(Schedule::Cordoned)).await
}

/// End a cordon or a drain
#[utoipa::path(post, path = "/v1/hosts/{id}/uncordon", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn uncordon_host(manager: Shared, Operator(caller): Operator, Named(id): Named) -> Answer<Host> {
    change(&manager, &caller, &id, set_schedule(Schedule::Open)).await
}

/// Cordon a host, and move its instances away
///
/// If no host of its storage domain stays, its volumes are copied to another, with their engines stopped unless they are
/// running guests. Its state becomes `drained` once it is empty. `stuck` says why an instance cannot leave.
#[utoipa::path(post, path = "/v1/hosts/{id}/drain", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn drain_host(manager: Shared, Operator(caller): Operator, Named(id): Named) -> Answer<Host> {
    change(&manager, &caller, &id, set_schedule(Schedule::Draining)).await
}

/// Say that a silent host writes to no volume
///
/// Its instances then start on other hosts of its storage domain. If it does still write, their data may be destroyed.
#[utoipa::path(post, path = "/v1/hosts/{id}/fence", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn fence_host(
    manager: Shared,
    Operator(caller): Operator,
    Named(id): Named,
    _: Body<NoFields>,
) -> Answer<Host> {
    let fence = |control: &mut Control, host: &hosts::Host| {
        if !control.observed.is_silent(&host.id) {
            let detail =
                format!("{} may still be reporting; drain it, or stop it and wait until it is suspect", host.id);
            return Err(ApiError::conflict("host_reporting", detail));
        }
        if host.fenced_by() != Some(FencedBy::Operator) {
            recovery::fence(&mut control.state, host, FencedBy::Operator);
        }
        Ok(())
    };
    change(&manager, &caller, &id, fence).await
}

/// Have a host's agent start its program again
///
/// Put the new program in the old one's place first. The host's instances keep running. One host is upgraded at a time.
#[utoipa::path(post, path = "/v1/hosts/{id}/upgrade", tag = "fleet", params(("id" = String, Path)),
    responses((status = ACCEPTED, description = "The host, which is upgrading", body = Host)))]
pub async fn upgrade_host(
    manager: Shared,
    Operator(caller): Operator,
    Named(id): Named,
    _: Body<NoFields>,
) -> Result<(StatusCode, Json<Host>), ApiError> {
    let upgrade = |Control { state, observed, .. }: &mut Control, host: &hosts::Host| {
        if let Some(other) = state.hosts.iter().find(|other| other.upgrade.is_some() && other.id != host.id) {
            return Err(ApiError::conflict(
                "upgrade_under_way",
                format!("{} is being upgraded; wait for that", other.id),
            ));
        }
        let seen = observed
            .host(&host.id)
            .ok_or_else(|| ApiError::conflict("host_silent", format!("{} is silent", host.id)))?;
        let upgrade = host.upgrade.or(Some(Upgrade { run: seen.run, since: state.now }));
        state.put_host(hosts::Host { upgrade, ..host.clone() });
        Ok(())
    };
    Ok((StatusCode::ACCEPTED, change(&manager, &caller, &id, upgrade).await?))
}

/// Forget a host that holds nothing
///
/// It must be drained or silent. Its certificate ends, and a provider's machine is terminated. Volumes that no other host
/// sees are given up only if it is fenced, and only those of deleted clusters.
#[utoipa::path(delete, path = "/v1/hosts/{id}", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host as it was", body = Host)))]
pub async fn remove_host(manager: Shared, Operator(caller): Operator, Named(id): Named) -> Answer<Host> {
    let removing = caller.change(&manager, |control| {
        let host = find(&control.state, &id)?;
        if let Some(cause) = why_needed(control, &host) {
            return Err(ApiError::conflict("host_in_use", format!("{id} {cause}")));
        }
        let answer = describe(control, &host);
        recovery::forget(control, &host);
        sizing::give_back(&mut control.state, &host.id);
        control.state.event(About::Host(&host.id), "host_removed", &format!("{id} was removed from the fleet."));
        Ok(answer)
    });
    removing.await.map(Json)
}

fn why_needed(control: &Control, host: &hosts::Host) -> Option<String> {
    let (state, domain) = (&control.state, &host.facts.storage_domain);
    if let Some(instance) = state.clusters.resident_ids(&host.id).next() {
        return Some(format!("holds {instance}; drain it, or if it is silent, fence it"));
    }
    let standing = state_of(control, host);
    if standing != HostState::Drained && !standing.is_silent() {
        return Some(format!("is {standing}; drain it first"));
    }
    let is_last = state.hosts.of_domain(domain).nth(1).is_none();
    let mut kept = state.clusters.kept_in(domain).filter(|_| is_last).filter_map(|id| state.clusters.member(id));
    let needed = kept.find(|member| member.is_live() || standing != HostState::Fenced)?;
    Some(format!("has the only copy of the volume of {}", needed.instance.id))
}
