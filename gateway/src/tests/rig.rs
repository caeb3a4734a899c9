use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tempfile::TempDir;
use tidepool_model::protocol::Versioned;
pub use tidepool_model::protocol::gateway::{Addresses, Call, Cause, GatewayReport, Reach, Route, Service, Target};
use tidepool_model::settings::Settings;
pub use tidepool_model::{Bytes, EngineKind, InstanceId, Span};
pub use tidepool_platform::lock;
use tidepool_platform::secret;
pub use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
pub use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub const SECRET: &str = "of the cluster";
const TOKEN: &str = "of the fleet";
const PATIENCE: Duration = Duration::from_secs(60);

pub fn id(name: &str) -> InstanceId {
    name.parse().unwrap()
}

pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !is_so().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

pub async fn hear(from: &mut (impl AsyncRead + Unpin), length: usize) -> String {
    let mut bytes = vec![0; length];
    timeout(PATIENCE, from.read_exact(&mut bytes)).await.unwrap().unwrap();
    String::from_utf8_lossy(&bytes).into()
}

/// Until it is closed, or reset.
pub async fn hear_all(mut from: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    timeout(PATIENCE, from.read_to_end(&mut bytes)).await.unwrap().ok();
    String::from_utf8_lossy(&bytes).into()
}

pub async fn assert_echoes(stream: &mut TcpStream) {
    stream.write_all(b"ping").await.unwrap();
    assert_eq!(hear(stream, 4).await, "ping");
}

pub async fn mock<F: Future<Output: Send> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    address
}

pub async fn greet_and_echo(mut stream: TcpStream, greeting: String) {
    let (mut from, mut to) = stream.split();
    to.write_all(greeting.as_bytes()).await.ok();
    tokio::io::copy(&mut from, &mut to).await.ok();
}

/// Its engine greets with its name, and its manager with that in capitals.
pub async fn running(name: &'static str, service: Service) -> Reach {
    let engine = mock(move |stream| greet_and_echo(stream, name.into())).await;
    let manager = mock(move |stream| greet_and_echo(stream, name.to_uppercase())).await;
    Reach { addresses: Some(Addresses { engine, manager }), service }
}

pub fn stopped(service: Service) -> Reach {
    Reach { addresses: None, service }
}

#[derive(Default)]
pub struct World {
    pub reaches: BTreeMap<InstanceId, Reach>,
    /// What a paused instance becomes after a call with a cause.
    pub once_woken: BTreeMap<InstanceId, Reach>,
    pub calls: Vec<(InstanceId, Call)>,
    pub agent_is_down: bool,
    pub fleet_is_down: bool,
    pub backup: Option<String>,
    pub report: Option<GatewayReport>,
    known: String,
}

#[derive(Clone)]
struct Shared {
    world: Arc<Mutex<World>>,
    routes: watch::Sender<(u32, Vec<Route>)>,
}

async fn orders(
    State(shared): State<Shared>,
    Query(query): Query<BTreeMap<String, String>>,
) -> Result<Json<Versioned<Vec<Route>>>, StatusCode> {
    if lock(&shared.world).fleet_is_down {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    lock(&shared.world).known.clone_from(&query["known"]);
    let mut routes = shared.routes.subscribe();
    let (version, content) = routes.wait_for(|it| it.0.to_string() != query["known"]).await.unwrap().clone();
    let metrics_tokens = vec![secret::hash(TOKEN)];
    Ok(Json(Versioned { fleet_id: "fleet".into(), version: version.to_string(), metrics_tokens, content }))
}

async fn report(State(shared): State<Shared>, Json(report): Json<GatewayReport>) -> Json<()> {
    lock(&shared.world).report = Some(report);
    Json(())
}

async fn backup(State(shared): State<Shared>, headers: HeaderMap) -> Result<String, (StatusCode, Json<Value>)> {
    assert_eq!(secret::bearer(&headers), Some(TOKEN));
    let problem = json!({"type": "", "title": "", "status": 404, "code": "", "detail": "it is not being restored"});
    lock(&shared.world).backup.clone().ok_or((StatusCode::NOT_FOUND, Json(problem)))
}

async fn address(
    State(shared): State<Shared>,
    Path(instance): Path<InstanceId>,
    Json(call): Json<Call>,
) -> Result<Json<Reach>, StatusCode> {
    let mut world = lock(&shared.world);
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

pub struct Rig {
    /// It takes effect with `publish`.
    pub route: Route,
    pub dir: TempDir,
    settings: Settings,
    shared: Shared,
    /// Of the fleet manager and the agent.
    address: SocketAddr,
    gateway: Option<JoinHandle<()>>,
}

impl Rig {
    /// The cluster's writer is `w0`.
    pub async fn new(engine: EngineKind, hold_deadline: Span) -> Self {
        // An address of its own, so that no other test takes the ports between their choice and their use.
        static RIGS: AtomicU8 = AtomicU8::new(1);
        let own = Ipv4Addr::new(127, 77, std::process::id().to_le_bytes()[0], RIGS.fetch_add(1, Ordering::Relaxed));
        let free = [(); 2].map(|()| std::net::TcpListener::bind((own, 0)).unwrap());
        let mut settings = Settings::default();
        (settings.gateway.bind, settings.gateway.hold_deadline) = (own.into(), hold_deadline);
        settings.host.address = Ipv4Addr::from_bits(own.to_bits() + (1 << 16)).into();
        let route = Route {
            port: free[0].local_addr().unwrap().port(),
            reader_port: Some(free[1].local_addr().unwrap().port()),
            cluster: "c_1".parse().unwrap(),
            engine,
            secret_hash: secret::hash(SECRET),
            identity: None,
            writer: id("w0"),
            holds: false,
            targets: Vec::new(),
            via: Vec::new(),
        };
        drop(free);
        let shared = Shared { world: Arc::default(), routes: watch::Sender::new((0, Vec::new())) };
        let router = Router::new()
            .route("/internal/v1/gateways/default/orders", get(orders))
            .route("/internal/v1/gateways/default/report", post(report))
            .route("/internal/v1/clusters/c_1/backup", get(backup))
            .route("/internal/v1/instances/{id}/address", post(address));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, router.with_state(shared.clone())).into_future());
        let mut rig = Self { route, dir: tempfile::tempdir().unwrap(), settings, shared, address, gateway: None };
        rig.restart().await;
        rig
    }

    pub async fn patient(engine: EngineKind) -> Self {
        Self::new(engine, Span(PATIENCE)).await
    }

    pub async fn restart(&mut self) {
        if let Some(gateway) = self.gateway.take() {
            gateway.abort();
            gateway.await.ok();
            let switchboard = self.report().switchboard.address;
            eventually("its ports to close", async || TcpStream::connect(switchboard).await.is_err()).await;
        }
        self.world().report = None;
        let options = crate::Options {
            group: "default".into(),
            dir: self.dir.path().into(),
            fleet_url: format!("http://{}", self.address),
            fleet_token: TOKEN.into(),
            port: 0,
            settings: self.settings.clone(),
        };
        self.gateway = Some(tokio::spawn(async { crate::run(options).await.unwrap() }));
        eventually("its report", async || self.world().report.is_some()).await;
    }

    pub fn world(&self) -> std::sync::MutexGuard<'_, World> {
        lock(&self.shared.world)
    }

    pub fn report(&self) -> GatewayReport {
        self.world().report.clone().unwrap()
    }

    /// For its agent at once, and for the next route.
    pub fn set(&mut self, name: &str, reach: Reach) -> &mut Target {
        self.world().reaches.insert(id(name), reach.clone());
        let targets = &mut self.route.targets;
        let index = targets.iter().position(|target| target.instance == id(name)).unwrap_or(targets.len());
        if index == targets.len() {
            let agent = Some(self.address);
            targets.push(Target { instance: id(name), agent, reported: None, wakes_with_cluster: false });
        }
        targets[index].reported = Some(reach);
        &mut targets[index]
    }

    pub async fn pause(&mut self, name: &'static str, service: Service) -> &mut Target {
        let awake = running(name, service).await;
        self.world().once_woken.insert(id(name), awake);
        self.set(name, stopped(Service::Paused))
    }

    pub async fn publish(&self) {
        self.publish_routes(vec![self.route.clone()]).await;
    }

    /// Returns once the gateway follows them.
    pub async fn publish_routes(&self, routes: Vec<Route>) {
        let version = self.shared.routes.borrow().0 + 1;
        self.shared.routes.send_replace((version, routes));
        eventually("the routes to be taken", async || self.world().known == version.to_string()).await;
    }

    pub fn causes(&self, name: &str) -> Vec<Cause> {
        self.world().calls.iter().filter(|(of, _)| *of == id(name)).filter_map(|(_, call)| call.cause).collect()
    }

    pub async fn writer_port(&self) -> TcpStream {
        TcpStream::connect((self.settings.gateway.bind, self.route.port)).await.unwrap()
    }

    pub async fn reader_port(&self) -> TcpStream {
        TcpStream::connect((self.settings.gateway.bind, self.route.reader_port.unwrap())).await.unwrap()
    }

    pub async fn wait_for_gauge(&self, name: &str, value: usize) {
        let line = format!("tidepool_gateway_{name}_connections{{cluster_id=\"c_1\"}} {value}\n");
        let client = tidepool_platform::fleet_link::internal_client().unwrap();
        let request = || client.get(format!("http://{}/metrics", self.report().address)).bearer_auth(TOKEN);
        eventually(&line, async || request().send().await.unwrap().text().await.unwrap().contains(&line)).await;
    }
}
