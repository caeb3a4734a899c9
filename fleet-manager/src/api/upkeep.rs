//! What a tenant may have done to a cluster's engines.

use axum::Json;
use axum::http::StatusCode;
use tidepool_model::api::Cluster;

use super::auth::Caller;
use super::backups::NoFields;
use super::clusters::{find_live, save};
use super::problem::ApiError;
use super::request::{Body, Named};
use super::{Answer, Shared, cluster_rules, promotions};

/// Give a cluster a new password
///
/// Only this answer has it. Open sessions go on, and `pending_changes` names `password` until the writer has it.
#[utoipa::path(post, path = "/v1/clusters/{name}/rotate-password", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = OK, description = "The cluster, with its new credentials", body = Cluster)))]
pub async fn rotate_password(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    _: Body<NoFields>,
) -> Answer<Cluster> {
    let mut db = manager.store.write().await?;
    let mut cluster = find_live(&mut db, caller, &name).await?;
    let (account, credentials) = cluster_rules::new_account(cluster.engine);
    (cluster.account, cluster.password_revision) = (account, cluster.next_revision());
    let Json(answer) = save(&manager, db, &mut cluster, "password_rotated", "It has a new password.").await?;
    Ok(Json(Cluster { credentials: Some(credentials), ..answer }))
}

/// Restart a cluster's engines
///
/// This breaks open connections, and brings in the settings that follow `max_acu` only at a start.
#[utoipa::path(post, path = "/v1/clusters/{name}/restart", tag = "clusters",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = ACCEPTED, description = "The cluster", body = Cluster)))]
pub async fn restart_cluster(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    _: Body<NoFields>,
) -> Result<(StatusCode, Json<Cluster>), ApiError> {
    let mut db = manager.store.write().await?;
    let mut cluster = find_live(&mut db, caller, &name).await?;
    promotions::check_none_under_way(&mut db, &cluster).await?;
    cluster.restart_revision = cluster.next_revision();
    Ok((StatusCode::ACCEPTED, save(&manager, db, &mut cluster, "restart_requested", "A restart was asked for.").await?))
}
