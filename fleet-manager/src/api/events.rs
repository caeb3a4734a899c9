//! What happened.

use axum::Json;
use tidepool_model::api::{Event, List};

use super::auth::Caller;
use super::request::{Named, Page, Params};
use super::{Answer, Shared, clusters};
use crate::store::Db;
use crate::store::events::{self, Scope};

async fn page_of(db: &mut Db, scope: Scope<'_>, page: &Page) -> Answer<List<Event>> {
    let events = events::list(db, scope, page.lookahead()?).await?;
    page.list(events.into_iter().map(|event| (event.id, event)).collect()).map(Json)
}

/// List events, newest first
///
/// A tenant sees its own, and an operator or a planner everything.
#[utoipa::path(get, path = "/v1/events", tag = "fleet", params(Page),
    responses((status = OK, description = "A page", body = List<Event>)))]
pub async fn list_events(manager: Shared, caller: Caller, Params(page): Params<Page>) -> Answer<List<Event>> {
    let scope = if caller.sees_everything() { Scope::Everything } else { Scope::Tenant(caller.tenant) };
    page_of(&mut *manager.read().await?, scope, &page).await
}

/// List a cluster's events, newest first
#[utoipa::path(get, path = "/v1/clusters/{name}/events", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id"), Page),
    responses((status = OK, description = "A page", body = List<Event>)))]
pub async fn list_cluster_events(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    Params(page): Params<Page>,
) -> Answer<List<Event>> {
    let cluster = clusters::find_ever(&manager, &caller, &name).await?;
    page_of(&mut *manager.read().await?, Scope::Cluster(&cluster.id), &page).await
}
