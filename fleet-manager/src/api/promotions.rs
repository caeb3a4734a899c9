use axum::Json;
use axum::http::StatusCode;
use tidepool_model::api::{PromoteInstance, Promotion, Switchover};

use super::auth::{Caller, Operator};
use super::problem::ApiError;
use super::request::{Body, Named};
use super::{Shared, clusters, instances};
use crate::control::Control;
use crate::reconcile::promotion::{self, Occasion};
use crate::replication::{Peer, Peers, fitness};
use crate::state::{Member, State};
use crate::store::clusters::Cluster;

type Accepted = Result<(StatusCode, Json<Promotion>), ApiError>;

pub(super) fn peers(control: &Control, cluster: &Cluster) -> Result<Peers, ApiError> {
    Peers::of(control, &cluster.id).ok_or_else(|| ApiError::internal("a cluster has no writer"))
}

pub(super) fn check_none_under_way(state: &State, cluster: &Cluster) -> Result<(), ApiError> {
    let Some(other) = state.clusters.latest_promotion(&cluster.id).filter(|it| !it.phase.has_ended()) else {
        return Ok(());
    };
    Err(ApiError::conflict("promotion_under_way", format!("{} is being promoted; wait for that to end", other.to)))
}

/// Make a reader the writer
///
/// No acknowledged commit is lost, and the endpoints stay. The writer's sessions end, and it becomes a reader. The
/// cluster's `promotion` shows how far it has got.
#[utoipa::path(post, path = "/v1/clusters/{name}/switchover", tag = "clusters", request_body = Switchover,
    params(("name" = String, Path, description = "Its name, or its id")),
    responses((status = ACCEPTED, description = "It has begun", body = Promotion)))]
pub async fn switch_over(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    Body(request): Body<Switchover>,
) -> Accepted {
    let beginning = caller.change(&manager, |control| {
        let cluster = clusters::find_live(&control.state, &caller, &name)?;
        begin_switchover(control, cluster, &request)
    });
    Ok((StatusCode::ACCEPTED, Json(beginning.await?)))
}

pub fn begin_switchover(
    control: &mut Control,
    mut cluster: Cluster,
    request: &Switchover,
) -> Result<Promotion, ApiError> {
    let peers = peers(control, &cluster)?;
    if let Some(named) = request.instance.as_ref().filter(|id| **id != cluster.writer && peers.reader(id).is_none()) {
        return Err(ApiError::invalid(format!("instance: the cluster has no instance {named}")));
    }
    check_none_under_way(&control.state, &cluster)?;
    if let Some(cause) = fitness::why_unwell(&peers.writer).filter(|_| cluster.readers > 0) {
        let detail = format!("the writer must hand over, and it {cause}; an operator can replace one that is lost");
        return Err(ApiError::conflict("writer_unavailable", detail));
    }
    let successor = fitness::for_switchover(&peers, request.instance.as_ref(), cluster.max_lag());
    let successor = successor.map_err(|causes| ApiError::conflict("no_fit_reader", causes))?;
    Ok(promotion::begin(&mut control.state, &mut cluster, &successor.id, Occasion::Request).describe())
}

/// Promote a reader whose writer is lost
///
/// Commits that it has not received are lost. Without `confirm_loss` the refusal says which those may be.
#[utoipa::path(post, path = "/v1/instances/{id}/promote", tag = "fleet", request_body = PromoteInstance,
    params(("id" = String, Path)),
    responses((status = ACCEPTED, description = "It has begun", body = Promotion)))]
pub async fn promote_instance(
    manager: Shared,
    Operator(caller): Operator,
    Named(id): Named,
    Body(request): Body<PromoteInstance>,
) -> Accepted {
    let beginning = caller.change(&manager, |control| {
        let member = instances::find_live(&control.state, &caller, &id)?;
        begin_forced(control, &member, &request)
    });
    Ok((StatusCode::ACCEPTED, Json(beginning.await?)))
}

pub fn begin_forced(control: &mut Control, member: &Member, request: &PromoteInstance) -> Result<Promotion, ApiError> {
    check_none_under_way(&control.state, &member.cluster)?;
    let (id, peers) = (&member.instance.id, peers(control, &member.cluster)?);
    let unfit = |cause| ApiError::conflict("no_fit_reader", format!("{id} {cause}"));
    let (writer, reader) = (&peers.writer, peers.reader(&member.instance.id));
    let reader = reader.ok_or_else(|| unfit("is the writer already"))?;
    if writer.is_well() {
        let detail = format!("the writer {} is not lost; a switchover replaces it and loses nothing", writer.id);
        return Err(ApiError::conflict("writer_not_lost", detail));
    }
    if let Some(cause) = fitness::why_unwell(reader) {
        return Err(unfit(cause));
    }
    if !request.confirm_loss {
        return Err(ApiError::conflict("loss_not_confirmed", what_may_be_lost(reader, &peers)));
    }
    let home = control.state.clusters.member(&writer.id).filter(|_| !writer.is_moving).and_then(|it| it.home());
    let vouched = request.fenced || home.is_some_and(|home| control.state.hosts.is_fenced(&home.host));
    let is_unheard = home.is_some_and(|home| control.observed.host(&home.host).is_none());
    if (is_unheard || writer.is_moving) && !vouched {
        let (id, cause) = (&writer.id, fitness::why_unwell(writer).unwrap_or_default());
        let detail =
            format!("the writer {id} {cause}, and may still run; make sure that it has stopped, and set fenced");
        return Err(ApiError::conflict("writer_not_fenced", detail));
    }
    let mut cluster = Cluster::clone(&member.cluster);
    Ok(promotion::begin(&mut control.state, &mut cluster, &reader.id, Occasion::Operator { vouched }).describe())
}

fn what_may_be_lost(reader: &Peer, peers: &Peers) -> String {
    let position = |peer: &Peer| peer.condition.as_ref().map(|it| it.progress.position);
    let loss = match reader.condition.as_ref().and_then(|it| it.current_at) {
        Some(time) => format!("commits made after {time} may be lost"),
        None => format!(
            "it is not known when {} was last current, so any commit since it was seeded may be lost",
            reader.id
        ),
    };
    let ahead = peers.readers.iter().filter(|other| position(other) > position(reader)).max_by_key(|it| position(it));
    let advice = ahead.map(|other| format!(", and {} has more of them", other.id)).unwrap_or_default();
    format!("{loss}{advice}; set confirm_loss to go ahead")
}
