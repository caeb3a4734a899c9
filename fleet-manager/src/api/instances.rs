use std::sync::Arc;

use axum::Json;
use serde::Deserialize;
use tidepool_model::HostId;
use tidepool_model::api::{ChangeInstance, Instance, List};
use utoipa::IntoParams;

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, cluster_rules, views};
use crate::state::{Member, State};
use crate::store::clusters::Cluster;
use crate::store::events::About;

/// A tenant finds only its own.
pub(super) fn find(state: &State, caller: &Caller, id: &str) -> Result<Arc<Member>, ApiError> {
    let found = id.parse().ok().and_then(|id| state.clusters.member(&id).cloned());
    let visible = found.filter(|member| caller.sees_everything() || member.cluster.tenant == caller.tenant);
    visible.ok_or_else(|| ApiError::not_found(format!("there is no instance {id:?}")))
}

pub(super) fn find_live(state: &State, caller: &Caller, id: &str) -> Result<Arc<Member>, ApiError> {
    match find(state, caller, id)? {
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
    let changing = caller.change(&manager, |control| {
        let state = &mut control.state;
        let mut member = Arc::unwrap_or_clone(find_live(state, &caller, &id)?);
        member.instance.tier = cluster_rules::within("promotion_tier", change.promotion_tier, 0..=15)?;
        state.put_instance(member.instance.clone());
        // Its charter has changed.
        state.put_cluster(&mut Cluster::clone(&member.cluster));
        let message = format!("{id} is now in promotion tier {}.", member.instance.tier);
        state.event(About::Cluster(&member.cluster, None), "instance_changed", &message);
        Ok(views::instance(control, &member))
    });
    changing.await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// Only those on this host, or on their way to it.
    host: Option<HostId>,
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
}

/// List instances, oldest first
///
/// A tenant sees its own, and an operator or a planner everyone's.
#[utoipa::path(get, path = "/v1/instances", tag = "instances", params(Listing),
    responses((status = OK, description = "A page", body = List<Instance>)))]
pub async fn list_instances(manager: Shared, caller: Caller, Params(query): Params<Listing>) -> Answer<List<Instance>> {
    let page = Page { cursor: query.cursor, limit: query.limit };
    let ((after, most), control) = (page.stretch()?, manager.control());
    let clusters = &control.state.clusters;
    let members: Box<dyn Iterator<Item = _>> = match (&query.host, caller.sees_everything()) {
        (Some(host), sees_everything) => {
            let is_listed = |it: &&Arc<Member>| {
                it.is_live() && it.instance.seq > after && (sees_everything || it.cluster.tenant == caller.tenant)
            };
            let mut residents = Vec::from_iter(clusters.residents(host).filter(is_listed));
            residents.sort_by_key(|member| member.instance.seq);
            Box::new(residents.into_iter())
        }
        (None, true) => Box::new(clusters.members_after(after).filter(|member| member.is_live())),
        (None, false) => Box::new(clusters.live_members_after(caller.tenant, after)),
    };
    page.list(members.take(most).map(|it| (it.instance.seq, views::instance(&control, it))).collect()).map(Json)
}
