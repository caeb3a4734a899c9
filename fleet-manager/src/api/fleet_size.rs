use axum::Json;
use tidepool_model::Span;
use tidepool_model::api::FleetSize;

use super::auth::Observer;
use super::{Answer, Shared};

const ENDED_SHOWN: usize = 20;

/// Show how many hosts the fleet should have and why, and the provider's machines
#[utoipa::path(get, path = "/v1/fleet-size", tag = "planning",
    responses((status = OK, description = "The sizing loop's latest advice", body = FleetSize)))]
pub async fn get_fleet_size(manager: Shared, _: Observer) -> Answer<FleetSize> {
    let control = manager.control();
    let (limits, verdicts, mut ended) = (&manager.settings.fleet_size, &control.verdicts, 0..ENDED_SHOWN);
    let mut machines: Vec<_> = control.state.machines.values().map(|machine| &machine.shown).collect();
    machines.retain(|it| !it.phase.has_ended() || control.now().since(it.phase_since) < *Span::days(1));
    machines.sort_by_key(|machine| std::cmp::Reverse(machine.launched_at));
    Ok(Json(FleetSize {
        fleet: control.identity.id.clone(),
        mode: limits.mode,
        provider: limits.provider,
        advice: verdicts.advice.clone(),
        forecast: verdicts.forecast,
        warnings: verdicts.sizing_warnings.clone(),
        machines: machines.into_iter().filter(|it| !it.phase.has_ended() || ended.next().is_some()).cloned().collect(),
    }))
}
