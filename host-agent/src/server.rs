//! The agent's listener: engines' addresses for gateways, moves from other agents, tasks' logs, and metrics.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Response, Result};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http_body_util::BodyExt;
use tidepool_model::protocol::gateway::{Call, Reach, Service};
use tidepool_model::protocol::host::{InstanceReport, Intent};
use tidepool_model::protocol::peer::{Acceptance, Delivery, Handover, Offer};
use tidepool_model::{InstanceId, Resource};
use tidepool_platform::lock;
use tidepool_platform::part_server::{Gauges, authorize};
use tidepool_platform::trust::{Name, Peer};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::host::{Host, Order, Slot};
use crate::lending;
use crate::peers::{Approach, PIPE};

/// A gateway that gets no address asks again, and perhaps another host.
const ADDRESS_WAIT: Duration = Duration::from_secs(1);
/// A source that sends nothing of a volume for this long is taken to have gone.
const LONGEST_STALL: Duration = Duration::from_secs(30);
const UNEXPECTED: (StatusCode, &str) = (StatusCode::CONFLICT, "it does not expect the instance");

type Shared = State<Arc<Host>>;

pub fn router(host: Arc<Host>, state_dir: &std::path::Path) -> Router {
    let state_dir = state_dir.to_owned();
    let log = async move |Path(run)| {
        tokio::fs::read(lending::log_of(&state_dir, run)).await.map_err(|_| StatusCode::NOT_FOUND)
    };
    let only = |name| from_fn_with_state(name, admit);
    let for_hosts = Router::new()
        .route("/internal/v1/instances/{id}/offer", post(offer))
        .route("/internal/v1/instances/{id}/volume", post(volume))
        .route("/internal/v1/instances/{id}/handover", post(handover))
        .route("/internal/v1/files/{name}", get(file));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics))
        .route("/internal/v1/instances/{id}/address", post(address).layer(only(Name::AnyGateway)))
        .route("/internal/v1/runs/{run}/log", get(log).layer(only(Name::Manager)))
        .merge(for_hosts.route_layer(only(Name::AnyHost)))
        .with_state(host)
}

/// Comes before any of the request is read.
async fn admit(
    State(name): State<Name<'static>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if !peer.is(name) {
        return Err((StatusCode::FORBIDDEN, "this needs the certificate of another part of the fleet\n").into());
    }
    Ok(next.run(request).await)
}

async fn address(State(host): Shared, Path(id): Path<InstanceId>, Json(call): Json<Call>) -> Json<Reach> {
    // Noted before the address is read. A pause withdraws the address before it looks for calls, so one sees the other.
    let status = host.books().slots.get(&id).filter(|slot| slot.order.borrow().assignment.is_some()).map(|slot| {
        call.cause.inspect(|cause| slot.calls.send_modify(|calls| calls.note(*cause)));
        slot.status.clone()
    });
    let Some(mut status) = status else { return Json(Reach::default()) };
    let answered = status.wait_for(|status| answers(&call, &status.reach()));
    tokio::time::timeout(ADDRESS_WAIT, answered).await.ok();
    let mut reach = status.borrow().reach();
    if call.cause.is_some() && reach.service == Service::Paused {
        reach.service = Service::Soon;
    }
    Json(reach)
}

/// Whether the call has no more to wait for.
fn answers(call: &Call, reach: &Reach) -> bool {
    match reach.service {
        _ if call.cause.is_none() => true,
        Service::Writes | Service::Full(_) => true,
        _ if call.awaits_writer => false,
        Service::Reads | Service::Nothing => true,
        Service::Soon | Service::Paused => reach.addresses.is_some(),
    }
}

async fn offer(
    State(host): Shared,
    Path(id): Path<InstanceId>,
    Extension(peer): Extension<Peer>,
    Json(offer): Json<Offer>,
) -> Result<Json<Acceptance>> {
    Destination::for_source(&host, &id, &peer)?.approach(|reply| Approach::Offer(offer, reply)).await
}

async fn volume(
    State(host): Shared,
    Path(id): Path<InstanceId>,
    Query(delivery): Query<Delivery>,
    Extension(peer): Extension<Peer>,
    mut body: Body,
) -> Result<Json<String>> {
    let destination = Destination::for_source(&host, &id, &peer)?;
    let (mut orders, (reader, mut writer)) = (destination.orders.clone(), tokio::io::duplex(PIPE));
    // However it ends, the archive ends there, and its reader finds out whether it is whole.
    let pump = async move {
        let pass_on = async {
            while let Ok(Some(Ok(frame))) = tokio::time::timeout(LONGEST_STALL, body.frame()).await {
                writer.write_all(&frame.into_data().unwrap_or_default()).await?;
            }
            io::Result::Ok(())
        };
        tokio::select! {
            _ = pass_on => {}
            _ = orders.wait_for(|order| !order.awaits(delivery.passage)) => {}
        }
    };
    let archive = Box::new(SyncIoBridge::new(reader));
    tokio::join!(destination.approach(|reply| Approach::Delivery(delivery, archive, reply)), pump).0
}

async fn handover(
    State(host): Shared,
    Path(id): Path<InstanceId>,
    Extension(peer): Extension<Peer>,
    Json(handover): Json<Handover>,
) -> Result<Json<()>> {
    Destination::for_source(&host, &id, &peer)?.approach(|reply| Approach::Handover(handover, reply)).await
}

/// The owner task of an instance that is moving here.
struct Destination {
    approaches: mpsc::Sender<Approach>,
    orders: watch::Receiver<Order>,
}

impl Destination {
    /// Only the host that the instance comes from may reach it.
    fn for_source(host: &Host, id: &InstanceId, peer: &Peer) -> Result<Self, (StatusCode, &'static str)> {
        let reach = |slot: &Slot| Self { approaches: slot.approaches.clone(), orders: slot.order.subscribe() };
        let destination = host.books().slots.get(id).map(reach).ok_or(UNEXPECTED)?;
        let assignment = destination.orders.borrow().assignment.clone().filter(|it| it.intent != Intent::Stop);
        let passage = assignment.and_then(|it| it.passage).filter(|passage| passage.to == host.peers.own_id);
        if !peer.is(Name::Host(&passage.ok_or(UNEXPECTED)?.from)) {
            return Err((StatusCode::FORBIDDEN, "it expects the instance from another host"));
        }
        Ok(destination)
    }

    /// The source's own deadline bounds the wait.
    async fn approach<T>(self, asking: impl FnOnce(oneshot::Sender<io::Result<T>>) -> Approach) -> Result<Json<T>> {
        let (reply, answer) = oneshot::channel();
        self.approaches.send(asking(reply)).await.map_err(|_| UNEXPECTED)?;
        Ok(Json(answer.await.map_err(|_| UNEXPECTED)?.map_err(|error| (StatusCode::CONFLICT, error.to_string()))?))
    }
}

async fn file(State(host): Shared, Path(name): Path<String>) -> Result<Body> {
    let path = host.driver.live().and_then(|live| live.shared_file(&name)).ok_or(StatusCode::NOT_FOUND)?;
    let file = tokio::fs::File::open(path).await.map_err(|_| StatusCode::NOT_FOUND)?;
    Ok(Body::from_stream(ReaderStream::with_capacity(file, 1 << 20)))
}

async fn metrics(State(host): Shared, headers: HeaderMap) -> Result<Response> {
    authorize(&headers, &host.orders.borrow().metrics_tokens)?;
    let harvest = lock(&host.harvest).clone();
    let (books, mut gauges) = (host.books(), Gauges::default());
    for node in harvest.iter().flat_map(|harvest| &harvest.nodes) {
        let number = node.node.to_string();
        let labels = [("node", number.as_str())];
        gauges.add("tidepool_agent_lendable_bytes", "What a NUMA node can lend", &labels, node.lendable_bytes.as_f64());
        gauges.add("tidepool_agent_lent_bytes", "What tasks have of that", &labels, node.lent_bytes.as_f64());
    }
    let (size, reserved) = (books.ledger.size().as_f64(), books.ledger.total_reserved().as_f64());
    let enforced = f64::from(host.facts.unenforced.is_none());
    gauges.add("tidepool_agent_capacity_acu", "What instances may reserve on this host", &[], size);
    gauges.add("tidepool_agent_reserved_acu", "What they have reserved", &[], reserved);
    gauges.add("tidepool_agent_bounds_enforced", "1 if cgroups bound the instances", &[], enforced);
    let backlog = books.journal.backlog() as f64;
    gauges.add("tidepool_agent_journal_backlog", "Entries that the fleet manager has not taken in", &[], backlog);
    let reports = books.slots.values().filter_map(|slot| slot.status.borrow().report.clone());
    reports.for_each(|report| instance_metrics(&mut gauges, report));
    Ok(gauges.into_page())
}

/// Instance managers have no listener of their own; their figures are served here.
fn instance_metrics(gauges: &mut Gauges, report: InstanceReport) {
    let Some(sizing) = report.sizing else { return };
    let instance = ("instance_id", report.instance.as_str());
    let figures = [
        ("tidepool_manager_capacity_acu", "What the engine is bounded at", sizing.capacity.as_f64()),
        ("tidepool_manager_target_acu", "What it is being resized to", sizing.target.as_f64()),
        ("tidepool_manager_acu_utilization", "Use of the busiest resource over capacity", sizing.utilization()),
        ("tidepool_manager_cache_bytes", "The size of the engine's cache", sizing.cache.as_f64()),
        ("tidepool_manager_working_set_bytes", "The part of it that is used again", sizing.working_set.as_f64()),
        ("tidepool_manager_connections", "The tenant's open connections", sizing.connections.into()),
    ];
    let of_guest = report.guest.into_iter().flat_map(|guest| {
        [
            ("tidepool_guest_memory_bytes", "The memory that is plugged in", guest.memory_bytes.as_f64()),
            ("tidepool_guest_resident_bytes", "What the host holds for it", guest.resident_bytes.as_f64()),
            ("tidepool_guest_dirtied_bytes_per_second", "How fast it changes memory", guest.dirtied_bytes.as_f64()),
            ("tidepool_guest_volume_bytes", "What its volume takes on disk", guest.volume_bytes.as_f64()),
        ]
    });
    for (name, help, value) in figures.into_iter().chain(of_guest) {
        gauges.add(name, help, &[instance], value);
    }
    for resource in Resource::ALL {
        let labels = [instance, ("resource", resource.as_str())];
        gauges.add(
            "tidepool_manager_demand_acu",
            "What each decider asks for",
            &labels,
            sizing.demand[resource].as_f64(),
        );
    }
}

#[cfg(test)]
mod tests {
    use tidepool_model::Bytes;
    use tidepool_model::protocol::gateway::{Addresses, Cause};

    use super::*;

    #[test]
    fn a_call_waits_only_for_what_it_has_asked_for() {
        let address = "127.0.0.1:1".parse().unwrap();
        let running = |service| Reach { addresses: Some(Addresses { engine: address, manager: address }), service };
        let down = |service| Reach { addresses: None, service };
        let calls = [(None, false), (Some(Cause::Snapshot), false), (Some(Cause::Client(address)), true)];
        let answered = |reach| calls.map(|(cause, awaits_writer)| answers(&Call { cause, awaits_writer }, &reach));
        assert_eq!([Service::Paused, Service::Soon].map(down).map(answered), [[true, false, false]; 2]);
        assert_eq!(answered(down(Service::Nothing)), [true, true, false]);
        assert_eq!([Service::Soon, Service::Reads].map(running).map(answered), [[true, true, false]; 2]);
        assert_eq!([Service::Writes, Service::Full(Bytes::ZERO)].map(running).map(answered), [[true; 3]; 2]);
    }
}
