use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use tidepool_model::api::{ChangeTenant, CreateTenant, List, Tenant};
use tidepool_model::{Acu, FieldError, check_name};
use tidepool_platform::{now, secret};

use super::auth::{Caller, Operator};
use super::idempotent::Attempt;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared};
use crate::store::Db;
use crate::store::events::{self, About};
use crate::store::tenants::{self, TokenRole};

fn quota(given: Option<f64>) -> Result<Option<Acu>, FieldError> {
    given.map(|acu| Acu::on_step("quota_acu", acu, Acu::ZERO, Acu::whole(1_000_000))).transpose()
}

fn quota_in_words(quota: Option<Acu>) -> String {
    quota.map_or("no quota".into(), |acu| format!("a quota of {acu} ACU"))
}

async fn describe(db: &mut Db, tenant: tenants::Tenant) -> Result<Tenant, ApiError> {
    let used_acu = tenants::used(db, tenant.seq).await?;
    Ok(Tenant { name: tenant.name, quota_acu: tenant.quota, used_acu, created_at: tenant.created_at, token: None })
}

async fn find(db: &mut Db, caller: Caller, name: &str) -> Result<tenants::Tenant, ApiError> {
    let found = if check_name(name).is_ok() { tenants::named(db, name).await? } else { None };
    let visible = found.filter(|tenant| caller.is_operator || tenant.seq == caller.tenant);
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
    let attempt = Attempt::new(caller, &headers, &request)?;
    let mut db = manager.store.write().await?;
    if let Some(answer) = attempt.earlier_answer(&manager, &mut db).await? {
        return Ok((StatusCode::CREATED, Json(answer)));
    }
    check_name(&request.name).map_err(|rule| FieldError::new("name", rule))?;
    let quota = quota(request.quota_acu)?;
    if let Some(other) = tenants::named(&mut db, &request.name).await? {
        return Err(ApiError::conflict("name_taken", format!("name: there is already a tenant {}", other.name)));
    }
    let (tenant, token) = (tenants::insert(&mut db, &request.name, quota, now()).await?, secret::new_token());
    tenants::add_token(&mut db, &secret::hash(&token), tenant.seq, TokenRole::Tenant, now()).await?;
    let message = format!("The tenant {} was created, with {}.", tenant.name, quota_in_words(quota));
    events::record(&mut db, now(), About::Tenant(tenant.seq), "tenant_created", &message).await?;
    let answer = Tenant { token: Some(token), ..describe(&mut db, tenant).await? };
    attempt.keep(&manager, &mut db, &answer).await?;
    db.commit().await?;
    Ok((StatusCode::CREATED, Json(answer)))
}

/// List tenants, oldest first
#[utoipa::path(get, path = "/v1/tenants", tag = "tenants", params(Page),
    responses((status = OK, description = "A page", body = List<Tenant>)))]
pub async fn list_tenants(manager: Shared, _: Operator, Params(page): Params<Page>) -> Answer<List<Tenant>> {
    let mut db = manager.store.snapshot().await?;
    let mut rows = Vec::new();
    for tenant in tenants::list(&mut db, page.lookahead()?).await? {
        rows.push((tenant.seq, describe(&mut db, tenant).await?));
    }
    page.list(rows).map(Json)
}

/// Show a tenant
///
/// A tenant may read its own.
#[utoipa::path(get, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path)),
    responses((status = OK, description = "The tenant", body = Tenant)))]
pub async fn get_tenant(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Tenant> {
    let mut db = manager.store.snapshot().await?;
    let tenant = find(&mut db, caller, &name).await?;
    describe(&mut db, tenant).await.map(Json)
}

/// Change a tenant's quota
#[utoipa::path(patch, path = "/v1/tenants/{name}", tag = "tenants", request_body = ChangeTenant,
    params(("name" = String, Path)),
    responses((status = OK, description = "The tenant", body = Tenant)))]
pub async fn change_tenant(
    manager: Shared,
    Operator(caller): Operator,
    Named(name): Named,
    Body(change): Body<ChangeTenant>,
) -> Answer<Tenant> {
    let mut db = manager.store.write().await?;
    let mut tenant = find(&mut db, caller, &name).await?;
    if let Some(given) = change.quota_acu {
        tenant.quota = quota(given)?;
        tenants::set_quota(&mut db, tenant.seq, tenant.quota).await?;
        let message = format!("The tenant {} now has {}.", tenant.name, quota_in_words(tenant.quota));
        events::record(&mut db, now(), About::Tenant(tenant.seq), "tenant_changed", &message).await?;
    }
    let answer = describe(&mut db, tenant).await?;
    db.commit().await?;
    Ok(Json(answer))
}
