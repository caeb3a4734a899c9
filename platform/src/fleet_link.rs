//! A part's side of its conversation with the fleet manager: it waits for orders, and it reports.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepool_model::api::Problem;
use tidepool_model::protocol::Versioned;

use crate::root_cause;

/// The longest that the fleet manager holds a long poll.
pub const POLL_HOLD: Duration = Duration::from_secs(20);
/// The longest time between a part's reports.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
pub const RETRY_AFTER: Duration = Duration::from_millis(250);
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot reach the fleet manager: {0}")]
    Unreachable(String),
    /// The request certainly did not arrive.
    #[error("cannot connect to the fleet manager: {0}")]
    NotConnected(String),
    /// Trying again will not help until someone changes something.
    #[error("the fleet manager refuses this part: {0}")]
    Refused(String),
}

#[derive(Clone)]
pub struct FleetLink {
    client: Client,
    url: String,
    token: String,
    /// So that an outage is logged once, and not at every retry.
    failing: Arc<AtomicBool>,
}

/// A client for the fleet's own parts, which no proxy should see.
pub fn internal_client() -> io::Result<Client> {
    Client::builder().no_proxy().connect_timeout(Duration::from_secs(2)).build().map_err(io::Error::other)
}

impl FleetLink {
    /// `path` is this part's place under the internal API, such as `hosts/host-1`.
    pub fn new(fleet_url: &str, path: &str, token: String) -> io::Result<Self> {
        if !Url::parse(fleet_url).is_ok_and(|url| url.scheme() == "http") {
            let message = format!("{fleet_url:?} is not a fleet manager's URL; write it like http://127.0.0.1:7400");
            return Err(io::Error::other(message));
        }
        let url = format!("{}/internal/v1/{path}", fleet_url.trim_end_matches('/'));
        Ok(Self { client: internal_client()?, url, token, failing: Arc::default() })
    }

    /// The first orders of a part that has never had any. It waits for a fleet manager that is down.
    pub async fn first_orders<T: DeserializeOwned>(&self) -> Result<Versioned<T>, LinkError> {
        loop {
            match self.poll("").await {
                Err(LinkError::Unreachable(_) | LinkError::NotConnected(_)) => tokio::time::sleep(RETRY_AFTER).await,
                settled => return settled,
            }
        }
    }

    /// Waits, through any outage, for orders of fleet `fleet_id` other than version `known`.
    pub async fn next_orders<T: DeserializeOwned>(&self, fleet_id: &str, known: &str) -> Versioned<T> {
        loop {
            match self.poll::<T>(known).await {
                Ok(orders) if orders.fleet_id != fleet_id => {
                    tracing::error!(
                        "ignoring fleet {}: this part's state belongs to fleet {fleet_id}",
                        orders.fleet_id
                    );
                    tokio::time::sleep(POLL_HOLD).await;
                }
                Ok(orders) if orders.version != known => return orders,
                Ok(_) => {}
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }

    /// A failure is logged here.
    pub async fn report<T: DeserializeOwned>(&self, report: &impl Serialize) -> Result<T, LinkError> {
        self.send(self.client.post(format!("{}/report", self.url)).json(report).timeout(REQUEST_DEADLINE)).await
    }

    async fn poll<T: DeserializeOwned>(&self, known: &str) -> Result<Versioned<T>, LinkError> {
        let request = self.client.get(format!("{}/orders", self.url)).query(&[("known", known)]);
        self.send(request.timeout(POLL_HOLD + REQUEST_DEADLINE)).await
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, LinkError> {
        let outcome = exchange(request.bearer_auth(&self.token)).await;
        match (&outcome, self.failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::warn!("{error}; carrying on without it"),
            (Ok(_), true) => tracing::info!("the fleet manager answers again"),
            _ => {}
        }
        outcome
    }
}

async fn exchange<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, LinkError> {
    let unreachable = |error: reqwest::Error| match root_cause(&error) {
        cause if error.is_connect() => LinkError::NotConnected(cause),
        cause => LinkError::Unreachable(cause),
    };
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    if status.is_success() {
        return response.json().await.map_err(unreachable);
    }
    let detail = response.json::<Problem>().await.map_or_else(|_| status.to_string(), |problem| problem.detail);
    Err(if status.is_client_error() { LinkError::Refused(detail) } else { LinkError::Unreachable(detail) })
}
