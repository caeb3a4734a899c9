use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tidepool_model::api::{List, PlanRequest, Planning};
use tidepool_simulator::{plan_csv, plan_html};
use utoipa::{IntoParams, ToSchema};

use super::auth::Observer;
use super::problem::ApiError;
use super::request::{Body, Named, Params};
use super::{Answer, Shared};
use crate::manager::Manager;
use crate::planning::{self, Job};

#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Csv,
    Html,
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Rendering {
    /// `csv` and `html` are for a plan that is done.
    #[serde(default)]
    #[param(inline)]
    format: Format,
}

fn find(manager: &Manager, id: &str) -> Result<Arc<Job>, ApiError> {
    let lost =
        || ApiError::not_found(format!("there is no plan {id:?}; only the latest are kept, until the leader changes"));
    manager.plans.find(id).ok_or_else(lost)
}

/// Begin a capacity plan from the fleet's history
///
/// One is made at a time. Fetch it until its `state` is no longer `running`.
#[utoipa::path(post, path = "/v1/plans", tag = "planning", request_body = PlanRequest,
    responses((status = ACCEPTED, description = "It has begun", body = Planning)))]
pub async fn create_plan(
    manager: Shared,
    _: Observer,
    Body(request): Body<PlanRequest>,
) -> Result<(StatusCode, Json<Planning>), ApiError> {
    request.check()?;
    let busy = |id| ApiError::conflict("plan_running", format!("a plan is being made; wait, or DELETE /v1/plans/{id}"));
    Ok((StatusCode::ACCEPTED, Json(planning::begin(&manager, request).map_err(busy)?.describe())))
}

/// List the latest plans, newest first
#[utoipa::path(get, path = "/v1/plans", tag = "planning",
    responses((status = OK, description = "All that are kept", body = List<Planning>)))]
pub async fn list_plans(manager: Shared, _: Observer) -> Json<List<Planning>> {
    Json(List { items: manager.plans.describe(), next: None })
}

/// Show a plan, or how far it has got
#[utoipa::path(get, path = "/v1/plans/{id}", tag = "planning", params(("id" = String, Path), Rendering),
    responses((status = OK, description = "The plan",
        content((Planning = "application/json"), (String = "text/csv"), (String = "text/html"))),
        (status = CONFLICT, description = "It is not done, and so has no table or page")))]
pub async fn get_plan(
    manager: Shared,
    _: Observer,
    Named(id): Named,
    Params(rendering): Params<Rendering>,
) -> Result<Response, ApiError> {
    let planning = find(&manager, &id)?.describe();
    let (content_type, text) = match (rendering.format, &planning.plan) {
        (Format::Json, _) => return Ok(Json(planning).into_response()),
        (_, None) => {
            return Err(ApiError::conflict("plan_not_done", format!("the plan's state is {}", planning.state)));
        }
        (Format::Csv, Some(plan)) => ("text/csv; charset=utf-8", plan_csv(plan)),
        (Format::Html, Some(plan)) => ("text/html; charset=utf-8", plan_html(plan)),
    };
    Ok(([(header::CONTENT_TYPE, content_type)], text.map_err(ApiError::internal)?).into_response())
}

/// Cancel a plan that is running
///
/// It fails once the replay under way has ended.
#[utoipa::path(delete, path = "/v1/plans/{id}", tag = "planning", params(("id" = String, Path)),
    responses((status = OK, description = "The plan", body = Planning)))]
pub async fn cancel_plan(manager: Shared, _: Observer, Named(id): Named) -> Answer<Planning> {
    let job = find(&manager, &id)?;
    job.cancel();
    Ok(Json(job.describe()))
}
