//! What every fleet manager serves. A request goes to the leader's routes, here or at another fleet manager.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tidepool_model::protocol::NOT_LEADER;
use tidepool_platform::root_cause;
use tidepool_platform::trust::{Name, Peer};
use tokio::time::{Instant, timeout};
use tower_service::Service;

use super::problem::ApiError;
use super::{idempotent, internal, reference, request};
use crate::leadership::Role;
use crate::replica::Replica;
use crate::store::lease;

/// From a follower to the leader, which believes it of no one else.
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("tidepool-forwarded-for");
const LEADER_DEADLINE: Duration = Duration::from_secs(10);
const ANSWER_DEADLINE: Duration = Duration::from_secs(300);
/// Less than a part waits for an answer: where there are several fleet managers, and where there is one.
const HELD_AMONG_SEVERAL: Duration = Duration::from_secs(2);
const HELD_ALONE: Duration = Duration::from_secs(7);
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub fn front(replica: Arc<Replica>) -> Router {
    Router::new()
        .route("/healthz", get(get_health))
        .route("/readyz", get(get_readiness))
        .merge(reference::routes())
        .merge(tidepool_console::routes())
        .method_not_allowed_fallback(super::wrong_method)
        .fallback(dispatch)
        .with_state(replica)
}

/// Whether this fleet manager is running
#[utoipa::path(get, path = "/healthz", tag = "monitoring", security(()),
    responses((status = OK, description = "It is", body = String, content_type = "text/plain")))]
pub async fn get_health() -> &'static str {
    "ok\n"
}

/// Whether its store answers, and it follows a leader, or leads and the hosts have had time to report
#[utoipa::path(get, path = "/readyz", tag = "monitoring", security(()),
    responses((status = OK, description = "It is so", body = String, content_type = "text/plain"),
        (status = SERVICE_UNAVAILABLE, description = "It is not")))]
pub async fn get_readiness(State(replica): State<Arc<Replica>>) -> Result<&'static str, ApiError> {
    let asking = async { lease::read(&mut *replica.store.read().await?).await };
    timeout(*replica.settings.store.lease, asking).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))?;
    let awaited = match &*replica.role.borrow() {
        Role::Leader(manager, _) if !manager.is_warm() => "the hosts to report",
        Role::Leader(manager, _) if !manager.holds_lease() => "the store to renew the lease",
        Role::Seeking => "a leader",
        Role::Beginning => "the state to be read",
        _ => return Ok("ok\n"),
    };
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", format!("waiting for {awaited}")))
}

fn leaders_routes(replica: &Replica) -> Option<Router> {
    match &*replica.role.borrow() {
        Role::Leader(manager, routes) if manager.holds_lease() => Some(routes.clone()),
        _ => None,
    }
}

fn does_not_lead() -> ApiError {
    ApiError::new(StatusCode::MISDIRECTED_REQUEST, NOT_LEADER, "this fleet manager does not lead")
}

/// It closes the connection, so that behind a load balancer the next may reach another.
pub fn not_leader() -> Response {
    ([(header::CONNECTION, "close")], does_not_lead()).into_response()
}

async fn dispatch(State(replica): State<Arc<Replica>>, request: Request) -> Response {
    // Parts that were turned away meanwhile would each connect again, and again, and starve the reading of the state.
    let has_begun = |role: &Role| !matches!(role, Role::Beginning);
    let held = if replica.store.is_shared { HELD_AMONG_SEVERAL } else { HELD_ALONE };
    let is_beginning = !has_begun(&replica.role.borrow())
        && timeout(held, replica.role.subscribe().wait_for(has_begun)).await.is_err();
    if let Some(mut routes) = leaders_routes(&replica) {
        return routes.call(request).await.into_response();
    }
    let peer = request.extensions().get::<Peer>();
    if request.uri().path().starts_with(internal::PREFIX) || peer.is_some_and(|peer| peer.is(Name::Manager)) {
        // Read to its end, or else the caller might see a reset and not know that nothing was done.
        request::bytes_of(request.into_body()).await.ok();
        return if is_beginning { does_not_lead().into_response() } else { not_leader() };
    }
    // Boxed, so that the far more common requests above do not carry its room.
    Box::pin(find_leader(&replica, request)).await.into_response()
}

async fn find_leader(replica: &Replica, request: Request) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let body = Bytes::from(request::bytes_of(body).await?);
    let (mut role, deadline) = (replica.role.subscribe(), Instant::now() + LEADER_DEADLINE);
    while Instant::now() < deadline {
        if let Some(mut routes) = leaders_routes(replica) {
            return Ok(routes.call(Request::from_parts(parts, Body::from(body))).await.into_response());
        }
        let leader =
            if let Role::Follower(address) = &*role.borrow_and_update() { Some(address.clone()) } else { None };
        if let Some(leader) = leader {
            let sent = tokio::select! {
                sent = forward(replica, &leader, &parts, body.clone()) => sent,
                _ = role.changed() => Err("it was replaced meanwhile".to_owned()),
            };
            match sent {
                Ok(Some(answer)) => return Ok(answer),
                Err(cause) if !parts.method.is_safe() && !idempotent::can_be_repeated(&parts) => {
                    let detail =
                        format!("the leader did not answer ({cause}), so the change may or may not have been made");
                    return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "leader_lost", detail));
                }
                _ => {}
            }
        }
        timeout(TRY_AGAIN_AFTER, role.changed()).await.ok();
    }
    let detail = "no fleet manager leads, or it cannot be reached; the fleet managers' logs have the cause";
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "no_leader", detail))
}

/// `None` if it certainly was not acted on.
async fn forward(replica: &Replica, leader: &str, parts: &Parts, body: Bytes) -> Result<Option<Response>, String> {
    let own = [
        header::HOST,
        header::CONNECTION,
        header::TRANSFER_ENCODING,
        header::CONTENT_LENGTH,
        header::EXPECT,
        FORWARDED_FOR,
    ];
    let mut headers = parts.headers.clone();
    own.iter().for_each(|name| drop(headers.remove(name)));
    let caller = parts.extensions.get::<Peer>().map(|peer| peer.address.ip().to_canonical().to_string());
    let url = format!("https://{leader}{}", parts.uri.path_and_query().map_or("/", |path| path.as_str()));
    let request =
        replica.client.request(parts.method.clone(), url).headers(headers).body(body).timeout(ANSWER_DEADLINE);
    match request.header(FORWARDED_FOR, caller.unwrap_or_default()).send().await {
        Ok(answer) if answer.status() == StatusCode::MISDIRECTED_REQUEST => Ok(None),
        Ok(answer) => Ok(Some(axum::http::Response::from(answer).map(Body::new))),
        Err(error) if error.is_connect() => Ok(None),
        Err(error) => Err(root_cause(&error)),
    }
}
