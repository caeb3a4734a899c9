//! The mock fleet manager and the mock agent, each with a certificate of the same authority.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use tidepool_model::InstanceId;
use tidepool_model::protocol::gateway::{Agent, Call, GatewayReport, Reach, Route, RouteChanges};
use tidepool_model::protocol::joining::{Application, Issued};
use tidepool_model::protocol::{Known, Versioned};
use tidepool_platform::trust::{self, Authority, Door, Identity, Name, Peer};
use tidepool_platform::{lock, now, part_server, secret};
use tokio::sync::watch;

/// For metrics.
pub const TOKEN: &str = "of an operator";
pub const TERM: i64 = 7;
const LIFE: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub struct World {
    pub reaches: BTreeMap<InstanceId, Reach>,
    /// What a paused instance becomes after a call with a cause.
    pub once_woken: BTreeMap<InstanceId, Reach>,
    pub calls: Vec<(InstanceId, Call)>,
    pub is_agent_warmed: bool,
    pub agent_is_down: bool,
    /// Reports are still noted.
    pub fleet_is_down: bool,
    pub backup: Option<String>,
    pub report: Option<GatewayReport>,
    pub polls: Vec<Known>,
}

#[derive(Clone)]
pub struct Fleet {
    pub world: Arc<Mutex<World>>,
    pub url: String,
    pub agent: Agent,
    /// Each version of the routes.
    history: watch::Sender<Vec<Vec<Route>>>,
    authority: Arc<Authority>,
}

impl Fleet {
    pub fn start() -> Self {
        let (certificate, key) = Authority::create("fleet").unwrap();
        let [manager, agent] = [(); 2].map(|()| part_server::listen(([127, 0, 0, 1], 0).into()).unwrap());
        let fleet = Self {
            world: Arc::default(),
            url: format!("https://{}", manager.local_addr().unwrap()),
            agent: Agent { host: "host-1".parse().unwrap(), address: agent.local_addr().unwrap() },
            history: watch::Sender::new(vec![Vec::new()]),
            authority: Authority::open("fleet", certificate, &key).unwrap().into(),
        };
        let managing = Router::new()
            .route("/internal/v1/tokens/join", post(join))
            .route("/internal/v1/gateways/default/g1/orders", post(orders))
            .route("/internal/v1/gateways/default/g1/report", post(report))
            .route("/internal/v1/clusters/c_1/backup", get(backup));
        let hosting =
            Router::new().route("/healthz", get(health)).route("/internal/v1/instances/{id}/address", post(address));
        let host = Name::Host(&fleet.agent.host);
        for (listener, name, router) in [(manager, Name::Manager, managing), (agent, host, hosting)] {
            let door = Door { identity: fleet.identity(name), public: None, allows_plain_text: false };
            tokio::spawn(trust::serve(listener, door, router.with_state(fleet.clone())));
        }
        fleet
    }

    fn identity(&self, name: Name<'_>) -> Identity {
        let keys = self.authority.issue_here("a mock", vec![name.in_dns()], LIFE).unwrap();
        Identity::new(&self.authority.certificate, keys).unwrap()
    }

    pub fn client(&self, expected: Name<'_>) -> reqwest::Client {
        self.identity(Name::Manager).client(expected).unwrap()
    }

    pub fn join_token(&self) -> String {
        trust::join_token("tp_join", &self.authority.certificate).unwrap()
    }

    /// Gives their version.
    pub fn publish(&self, routes: Vec<Route>) -> String {
        self.history.send_modify(|history| history.push(routes));
        (self.history.borrow().len() - 1).to_string()
    }

    fn admit(&self, peer: &Peer) -> Result<(), StatusCode> {
        assert!(peer.is(Name::AnyGateway));
        if lock(&self.world).fleet_is_down { Err(StatusCode::SERVICE_UNAVAILABLE) } else { Ok(()) }
    }
}

async fn join(State(fleet): State<Fleet>, Json(application): Json<Application>) -> Json<Issued> {
    let names = vec![Name::AnyGateway.in_dns()];
    Json(fleet.authority.issue(&application.public_key, &application.part, names, now(), LIFE).unwrap())
}

async fn orders(
    State(fleet): State<Fleet>,
    Extension(peer): Extension<Peer>,
    Json(known): Json<Known>,
) -> Result<Json<Versioned<RouteChanges>>, StatusCode> {
    fleet.admit(&peer)?;
    lock(&fleet.world).polls.push(known.clone());
    let (mut history, known) = (fleet.history.subscribe(), known.version.parse::<usize>().ok());
    let history = history.wait_for(|history| known != Some(history.len() - 1)).await.unwrap();
    let (before, present) = (known.map_or(&[][..], |known| &history[known]), &history[history.len() - 1]);
    let is_gone = |old: &&Route| present.iter().all(|route| route.cluster != old.cluster);
    let content = RouteChanges {
        is_whole: known.is_none(),
        changed: present.iter().filter(|route| !before.contains(route)).cloned().collect(),
        removed: before.iter().filter(is_gone).map(|route| route.cluster.clone()).collect(),
    };
    let (version, metrics_tokens) = ((history.len() - 1).to_string(), vec![secret::hash(TOKEN)]);
    Ok(Json(Versioned { fleet_id: "fleet".into(), term: TERM, version, metrics_tokens, content }))
}

async fn report(
    State(fleet): State<Fleet>,
    Extension(peer): Extension<Peer>,
    Json(report): Json<GatewayReport>,
) -> Result<Json<()>, StatusCode> {
    lock(&fleet.world).report = Some(report);
    fleet.admit(&peer).map(Json)
}

async fn backup(
    State(fleet): State<Fleet>,
    Extension(peer): Extension<Peer>,
) -> Result<String, (StatusCode, Json<Value>)> {
    assert!(peer.is(Name::AnyGateway));
    let problem = json!({"type": "", "title": "", "status": 404, "code": "", "detail": "it is not being restored"});
    lock(&fleet.world).backup.clone().ok_or((StatusCode::NOT_FOUND, Json(problem)))
}

async fn health(State(fleet): State<Fleet>, Extension(peer): Extension<Peer>) {
    lock(&fleet.world).is_agent_warmed = peer.is(Name::AnyGateway);
}

async fn address(
    State(fleet): State<Fleet>,
    Extension(peer): Extension<Peer>,
    Path(instance): Path<InstanceId>,
    Json(call): Json<Call>,
) -> Result<Json<Reach>, StatusCode> {
    assert!(peer.is(Name::AnyGateway));
    let mut world = lock(&fleet.world);
    if world.agent_is_down {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    let reach = world.reaches[&instance].clone();
    if call.cause.is_some()
        && let Some(awake) = world.once_woken.remove(&instance)
    {
        world.reaches.insert(instance.clone(), awake);
    }
    world.calls.push((instance, call));
    Ok(Json(reach))
}
