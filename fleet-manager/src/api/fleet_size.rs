use axum::Json;
use tidepool_model::Span;
use tidepool_model::api::FleetSize;
use tidepool_platform::now;

use super::auth::Operator;
use super::{Answer, Shared};
use crate::store::machines;

const ENDED_SHOWN: usize = 20;

/// Show how many hosts the fleet should have and why, and the provider's machines
#[utoipa::path(get, path = "/v1/fleet-size", tag = "planning",
    responses((status = OK, description = "The sizing loop's latest advice", body = FleetSize)))]
pub async fn get_fleet_size(manager: Shared, _: Operator) -> Answer<FleetSize> {
    let machines = machines::recent(&mut *manager.store.read().await?, now() - *Span::days(1)).await?;
    let (limits, verdicts, mut ended) = (&manager.settings.fleet_size, manager.verdicts(), 0..ENDED_SHOWN);
    let machines = machines.into_iter().map(|machine| machine.shown);
    Ok(Json(FleetSize {
        fleet: manager.identity.id.clone(),
        mode: limits.mode,
        provider: limits.provider,
        advice: verdicts.advice.clone(),
        forecast: verdicts.forecast,
        warnings: verdicts.sizing_warnings.clone(),
        machines: machines.filter(|machine| !machine.phase.has_ended() || ended.next().is_some()).collect(),
    }))
}
