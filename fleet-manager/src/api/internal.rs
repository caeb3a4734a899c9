//! The routes of host agents and gateways. They are not public, and not in the OpenAPI document.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Serialize;
use tidepool_model::protocol::Known;
use tidepool_model::protocol::gateway::GatewayReport;
use tidepool_model::protocol::host::{HostReport, Receipt};
use tidepool_model::{GatewayId, HostId};
use tidepool_platform::fleet_link::{HEARTBEAT, POLL_HOLD};
use tidepool_platform::trust::{Name, Peer};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::front::not_leader;
use super::problem::ApiError;
use super::{Answer, Shared, backups, joining};
use crate::control::intake::{self, Refusal};
use crate::control::routes;
use crate::manager::{LONGEST_BACKLOG, Manager};
use crate::store::gateways::Gateway;
use crate::store::tokens::{Part, Token};
use crate::{delivery, store};

pub const PREFIX: &str = "/internal/";
const LARGEST_REPORT: usize = 16 << 20;

pub fn routes() -> Router<Arc<Manager>> {
    Router::new()
        .route("/internal/v1/hosts/{host}/orders", post(host_orders))
        .route("/internal/v1/hosts/{host}/report", post(host_report))
        .route("/internal/v1/hosts/{host}/certificate", post(joining::renew))
        .route("/internal/v1/gateways/{group}/{gateway}/orders", post(gateway_orders))
        .route("/internal/v1/gateways/{group}/{gateway}/report", post(gateway_report))
        .route("/internal/v1/gateways/{group}/{gateway}/certificate", post(joining::renew))
        .route("/internal/v1/clusters/{id}/backup", get(backups::send_backup))
        .layer(DefaultBodyLimit::max(LARGEST_REPORT))
        .route("/internal/v1/tokens/join", post(joining::join))
}

/// The part that the path names, which has shown its own certificate.
pub struct Speaker {
    pub part: Part,
    pub token: Arc<Token>,
    pub peer: Peer,
}

fn named(path: &RawPathParams) -> Option<Part> {
    match path.iter().collect::<Vec<_>>()[..] {
        [("host", id)] => Some(Part::Host(id.parse().ok()?)),
        [("group", group), ("gateway", id)] => Some(Part::Gateway { group: group.to_owned(), id: id.parse().ok()? }),
        _ => None,
    }
}

/// The token that the part has joined with, if `peer` has the certificate for that.
pub fn vouching_token(manager: &Manager, peer: &Peer, part: &Part) -> Option<Arc<Token>> {
    let token = manager.control().state.access.joined_with(part).cloned();
    token.filter(|token| peer.is(Name::JoinedWith(&token.id)))
}

pub fn no_certificate() -> ApiError {
    ApiError::unauthorized("this needs a part's certificate; one that has been revoked or replaced must join again")
}

impl FromRequestParts<Arc<Manager>> for Speaker {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, manager: &Arc<Manager>) -> Result<Self, ApiError> {
        let peer = parts.extensions.get::<Peer>().cloned().ok_or_else(no_certificate)?;
        let part = RawPathParams::from_request_parts(parts, manager).await.ok().as_ref().and_then(named);
        let part = part.ok_or_else(|| ApiError::not_found("the path names no part"))?;
        if let Some(token) = vouching_token(manager, &peer, &part) {
            return Ok(Self { part, token, peer });
        }
        let is_another = match &part {
            Part::Host(id) => peer.is(Name::AnyGateway) || (peer.is(Name::AnyHost) && !peer.is(Name::Host(id))),
            Part::Gateway { .. } => peer.is(Name::AnyHost),
        };
        Err(if is_another {
            ApiError::forbidden(format!("only {part} may speak for {part}"))
        } else {
            no_certificate()
        })
    }
}

impl Speaker {
    fn host(&self) -> Result<&HostId, ApiError> {
        if let Part::Host(id) = &self.part { Ok(id) } else { Err(no_certificate()) }
    }

    fn gateway(&self, manager: &Manager) -> Result<(&String, &GatewayId), ApiError> {
        match &self.part {
            Part::Gateway { group, id } if manager.settings.endpoints.contains_key(group) => Ok((group, id)),
            other => Err(ApiError::not_found(format!("the fleet manager's `endpoints` has no group for {other}"))),
        }
    }
}

/// Answers once there is something new, or after a while in any case. `current` is told which of those it is.
async fn long_poll<T: Serialize, F: Future<Output = store::Result<Option<T>>>>(
    manager: &Manager,
    speaker: &Speaker,
    known: &Known,
    mut bell: watch::Receiver<()>,
    current: impl Fn(bool) -> F,
) -> Result<Response, ApiError> {
    // Spread out, so that parts that all came at once do not all come back at once.
    let deadline = Instant::now() + POLL_HOLD.mul_f64(rand::random_range(0.75..1.0));
    loop {
        if known.term > manager.term || !manager.holds_lease() {
            return Ok(not_leader());
        }
        if !manager.control().state.access.tokens.contains_key(&speaker.token.id) {
            return Err(no_certificate());
        }
        let is_late = Instant::now() >= deadline;
        // Boxed, since a poll spends nearly all its time below, and there is one for each host.
        match Box::pin(current(is_late)).await? {
            Some(orders) => return Ok(Json(orders).into_response()),
            None if is_late => {
                let detail =
                    "the fleet's state was restored, so orders wait until each host has reported or been fenced";
                return Err(ApiError::conflict("recounting", detail));
            }
            None => {}
        }
        tokio::select! {
            _ = bell.changed() => {}
            () = sleep_until(deadline) => {}
            () = manager.ended() => {}
        }
    }
}

async fn host_orders(manager: Shared, speaker: Speaker, Json(known): Json<Known>) -> Result<Response, ApiError> {
    let id = speaker.host()?;
    // An agent with no state yet must not be given the instances of a host that is running.
    if known.version.is_empty() && manager.control().observed.is_reporting(id) {
        return Err(Refusal::IdInUse(id.clone()).into());
    }
    let current = |regardless| delivery::for_host(&manager, id, &known, regardless);
    long_poll(&manager, &speaker, &known, manager.host_bells.listen(id), current).await
}

async fn host_report(manager: Shared, speaker: Speaker, Json(mut report): Json<HostReport>) -> Answer<Receipt> {
    let (receipt, mark, is_put_off) = {
        let mut control = manager.control();
        // After an outage, all the journals at once would make a transaction that outlasts the lease.
        let is_put_off = control.state.backlog() > LONGEST_BACKLOG && !report.journal.entries.is_empty();
        if is_put_off {
            (report.journal.entries, report.journal.complete_until) = Default::default();
        }
        (intake::take_report(&mut control, speaker.host()?, report)?, control.state.mark(), is_put_off)
    };
    if is_put_off {
        timeout(HEARTBEAT, manager.stored(mark)).await.ok();
    } else if receipt.acknowledged > 0 {
        manager.stored(mark).await?;
    }
    Ok(Json(receipt))
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self::conflict("host_refused", refusal)
    }
}

async fn gateway_orders(manager: Shared, speaker: Speaker, Json(known): Json<Known>) -> Result<Response, ApiError> {
    let (group, _) = speaker.gateway(&manager)?;
    let current = |regardless| delivery::for_gateway(&manager, group, &known, regardless);
    long_poll(&manager, &speaker, &known, manager.group_bells.listen(group), current).await
}

async fn gateway_report(manager: Shared, speaker: Speaker, Json(report): Json<GatewayReport>) -> Answer<()> {
    let (group, id) = speaker.gateway(&manager)?;
    let gateway = Gateway { id: id.clone(), group: group.clone(), switchboard: report.switchboard };
    routes::take_report(&mut manager.control(), gateway, report);
    manager.gateway_reports.ring(group);
    Ok(Json(()))
}
