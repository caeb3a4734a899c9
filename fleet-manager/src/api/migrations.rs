use axum::Json;
use axum::http::StatusCode;
use tidepool_model::api::{List, MigrateInstance, Migration};
use tidepool_platform::now;

use super::auth::Operator;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, instances, promotions};
use crate::manager::Manager;
use crate::reconcile::{migration, snapshot};
use crate::store::members::{self, Member};
use crate::store::{hosts, migrations};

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
    let mut db = manager.store.write().await?;
    let member = instances::find_live(&mut db, caller, &id).await?;
    promotions::check_none_under_way(&mut db, &member.cluster).await?;
    let hosts = hosts::all(&mut db).await?;
    if let Some(named) = request.host.as_ref().filter(|named| !hosts.iter().any(|host| host.id == **named)) {
        return Err(ApiError::invalid(format!("host: there is no host {named}")));
    }
    // A guest keeps its connections unless the move is forced.
    let is_guest =
        hosts.iter().any(|it| member.instance.host.as_ref() == Some(&it.id) && it.facts.hypervisor.is_some());
    check_movable(&manager, &member, request.force || is_guest)?;
    let members = members::all(&mut db).await?;
    let snapshot = snapshot::take(&manager, &mut db, &members, &hosts).await?;
    let planned = manager.planner.lock().await.at(snapshot).move_on_request(
        &member.instance.id,
        request.host.as_ref(),
        request.force,
    );
    let planned = planned.map_err(|stuck| ApiError::conflict("no_destination", stuck.reason))?;
    let seq = migration::begin(&mut db, &planned, now()).await?;
    let answer = migrations::get(&mut db, seq).await?;
    manager.commit(db).await?;
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

fn check_movable(manager: &Manager, member: &Member, regardless: bool) -> Result<(), ApiError> {
    let (code, detail) = match &member.instance.host {
        _ if member.placements.len() > 1 || member.migration.is_some() => {
            ("already_moving", "the instance is already moving".to_owned())
        }
        None => ("not_placed", "the instance is pending, and has no host to leave".to_owned()),
        Some(host) if manager.observed().host(host).is_none() => {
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
pub async fn list_migrations(manager: Shared, _: Operator, Params(page): Params<Page>) -> Answer<List<Migration>> {
    page.list(migrations::list(&mut *manager.store.read().await?, page.lookahead()?).await?).map(Json)
}
