use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use tidepool_model::api::{ChangeFramework, CreateFramework, Framework, List};
use tidepool_model::harvest::Amount;
use tidepool_model::{FieldError, Span, check_name};

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, job_rules, job_views};
use crate::control::Control;
use crate::state::{Change, State};
use crate::store::events::About;
use crate::store::jobs;

const MOST_OF_TENANT: usize = 16;

fn find(state: &State, caller: &Caller, name: &str) -> Result<Arc<jobs::Framework>, ApiError> {
    let found = state.jobs.frameworks_of(caller.tenant).find(|framework| framework.name.eq_ignore_ascii_case(name));
    found.cloned().ok_or_else(|| ApiError::not_found(format!("there is no framework {name:?}")))
}

pub(super) fn find_living(state: &State, caller: &Caller, name: &str) -> Result<Arc<jobs::Framework>, ApiError> {
    let lost = || ApiError::conflict("framework_lost", "it stayed away too long, and must register again");
    Some(find(state, caller, name)?).filter(|framework| framework.lost_at.is_none()).ok_or_else(lost)
}

fn put(control: &mut Control, framework: jobs::Framework) -> Framework {
    let answer = job_views::framework(control, &framework);
    control.state.put(Change::Framework(Arc::new(framework)));
    control.bells.harvest = true;
    answer
}

/// Register a framework: an outside scheduler that is made offers
///
/// It takes the place of a lost one of its name.
#[utoipa::path(post, path = "/v1/frameworks", tag = "frameworks", request_body = CreateFramework,
    responses((status = CREATED, description = "The framework", body = Framework)))]
pub async fn create_framework(
    manager: Shared,
    caller: Caller,
    Body(request): Body<CreateFramework>,
) -> Result<(StatusCode, Json<Framework>), ApiError> {
    let CreateFramework { name, band, priority, weight, hosts, least, failover_seconds } = request;
    check_name(&name).map_err(|rule| FieldError::new("name", rule))?;
    let (rank, weight) = (job_rules::rank(band, priority)?, job_rules::weight("weight", weight)?);
    let hosts = job_rules::short_list("hosts", hosts.unwrap_or_default())?;
    let least = least.map(|least| job_rules::amount("least.", least)).transpose()?;
    let failover = Span::seconds(job_rules::whole("failover_seconds", failover_seconds.unwrap_or(60), 1..=604_800)?);
    let creating = caller.change(&manager, |control| {
        job_rules::check_allowed(control, &caller, rank, least.unwrap_or(Amount::LEAST_TASK))?;
        let (state, tenant) = (&mut control.state, caller.tenant);
        let is_full = state.jobs.frameworks_of(tenant).count() >= MOST_OF_TENANT;
        let oldest_lost = || state.jobs.frameworks_of(tenant).find(|it| it.lost_at.is_some()).cloned();
        match find(state, &caller, &name).ok().or_else(|| is_full.then(oldest_lost).flatten()) {
            Some(replaced) if replaced.lost_at.is_some() => state.put(Change::NoFramework(replaced.seq)),
            Some(_) => {
                return Err(ApiError::conflict("name_taken", format!("name: there is already a framework {name}")));
            }
            None if is_full => {
                return Err(ApiError::conflict(
                    "too_many_frameworks",
                    format!("a tenant has {MOST_OF_TENANT} at most"),
                ));
            }
            None => {}
        }
        state.event(About::Tenant(tenant), "framework_registered", &format!("The framework {name} has registered."));
        let (seq, created_at, wants_offers, lost_at) = (state.next_number(), state.now, true, None);
        Ok(put(
            control,
            jobs::Framework {
                seq,
                tenant,
                name,
                rank,
                weight,
                hosts,
                least,
                wants_offers,
                failover,
                created_at,
                lost_at,
            },
        ))
    });
    Ok((StatusCode::CREATED, Json(creating.await?)))
}

/// List the tenant's frameworks, oldest first
#[utoipa::path(get, path = "/v1/frameworks", tag = "frameworks", params(Page),
    responses((status = OK, description = "A page", body = List<Framework>)))]
pub async fn list_frameworks(manager: Shared, caller: Caller, Params(page): Params<Page>) -> Answer<List<Framework>> {
    let ((after, most), control) = (page.stretch()?, manager.control());
    let frameworks = control.state.jobs.frameworks_of(caller.tenant).filter(|it| it.seq > after).take(most);
    page.list(frameworks.map(|it| (it.seq, job_views::framework(&control, it))).collect()).map(Json)
}

/// Show a framework, with its open offers
#[utoipa::path(get, path = "/v1/frameworks/{name}", tag = "frameworks", params(("name" = String, Path)),
    responses((status = OK, description = "The framework", body = Framework)))]
pub async fn get_framework(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Framework> {
    let control = manager.control();
    Ok(Json(job_views::framework(&control, &*find(&control.state, &caller, &name)?)))
}

/// Change what a framework is offered
#[utoipa::path(patch, path = "/v1/frameworks/{name}", tag = "frameworks", request_body = ChangeFramework,
    params(("name" = String, Path)),
    responses((status = OK, description = "The framework", body = Framework)))]
pub async fn change_framework(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    Body(ChangeFramework { wants_offers, hosts, least }): Body<ChangeFramework>,
) -> Answer<Framework> {
    let changing = caller.change(&manager, |control| {
        let mut framework = (*find_living(&control.state, &caller, &name)?).clone();
        if let Some(hosts) = hosts {
            framework.hosts = job_rules::short_list("hosts", hosts)?;
        }
        if let Some(least) = least {
            framework.least = least.map(|least| job_rules::amount("least.", least)).transpose()?;
        }
        if wants_offers == Some(true) {
            control.market.shun_nothing(framework.seq);
        }
        Ok(put(control, jobs::Framework { wants_offers: wants_offers.unwrap_or(framework.wants_offers), ..framework }))
    });
    changing.await.map(Json)
}

/// Remove a framework, and kill its tasks
#[utoipa::path(delete, path = "/v1/frameworks/{name}", tag = "frameworks", params(("name" = String, Path)),
    responses((status = OK, description = "The framework as it was", body = Framework)))]
pub async fn delete_framework(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Framework> {
    let deleting = caller.change(&manager, |control| {
        let framework = find(&control.state, &caller, &name)?;
        let (answer, message) =
            (job_views::framework(control, &framework), format!("The framework {} was removed.", framework.name));
        control.state.event(About::Tenant(caller.tenant), "framework_removed", &message);
        control.state.put(Change::NoFramework(framework.seq));
        control.market.forget(framework.seq);
        control.bells.harvest = true;
        Ok(answer)
    });
    deleting.await.map(Json)
}
