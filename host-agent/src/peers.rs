//! The two agents of a move speak to each other directly, so that no frozen guest waits for the fleet manager.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::time::Duration;

use reqwest::{Body, RequestBuilder};
use ring::agreement::{self, EphemeralPrivateKey, UnparsedPublicKey, X25519};
use ring::rand::SystemRandom;
use serde::de::DeserializeOwned;
use tidepool_model::protocol::host::Passage;
use tidepool_model::protocol::peer::{Acceptance, Delivery, Handover, Offer};
use tidepool_model::{HostId, InstanceId};
use tidepool_platform::fleet_link::internal_client;
use tidepool_platform::{root_cause, secret};
use tokio::io::DuplexStream;
use tokio::sync::oneshot;
use tokio_util::io::ReaderStream;

/// A frozen guest is waiting.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(2);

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
    client: reqwest::Client,
    token: String,
}

impl Peers {
    pub fn new(own_id: HostId, token: String) -> io::Result<Self> {
        Ok(Self { own_id, client: internal_client()?, token })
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
        let request = self.client.post(format!("http://{agent}/internal/v1/instances/{path}")).bearer_auth(&self.token);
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
    pub fn fetch(&self, agent: SocketAddr, name: &str) -> io::Result<Box<dyn Read>> {
        let request = |client: reqwest::blocking::Client| {
            client.get(format!("http://{agent}/internal/v1/files/{name}")).bearer_auth(&self.token).send()
        };
        match reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .and_then(request)
            .and_then(|it| it.error_for_status())
        {
            Ok(response) => Ok(Box::new(response)),
            Err(error) => Err(io::Error::other(format!("cannot fetch the guest's image: {}", root_cause(&error)))),
        }
    }
}

/// One end's half of the key of one move. Whoever records the agents' traffic does not learn the key.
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
