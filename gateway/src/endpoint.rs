//! One cluster's endpoint: where its engine is now.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tidepool_model::protocol::gateway::{ADDRESS_LEASE, EngineAddress, Route};
use tidepool_model::{ClusterId, EngineKind, settings};
use tidepool_platform::fleet_link::internal_client;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

/// Longer than an agent waits for an engine before it answers.
const AGENT_DEADLINE: Duration = Duration::from_secs(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

pub struct Agents {
    client: reqwest::Client,
    token: String,
}

impl Agents {
    pub fn new(token: String) -> io::Result<Self> {
        Ok(Self { client: internal_client()?, token })
    }

    async fn ask(&self, agent: SocketAddr, route: &Route) -> reqwest::Result<EngineAddress> {
        let url = format!("http://{agent}/internal/v1/instances/{}/address", route.instance);
        let response = self.client.post(url).bearer_auth(&self.token).timeout(AGENT_DEADLINE).send().await?;
        response.error_for_status()?.json().await
    }
}

/// An engine's port changes when it restarts, and may later be another tenant's. So an address is trusted only briefly.
#[derive(Clone, Copy)]
struct Lease {
    agent: SocketAddr,
    engine: SocketAddr,
    until: Instant,
}

#[derive(Default)]
pub struct Count(AtomicUsize);

pub struct Counted<'a>(&'a Count);

impl Count {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn enter(&self) -> Counted<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub struct Endpoint {
    cluster: ClusterId,
    pub engine: EngineKind,
    pub settings: settings::Gateway,
    pub open: Count,
    pub held: Count,
    agents: Arc<Agents>,
    /// Absent once the cluster is deleted.
    route: watch::Sender<Option<Route>>,
    /// Held while asking, so that any number of waiting connections make one request.
    lease: Mutex<Option<Lease>>,
}

impl Endpoint {
    pub fn new(route: Route, settings: settings::Gateway, agents: Arc<Agents>) -> Self {
        Self {
            cluster: route.cluster.clone(),
            engine: route.engine,
            settings,
            open: Count::default(),
            held: Count::default(),
            agents,
            route: watch::Sender::new(Some(route)),
            lease: Mutex::default(),
        }
    }

    pub fn cluster(&self) -> ClusterId {
        self.cluster.clone()
    }

    pub fn reroute(&self, route: Route) {
        self.route.send_if_modified(|current| current.replace(route.clone()) != Some(route));
    }

    pub fn close(&self) {
        self.route.send_replace(None);
    }

    /// Waits until the engine has an address, which `failed` is not to be taken on trust as. `None` if it never will.
    pub async fn engine_address(&self, failed: Option<SocketAddr>) -> Option<SocketAddr> {
        let mut routes = self.route.subscribe();
        let mut lease = self.lease.lock().await;
        let mut distrusted = failed;
        loop {
            let route = routes.borrow_and_update().clone()?;
            let Some(agent) = route.agent else {
                *lease = None;
                routes.changed().await.ok()?;
                continue;
            };
            let known = lease.filter(|lease| lease.agent == agent);
            if let Some(known) = known.filter(|known| Instant::now() < known.until && Some(known.engine) != distrusted)
            {
                return Some(known.engine);
            }
            let answer = tokio::select! {
                answer = self.agents.ask(agent, &route) => answer,
                _ = routes.changed() => continue,
            };
            // While an agent is down its host starts no engine, so the last address can be nobody else's.
            let engine = answer.map_or(known.map(|known| known.engine), |answer| answer.address);
            *lease = engine.map(|engine| Lease { agent, engine, until: Instant::now() + ADDRESS_LEASE });
            distrusted = None;
            if engine.is_none() {
                sleep(ASK_AGAIN_AFTER).await;
            }
        }
    }
}
