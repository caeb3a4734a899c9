//! Puts a cluster's instances, and the fleet manager, through to an instance of that cluster or to its backup.
//! A caller may be a tenant who has taken over its guest.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::server::Acceptor;
use tidepool_model::ClusterId;
use tidepool_model::protocol::gateway::{Cause, Reach, Service};
use tidepool_model::protocol::switchboard::{Answer, Request, Want};
use tidepool_platform::fleet_link::{FleetLink, LinkError};
use tidepool_platform::switchboard::{Key, cluster_named_in, receive_async, send_async};
use tidepool_platform::{lock, secret};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::{LazyConfigAcceptor, client, server};

use crate::cluster::Cluster;
use crate::lease::Lease;
use crate::routing::Gateway;

/// For a caller's greeting and its request together.
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// For an instance manager's greeting and its answer together.
const MANAGER_DEADLINE: Duration = Duration::from_secs(5);
/// Callers that have yet to show a secret: from one address, and in all.
pub const MOST_STRANGERS_EACH: usize = 256;
const MOST_STRANGERS: usize = 4096;
/// Sixteen instances need three each, and those of a lost host take a while to end.
pub const MOST_FOR_A_CLUSTER: usize = 128;
/// For the fleet manager to send more of a backup, and for the caller to take it.
const LONGEST_STALL: Duration = Duration::from_secs(300);
const BUFFER_BYTES: usize = 16 << 10;

type Caller = server::TlsStream<TcpStream>;
type Manager = Box<client::TlsStream<TcpStream>>;

pub struct Switchboard {
    gateway: Arc<Gateway>,
    link: FleetLink,
    strangers: Mutex<BTreeMap<IpAddr, usize>>,
}

enum Party {
    Instance(Manager),
    Backup(reqwest::Response),
}

impl Switchboard {
    pub fn new(gateway: Arc<Gateway>, link: FleetLink) -> Self {
        Self { gateway, link, strangers: Mutex::default() }
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream, from: SocketAddr) {
        let (mut caller, request) = match self.admit(socket, from.ip()).await {
            Ok(admitted) => admitted,
            Err(error) => {
                tracing::debug!(%from, %error, "a caller was turned away");
                return count("refused");
            }
        };
        if let Err(answer) = async { self.put_through(&mut caller, request?).await }.await {
            tracing::debug!(%from, ?answer, "a call was not put through");
            tell(&mut caller, &answer).await.ok();
        }
    }

    /// One who has not shown a cluster's key is told nothing.
    async fn admit(&self, socket: TcpStream, from: IpAddr) -> io::Result<(Caller, Result<Request, Answer>)> {
        {
            let mut strangers = lock(&self.strangers);
            if strangers.get(&from) >= Some(&MOST_STRANGERS_EACH) || strangers.values().sum::<usize>() >= MOST_STRANGERS
            {
                return Err(io::Error::other("too many callers have yet to send their request"));
            }
            *strangers.entry(from).or_default() += 1;
        }
        // Boxed, so that a call does not keep the room of its greeting.
        let heard = Box::pin(self.hear(socket)).await;
        lock(&self.strangers).retain(|address, count| {
            *count -= usize::from(*address == from);
            *count > 0
        });
        heard
    }

    async fn hear(&self, socket: TcpStream) -> io::Result<(Caller, Result<Request, Answer>)> {
        let deadline = Instant::now() + REQUEST_DEADLINE;
        let start = timeout_at(deadline, LazyConfigAcceptor::new(Acceptor::default(), socket)).await??;
        let named = cluster_named_in(&start.client_hello());
        let view = named.as_ref().and_then(|id| self.gateway.cluster(id)?.view());
        // With a key that nobody has, an unknown cluster fails as a wrong secret does.
        let key = Key::of_gateway(&view.map_or_else(secret::new_token, |view| view.route.secret_hash.clone()))?;
        let mut caller = timeout_at(deadline, start.into_stream(key.server()?)).await??;
        let request = match timeout_at(deadline, receive_async::<Request>(&mut caller)).await {
            Ok(Ok(request)) if named.as_ref() == Some(&request.cluster) => Ok(request),
            Ok(Ok(_)) => Err(refused("the request is for another cluster than the connection")),
            Ok(Err(error)) => Err(refused(format!("cannot read the request: {error}"))),
            Err(_) => Err(refused("the request did not come in time")),
        };
        Ok((caller, request))
    }

    async fn put_through(&self, caller: &mut Caller, request: Request) -> Result<(), Answer> {
        let cluster = self.gateway.cluster(&request.cluster);
        let view = cluster.as_ref().and_then(|cluster| cluster.view());
        // The connection's key shows only that the caller has the hash, which each gateway keeps on its disk.
        let Some((cluster, view)) =
            cluster.zip(view.filter(|it| it.route.secret_hash == secret::hash(&request.secret)))
        else {
            return Err(refused("the gateway has no cluster with this id and secret"));
        };
        let too_many = || refused(format!("the cluster has {MOST_FOR_A_CLUSTER} calls open through its gateway"));
        let _switched = cluster.switched.enter_below(MOST_FOR_A_CLUSTER).ok_or_else(too_many)?;
        let deadline = cluster.settings.hold_deadline;
        let reaching = async {
            match (request.want, view.lease(&request.instance)) {
                (Want::Backup, _) => self.fetch_backup(&cluster.id).await.map(Party::Backup),
                (_, Some(lease)) => reach_instance(&cluster, lease, &request).await.map(Party::Instance),
                (_, None) => Err(refused(format!("{} is not an instance of the cluster", request.instance))),
            }
        };
        let wanted = if request.want == Want::Backup { "the backup" } else { request.instance.as_str() };
        let late = |_| refused(format!("{wanted} did not become available within {deadline}"));
        let party = timeout(*deadline, Box::pin(reaching)).await.map_err(late)??;
        if tell(caller, &Answer::Connected).await.is_err() {
            return Ok(());
        }
        match party {
            Party::Instance(manager) => tokio::select! {
                biased;
                () = cluster.until(|view| view.lease(&request.instance).is_none()) => {}
                _ = splice(caller, manager) => {}
            },
            Party::Backup(backup) => pass_on(backup, caller).await,
        }
        Ok(())
    }

    async fn fetch_backup(&self, cluster: &ClusterId) -> Result<reqwest::Response, Answer> {
        self.link.fetch(&format!("clusters/{cluster}/backup")).await.map_err(|error| match error {
            LinkError::Refused(detail) => refused(detail),
            other => refused(other.to_string()),
        })
    }
}

async fn reach_instance(cluster: &Cluster, lease: &Arc<Lease>, request: &Request) -> Result<Manager, Answer> {
    let (instance, mut has_failed) = (&request.instance, false);
    loop {
        let addresses = match request.want {
            Want::Snapshot => lease.wake(Cause::Snapshot).await,
            _ => match lease.look().await {
                Reach { service: Service::Paused, .. } => return Err(Answer::Paused),
                Reach { addresses, .. } => addresses.ok_or_else(|| refused(format!("{instance} is not running")))?,
            },
        };
        match call_manager(cluster, addresses.manager, request).await {
            Ok(manager) => return Ok(manager),
            Err(error) if has_failed => return Err(refused(format!("cannot reach {instance}: {error}"))),
            // Clients may be using the engine, though its manager is away. The next has another port.
            Err(_) => lease.doubt(),
        }
        has_failed = true;
    }
}

/// Whoever has the port by now learns nothing, unless it has the secret already.
async fn call_manager(cluster: &Cluster, address: SocketAddr, request: &Request) -> io::Result<Manager> {
    let socket = cluster.dialer.connect(address).await?;
    let asking = async {
        let mut manager = Box::new(Key::of_manager(&request.secret)?.connect(socket, &request.cluster).await?);
        send_async(&mut manager, request).await?;
        match receive_async(&mut manager).await? {
            Answer::Connected => Ok(manager),
            Answer::Paused => Err(io::Error::other("it is paused")),
            Answer::Refused(cause) => Err(io::Error::other(cause)),
        }
    };
    timeout(MANAGER_DEADLINE, asking).await.map_err(|_| io::Error::other("its manager does not answer"))?
}

async fn splice(caller: &mut Caller, manager: Manager) -> io::Result<((), ())> {
    let ((from_caller, to_caller), (from_manager, to_manager)) = (split(caller), split(manager));
    tokio::try_join!(pass(from_caller, to_manager), pass(from_manager, to_caller))
}

/// Unlike tokio's own copy, it delivers all that came before an end that TLS did not announce.
async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match from.read(&mut buffer).await {
            Ok(count @ 1..) => deliver(&mut to, &buffer[..count]).await?,
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ => return to.shutdown().await,
        }
    }
}

/// However it ends, the caller finds out from the frames whether it has the whole.
async fn pass_on(mut backup: reqwest::Response, caller: &mut Caller) {
    while let Ok(Ok(Some(chunk))) = timeout(LONGEST_STALL, backup.chunk()).await
        && let Ok(Ok(())) = timeout(LONGEST_STALL, deliver(caller, &chunk)).await
    {}
}

/// TLS keeps back what its socket has no room for.
async fn deliver(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

/// Short enough for a line, whatever its characters.
fn refused(cause: impl AsRef<str>) -> Answer {
    Answer::Refused(cause.as_ref().chars().take(500).collect())
}

async fn tell(caller: &mut Caller, answer: &Answer) -> io::Result<()> {
    count(match answer {
        Answer::Connected => "connected",
        Answer::Paused => "paused",
        Answer::Refused(_) => "refused",
    });
    send_async(caller, answer).await
}

fn count(outcome: &'static str) {
    metrics::counter!("tidepool_gateway_switchboard_calls_total", "outcome" => outcome).increment(1);
}
