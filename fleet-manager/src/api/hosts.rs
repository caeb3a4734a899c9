use std::collections::BTreeSet;

use axum::Json;
use tidepool_model::api::{Host, HostState, List, Temperature};
use tidepool_platform::now;

use super::auth::Operator;
use super::problem::ApiError;
use super::request::{Named, Page, Params};
use super::{Answer, Shared};
use crate::domains::Domains;
use crate::manager::Manager;
use crate::reconcile::snapshot;
use crate::store::events::{self, About};
use crate::store::hosts::{self, Schedule};
use crate::store::{self, Db, members};

/// Every host, in the order of their ids.
pub(super) async fn describe_all(manager: &Manager, db: &mut Db) -> store::Result<Vec<Host>> {
    let (members, hosts) = (members::all(db).await?, hosts::all(db).await?);
    let heats = snapshot::take(manager, db, &members, &hosts).await?.heats();
    let (observed, verdicts) = (manager.observed(), manager.verdicts());
    let domains = Domains::of(&hosts);
    let stranded: BTreeSet<_> = members.iter().filter_map(|member| domains.stranding(member)).collect();
    let describe = |hosts::Host { id, facts, schedule, .. }| {
        let placements: Vec<_> = members.iter().filter_map(|member| member.placement_on(&id)).collect();
        let heat = heats.get(&id).map_or(0.0, |heat| heat.share);
        let seen = observed.host(&id);
        let short_of_disk = seen.filter(|seen| seen.free_disk < manager.settings.fleet.min_free_disk);
        let short_of_disk =
            short_of_disk.map(|seen| format!("only {} of disk is free, so it takes no instances", seen.free_disk));
        let cannot_migrate = facts.hypervisor.as_ref().and_then(|hypervisor| hypervisor.cannot_migrate.clone());
        Host {
            state: match schedule {
                _ if seen.is_none() => HostState::Silent,
                Schedule::Open => HostState::Ready,
                Schedule::Cordoned => HostState::Cordoned,
                Schedule::Draining if placements.is_empty() && !stranded.contains(facts.storage_domain.as_str()) => {
                    HostState::Drained
                }
                Schedule::Draining => HostState::Draining,
            },
            capacity_acu: facts.size,
            reserved_acu: placements.iter().filter_map(|it| observed.last_report(it)).map(|it| it.reserved).sum(),
            heat: (heat * 1000.0).round() / 1000.0,
            temperature: Temperature::of(heat, &manager.settings.fleet),
            instances: placements.len(),
            driver: facts.driver,
            warnings: [facts.unenforced.clone(), cannot_migrate, short_of_disk].into_iter().flatten().collect(),
            hypervisor: facts.hypervisor,
            storage_domain: facts.storage_domain,
            failure_domain: facts.failure_domain,
            engines: facts.engines,
            bounds_enforced: facts.unenforced.is_none(),
            stuck: verdicts.stuck.get(&id).map(|stuck| stuck.as_ref().clone()),
            metrics_url: format!("http://{}/metrics", facts.address),
            id,
        }
    };
    Ok(hosts.into_iter().map(describe).collect())
}

fn no_such_host(id: &str) -> ApiError {
    ApiError::not_found(format!("there is no host {id:?}"))
}

async fn describe(manager: &Manager, db: &mut Db, id: &str) -> Answer<Host> {
    let host = describe_all(manager, db).await?.into_iter().find(|host| host.id.as_str() == id);
    host.map(Json).ok_or_else(|| no_such_host(id))
}

async fn set_schedule(manager: &Manager, id: &str, schedule: Schedule) -> Answer<Host> {
    let mut db = manager.store.write().await?;
    let id = id.parse().map_err(|_| no_such_host(id))?;
    let host = hosts::find(&mut db, &id).await?.ok_or_else(|| no_such_host(id.as_str()))?;
    if schedule == Schedule::Draining {
        crate::sizing::leave_to_operator(&mut db, &id).await?;
    }
    if host.schedule != schedule {
        let (kind, message) = match schedule {
            Schedule::Open => ("host_uncordoned", format!("{id} takes instances again.")),
            Schedule::Cordoned => ("host_cordoned", format!("{id} takes no more instances.")),
            Schedule::Draining => ("host_draining", format!("{id} is being drained.")),
        };
        events::record(&mut db, now(), About::Host(&id), kind, &message).await?;
        hosts::save(&mut db, &hosts::Host { schedule, ..host }).await?;
    }
    let answer = describe(manager, &mut db, id.as_str()).await?;
    manager.commit(db).await?;
    Ok(answer)
}

/// List hosts, by id
#[utoipa::path(get, path = "/v1/hosts", tag = "fleet", params(Page),
    responses((status = OK, description = "A page", body = List<Host>)))]
pub async fn list_hosts(manager: Shared, _: Operator, Params(page): Params<Page>) -> Answer<List<Host>> {
    let hosts = describe_all(&manager, &mut *manager.store.snapshot().await?).await?;
    let rest = hosts.into_iter().filter(|host| page.cursor.as_deref().is_none_or(|after| host.id.as_str() > after));
    page.list(rest.map(|host| (host.id.clone(), host)).collect()).map(Json)
}

/// Show a host
#[utoipa::path(get, path = "/v1/hosts/{id}", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn get_host(manager: Shared, _: Operator, Named(id): Named) -> Answer<Host> {
    describe(&manager, &mut *manager.store.snapshot().await?, &id).await
}

/// Put no more instances on a host
#[utoipa::path(post, path = "/v1/hosts/{id}/cordon", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn cordon_host(manager: Shared, _: Operator, Named(id): Named) -> Answer<Host> {
    set_schedule(&manager, &id, Schedule::Cordoned).await
}

/// End a cordon or a drain
#[utoipa::path(post, path = "/v1/hosts/{id}/uncordon", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn uncordon_host(manager: Shared, _: Operator, Named(id): Named) -> Answer<Host> {
    set_schedule(&manager, &id, Schedule::Open).await
}

/// Cordon a host, and move its instances away
///
/// If no host of its storage domain stays, its volumes are copied to another, with their engines stopped unless they are
/// running guests. Its state becomes `drained` once it is empty. `stuck` says why an instance cannot leave.
#[utoipa::path(post, path = "/v1/hosts/{id}/drain", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The host", body = Host)))]
pub async fn drain_host(manager: Shared, _: Operator, Named(id): Named) -> Answer<Host> {
    set_schedule(&manager, &id, Schedule::Draining).await
}
