//! What happened, and what it cost.

use axum::Json;
use serde::Deserialize;
use tidepool_model::Timestamp;
use tidepool_model::api::{Event, List, Usage};
use tidepool_platform::now;
use utoipa::IntoParams;

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Named, Page, Params};
use super::{Answer, Shared, clusters};
use crate::metering;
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

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// The default is the cluster's creation.
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Timestamp>,
    /// The default is now.
    #[param(value_type = Option<String>, format = DateTime)]
    to: Option<Timestamp>,
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
}

/// Show a cluster's capacity over time, and its ACU-hours
///
/// A deleted cluster's usage is read by its id.
#[utoipa::path(get, path = "/v1/clusters/{name}/usage", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id"), UsageQuery),
    responses((status = OK, description = "The totals, and a page of spans", body = Usage)))]
pub async fn get_usage(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    Params(query): Params<UsageQuery>,
) -> Answer<Usage> {
    let window = Page { cursor: query.cursor, limit: query.limit }.window()?;
    let cluster = clusters::find_ever(&manager, &caller, &name).await?;
    manager.all_stored().await?;
    let mut db = manager.replica.store.snapshot().await?;
    let to = query.to.unwrap_or_else(|| now().max(query.from.unwrap_or_default()));
    let from = query.from.unwrap_or(cluster.created_at.min(to));
    if from > to {
        return Err(ApiError::invalid(format!("from ({from}) must not be after to ({to})")));
    }
    Ok(Json(metering::usage(&mut db, &cluster.id, (from, to), window).await?))
}
