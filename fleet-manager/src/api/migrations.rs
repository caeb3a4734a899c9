use axum::Json;
use axum::http::StatusCode;
use tidepool_model::api::{List, MigrateInstance, Migration};

use super::auth::{Observer, Operator};
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, instances, promotions};
use crate::control::Control;
use crate::reconcile::{migration, planner};
use crate::state::Member;
use crate::store::migrations;

/// Move an instance to another host
///
/// A guest moves live, with its connections open. On the process driver this restarts the engine, and breaks them.
#[utoipa::path(post, path = "/v1/instances/{id}/migrate", tag = "fleet", request_body = MigrateInstance,
    params(("id" = String, Path)),
    responses((status = ACCEPTED, description = "The move has begun", body = Migration)))]
pub async fn migrate_instance(
    manager: Shared,
    Operator(caller): Operator,
    Named(id): Named,
    Body(request): Body<MigrateInstance>,
) -> Result<(StatusCode, Json<Migration>), ApiError> {
    let beginning = caller.change(&manager, |control| {
        let member = instances::find_live(&control.state, &caller, &id)?;
        begin_move(control, &member, &request)
    });
    Ok((StatusCode::ACCEPTED, Json(beginning.await?)))
}

pub fn begin_move(control: &mut Control, member: &Member, request: &MigrateInstance) -> Result<Migration, ApiError> {
    promotions::check_none_under_way(&control.state, &member.cluster)?;
    let hosts = &control.state.hosts;
    if let Some(named) = request.host.as_ref().filter(|named| hosts.get(named).is_none()) {
        return Err(ApiError::invalid(format!("host: there is no host {named}")));
    }
    // A guest keeps its connections unless the move is forced.
    let home = member.instance.host.as_ref().and_then(|host| hosts.get(host));
    check_movable(control, member, request.force || home.is_some_and(|home| home.facts.hypervisor.is_some()))?;
    // It may have fallen silent since the last round.
    control.planner.stale_hosts.extend(request.host.clone());
    control.planner.stale.insert(member.instance.id.clone());
    let planned = planner::fleet(control).move_on_request(&member.instance.id, request.host.as_ref(), request.force);
    let planned = planned.map_err(|stuck| ApiError::conflict("no_destination", stuck.reason))?;
    let begun =
        migration::begin(&mut control.state, &planned).ok_or_else(|| ApiError::internal("a move has no instance"))?;
    Ok(begun.describe(member.cluster.id.clone()))
}

fn check_movable(control: &Control, member: &Member, regardless: bool) -> Result<(), ApiError> {
    let (code, detail) = match &member.instance.host {
        _ if member.placements.len() > 1 || member.migration.is_some() => {
            ("already_moving", "the instance is already moving".to_owned())
        }
        None => ("not_placed", "the instance is pending, and has no host to leave".to_owned()),
        Some(host) if control.observed.host(host).is_none() => {
            ("host_silent", format!("{host} is silent, and silence does not prove that its engine has stopped"))
        }
        Some(_) if !member.cluster.allow_disruptive_moves && !regardless => {
            ("opted_out", "its cluster has allow_disruptive_moves false; set force to move it anyway".to_owned())
        }
        Some(_) => return Ok(()),
    };
    Err(ApiError::conflict(code, detail))
}

/// List moves, newest first
#[utoipa::path(get, path = "/v1/migrations", tag = "fleet", params(Page),
    responses((status = OK, description = "A page", body = List<Migration>)))]
pub async fn list_migrations(manager: Shared, _: Observer, Params(page): Params<Page>) -> Answer<List<Migration>> {
    page.list(migrations::list(&mut *manager.read().await?, page.lookahead()?).await?).map(Json)
}

/// Show a move
#[utoipa::path(get, path = "/v1/migrations/{id}", tag = "fleet", params(("id" = String, Path)),
    responses((status = OK, description = "The move", body = Migration)))]
pub async fn get_migration(manager: Shared, _: Observer, Named(id): Named) -> Answer<Migration> {
    let found = migrations::find(&mut *manager.read().await?, &id).await?;
    found.map(Json).ok_or_else(|| ApiError::not_found(format!("there is no move {id:?}")))
}
