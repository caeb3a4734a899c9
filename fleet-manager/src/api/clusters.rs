use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tidepool_model::api::{ChangeCluster, Cluster, CreateCluster, List, RestoreCluster};
use tidepool_platform::now;
use utoipa::IntoParams;

use super::auth::Caller;
use super::idempotent::Attempt;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, backups, cluster_rules, readers, views};
use crate::manager::Manager;
use crate::reconcile::membership::DEFAULT_TIER;
use crate::store::clusters::{self, Lifecycle};
use crate::store::events::{self, About};
use crate::store::{Db, Writing, hosts, instances, usage};
use crate::{certificates, endpoints};

/// How long an answer waits for the gateway to open a new port, so that a client can connect at once.
const PORT_DEADLINE: Duration = Duration::from_secs(2);

/// Another tenant's cluster is not found, exactly as if it did not exist.
pub(super) async fn find(db: &mut Db, caller: Caller, name: &str) -> Result<clusters::Cluster, ApiError> {
    let found = clusters::find(db, caller.tenant, name).await?;
    found.ok_or_else(|| ApiError::not_found(format!("there is no cluster {name:?}")))
}

pub(super) async fn find_live(db: &mut Db, caller: Caller, name: &str) -> Result<clusters::Cluster, ApiError> {
    match find(db, caller, name).await? {
        cluster if cluster.is_live() => Ok(cluster),
        cluster => Err(ApiError::conflict("cluster_deleted", format!("the cluster {} is deleted", cluster.id))),
    }
}

/// Stores a changed cluster with its event, and answers with it.
pub(super) async fn save(
    manager: &Manager,
    mut db: Writing<'_>,
    cluster: &mut clusters::Cluster,
    kind: &str,
    message: &str,
) -> Answer<Cluster> {
    clusters::update(&mut db, cluster).await?;
    events::record(&mut db, now(), About::Cluster(cluster, None), kind, message).await?;
    let answer = views::cluster(manager, &mut db, cluster).await?;
    manager.commit(db).await?;
    Ok(Json(answer))
}

async fn wait_for_port(manager: &Manager, cluster: &clusters::Cluster) {
    let settled = || {
        let observed = manager.observed();
        let gateway = observed.gateway(&cluster.gateway_group);
        gateway.is_none_or(|gateway| cluster.open_ports().all(|port| gateway.listening.contains(&port)))
    };
    manager.wait_for_reports(PORT_DEADLINE, settled).await;
}

/// Create a cluster
///
/// Only this answer has the credentials. The endpoint takes connections at once, and holds them until the engine runs.
#[utoipa::path(post, path = "/v1/clusters", tag = "clusters", request_body = CreateCluster,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat within 24 hours gets the same answer")),
    responses((status = CREATED, description = "The cluster, with its credentials", body = Cluster)))]
pub async fn create_cluster(
    manager: Shared,
    caller: Caller,
    headers: HeaderMap,
    Body(mut request): Body<CreateCluster>,
) -> Result<(StatusCode, Json<Cluster>), ApiError> {
    let attempt = Attempt::new(caller, &headers, &request)?;
    let mut db = manager.store.write().await?;
    if let Some(answer) = attempt.earlier_answer(&manager, &mut db).await? {
        return Ok((StatusCode::CREATED, Json(answer)));
    }
    backups::source(&manager, &mut db, caller, &mut request).await?;
    let hosts = hosts::all(&mut db).await?;
    let (mut cluster, credentials) = cluster_rules::draft(&manager.settings, &hosts, caller.tenant, request)?;
    if cluster.backup_interval_seconds.is_some() {
        backups::check_store(&manager)?;
    }
    cluster_rules::check_name_is_free(&mut db, caller.tenant, &cluster.name).await?;
    cluster_rules::check_quota(&mut db, caller.tenant, cluster_rules::maximums(&cluster)).await?;
    let no_port = "every gateway group is out of ports; an operator can add one under `endpoints`";
    let allocated = endpoints::allocate(&mut db, &manager.settings, if cluster.readers == 0 { 1 } else { 2 }).await?;
    let (group, ports) = allocated.ok_or_else(|| ApiError::conflict("no_free_port", no_port))?;
    (cluster.gateway_group, cluster.port, cluster.reader_port) = (group, ports[0], ports.get(1).copied());

    clusters::insert(&mut db, &mut cluster).await?;
    certificates::create(&mut db, &manager.sealer, &manager.settings, &cluster).await?;
    instances::insert(&mut db, &cluster.writer, &cluster.id, DEFAULT_TIER).await?;
    usage::set_maximum(&mut db, &cluster.id, cluster.created_at, cluster.range.max).await?;
    let origin = cluster.restored_from.as_ref().map(|id| format!(", from the backup {id}")).unwrap_or_default();
    let message = format!("Created with {} to {} ACU{origin}.", cluster.range.min, cluster.range.max);
    events::record(&mut db, cluster.created_at, About::Cluster(&cluster, None), "cluster_created", &message).await?;
    readers::bring_in_line(&manager, &mut db, &mut cluster).await?;
    let answer = Cluster { credentials: Some(credentials), ..views::cluster(&manager, &mut db, &cluster).await? };
    attempt.keep(&manager, &mut db, &answer).await?;
    manager.commit(db).await?;
    wait_for_port(&manager, &cluster).await;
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
    let mut db = manager.store.snapshot().await?;
    let mut rows = Vec::new();
    for cluster in clusters::list(&mut db, caller.tenant, lifecycle, page.lookahead()?).await? {
        rows.push((cluster.seq, views::cluster(&manager, &mut db, &cluster).await?));
    }
    page.list(rows).map(Json)
}

/// Show a cluster
#[utoipa::path(get, path = "/v1/clusters/{name}", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = OK, description = "The cluster", body = Cluster)))]
pub async fn get_cluster(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Cluster> {
    let mut db = manager.store.snapshot().await?;
    let cluster = find(&mut db, caller, &name).await?;
    Ok(Json(views::cluster(&manager, &mut db, &cluster).await?))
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
    let mut db = manager.store.write().await?;
    let mut cluster = find_live(&mut db, caller, &name).await?;
    let before = cluster.clone();
    cluster_rules::apply(&manager.settings, &mut cluster, &change)?;
    if change.backup_interval_seconds.flatten().is_some() {
        backups::check_store(&manager)?;
    }
    let more = cluster_rules::maximums(&cluster) - cluster_rules::maximums(&before);
    cluster_rules::check_quota(&mut db, caller.tenant, more).await?;
    readers::bring_in_line(&manager, &mut db, &mut cluster).await?;
    if cluster.range.max != before.range.max {
        usage::set_maximum(&mut db, &cluster.id, now(), cluster.range.max).await?;
    }
    let message = format!("Changed: {}", serde_json::to_string(&change).map_err(ApiError::internal)?);
    let answer = save(&manager, db, &mut cluster, "cluster_changed", &message).await?;
    if cluster.readers > before.readers {
        wait_for_port(&manager, &cluster).await;
    }
    Ok(answer)
}

/// Delete a cluster
///
/// Its volumes are kept until `restorable_until`. Its name is free at once.
#[utoipa::path(delete, path = "/v1/clusters/{name}", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = OK, description = "The deleted cluster", body = Cluster)))]
pub async fn delete_cluster(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Cluster> {
    let mut db = manager.store.write().await?;
    let mut cluster = find_live(&mut db, caller, &name).await?;
    if cluster.deletion_protection {
        return Err(ApiError::conflict("deletion_protected", "deletion_protection is on; set it to false first"));
    }
    let purge_after = now() + *manager.settings.retention.deleted_volumes;
    (cluster.lifecycle, cluster.purge_after) = (Lifecycle::Deleted, Some(purge_after));
    save(&manager, db, &mut cluster, "cluster_deleted", &format!("Deleted. It can be restored until {purge_after}."))
        .await
}

/// Restore a deleted cluster
///
/// It comes back with the same id, data, endpoint and credentials.
#[utoipa::path(post, path = "/v1/clusters/{name}/restore", tag = "clusters", request_body = RestoreCluster,
    params(("name" = String, Path, description = "Its id, since a deleted cluster has given up its name")),
    responses((status = OK, description = "The cluster", body = Cluster)))]
pub async fn restore_cluster(
    manager: Shared,
    caller: Caller,
    Named(id): Named,
    Body(request): Body<RestoreCluster>,
) -> Answer<Cluster> {
    let mut db = manager.store.write().await?;
    let mut cluster = clusters::find(&mut db, caller.tenant, &id).await?.ok_or_else(|| {
        ApiError::not_found(format!("there is no cluster with the id {id:?}; restoring goes by id, not by name"))
    })?;
    match cluster.lifecycle {
        Lifecycle::Deleted => {}
        Lifecycle::Live => return Err(ApiError::conflict("not_deleted", format!("{} is not deleted", cluster.name))),
        Lifecycle::Purging | Lifecycle::Purged => {
            return Err(ApiError::new(
                StatusCode::GONE,
                "volume_gone",
                "its volume was kept for a set time, which is over",
            ));
        }
    }
    cluster.name = request.name.unwrap_or(cluster.name);
    cluster_rules::check_name_is_free(&mut db, caller.tenant, &cluster.name).await?;
    cluster_rules::check_quota(&mut db, caller.tenant, cluster_rules::maximums(&cluster)).await?;
    (cluster.lifecycle, cluster.purge_after) = (Lifecycle::Live, None);
    let message = format!("Restored as {}.", cluster.name);
    let answer = save(&manager, db, &mut cluster, "cluster_restored", &message).await?;
    wait_for_port(&manager, &cluster).await;
    Ok(answer)
}
