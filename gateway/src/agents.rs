//! A line to each host agent that a route names, over mutual TLS.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::CertificateError;
use tidepool_model::protocol::gateway::{Agent, Call, Reach};
use tidepool_model::{HostId, InstanceId};
use tidepool_platform::trust::{Identity, Name};
use tidepool_platform::{lock, root_cause};
use tokio::time::{Instant, sleep};

/// Less than the time after which an idle connection is closed.
const WARM_AFTER: Duration = Duration::from_secs(25);
const WARMING_DEADLINE: Duration = Duration::from_secs(5);
/// A call to any other agent may have to begin with a handshake.
const MOST_WARM: usize = 1024;
const MOST_WARMED_AT_ONCE: usize = 64;
const TEND_EVERY: Duration = Duration::from_secs(1);

pub struct Line {
    pub agent: Agent,
    client: io::Result<reqwest::Client>,
    used_at: Mutex<Option<Instant>>,
}

impl Line {
    /// `None` if the agent does not answer.
    pub async fn ask(&self, of: &InstanceId, call: &Call, deadline: Duration) -> Option<Reach> {
        let Agent { host, address } = &self.agent;
        let request = self.client.as_ref().ok()?.post(format!("https://{address}/internal/v1/instances/{of}/address"));
        let asking = async { request.json(call).timeout(deadline).send().await?.error_for_status()?.json().await };
        let answer = asking.await.inspect_err(|error| {
            tracing::debug!(%host, %address, cause = root_cause(error), "an agent did not answer");
        });
        let (outcome, reach) = match answer {
            Ok(reach) => {
                *lock(&self.used_at) = Some(Instant::now());
                ("answered", Some(reach))
            }
            // The address has passed to another host, and so have the engines' ports.
            Err(error) if shows_another_name(&error) => ("another_host", Some(Reach::default())),
            Err(_) => ("silent", None),
        };
        metrics::counter!("tidepool_gateway_agent_calls_total", "outcome" => outcome).increment(1);
        reach
    }

    async fn warm(self: Arc<Self>) -> Option<()> {
        let request = self.client.as_ref().ok()?.get(format!("https://{}/healthz", self.agent.address));
        // A connection is kept only if its answer has been read.
        request.timeout(WARMING_DEADLINE).send().await.ok()?.bytes().await.ok().map(drop)
    }
}

fn shows_another_name(error: &(dyn Error + 'static)) -> bool {
    if let Some(rustls::Error::InvalidCertificate(cause)) = error.downcast_ref() {
        return matches!(cause, CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. });
    }
    // The source of an I/O error skips the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().is_some_and(|inner| shows_another_name(inner)),
        None => error.source().is_some_and(shows_another_name),
    }
}

pub struct Agents {
    identity: Identity,
    lines: Mutex<BTreeMap<(HostId, SocketAddr), Arc<Line>>>,
}

impl Agents {
    pub fn new(identity: Identity) -> Self {
        Self { identity, lines: Mutex::default() }
    }

    /// It lasts as long as some lease has it.
    pub fn line(&self, agent: &Agent) -> Arc<Line> {
        let open = || {
            let client = self.identity.client(Name::Host(&agent.host));
            let client =
                client.inspect_err(|error| tracing::error!(host = %agent.host, %error, "cannot call an agent"));
            Arc::new(Line { agent: agent.clone(), client, used_at: Mutex::default() })
        };
        lock(&self.lines).entry((agent.host.clone(), agent.address)).or_insert_with(open).clone()
    }

    /// Forgets the lines that no lease has, and keeps the others connected, so that a wake waits for no handshake.
    pub async fn tend(&self) -> Infallible {
        loop {
            {
                let mut lines = lock(&self.lines);
                lines.retain(|_, line| Arc::strong_count(line) > 1);
                let is_cooling = |line: &&Arc<Line>| lock(&line.used_at).is_none_or(|at| at.elapsed() >= WARM_AFTER);
                for line in lines.values().take(MOST_WARM).filter(is_cooling).take(MOST_WARMED_AT_ONCE) {
                    *lock(&line.used_at) = Some(Instant::now());
                    tokio::spawn(line.clone().warm());
                }
            }
            sleep(TEND_EVERY).await;
        }
    }
}
