use axum::Json;
use tidepool_model::api::{Instance, List};

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Page, Params};
use super::{Answer, Shared, views};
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
