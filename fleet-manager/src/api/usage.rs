//! What a cluster has used and needed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use sqlx::{Any, Transaction};
use tidepool_model::api::{ClusterHistory, Suggestion, Usage};
use tidepool_model::{InstanceId, Timestamp};
use tidepool_platform::now;
use tokio::sync::MutexGuard;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Named, Page, Params};
use super::{Answer, Shared, clusters};
use crate::control::demand::Sample;
use crate::history::{self, Steps, suggestion};
use crate::manager::Manager;
use crate::metering::{Meter, Period};
use crate::state::Member;
use crate::store::clusters::Cluster;
use crate::store::{Window, events};

const LONGEST_WAIT: Duration = Duration::from_secs(10);
const MOST_ROWS: i64 = 500_000;
const CHART_STEPS: u64 = 300;
/// A minute each, for two weeks.
const SUGGESTION_STEPS: u64 = 20_160;

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Csv,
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
    /// `csv` has every span of the period, up to 500,000, whatever the page.
    #[serde(default)]
    #[param(inline)]
    format: Format,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// The default is the cluster's creation.
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Timestamp>,
    /// The default is now.
    #[param(value_type = Option<String>, format = DateTime)]
    to: Option<Timestamp>,
}

fn period(cluster: &Cluster, from: Option<Timestamp>, to: Option<Timestamp>) -> Result<Period, ApiError> {
    let to = to.unwrap_or_else(|| now().max(from.unwrap_or_default()));
    match from.unwrap_or(cluster.created_at.min(to)) {
        from if from > to => Err(ApiError::invalid(format!("from ({from}) must not be after to ({to})"))),
        from => Ok((from, to)),
    }
}

/// All that is known of one cluster's past, at one moment.
struct Records<'a> {
    db: Transaction<'static, Any>,
    meter: Meter,
    unstored: BTreeMap<InstanceId, Sample>,
    /// A long past takes a while to read, so a tenant gets only one of the store's connections for that.
    _turn: MutexGuard<'a, ()>,
}

impl<'a> Records<'a> {
    async fn of(manager: &'a Manager, cluster: &Cluster) -> Result<Self, ApiError> {
        let busy = |_| {
            let detail = "a tenant's usage and history are read one request at a time, and too many are waiting";
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail)
        };
        let key = format!("the records of {}", cluster.tenant);
        let _turn = timeout(LONGEST_WAIT, manager.limits.turn_for(&key)).await.map_err(busy)?;
        // A purged cluster has no members in memory.
        let (mut members, mut unstored) = (BTreeSet::from([cluster.writer.clone()]), BTreeMap::new());
        {
            let control = manager.control();
            for Member { instance, .. } in control.state.clusters.members_of(&cluster.id).map(|it| &**it) {
                unstored.extend(control.sampler.latest_step(&instance.id).map(|sample| (instance.id.clone(), sample)));
                members.extend((!instance.is_retired()).then(|| instance.id.clone()));
            }
        }
        manager.all_stored().await?;
        let mut db = manager.replica.store.snapshot().await?;
        let meter = Meter::read(&mut db, &cluster.id, &members, now()).await?;
        Ok(Self { db, meter, unstored, _turn })
    }
}

/// Show a cluster's capacity over time, its ACU-hours and their cost
///
/// A deleted cluster's usage is read by its id.
#[utoipa::path(get, path = "/v1/clusters/{name}/usage", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id"), UsageQuery),
    responses((status = OK, description = "The totals, and a page of spans",
        content((Usage = "application/json"), (String = "text/csv")))))]
pub async fn get_usage(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    Params(query): Params<UsageQuery>,
) -> Result<Response, ApiError> {
    let page = Page { cursor: query.cursor, limit: query.limit }.window()?;
    let cluster = clusters::find_ever(&manager, &caller, &name).await?;
    let period = period(&cluster, query.from, query.to)?;
    let Records { mut db, meter, _turn, .. } = Records::of(&manager, &cluster).await?;
    let mut usage = async |window| meter.usage(&mut db, period, window, &manager.settings.billing).await;
    match query.format {
        Format::Json => Ok(Json(usage(page).await?).into_response()),
        Format::Csv => match usage(Window { after: None, limit: MOST_ROWS }).await? {
            Usage { next: Some(_), .. } => {
                Err(ApiError::invalid(format!("from and to must be nearer: the period has over {MOST_ROWS} spans")))
            }
            usage => {
                let sheet = tokio::task::spawn_blocking(move || sheet(&cluster.name, &usage)).await;
                let sheet = sheet.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
                Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], sheet).into_response())
            }
        },
    }
}

/// No cell can be taken for a formula: names, ids and currencies begin with a letter.
fn sheet(name: &str, usage: &Usage) -> csv::Result<Vec<u8>> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    let header = "cluster cluster_id instance from to seconds capacity_acu acu_hours cost currency";
    sheet.write_record(header.split(' '))?;
    for span in &usage.items {
        let (seconds, acu) = (span.to.since(span.from).as_secs_f64(), span.capacity_acu.as_f64());
        let hours = seconds * acu / 3600.0;
        let [hours, cost] = [hours, hours * usage.acu_hour_price].map(|figure| format!("{figure:.9}"));
        let (ids, currency) = ((name, &usage.cluster, &span.instance), &usage.currency);
        sheet.serialize((ids, span.from, span.to, seconds, acu, hours, cost, currency))?;
    }
    Ok(sheet.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// Show a cluster's demand, capacity and reservation, in about 300 steps
#[utoipa::path(get, path = "/v1/clusters/{name}/history", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id"), HistoryQuery),
    responses((status = OK, description = "Its history", body = ClusterHistory)))]
pub async fn get_history(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    Params(query): Params<HistoryQuery>,
) -> Answer<ClusterHistory> {
    let cluster = clusters::find_ever(&manager, &caller, &name).await?;
    let period @ (from, to) = period(&cluster, query.from, query.to)?;
    // Only the cluster's own time is divided, so that a young one has fine steps.
    let steps = Steps::over((from.max(cluster.created_at), to.min(now())), CHART_STEPS);
    let Records { mut db, meter, unstored, _turn } = Records::of(&manager, &cluster).await?;
    let instances = history::read(&mut db, &meter, steps, &unstored).await?;
    let marks = events::marks(&mut db, &cluster.id, period).await?;
    Ok(Json(ClusterHistory { from, to, step_seconds: steps.length.as_secs(), instances, marks }))
}

/// Suggest a range for a cluster, from its recent demand
#[utoipa::path(get, path = "/v1/clusters/{name}/suggestion", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = OK, description = "The range, and why", body = Suggestion)))]
pub async fn get_suggestion(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Suggestion> {
    let (cluster, now) = (clusters::find_ever(&manager, &caller, &name).await?, now());
    let steps = Steps::over((cluster.created_at.max(now - *manager.settings.retention.demand), now), SUGGESTION_STEPS);
    let Records { mut db, meter, unstored, _turn } = Records::of(&manager, &cluster).await?;
    let instances = history::read(&mut db, &meter, steps, &unstored).await?;
    let mut suggestion = suggestion::suggest(&instances, steps.length, cluster.range);
    let largest = manager.control().state.hosts.iter().map(|host| host.facts.size).max();
    if let Some(size) = largest.filter(|size| *size < suggestion.max_acu) {
        suggestion.why_this_maximum += &format!(" No host holds more than {size} ACU, so it cannot grow past that.");
    }
    Ok(Json(suggestion))
}
