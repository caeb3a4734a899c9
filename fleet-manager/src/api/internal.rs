//! The routes of host agents and gateways. They are not public, and not in the OpenAPI document.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tidepool_model::HostId;
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::gateway::{GatewayReport, Route};
use tidepool_model::protocol::host::{HostReport, Orders, Receipt};
use tidepool_platform::fleet_link::POLL_HOLD;
use tidepool_platform::secret;
use tokio::time::{Instant, timeout_at};

use super::auth::Part;
use super::problem::ApiError;
use super::{Answer, Shared};
use crate::intake::{self, IntakeError};
use crate::manager::Manager;
use crate::{orders, store};

const LARGEST_REPORT: usize = 16 << 20;

pub fn routes() -> Router<Arc<Manager>> {
    Router::new()
        .route("/internal/v1/hosts/{id}/orders", get(host_orders))
        .route("/internal/v1/hosts/{id}/report", post(host_report))
        .route("/internal/v1/gateways/{group}/orders", get(gateway_orders))
        .route("/internal/v1/gateways/{group}/report", post(gateway_report))
        .route("/internal/v1/clusters/{id}/backup", get(super::backups::send_backup))
        .layer(DefaultBodyLimit::max(LARGEST_REPORT))
}

#[derive(Deserialize)]
struct Known {
    known: String,
}

/// Answers once the content differs from the known version, or after a while in any case.
async fn long_poll<T: Serialize, F: Future<Output = store::Result<T>>>(
    manager: &Manager,
    known: &str,
    current: impl Fn() -> F,
) -> Answer<Versioned<T>> {
    let (mut intents, deadline) = (manager.intents.subscribe(), Instant::now() + POLL_HOLD);
    let (fleet_id, metrics_tokens) = (manager.identity.id.clone(), vec![manager.operator_token_hash.clone()]);
    loop {
        let content = current().await?;
        let version = secret::hash(serde_json::to_vec(&(&content, &metrics_tokens)).map_err(ApiError::internal)?);
        if version != known || timeout_at(deadline, intents.changed()).await.is_err() {
            return Ok(Json(Versioned { fleet_id, version, metrics_tokens, content }));
        }
    }
}

async fn host_orders(
    manager: Shared,
    _: Part,
    Path(id): Path<HostId>,
    Query(query): Query<Known>,
) -> Answer<Versioned<Orders>> {
    // An agent with no state yet must not be given the instances of a host that is running.
    if query.known.is_empty() && manager.observed().is_reporting(&id) {
        return Err(IntakeError::IdInUse(id).into());
    }
    long_poll(&manager, &query.known, || orders::for_host(&manager, &id)).await
}

async fn host_report(
    manager: Shared,
    _: Part,
    Path(id): Path<HostId>,
    Json(report): Json<HostReport>,
) -> Answer<Receipt> {
    Ok(Json(intake::take_report(&manager, &id, report).await?))
}

impl From<IntakeError> for ApiError {
    fn from(error: IntakeError) -> Self {
        match error {
            IntakeError::Store(error) => error.into(),
            refusal => Self::conflict("host_refused", refusal),
        }
    }
}

fn check_group(manager: &Manager, group: &str) -> Result<(), ApiError> {
    if manager.settings.endpoints.contains_key(group) {
        return Ok(());
    }
    Err(ApiError::not_found(format!("the fleet manager's configuration has no group `endpoints.{group}`")))
}

async fn gateway_orders(
    manager: Shared,
    _: Part,
    Path(group): Path<String>,
    Query(query): Query<Known>,
) -> Answer<Versioned<Vec<Route>>> {
    check_group(&manager, &group)?;
    long_poll(&manager, &query.known, || orders::for_gateway(&manager, &group)).await
}

async fn gateway_report(
    manager: Shared,
    _: Part,
    Path(group): Path<String>,
    Json(report): Json<GatewayReport>,
) -> Answer<()> {
    check_group(&manager, &group)?;
    let known = manager.observed().gateway(&group).map(|before| before.switchboard);
    if known != Some(report.switchboard) {
        let mut db = manager.store.write().await?;
        store::gateways::save(&mut db, &group, report.switchboard).await?;
        manager.commit(db).await?;
    }
    if manager.observed().record_gateway(group, report) {
        manager.intents.send_replace(());
    }
    manager.reports.send_replace(());
    Ok(Json(()))
}
