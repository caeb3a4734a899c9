//! One cluster's endpoint: where its engine is now.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tidepool_model::protocol::gateway::{ADDRESS_LEASE, Call, EngineAddress, Route};
use tidepool_model::{ClusterId, EngineKind, settings};
use tidepool_platform::fleet_link::internal_client;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

use crate::dialer::Dialer;

/// Longer than an agent waits for an engine before it answers.
const AGENT_DEADLINE: Duration = Duration::from_secs(2);
/// For an address that is already known.
const CONFIRM_DEADLINE: Duration = Duration::from_millis(200);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

pub struct Agents {
    client: reqwest::Client,
    token: String,
}

impl Agents {
    pub fn new(token: String) -> io::Result<Self> {
        Ok(Self { client: internal_client()?, token })
    }

    async fn ask(
        &self,
        agent: SocketAddr,
        route: &Route,
        call: &Call,
        deadline: Duration,
    ) -> reqwest::Result<EngineAddress> {
        let url = format!("http://{agent}/internal/v1/instances/{}/address", route.instance);
        let response = self.client.post(url).bearer_auth(&self.token).json(call).timeout(deadline).send().await?;
        response.error_for_status()?.json().await
    }
}

/// An engine's port changes when it restarts, and may later be another tenant's. So an address is trusted only briefly,
/// and after that only if the agent does not answer.
struct Lease {
    /// The route that it was last checked against.
    route: Route,
    engine: Option<SocketAddr>,
    until: Instant,
}

impl Lease {
    fn new(route: Route) -> Self {
        Self { engine: route.reported.as_ref().and_then(|reported| reported.address), route, until: Instant::now() }
    }

    fn follow(&mut self, route: &Route) {
        if route.reported.is_none() && route.agent == self.route.agent {
            self.route = route.clone();
        } else if *route != self.route {
            *self = Self::new(route.clone());
        }
    }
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
    pub dialer: Arc<Dialer>,
    agents: Arc<Agents>,
    /// Absent once the cluster is deleted.
    route: watch::Sender<Option<Route>>,
    /// Held while asking, so that any number of waiting connections make one request.
    lease: Mutex<Lease>,
}

impl Endpoint {
    pub fn new(route: Route, settings: settings::Gateway, agents: Arc<Agents>, dialer: Arc<Dialer>) -> Self {
        Self {
            cluster: route.cluster.clone(),
            engine: route.engine,
            settings,
            open: Count::default(),
            held: Count::default(),
            dialer,
            agents,
            lease: Mutex::new(Lease::new(route.clone())),
            route: watch::Sender::new(Some(route)),
        }
    }

    pub fn cluster(&self) -> ClusterId {
        self.cluster.clone()
    }

    pub fn via(&self) -> Vec<Ipv4Addr> {
        self.route.borrow().as_ref().map(|route| route.via.clone()).unwrap_or_default()
    }

    pub fn reroute(&self, route: Route) {
        self.route.send_if_modified(|current| current.replace(route.clone()) != Some(route));
    }

    pub fn close(&self) {
        self.route.send_replace(None);
    }

    /// Waits until the engine has an address. `failed` is one that has just not served. `None` if it never will.
    pub async fn engine_address(&self, call: &Call, failed: Option<SocketAddr>) -> Option<SocketAddr> {
        let mut routes = self.route.subscribe();
        let mut lease = self.lease.lock().await;
        lease.engine.take_if(|engine| Some(*engine) == failed);
        loop {
            let route = routes.borrow_and_update().clone()?;
            lease.follow(&route);
            if lease.engine.is_some() && Instant::now() < lease.until {
                return lease.engine;
            }
            let Some(agent) = route.agent else {
                routes.changed().await.ok()?;
                continue;
            };
            let deadline = if lease.engine.is_some() { CONFIRM_DEADLINE } else { AGENT_DEADLINE };
            let answer = tokio::select! {
                answer = self.agents.ask(agent, &route, call, deadline) => answer,
                _ = routes.changed() => continue,
            };
            lease.engine = answer.map_or(lease.engine, |answer| answer.address);
            lease.until = Instant::now() + ADDRESS_LEASE;
            if lease.engine.is_none() {
                sleep(ASK_AGAIN_AFTER).await;
            }
        }
    }
}
