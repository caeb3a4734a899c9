//! Puts a cluster's instances, and the fleet manager, through to an instance of that cluster or to its backup.
//! A caller may be a tenant who has taken over its guest.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use tidepool_model::ClusterId;
use tidepool_model::api::Problem;
use tidepool_model::protocol::gateway::{Cause, Reach, Service};
use tidepool_model::protocol::switchboard::{Answer, LONGEST_LINE, Request, Want};
use tidepool_platform::fleet_link::internal_client;
use tidepool_platform::{lock, root_cause, secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::connection::splice;
use crate::lease::Lease;
use crate::routing::Gateway;

const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// Callers that have yet to show a secret: from one address, and in all.
pub const MOST_STRANGERS_EACH: usize = 256;
const MOST_STRANGERS: usize = 4096;
/// Sixteen instances need three each, and those of a lost host take a while to end.
pub const MOST_FOR_A_CLUSTER: usize = 128;
/// For the fleet manager to send more of a backup, and for the caller to take it.
const LONGEST_STALL: Duration = Duration::from_secs(300);

pub struct Switchboard {
    gateway: Arc<Gateway>,
    client: reqwest::Client,
    fleet_url: String,
    fleet_token: String,
    strangers: Mutex<BTreeMap<IpAddr, usize>>,
}

enum Party {
    Instance(TcpStream),
    Backup(reqwest::Response),
}

impl Switchboard {
    pub fn new(gateway: Arc<Gateway>, fleet_url: &str, fleet_token: String) -> io::Result<Self> {
        let fleet_url = fleet_url.trim_end_matches('/').to_owned();
        Ok(Self { gateway, client: internal_client()?, fleet_url, fleet_token, strangers: Mutex::default() })
    }

    pub async fn serve(self: Arc<Self>, mut caller: TcpStream, from: SocketAddr) {
        if let Err(answer) = self.put_through(&mut caller, from.ip()).await {
            tracing::debug!(%from, ?answer, "a call was not put through");
            tell(&mut caller, &answer).await.ok();
        }
    }

    async fn put_through(&self, caller: &mut TcpStream, from: IpAddr) -> Result<(), Answer> {
        let request = self.hear(caller, from).await?;
        let cluster = self.gateway.cluster(&request.cluster);
        let view = cluster.as_ref().and_then(|cluster| cluster.view());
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
        let party = timeout(*deadline, reaching).await.map_err(late)??;
        if tell(caller, &Answer::Connected).await.is_err() {
            return Ok(());
        }
        match party {
            Party::Instance(mut instance) => {
                splice(caller, &mut instance, cluster.until(|view| view.lease(&request.instance).is_none())).await;
            }
            Party::Backup(backup) => pass_on(backup, caller).await,
        }
        Ok(())
    }

    async fn hear(&self, caller: &mut TcpStream, from: IpAddr) -> Result<Request, Answer> {
        {
            let mut strangers = lock(&self.strangers);
            if strangers.get(&from) >= Some(&MOST_STRANGERS_EACH) || strangers.values().sum::<usize>() >= MOST_STRANGERS
            {
                return Err(refused("too many callers have yet to send their request"));
            }
            *strangers.entry(from).or_default() += 1;
        }
        let request = timeout(REQUEST_DEADLINE, read_request(caller)).await;
        lock(&self.strangers).retain(|address, count| {
            *count -= usize::from(*address == from);
            *count > 0
        });
        request.map_err(|_| refused("the request did not come in time"))?
    }

    async fn fetch_backup(&self, cluster: &ClusterId) -> Result<reqwest::Response, Answer> {
        let url = format!("{}/internal/v1/clusters/{cluster}/backup", self.fleet_url);
        let sent = self.client.get(url).bearer_auth(&self.fleet_token).send().await;
        let response =
            sent.map_err(|error| refused(format!("cannot reach the fleet manager: {}", root_cause(&error))))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(refused(response.json::<Problem>().await.map_or_else(
                |_| format!("the fleet manager answered {status} for the backup"),
                |problem| problem.detail,
            ))),
        }
    }
}

/// Reads nothing past the line's end.
async fn read_request(caller: &mut TcpStream) -> Result<Request, Answer> {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") {
        if line.len() == LONGEST_LINE {
            return Err(refused(format!("the request is longer than {LONGEST_LINE} bytes")));
        }
        line.push(caller.read_u8().await.map_err(|_| refused("the request was cut short"))?);
    }
    // The parser's own message could quote the secret.
    serde_json::from_slice(&line).map_err(|_| refused("the line is not a request that this gateway knows"))
}

async fn reach_instance(cluster: &Cluster, lease: &Arc<Lease>, request: &Request) -> Result<TcpStream, Answer> {
    let (instance, mut has_failed) = (&request.instance, false);
    loop {
        let addresses = match request.want {
            Want::Snapshot => lease.wake(Cause::Snapshot).await,
            _ => match lease.look().await {
                Reach { service: Service::Paused, .. } => return Err(Answer::Paused),
                Reach { addresses, .. } => addresses.ok_or_else(|| refused(format!("{instance} is not running")))?,
            },
        };
        let connecting = async {
            if request.want == Want::Engine {
                return cluster.dialer.connect(addresses.engine).await;
            }
            let mut manager = cluster.dialer.connect(addresses.manager).await?;
            send(&mut manager, request).await.map(|()| manager)
        };
        match connecting.await {
            Ok(stream) => return Ok(stream),
            Err(error) if has_failed => return Err(refused(format!("cannot reach {instance}: {error}"))),
            // Clients may be using the engine, though its manager is away.
            Err(_) if request.want != Want::Engine => lease.doubt(),
            Err(_) => lease.forget(addresses),
        }
        has_failed = true;
    }
}

/// However it ends, the caller finds out from the frames whether it has the whole.
async fn pass_on(mut backup: reqwest::Response, caller: &mut TcpStream) {
    while let Ok(Ok(Some(chunk))) = timeout(LONGEST_STALL, backup.chunk()).await
        && let Ok(Ok(())) = timeout(LONGEST_STALL, caller.write_all(&chunk)).await
    {}
}

/// Short enough for a line, whatever its characters.
fn refused(cause: impl AsRef<str>) -> Answer {
    Answer::Refused(cause.as_ref().chars().take(500).collect())
}

async fn tell(caller: &mut TcpStream, answer: &Answer) -> io::Result<()> {
    let outcome = match answer {
        Answer::Connected => "connected",
        Answer::Paused => "paused",
        Answer::Refused(_) => "refused",
    };
    metrics::counter!("tidepool_gateway_switchboard_calls_total", "outcome" => outcome).increment(1);
    send(caller, answer).await
}

async fn send(to: &mut TcpStream, message: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    to.write_all(line.as_bytes()).await
}
