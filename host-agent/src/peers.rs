//! The two agents of a move speak to each other directly, so that no frozen guest waits for the fleet manager.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::{Body, RequestBuilder};
use ring::agreement::{self, EphemeralPrivateKey, UnparsedPublicKey, X25519};
use ring::rand::SystemRandom;
use serde::de::DeserializeOwned;
use tidepool_model::protocol::host::Passage;
use tidepool_model::protocol::peer::{Acceptance, Delivery, Handover, Offer};
use tidepool_model::{HostId, InstanceId};
use tidepool_platform::trust::{Identity, Name};
use tidepool_platform::{lock, root_cause, secret};
use tokio::io::DuplexStream;
use tokio::sync::oneshot;
use tokio_util::io::ReaderStream;

/// A frozen guest is waiting.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(2);

const MOST_CLIENTS: usize = 16;

/// Between a thread that packs or unpacks a volume, and the task that talks to the other host.
pub const PIPE: usize = 1 << 20;

/// What a source asks of an instance's owner task on the destination.
pub enum Approach {
    Offer(Offer, oneshot::Sender<io::Result<Acceptance>>),
    Delivery(Delivery, Box<dyn Read + Send + Sync>, oneshot::Sender<io::Result<String>>),
    Handover(Handover, oneshot::Sender<io::Result<()>>),
}

pub struct Peers {
    pub own_id: HostId,
    identity: Identity,
    /// Kept, so that a handover needs no new connection.
    clients: Mutex<BTreeMap<HostId, reqwest::Client>>,
}

impl Peers {
    pub fn new(own_id: HostId, identity: Identity) -> Self {
        Self { own_id, identity, clients: Mutex::default() }
    }

    fn client(&self, host: &HostId) -> io::Result<reqwest::Client> {
        let mut clients = lock(&self.clients);
        if let Some(client) = clients.get(host) {
            return Ok(client.clone());
        }
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        self.identity.client(Name::Host(host)).inspect(|client| drop(clients.insert(host.clone(), client.clone())))
    }

    pub async fn offer(
        &self,
        instance: &InstanceId,
        passage: &Passage,
        offer: &Offer,
        deadline: Duration,
    ) -> io::Result<Acceptance> {
        self.post(passage, &format!("{instance}/offer"), |request| request.json(offer), deadline).await
    }

    /// Gives the fingerprint of the copy.
    pub async fn deliver(
        &self,
        instance: &InstanceId,
        passage: &Passage,
        delivery: Delivery,
        archive: DuplexStream,
        deadline: Duration,
    ) -> io::Result<String> {
        let body = Body::wrap_stream(ReaderStream::with_capacity(archive, PIPE / 4));
        self.post(passage, &format!("{instance}/volume"), |request| request.query(&delivery).body(body), deadline).await
    }

    pub async fn hand_over(&self, instance: &InstanceId, passage: &Passage, done: bool) -> io::Result<()> {
        let handover = Handover { passage: passage.number, done };
        self.post(passage, &format!("{instance}/handover"), |request| request.json(&handover), HANDOVER_DEADLINE).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        passage: &Passage,
        path: &str,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
        deadline: Duration,
    ) -> io::Result<T> {
        let Passage { to, agent, .. } = passage;
        let unreachable =
            |error: reqwest::Error| io::Error::other(format!("cannot reach {to}: {}", root_cause(&error)));
        let request = self.client(to)?.post(format!("https://{agent}/internal/v1/instances/{path}"));
        let response = fill(request).timeout(deadline).send().await.map_err(unreachable)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!(
                "{to} refused: {}",
                response.text().await.map_err(unreachable)?.trim()
            )));
        }
        response.json().await.map_err(unreachable)
    }

    /// Blocks, and so must have a thread of its own.
    pub fn fetch(&self, host: &HostId, agent: SocketAddr, name: &str) -> io::Result<Box<dyn Read>> {
        let tls = self.identity.client_tls(Name::Host(host))?;
        let client = reqwest::blocking::Client::builder().no_proxy().https_only(true).tls_backend_preconfigured(tls);
        let url = format!("https://{agent}/internal/v1/files/{name}");
        match client.build().and_then(|client| client.get(url).send()?.error_for_status()) {
            Ok(response) => Ok(Box::new(response)),
            Err(error) => Err(io::Error::other(format!("cannot fetch the guest's image: {}", root_cause(&error)))),
        }
    }
}

/// One end's half of the key of one move.
pub struct KeyHalf {
    private: EphemeralPrivateKey,
    pub public: Vec<u8>,
}

impl KeyHalf {
    pub fn new() -> io::Result<Self> {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).map_err(no_key)?;
        Ok(Self { public: private.compute_public_key().map_err(no_key)?.as_ref().to_vec(), private })
    }

    pub fn join(self, other: &[u8]) -> io::Result<String> {
        let other = UnparsedPublicKey::new(&X25519, other);
        agreement::agree_ephemeral(self.private, &other, |shared| secret::hash(shared)).map_err(no_key)
    }
}

fn no_key(_: ring::error::Unspecified) -> io::Error {
    io::Error::other("cannot agree on a key for the move")
}
