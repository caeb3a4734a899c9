use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tidepool_model::api::{ChangeCluster, Cluster, CreateCluster, List, RestoreCluster};
use tidepool_model::{ClusterId, check_name};
use utoipa::IntoParams;

use super::auth::Caller;
use super::idempotent::Attempt;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, backups, cluster_rules, creation, readers, views};
use crate::control::{Control, routes};
use crate::manager::Manager;
use crate::state::State;
use crate::store::clusters::{self, Lifecycle};
use crate::store::events::About;
use crate::store::load::{self, Purged};

/// How long an answer waits for the gateways to open a new port, so that a client can connect at once.
const PORT_DEADLINE: Duration = Duration::from_secs(2);

fn as_id(name: &str) -> Option<ClusterId> {
    name.parse().ok().filter(|_| check_name(name).is_err())
}

/// A live one by its name, or any that has its volumes by its id. Another tenant's is as if it did not exist.
fn find<'a>(state: &'a State, caller: &Caller, name: &str) -> Option<&'a Arc<clusters::Cluster>> {
    let found = as_id(name).map_or_else(|| state.clusters.named(caller.tenant, name), |id| state.clusters.get(&id));
    found.filter(|cluster| cluster.tenant == caller.tenant && cluster.lifecycle < Lifecycle::Purging)
}

fn no_such_cluster(name: &str) -> ApiError {
    ApiError::not_found(format!("there is no cluster {name:?}"))
}

async fn find_purged(manager: &Manager, caller: &Caller, name: &str) -> Result<Option<Purged>, ApiError> {
    let Some(id) = as_id(name) else { return Ok(None) };
    Ok(load::purged(&mut *manager.read().await?, caller.tenant, &id).await?)
}

/// Also one of which only the history is left.
pub(super) async fn find_ever(
    manager: &Manager,
    caller: &Caller,
    name: &str,
) -> Result<Arc<clusters::Cluster>, ApiError> {
    let found = find(&manager.control().state, caller, name).cloned();
    match found {
        Some(cluster) => Ok(cluster),
        None => find_purged(manager, caller, name)
            .await?
            .map(|it| Arc::new(it.cluster))
            .ok_or_else(|| no_such_cluster(name)),
    }
}

pub(super) fn find_live(state: &State, caller: &Caller, name: &str) -> Result<clusters::Cluster, ApiError> {
    match find(state, caller, name).ok_or_else(|| no_such_cluster(name))? {
        cluster if cluster.is_live() => Ok(clusters::Cluster::clone(cluster)),
        cluster => Err(ApiError::conflict("cluster_deleted", format!("the cluster {} is deleted", cluster.id))),
    }
}

/// Changes a cluster, and answers with it. `change` gives it as it is to be, with the kind and the message of its event.
pub(super) async fn save(
    manager: &Manager,
    caller: &Caller,
    change: impl FnOnce(&mut Control) -> Result<(clusters::Cluster, &'static str, String), ApiError>,
) -> Answer<Cluster> {
    let saving = caller.change(manager, |control| {
        let (mut cluster, kind, message) = change(control)?;
        let ports = |it: &clusters::Cluster| if it.is_live() { it.open_ports().count() } else { 0 };
        let has_more_ports =
            control.state.clusters.get(&cluster.id).is_some_and(|before| ports(&cluster) > ports(before));
        control.state.put_cluster(&mut cluster);
        control.state.event(About::Cluster(&cluster, None), kind, &message);
        Ok((views::cluster(control, &cluster), has_more_ports.then_some(cluster)))
    });
    let (answer, opened) = saving.await?;
    if let Some(cluster) = opened {
        wait_for_ports(manager, &cluster).await;
    }
    views::with_authority(manager, answer).await
}

async fn wait_for_ports(manager: &Manager, cluster: &clusters::Cluster) {
    let mut reports = manager.gateway_reports.listen(&cluster.gateway_group);
    let all_have = || {
        let control = manager.control();
        routes::reports(&control, &cluster.gateway_group).all(|report| routes::has_ports(&control, report, cluster))
    };
    tokio::time::timeout(PORT_DEADLINE, async { while !all_have() && reports.changed().await.is_ok() {} }).await.ok();
}

/// Create a cluster
///
/// Only this answer has the credentials. The endpoint takes connections at once, and holds them until the engine runs.
#[utoipa::path(post, path = "/v1/clusters", tag = "clusters", request_body = CreateCluster,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat within 24 hours gets the same answer")),
    responses((status = CREATED, description = "The cluster, with its credentials", body = Cluster),
        (status = NOT_FOUND, description = "There is no such backup")))]
pub async fn create_cluster(
    manager: Shared,
    caller: Caller,
    headers: HeaderMap,
    Body(mut request): Body<CreateCluster>,
) -> Result<(StatusCode, Json<Cluster>), ApiError> {
    let attempt = Attempt::begin(&manager, &caller, &headers, &request).await?;
    if let Some(answer) = attempt.earlier_answer().await? {
        return Ok((StatusCode::CREATED, Json(answer)));
    }
    // A backup is deleted only in a transaction, so it cannot be while this one is open.
    let mut guard = if request.backup.is_some() { Some(manager.write().await?) } else { None };
    if let Some(db) = &mut guard {
        backups::source(&manager, db, &caller, &mut request).await?;
    }
    let draft = creation::prepare(&manager, caller.tenant, request)?;
    let creating = caller.change(&manager, |control| {
        let (cluster, answer) = creation::complete(&manager, control, draft)?;
        attempt.keep(&mut control.state, &answer);
        drop(guard);
        Ok((cluster, answer))
    });
    let (cluster, answer) = creating.await?;
    drop(attempt);
    wait_for_ports(&manager, &cluster).await;
    Ok((StatusCode::CREATED, Json(answer)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ClusterQuery {
    /// List the deleted clusters that can still be restored, instead of the live ones.
    deleted: Option<bool>,
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
}

/// List your clusters, oldest first
#[utoipa::path(get, path = "/v1/clusters", tag = "clusters", params(ClusterQuery),
    responses((status = OK, description = "A page", body = List<Cluster>)))]
pub async fn list_clusters(
    manager: Shared,
    caller: Caller,
    Params(query): Params<ClusterQuery>,
) -> Answer<List<Cluster>> {
    let page = Page { cursor: query.cursor, limit: query.limit };
    let lifecycle = if query.deleted == Some(true) { Lifecycle::Deleted } else { Lifecycle::Live };
    let (after, most) = page.stretch()?;
    let rows = {
        let control = manager.control();
        let clusters = control.state.clusters.of_tenant(caller.tenant, lifecycle, after).take(most);
        clusters.map(|cluster| (cluster.seq, views::cluster(&control, cluster))).collect()
    };
    let mut list = page.list(rows)?;
    views::fill_in_authorities(&manager, &mut list.items).await?;
    Ok(Json(list))
}

/// Show a cluster
#[utoipa::path(get, path = "/v1/clusters/{name}", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = OK, description = "The cluster", body = Cluster)))]
pub async fn get_cluster(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Cluster> {
    let found = {
        let control = manager.control();
        find(&control.state, &caller, &name).map(|cluster| views::cluster(&control, cluster))
    };
    let answer = match found {
        Some(answer) => answer,
        None => {
            let purged = find_purged(&manager, &caller, &name).await?.ok_or_else(|| no_such_cluster(&name))?;
            views::purged(&manager.control(), purged)
        }
    };
    views::with_authority(&manager, answer).await
}

/// Change a cluster
///
/// The fields are merged with the stored ones, and the result is checked. A refused request changes nothing.
#[utoipa::path(patch, path = "/v1/clusters/{name}", tag = "clusters", request_body = ChangeCluster,
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = OK, description = "The cluster", body = Cluster)))]
pub async fn change_cluster(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    Body(change): Body<ChangeCluster>,
) -> Answer<Cluster> {
    let changed = |control: &mut Control| {
        let before = find_live(&control.state, &caller, &name)?;
        let mut cluster = before.clone();
        cluster_rules::apply(&manager.settings, &mut cluster, &change)?;
        if change.backup_interval_seconds.flatten().is_some() {
            backups::check_store(&manager)?;
        }
        cluster_rules::check_quota(&control.state, caller.tenant, cluster.maximums() - before.maximums())?;
        let message = format!("Changed: {}", serde_json::to_string(&change).map_err(ApiError::internal)?);
        readers::bring_in_line(control, &mut cluster)?;
        if cluster.range.max != before.range.max {
            control.state.set_maximum(&cluster);
        }
        Ok((cluster, "cluster_changed", message))
    };
    save(&manager, &caller, changed).await
}

/// Delete a cluster
///
/// Its volumes are kept until `restorable_until`. Its name is free at once.
#[utoipa::path(delete, path = "/v1/clusters/{name}", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = OK, description = "The deleted cluster", body = Cluster)))]
pub async fn delete_cluster(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Cluster> {
    let deleted = |control: &mut Control| {
        let mut cluster = find_live(&control.state, &caller, &name)?;
        if cluster.deletion_protection {
            return Err(ApiError::conflict("deletion_protected", "deletion_protection is on; set it to false first"));
        }
        let purge_after = control.now() + *manager.settings.retention.deleted_volumes;
        (cluster.lifecycle, cluster.purge_after) = (Lifecycle::Deleted, Some(purge_after));
        control.state.set_maximum(&cluster);
        Ok((cluster, "cluster_deleted", format!("Deleted. It can be restored until {purge_after}.")))
    };
    save(&manager, &caller, deleted).await
}

/// Restore a deleted cluster
///
/// It comes back with the same id, data, endpoint and credentials.
#[utoipa::path(post, path = "/v1/clusters/{name}/restore", tag = "clusters", request_body = RestoreCluster,
    params(("name" = String, Path, description = "Its id, since a deleted cluster has given up its name")),
    responses((status = OK, description = "The cluster", body = Cluster),
        (status = GONE, description = "Its volume is no longer kept")))]
pub async fn restore_cluster(
    manager: Shared,
    caller: Caller,
    Named(id): Named,
    Body(request): Body<RestoreCluster>,
) -> Answer<Cluster> {
    let is_kept = find(&manager.control().state, &caller, &id).is_some();
    if !is_kept && find_purged(&manager, &caller, &id).await?.is_none() {
        return Err(ApiError::not_found(format!(
            "there is no cluster with the id {id:?}; restoring goes by id, not by name"
        )));
    }
    let restored = |Control { state, .. }: &mut Control| {
        let gone =
            || ApiError::new(StatusCode::GONE, "volume_gone", "its volume was kept for a set time, which is over");
        let mut cluster = clusters::Cluster::clone(find(state, &caller, &id).ok_or_else(gone)?);
        if cluster.is_live() {
            return Err(ApiError::conflict("not_deleted", format!("{} is not deleted", cluster.name)));
        }
        cluster.name = request.name.unwrap_or(cluster.name);
        cluster_rules::check_name_is_free(state, caller.tenant, &cluster.name)?;
        cluster_rules::check_quota(state, caller.tenant, cluster.maximums())?;
        (cluster.lifecycle, cluster.purge_after) = (Lifecycle::Live, None);
        state.set_maximum(&cluster);
        let message = format!("Restored as {}.", cluster.name);
        Ok((cluster, "cluster_restored", message))
    };
    save(&manager, &caller, restored).await
}
