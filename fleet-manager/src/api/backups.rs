use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use tidepool_model::api::{Backup, BackupState, CreateCluster, List};
use tidepool_model::{ClusterId, check_name};
use tidepool_platform::frames::LARGEST_FRAME;
use tidepool_platform::now;
use tidepool_platform::trust::{Name, Peer};
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Body, Named, NoFields, Page, Params};
use super::{Answer, Shared, clusters, internal};
use crate::backups::{NO_STORE, begin, delete, restore};
use crate::manager::{Manager, Writing};
use crate::store::tokens::Part;
use crate::store::{Db, backups};

/// For each cluster, beside its scheduled ones.
const MOST_ASKED_FOR: usize = 100;

type Accepted = Result<(StatusCode, Json<Backup>), ApiError>;

pub(super) fn check_store(manager: &Manager) -> Result<(), ApiError> {
    if manager.backups.has_store() { Ok(()) } else { Err(ApiError::conflict("no_backup_store", NO_STORE)) }
}

/// Another tenant's backup is not found, exactly as if it did not exist.
async fn find(db: &mut Db, caller: &Caller, id: &str) -> Result<backups::Backup, ApiError> {
    let missing = || ApiError::not_found(format!("there is no backup {id:?}"));
    let found = backups::find(db, &id.parse().map_err(|_| missing())?).await?;
    found.filter(|backup| backup.tenant == caller.tenant).ok_or_else(missing)
}

fn not_available(Backup { id, state, error, .. }: &Backup) -> ApiError {
    let state = if *state == BackupState::Deleting { "being deleted" } else { state.as_str() };
    let cause = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    ApiError::conflict("backup_not_available", format!("the backup {id} is {state}{cause}"))
}

async fn accept(manager: &Manager, caller: &Caller, db: Writing<'_>, backup: backups::Backup) -> Accepted {
    caller.asked.record(&mut manager.control().state, &caller.token);
    db.commit().await?;
    manager.backups.attend_to(&backup);
    Ok((StatusCode::ACCEPTED, Json(backup.shown)))
}

/// Checks the backup that a new cluster begins with, which settles the version and any storage limit that was left out.
pub(super) async fn source(
    manager: &Manager,
    db: &mut Db,
    caller: &Caller,
    request: &mut CreateCluster,
) -> Result<(), ApiError> {
    let Some(id) = &request.backup else { return Ok(()) };
    let backup = find(db, caller, id.as_str()).await?;
    let Backup { engine, engine_version, state, .. } = &backup.shown;
    if *state != BackupState::Available {
        return Err(not_available(&backup.shown));
    }
    check_store(manager)?;
    if request.engine != *engine {
        return Err(ApiError::invalid(format!("engine must be {engine}, as in the backup")));
    }
    if request.engine_version.get_or_insert_with(|| engine_version.clone()) != engine_version {
        return Err(ApiError::invalid(format!("engine_version must be {engine_version}, as in the backup")));
    }
    let (data, storage) = (backup.data.unwrap_or_default(), &manager.settings.storage);
    let roomy = data.times(2.0).min(storage.largest_limit).max(storage.default_limit);
    if *request.storage_limit_bytes.get_or_insert(roomy) <= data {
        return Err(ApiError::invalid(format!("storage_limit_bytes must be more than the backup's {data} of data")));
    }
    Ok(())
}

/// Back up a cluster
///
/// The writer serves meanwhile, and is woken if it is paused. The backup is kept until it is deleted.
#[utoipa::path(post, path = "/v1/clusters/{name}/backups", tag = "backups",
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = ACCEPTED, description = "The backup, which is yet to be made", body = Backup)))]
pub async fn create_backup(manager: Shared, caller: Caller, Named(name): Named, _: Body<NoFields>) -> Accepted {
    let mut db = manager.write().await?;
    let cluster = clusters::find_live(&manager.control().state, &caller, &name)?;
    check_store(&manager)?;
    let Some(version) = &cluster.engine_version else {
        return Err(ApiError::conflict("not_placed", "the cluster has not had a host yet, and so has no data"));
    };
    let present = backups::of_cluster(&mut db, &cluster.id).await?;
    if let Some(other) = present.iter().find(|it| it.is_under_way()) {
        return Err(ApiError::conflict(
            "backup_under_way",
            format!("the backup {} is still being made", other.shown.id),
        ));
    }
    if present.iter().filter(|it| !it.shown.scheduled).count() >= MOST_ASKED_FOR {
        let detail = format!("a cluster may have {MOST_ASKED_FOR} backups beside its scheduled ones; delete one first");
        return Err(ApiError::conflict("too_many_backups", detail));
    }
    let backup = begin(&manager, &mut db, &cluster, version, false).await?;
    accept(&manager, &caller, db, backup).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BackupQuery {
    /// Only this cluster's: its name, or its id if it is deleted.
    cluster: Option<String>,
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
}

/// List your backups, newest first
#[utoipa::path(get, path = "/v1/backups", tag = "backups", params(BackupQuery),
    responses((status = OK, description = "A page", body = List<Backup>)))]
pub async fn list_backups(manager: Shared, caller: Caller, Params(query): Params<BackupQuery>) -> Answer<List<Backup>> {
    let page = Page { cursor: query.cursor, limit: query.limit };
    let cluster = match &query.cluster {
        None => None,
        Some(name) => Some(match name.parse::<ClusterId>() {
            // Its backups may be all that is left of it.
            Ok(id) if check_name(name).is_err() => id,
            _ => clusters::find_ever(&manager, &caller, name).await?.id.clone(),
        }),
    };
    let mut db = manager.replica.store.read().await?;
    let rows = backups::list(&mut db, caller.tenant, cluster.as_ref(), page.lookahead()?).await?;
    page.list(rows.into_iter().map(|backup| (backup.seq, backup.shown)).collect()).map(Json)
}

/// Show a backup
#[utoipa::path(get, path = "/v1/backups/{id}", tag = "backups", params(("id" = String, Path)),
    responses((status = OK, description = "The backup", body = Backup)))]
pub async fn get_backup(manager: Shared, caller: Caller, Named(id): Named) -> Answer<Backup> {
    Ok(Json(find(&mut *manager.replica.store.read().await?, &caller, &id).await?.shown))
}

/// Delete a backup
///
/// One that is being made is given up. It is listed as `deleting` until its files are gone.
#[utoipa::path(delete, path = "/v1/backups/{id}", tag = "backups", params(("id" = String, Path)),
    responses((status = ACCEPTED, description = "The backup", body = Backup)))]
pub async fn delete_backup(manager: Shared, caller: Caller, Named(id): Named) -> Accepted {
    let mut db = manager.write().await?;
    let mut backup = find(&mut db, &caller, &id).await?;
    if let Some(cluster) = manager.control().state.clusters.restoring_from(&backup.shown.id) {
        let detail = format!("the cluster {cluster} is being created from it; wait for that, or delete the cluster");
        return Err(ApiError::conflict("backup_in_use", detail));
    }
    if backup.shown.state != BackupState::Deleting {
        delete(&manager, &mut db, &mut backup, "on request").await?;
    }
    accept(&manager, &caller, db, backup).await
}

/// Read a backup from the store, and check it
///
/// It is done when `verified_at` has changed, or there is an `error`.
#[utoipa::path(post, path = "/v1/backups/{id}/verify", tag = "backups", params(("id" = String, Path)),
    responses((status = ACCEPTED, description = "The backup, which is yet to be checked", body = Backup)))]
pub async fn verify_backup(manager: Shared, caller: Caller, Named(id): Named, _: Body<NoFields>) -> Accepted {
    let mut db = manager.write().await?;
    let mut backup = find(&mut db, &caller, &id).await?;
    if !matches!(backup.shown.state, BackupState::Available | BackupState::Damaged) {
        return Err(not_available(&backup.shown));
    }
    (backup.shown.error, backup.due) = (None, Some(now()));
    backups::update(&mut db, &backup).await?;
    accept(&manager, &caller, db, backup).await
}

/// For a gateway of its group, which passes it on to the cluster's writer.
pub(super) async fn send_backup(
    manager: Shared,
    Extension(peer): Extension<Peer>,
    Path(cluster): Path<ClusterId>,
) -> Result<axum::body::Body, ApiError> {
    if !peer.is(Name::AnyGateway) {
        return Err(if peer.is(Name::AnyHost) {
            ApiError::forbidden("only a gateway may")
        } else {
            internal::no_certificate()
        });
    }
    let (writer, gateways) = {
        let state = &manager.control().state;
        (state.clusters.writer_of(&cluster).cloned(), state.gateways.values().cloned().collect::<Vec<_>>())
    };
    let gone = || ApiError::not_found("the cluster waits for no backup, or its backup has been deleted");
    let writer = writer.filter(|writer| writer.is_live() && !writer.instance.has_data).ok_or_else(gone)?;
    let in_group = gateways.into_iter().filter(|gateway| gateway.group == writer.cluster.gateway_group);
    let mut parts = in_group.map(|gateway| Part::Gateway { group: gateway.group, id: gateway.id });
    parts.find_map(|part| internal::vouching_token(&manager, &peer, &part)).ok_or_else(internal::no_certificate)?;
    let id = writer.cluster.restored_from.as_ref().ok_or_else(gone)?;
    let backup = backups::find(&mut *manager.replica.store.read().await?, id).await?.ok_or_else(gone)?;
    if backup.shown.state != BackupState::Available {
        return Err(not_available(&backup.shown));
    }
    check_store(&manager)?;
    let busy = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", "it waits for other restores to end");
    let frames = restore::open(&manager, backup).ok_or_else(busy)?;
    Ok(axum::body::Body::from_stream(ReaderStream::with_capacity(frames, LARGEST_FRAME)))
}
