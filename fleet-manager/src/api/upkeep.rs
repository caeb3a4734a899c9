//! What a tenant may have done to a cluster's engines.

use axum::Json;
use axum::http::StatusCode;
use tidepool_model::api::Cluster;

use super::auth::Caller;
use super::clusters::{find_live, save};
use super::problem::ApiError;
use super::request::{Body, Named, NoFields};
use super::{Answer, Shared, cluster_rules, promotions};
use crate::control::Control;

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
    let found = find_live(&manager.control().state, &caller, &name)?;
    let (account, credentials) = cluster_rules::new_account(found.engine);
    let rotated = |control: &mut Control| {
        let mut cluster = find_live(&control.state, &caller, found.id.as_str())?;
        (cluster.account, cluster.password_revision) = (account, cluster.next_revision());
        Ok((cluster, "password_rotated", "It has a new password.".to_owned()))
    };
    let Json(answer) = save(&manager, &caller, rotated).await?;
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
    let restarted = |control: &mut Control| {
        let mut cluster = find_live(&control.state, &caller, &name)?;
        promotions::check_none_under_way(&control.state, &cluster)?;
        cluster.restart_revision = cluster.next_revision();
        Ok((cluster, "restart_requested", "A restart was asked for.".to_owned()))
    };
    Ok((StatusCode::ACCEPTED, save(&manager, &caller, restarted).await?))
}
