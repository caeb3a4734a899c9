use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use tempfile::TempDir;
pub use tidepool_model::protocol::gateway::{Addresses, Cause, GatewayReport, Reach, Route, Service, Target};
use tidepool_model::settings::Settings;
pub use tidepool_model::{Bytes, EngineKind, InstanceId, Span};
pub use tidepool_platform::lock;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::trust::Name;
use tidepool_platform::{part_server, process, secret};
pub use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
pub use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::fleet::{Fleet, TOKEN, World};
use crate::handover::{Predecessor, Successor};
use crate::life::{Upgrades, live};

pub const SECRET: &str = "of the cluster";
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

pub async fn greeted(mut stream: TcpStream, by: &str) -> TcpStream {
    assert_eq!(hear(&mut stream, 2).await, by);
    stream
}

pub fn stopped(service: Service) -> Reach {
    Reach { addresses: None, service }
}

impl Upgrades for mpsc::Receiver<Successor> {
    async fn next(&mut self) -> std::io::Result<Successor> {
        match self.recv().await {
            Some(successor) => Ok(successor),
            None => std::future::pending().await,
        }
    }
}

/// Stands for a gateway's process.
pub struct Process {
    pub task: JoinHandle<()>,
    pub upgrades: mpsc::Sender<Successor>,
}

pub struct Rig {
    /// It takes effect with `publish`.
    pub route: Route,
    pub dir: TempDir,
    /// For the next process.
    pub settings: Settings,
    pub process: Option<Process>,
    pub fleet: Fleet,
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
        process::raise_open_file_limit();
        part_server::install_metrics();
        let (dir, fleet) = (tempfile::tempdir().unwrap(), Fleet::start());
        let mut rig = Self { route, dir, settings, process: None, fleet };
        rig.restart().await;
        rig
    }

    pub async fn patient(engine: EngineKind) -> Self {
        Self::new(engine, Span(PATIENCE)).await
    }

    pub async fn with_writer() -> Self {
        let mut rig = Self::patient(EngineKind::MariaDb).await;
        rig.set("w0", running("w0", Service::Writes).await);
        rig.publish().await;
        rig
    }

    fn launch(&self, predecessor: Option<Predecessor>) -> Process {
        let options = crate::Options {
            id: "g1".parse().unwrap(),
            group: "default".into(),
            dir: self.dir.path().into(),
            fleet_urls: vec![self.fleet.url.clone()],
            join_token: Some(self.fleet.join_token()),
            port: 0,
            settings: self.settings.clone(),
        };
        let (upgrades, asked) = mpsc::channel(1);
        Process { task: tokio::spawn(async { live(options, predecessor, asked).await.unwrap() }), upgrades }
    }

    pub async fn restart(&mut self) {
        if let Some(Process { task, .. }) = self.process.take() {
            task.abort();
            task.await.ok();
            let switchboard = self.report().switchboard.address;
            eventually("its ports to close", async || TcpStream::connect(switchboard).await.is_err()).await;
            // Another test's child has a copy of the lock between its fork and its exec.
            eventually("its lock to be free", async || StateDir::open(self.dir.path()).is_ok()).await;
        }
        self.world().report = None;
        self.process = Some(self.launch(None));
        eventually("its report", async || self.world().report.is_some()).await;
    }

    /// Gives the old process, once it has handed over.
    pub async fn upgrade(&mut self) -> JoinHandle<()> {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let new = self.launch(Some(Predecessor(theirs)));
        let old = self.process.replace(new).unwrap();
        assert!(old.upgrades.send(Successor::new(ours, None)).await.is_ok());
        timeout(PATIENCE, old.upgrades.closed()).await.unwrap();
        old.task
    }

    pub fn world(&self) -> std::sync::MutexGuard<'_, World> {
        lock(&self.fleet.world)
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
            let agent = Some(self.fleet.agent.clone());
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
        let version = Some(self.fleet.publish(routes));
        eventually("the routes to be reported", async || self.report().routes == version).await;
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
        self.wait_for_metric(&format!("{name}_connections{{cluster_id=\"c_1\"}} {value}\n")).await;
    }

    pub async fn wait_for_metric(&self, text: &str) {
        let (text, client) = (format!("\ntidepool_gateway_{text}"), self.fleet.client(Name::AnyGateway));
        let request = || client.get(format!("https://{}/metrics", self.report().address)).bearer_auth(TOKEN);
        eventually(&text, async || request().send().await.unwrap().text().await.unwrap().contains(&text)).await;
    }
}
