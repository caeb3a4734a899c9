use axum::Json;
use tidepool_model::api::{Gateway, GatewayGroup, List};
use tidepool_model::settings::EndpointGroup;

use super::auth::Observer;
use super::{Shared, hosts};
use crate::store::gateways;

/// A wrong address makes every port fail alike.
const MOST_WARNINGS: usize = 10;

/// List gateway groups
#[utoipa::path(get, path = "/v1/gateways", tag = "fleet",
    responses((status = OK, description = "Every group", body = List<GatewayGroup>)))]
pub async fn list_gateways(manager: Shared, _: Observer) -> Json<List<GatewayGroup>> {
    let control = manager.control();
    let describe = |gateways::Gateway { id, .. }: &gateways::Gateway| {
        let report = control.observed.gateway(id);
        let failures = report.iter().flat_map(|report| &report.failed).take(MOST_WARNINGS);
        Gateway {
            id: id.clone(),
            ready: report.is_some_and(|report| report.routes.is_some()),
            listening: report.map_or(0, |report| report.listening),
            warnings: failures.map(|failure| failure.error.clone()).collect(),
            version: report.map(|report| report.version.clone()),
            metrics_url: report.map(|report| hosts::metrics_url(report.address)),
        }
    };
    let describe_group = |(name, group): (&String, &EndpointGroup)| {
        let gateways: Vec<_> = control.state.gateways.values().filter(|it| it.group == *name).map(describe).collect();
        let (name, EndpointGroup { host, first_port, last_port }) = (name.clone(), group.clone());
        GatewayGroup { name, host, first_port, last_port, ready: gateways.iter().any(|it| it.ready), gateways }
    };
    Json(List { items: manager.settings.endpoints.iter().map(describe_group).collect(), next: None })
}
