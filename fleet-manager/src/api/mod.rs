//! The REST API. Its OpenAPI document is generated from these routes.

mod audit;
mod auth;
mod backups;
pub(crate) mod cluster_rules;
mod clusters;
mod creation;
mod document;
mod events;
mod explain;
mod fleet_size;
mod frameworks;
mod front;
mod gateways;
mod host_upkeep;
mod hosts;
mod idempotent;
mod instances;
mod internal;
mod job_rules;
mod job_views;
mod jobs;
mod joining;
mod limits;
pub(crate) mod migrations;
mod monitoring;
mod numbers;
mod offers;
mod overview;
mod pending;
mod plans;
mod problem;
pub(crate) mod promotions;
pub(crate) mod readers;
mod reference;
mod request;
mod snapshot;
mod subscriptions;
mod tenants;
mod tokens;
mod upkeep;
mod usage;
mod views;

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::document::openapi;
pub use self::front::front;
pub use self::limits::Limits;
use self::problem::ApiError;
use crate::manager::Manager;

type Shared = State<Arc<Manager>>;
type Answer<T> = Result<Json<T>, ApiError>;

fn public_routes() -> (Router<Arc<Manager>>, utoipa::openapi::OpenApi) {
    OpenApiRouter::with_openapi(document::Base::openapi())
        .routes(routes!(clusters::create_cluster, clusters::list_clusters))
        .routes(routes!(clusters::get_cluster, clusters::change_cluster, clusters::delete_cluster))
        .routes(routes!(clusters::restore_cluster))
        .routes(routes!(backups::create_backup))
        .routes(routes!(backups::list_backups))
        .routes(routes!(backups::get_backup, backups::delete_backup))
        .routes(routes!(backups::verify_backup))
        .routes(routes!(promotions::switch_over))
        .routes(routes!(upkeep::rotate_password))
        .routes(routes!(upkeep::restart_cluster))
        .routes(routes!(usage::get_usage))
        .routes(routes!(usage::get_history))
        .routes(routes!(usage::get_suggestion))
        .routes(routes!(events::list_cluster_events))
        .routes(routes!(events::list_events))
        .routes(routes!(instances::list_instances))
        .routes(routes!(instances::change_instance))
        .routes(routes!(promotions::promote_instance))
        .routes(routes!(explain::explain_instance))
        .routes(routes!(migrations::migrate_instance))
        .routes(routes!(migrations::list_migrations))
        .routes(routes!(migrations::get_migration))
        .routes(routes!(overview::get_overview))
        .routes(routes!(overview::get_fleet_history))
        .routes(routes!(hosts::list_hosts))
        .routes(routes!(hosts::get_host, host_upkeep::remove_host))
        .routes(routes!(host_upkeep::cordon_host))
        .routes(routes!(host_upkeep::uncordon_host))
        .routes(routes!(host_upkeep::drain_host))
        .routes(routes!(host_upkeep::fence_host))
        .routes(routes!(host_upkeep::upgrade_host))
        .routes(routes!(snapshot::get_snapshot))
        .routes(routes!(fleet_size::get_fleet_size))
        .routes(routes!(plans::create_plan, plans::list_plans))
        .routes(routes!(plans::get_plan, plans::cancel_plan))
        .routes(routes!(jobs::create_job, jobs::list_jobs))
        .routes(routes!(jobs::get_job, jobs::delete_job))
        .routes(routes!(jobs::get_task))
        .routes(routes!(jobs::get_task_log))
        .routes(routes!(frameworks::create_framework, frameworks::list_frameworks))
        .routes(routes!(frameworks::get_framework, frameworks::change_framework, frameworks::delete_framework))
        .routes(routes!(subscriptions::subscribe))
        .routes(routes!(offers::accept_offer))
        .routes(routes!(offers::decline_offer))
        .routes(routes!(gateways::list_gateways))
        .routes(routes!(tenants::create_tenant, tenants::list_tenants))
        .routes(routes!(tenants::get_tenant, tenants::change_tenant))
        .routes(routes!(tokens::create_token, tokens::list_tokens))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(overview::get_caller))
        .routes(routes!(audit::list_audit))
        .routes(routes!(monitoring::get_leader))
        .routes(routes!(monitoring::get_metrics))
        .split_for_parts()
}

/// A leader's. `front` has the routes that every fleet manager answers itself.
pub fn router(manager: Arc<Manager>) -> Router {
    let (public, _) = public_routes();
    public
        .merge(internal::routes())
        .fallback(async || ApiError::not_found("there is no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn(observe))
        .with_state(manager)
}

async fn wrong_method() -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route does not take that method")
}

async fn observe(request: Request, next: Next) -> Response {
    // The pattern, not the path: it holds nothing that a user wrote.
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).to_owned();
    let method = request.method().clone();
    let is_internal = route.starts_with(internal::PREFIX);
    let response = match is_internal {
        true => next.run(request).await,
        // In a task of its own, so that a client that hangs up cannot end a change halfway.
        false => {
            tokio::spawn(next.run(request)).await.unwrap_or_else(|panic| ApiError::internal(panic).into_response())
        }
    };
    let status = response.status().as_u16().to_string();
    tracing::debug!(%method, route, status, "request");
    if response.status().is_server_error() && !is_internal {
        metrics::counter!("tidepool_api_failures_total", "status" => status.clone()).increment(1);
    }
    metrics::counter!("tidepool_api_requests_total", "route" => route, "status" => status).increment(1);
    response
}
