//! A part's side of its conversation with the fleet managers: it finds the leader, waits for orders, and reports.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepool_model::api::Problem;
use tidepool_model::protocol::{Known, NOT_LEADER, Versioned};
use tokio::sync::watch;

use crate::{lock, root_cause};

/// The longest that the fleet manager holds a long poll.
pub const POLL_HOLD: Duration = Duration::from_secs(20);
/// The longest time between a part's reports, unless the fleet manager has asked for a slower pace.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
pub const RETRY_AFTER: Duration = Duration::from_millis(250);
/// For an answer that will be the same until someone changes something.
pub const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(1);
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// Where there is another to ask, a fleet manager that hangs is given up about when its lease ends.
const DEADLINE_AMONG_SEVERAL: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot reach the fleet manager: {0}")]
    Unreachable(String),
    /// The request certainly did not arrive at a leader.
    #[error("cannot connect to the fleet manager: {0}")]
    NotConnected(String),
    /// Trying again will not help until someone changes something.
    #[error("the fleet manager refuses this part: {0}")]
    Refused(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Away,
    Refusing,
}

#[derive(Clone)]
pub struct FleetLink {
    client: Client,
    /// Each fleet manager's internal API.
    urls: Arc<[String]>,
    part: String,
    /// The one that is asked first.
    chosen: watch::Sender<usize>,
    /// So that an outage is logged once, and not at every retry.
    trouble: Arc<Mutex<Option<Trouble>>>,
}

impl FleetLink {
    /// `part` is its place under the internal API, such as `hosts/host-1`.
    pub fn new(fleet_urls: &[String], part: &str, client: Client) -> io::Result<Self> {
        let internal = |url: &String| match Url::parse(url) {
            Ok(parsed) if parsed.scheme() == "https" && parsed.password().is_none() => {
                Ok(format!("{}/internal/v1", url.trim().trim_end_matches('/')))
            }
            _ => Err(io::Error::other("write each fleet manager's URL like https://10.0.0.10:7400")),
        };
        let urls: Arc<[_]> = fleet_urls.iter().map(internal).collect::<io::Result<_>>()?;
        if urls.is_empty() {
            return Err(io::Error::other("no fleet manager's URL was given"));
        }
        Ok(Self { client, urls, part: part.into(), chosen: watch::Sender::new(0), trouble: Arc::default() })
    }

    /// The first orders of a part that has never had any. It waits for a fleet manager that is down.
    pub async fn first_orders<T: DeserializeOwned>(&self) -> Result<Versioned<T>, LinkError> {
        loop {
            match self.poll(&Known::default(), REQUEST_DEADLINE).await {
                Err(LinkError::Unreachable(_) | LinkError::NotConnected(_)) => tokio::time::sleep(RETRY_AFTER).await,
                settled => return settled,
            }
        }
    }

    /// Waits, through any outage, for other orders of fleet `fleet_id` than the known ones, or a later leader's.
    pub async fn next_orders<T: DeserializeOwned>(&self, fleet_id: &str, known: &Known) -> Versioned<T> {
        loop {
            match self.poll::<T>(known, POLL_HOLD + REQUEST_DEADLINE).await {
                Ok(orders) if orders.fleet_id != fleet_id => {
                    tracing::error!(
                        "ignoring fleet {}: this part's state belongs to fleet {fleet_id}",
                        orders.fleet_id
                    );
                    tokio::time::sleep(POLL_HOLD).await;
                }
                Ok(orders) if orders.term < known.term => {
                    tracing::warn!(term = orders.term, "refusing the orders of a leader that has been deposed");
                    let asked = *self.chosen.borrow();
                    self.pass_over(asked, asked);
                    tokio::time::sleep(if self.urls.len() > 1 { RETRY_AFTER } else { RETRY_AFTER_REFUSAL }).await;
                }
                Ok(orders) if orders.known() != *known => return orders,
                Ok(_) => {}
                Err(LinkError::Refused(_)) => tokio::time::sleep(RETRY_AFTER_REFUSAL).await,
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }

    /// A failure is logged here.
    pub async fn report<T: DeserializeOwned>(&self, report: &impl Serialize) -> Result<T, LinkError> {
        self.call("report", report).await
    }

    /// A `GET` of a path under the internal API, whose answer may be long.
    pub async fn fetch(&self, path: &str) -> Result<Response, LinkError> {
        self.ask_leader(|url| self.client.get(format!("{url}/{path}"))).await
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, verb: &str, body: &impl Serialize) -> Result<T, LinkError> {
        self.read(self.ask_leader(|url| self.post(url, verb, body).timeout(self.deadline())).await).await
    }

    pub(crate) async fn call_with_token<T: DeserializeOwned>(
        &self,
        verb: &str,
        token: &str,
        body: &impl Serialize,
    ) -> Result<T, LinkError> {
        let request = |url: &str| self.post(url, verb, body).bearer_auth(token).timeout(self.deadline());
        self.read(self.ask_leader(request).await).await
    }

    fn deadline(&self) -> Duration {
        if self.urls.len() > 1 { DEADLINE_AMONG_SEVERAL } else { REQUEST_DEADLINE }
    }

    fn post(&self, url: &str, verb: &str, body: &impl Serialize) -> RequestBuilder {
        self.client.post(format!("{url}/{}/{verb}", self.part)).json(body)
    }

    /// It begins again once a report has found that another fleet manager must be asked.
    async fn poll<T: DeserializeOwned>(&self, known: &Known, deadline: Duration) -> Result<Versioned<T>, LinkError> {
        let answer = loop {
            let mut chosen = self.chosen.subscribe();
            tokio::select! {
                biased;
                answer = self.ask_leader(|url| self.post(url, "orders", known).timeout(deadline)) => break answer,
                _ = chosen.changed() => {}
            }
        };
        self.read(answer).await
    }

    async fn read<T: DeserializeOwned>(&self, answer: Result<Response, LinkError>) -> Result<T, LinkError> {
        let outcome = async { answer?.json().await.map_err(failure) }.await;
        let trouble = outcome.as_ref().err().map(|error| match error {
            LinkError::Refused(_) => Trouble::Refusing,
            LinkError::Unreachable(_) | LinkError::NotConnected(_) => Trouble::Away,
        });
        if std::mem::replace(&mut *lock(&self.trouble), trouble) != trouble {
            match &outcome {
                Err(error @ LinkError::Refused(_)) => tracing::warn!("{error}"),
                Err(error) => tracing::warn!("{error}; carrying on without it"),
                Ok(_) => {
                    tracing::info!("the fleet manager answers again");
                    // A poll from before the outage may be waiting on a connection that is dead.
                    self.chosen.send_modify(|_| ());
                }
            }
        }
        outcome
    }

    /// Tries each in turn, for as long as the request cannot have been taken in.
    async fn ask_leader(&self, request: impl Fn(&str) -> RequestBuilder) -> Result<Response, LinkError> {
        let (first, mut causes) = (*self.chosen.borrow(), Vec::new());
        for index in (first..first + self.urls.len()).map(|index| index % self.urls.len()) {
            match send(request(&self.urls[index])).await {
                Err(LinkError::NotConnected(cause)) => causes.push(cause),
                Err(error @ LinkError::Unreachable(_)) => {
                    self.pass_over(first, index);
                    return Err(error);
                }
                answered => {
                    self.chosen.send_if_modified(|chosen| std::mem::replace(chosen, index) != index);
                    return answered;
                }
            }
        }
        causes.dedup();
        Err(LinkError::NotConnected(causes.join("; ")))
    }

    /// Unless another request has chosen anew since this one began at `first`.
    fn pass_over(&self, first: usize, failed: usize) {
        let next = (failed + 1) % self.urls.len();
        self.chosen.send_if_modified(|chosen| *chosen == first && std::mem::replace(chosen, next) != next);
    }
}

fn failure(error: reqwest::Error) -> LinkError {
    match root_cause(&error) {
        cause if error.is_connect() => LinkError::NotConnected(cause),
        cause => LinkError::Unreachable(cause),
    }
}

async fn send(request: RequestBuilder) -> Result<Response, LinkError> {
    let response = request.send().await.map_err(failure)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let problem = response.json::<Problem>().await.ok();
    let is_follower = problem.as_ref().is_some_and(|problem| problem.code == NOT_LEADER);
    let detail = problem.map_or_else(|| status.to_string(), |problem| problem.detail);
    Err(match status {
        _ if is_follower => LinkError::NotConnected(detail),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => LinkError::Unreachable(detail),
        _ if status.is_client_error() => LinkError::Refused(detail),
        _ => LinkError::Unreachable(detail),
    })
}
