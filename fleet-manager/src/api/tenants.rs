use std::sync::Arc;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use tidepool_model::api::{ChangeTenant, CreateTenant, List, Tenant, TokenRole};
use tidepool_model::{Acu, FieldError, check_name};

use super::auth::{Caller, Observer, Operator};
use super::idempotent::Attempt;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, job_rules, tokens};
use crate::state::{Change, State};
use crate::store::events::About;
use crate::store::tenants;

fn quota(given: Option<f64>) -> Result<Option<Acu>, FieldError> {
    given.map(|acu| Acu::on_step("quota_acu", acu, Acu::ZERO, Acu::whole(1_000_000))).transpose()
}

fn quota_in_words(quota: Option<Acu>) -> String {
    quota.map_or("no quota".into(), |acu| format!("a quota of {acu} ACU"))
}

fn describe(state: &State, tenant: &tenants::Tenant) -> Tenant {
    let (name, used_acu) = (tenant.name.clone(), state.clusters.used_by(tenant.seq));
    Tenant {
        name,
        quota_acu: tenant.quota,
        used_acu,
        harvest: tenant.harvest,
        created_at: tenant.created_at,
        token: None,
    }
}

fn find<'a>(state: &'a State, caller: &Caller, name: &str) -> Result<&'a tenants::Tenant, ApiError> {
    let visible =
        state.access.tenant_named(name).filter(|tenant| caller.sees_everything() || tenant.seq == caller.tenant);
    visible.ok_or_else(|| ApiError::not_found(format!("there is no tenant {name:?}")))
}

/// Create a tenant
///
/// Only this answer has its token.
#[utoipa::path(post, path = "/v1/tenants", tag = "tenants", request_body = CreateTenant,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat within 24 hours gets the same answer")),
    responses((status = CREATED, description = "The tenant, with its token", body = Tenant)))]
pub async fn create_tenant(
    manager: Shared,
    Operator(caller): Operator,
    headers: HeaderMap,
    Body(request): Body<CreateTenant>,
) -> Result<(StatusCode, Json<Tenant>), ApiError> {
    let attempt = Attempt::begin(&manager, &caller, &headers, &request).await?;
    if let Some(answer) = attempt.earlier_answer().await? {
        return Ok((StatusCode::CREATED, Json(answer)));
    }
    check_name(&request.name).map_err(|rule| FieldError::new("name", rule))?;
    let (quota, harvest) = (quota(request.quota_acu)?, request.harvest.map(job_rules::allowance).transpose()?);
    let creating = caller.change(&manager, |control| {
        let state = &mut control.state;
        if let Some(other) = state.access.tenant_named(&request.name) {
            return Err(ApiError::conflict("name_taken", format!("name: there is already a tenant {}", other.name)));
        }
        let tenant =
            tenants::Tenant { seq: state.next_number(), name: request.name, quota, harvest, created_at: state.now };
        let (token, secret) = tokens::draft(state, TokenRole::Tenant, Some(tenant.seq), "made with the tenant".into());
        let message = format!("The tenant {} was created, with {}.", tenant.name, quota_in_words(quota));
        state.event(About::Tenant(tenant.seq), "tenant_created", &message);
        let answer = Tenant { token: Some(secret), ..describe(state, &tenant) };
        state.put(Change::Tenant(tenant));
        state.put(Change::Token(Arc::new(token)));
        attempt.keep(state, &answer);
        Ok(answer)
    });
    Ok((StatusCode::CREATED, Json(creating.await?)))
}

/// List tenants, oldest first
#[utoipa::path(get, path = "/v1/tenants", tag = "tenants", params(Page),
    responses((status = OK, description = "A page", body = List<Tenant>)))]
pub async fn list_tenants(manager: Shared, _: Observer, Params(page): Params<Page>) -> Answer<List<Tenant>> {
    let ((after, most), state) = (page.stretch()?, &manager.control().state);
    let tenants = state.access.tenants.range(after.saturating_add(1)..).take(most);
    page.list(tenants.map(|(seq, tenant)| (*seq, describe(state, tenant))).collect()).map(Json)
}

/// Show a tenant
///
/// A tenant may read its own.
#[utoipa::path(get, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path)),
    responses((status = OK, description = "The tenant", body = Tenant)))]
pub async fn get_tenant(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Tenant> {
    let state = &manager.control().state;
    Ok(Json(describe(state, find(state, &caller, &name)?)))
}

/// Change a tenant's quota, or what it may run on lent capacity
#[utoipa::path(patch, path = "/v1/tenants/{name}", tag = "tenants", request_body = ChangeTenant,
    params(("name" = String, Path)),
    responses((status = OK, description = "The tenant", body = Tenant)))]
pub async fn change_tenant(
    manager: Shared,
    Operator(caller): Operator,
    Named(name): Named,
    Body(change): Body<ChangeTenant>,
) -> Answer<Tenant> {
    let changing = caller.change(&manager, |control| {
        let state = &mut control.state;
        let mut tenant = find(state, &caller, &name)?.clone();
        let mut news = Vec::new();
        if let Some(given) = change.quota_acu {
            tenant.quota = quota(given)?;
            news.push(format!("has {}", quota_in_words(tenant.quota)));
        }
        if let Some(given) = change.harvest {
            tenant.harvest = given.map(job_rules::allowance).transpose()?;
            news.push(if tenant.harvest.is_some() { "may run jobs" } else { "has no allowance for jobs" }.into());
        }
        if !news.is_empty() {
            state.put(Change::Tenant(tenant.clone()));
            let message = format!("The tenant {} now {}.", tenant.name, news.join(", and "));
            state.event(About::Tenant(tenant.seq), "tenant_changed", &message);
        }
        Ok(describe(state, &tenant))
    });
    changing.await.map(Json)
}
