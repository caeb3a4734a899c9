use axum::Json;
use tidepool_model::api::{ChangeInstance, Instance, List};
use tidepool_platform::now;

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, cluster_rules, views};
use crate::store::events::{self, About};
use crate::store::members::{self, Member};
use crate::store::{Db, clusters, instances};

/// An operator finds every instance, and a tenant only its own.
pub(super) async fn find(db: &mut Db, caller: Caller, id: &str) -> Result<Member, ApiError> {
    let missing = || ApiError::not_found(format!("there is no instance {id:?}"));
    let instance = instances::find(db, &id.parse().map_err(|_| missing())?).await?.ok_or_else(missing)?;
    let cluster = clusters::get(db, &instance.cluster).await?;
    if !caller.is_operator && cluster.tenant != caller.tenant {
        return Err(missing());
    }
    Ok(members::load(db, cluster, instance).await?)
}

pub(super) async fn find_live(db: &mut Db, caller: Caller, id: &str) -> Result<Member, ApiError> {
    match find(db, caller, id).await? {
        member if member.is_live() => Ok(member),
        member if member.cluster.is_live() => {
            Err(ApiError::conflict("instance_retired", format!("{id} is no longer part of its cluster")))
        }
        _ => Err(ApiError::conflict("cluster_deleted", "the instance's cluster is deleted")),
    }
}

/// Change an instance's promotion tier
///
/// A writer's counts once it is a reader.
#[utoipa::path(patch, path = "/v1/instances/{id}", tag = "instances", request_body = ChangeInstance,
    params(("id" = String, Path)),
    responses((status = OK, description = "The instance", body = Instance)))]
pub async fn change_instance(
    manager: Shared,
    caller: Caller,
    Named(id): Named,
    Body(change): Body<ChangeInstance>,
) -> Answer<Instance> {
    let mut db = manager.store.write().await?;
    let mut member = find_live(&mut db, caller, &id).await?;
    member.instance.tier = cluster_rules::within("promotion_tier", change.promotion_tier, 0..=15)?;
    instances::update(&mut db, &member.instance).await?;
    // Its charter has changed.
    clusters::update(&mut db, &mut member.cluster).await?;
    let message = format!("{id} is now in promotion tier {}.", member.instance.tier);
    events::record(&mut db, now(), About::Cluster(&member.cluster, None), "instance_changed", &message).await?;
    let answer = views::instance(&manager, &mut db, &member).await?;
    manager.commit(db).await?;
    Ok(Json(answer))
}

/// List instances, oldest first
///
/// A tenant sees its own, and an operator everyone's.
#[utoipa::path(get, path = "/v1/instances", tag = "instances", params(Page),
    responses((status = OK, description = "A page", body = List<Instance>)))]
pub async fn list_instances(manager: Shared, caller: Caller, Params(page): Params<Page>) -> Answer<List<Instance>> {
    let mut db = manager.store.snapshot().await?;
    let mut rows = Vec::new();
    for instance in instances::list(&mut db, (!caller.is_operator).then_some(caller.tenant), page.lookahead()?).await? {
        let cluster = clusters::get(&mut db, &instance.cluster).await?;
        let member = members::load(&mut db, cluster, instance).await?;
        rows.push((member.instance.seq, views::instance(&manager, &mut db, &member).await?));
    }
    page.list(rows).map(Json)
}
