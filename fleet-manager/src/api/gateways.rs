use axum::Json;
use tidepool_model::api::{GatewayGroup, List};
use tidepool_model::settings::EndpointGroup;

use super::Shared;
use super::auth::Operator;

/// List gateway groups
#[utoipa::path(get, path = "/v1/gateways", tag = "fleet",
    responses((status = OK, description = "Every group", body = List<GatewayGroup>)))]
pub async fn list_gateways(manager: Shared, _: Operator) -> Json<List<GatewayGroup>> {
    let observed = manager.observed();
    let describe = |(name, group): (&String, &EndpointGroup)| {
        let report = observed.gateway(name);
        GatewayGroup {
            name: name.clone(),
            host: group.host.clone(),
            first_port: group.first_port,
            last_port: group.last_port,
            ready: report.is_some_and(|report| report.synced),
            listening: report.map_or(0, |report| report.listening.len()),
            warnings: report.iter().flat_map(|report| &report.failed).map(|failure| failure.error.clone()).collect(),
            metrics_url: report.map(|report| format!("http://{}/metrics", report.address)),
        }
    };
    Json(List { items: manager.settings.endpoints.iter().map(describe).collect(), next: None })
}
