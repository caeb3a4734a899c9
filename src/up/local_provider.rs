//! Hosts on this machine. The fleet manager asks for each by a file, and `up` runs an agent for each file.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepool_model::{Acu, HostId};
use tidepool_platform::provider::{Failure, Launch, Machine, Offer, Provider, async_trait};
use tidepool_platform::state_dir::create_private;
use tidepool_platform::stored::{self, Stored};

use super::machines::OwnSettings;
use super::plan::Plan;
use super::supervisor::{self, Part};
use crate::tell;

const MOST_HOSTS: usize = 64;
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Request {
    terminated: bool,
}

impl Stored for Request {
    const FORMAT: u32 = 1;
}

/// The directory of the requests.
#[derive(Clone)]
pub struct Requests(pub PathBuf);

impl Requests {
    fn file(&self, host: &HostId) -> PathBuf {
        self.0.join(format!("{host}.json"))
    }

    pub(super) fn list(&self) -> io::Result<Vec<Machine>> {
        let (mut machines, entries) = (Vec::new(), self.0.is_dir().then(|| self.0.read_dir()).transpose()?);
        for entry in entries.into_iter().flatten() {
            let host = entry?.file_name().to_str().and_then(|name| name.strip_suffix(".json")?.parse().ok());
            if let Some(host) = host
                && let Some(Request { terminated }) = Request::load(&self.file(&host))?
            {
                machines.push(Machine { id: host.to_string(), host, has_ended: terminated });
            }
        }
        Ok(machines)
    }
}

/// The fleet manager's end.
pub struct Local {
    pub requests: Requests,
    pub size: Acu,
}

fn unsure(error: io::Error) -> Failure {
    Failure::Unsure(error.to_string())
}

#[async_trait]
impl Provider for Local {
    async fn offer(&self) -> Result<Offer, Failure> {
        Ok(Offer { size: self.size, zones: vec!["local".into()] })
    }

    async fn launch(&self, Launch { host, .. }: Launch<'_>) -> Result<String, Failure> {
        if self.requests.list().map_err(unsure)?.iter().filter(|it| it.host != *host).count() >= MOST_HOSTS {
            return Err(Failure::NoCapacity(format!("`tidepool up` adds at most {MOST_HOSTS} hosts")));
        }
        create_private(&self.requests.0).map_err(unsure)?;
        Request { terminated: false }.save(&self.requests.file(host)).map(|()| host.to_string()).map_err(unsure)
    }

    async fn machines(&self, _: &str) -> Result<Vec<Machine>, Failure> {
        self.requests.list().map_err(unsure)
    }

    async fn terminate(&self, _: &str, machine: &Machine) -> Result<(), Failure> {
        Request { terminated: true }.save(&self.requests.file(&machine.host)).map_err(unsure)
    }
}

/// `up`'s end: the agents that it runs for the requests.
#[derive(Default)]
pub(super) struct Added {
    agents: BTreeMap<HostId, (Part, OwnSettings)>,
    /// The places on the network that returned hosts have left.
    free: Vec<OwnSettings>,
}

impl Added {
    pub fn count(&self) -> usize {
        self.agents.len()
    }

    pub fn into_parts(self) -> impl Iterator<Item = Part> {
        self.agents.into_values().map(|(part, _)| part)
    }

    pub async fn keep_following(&mut self, plan: &Plan) -> ! {
        let mut last_error = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let error = self.follow(plan).await.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tell(format_args!("warning: cannot add or return a host: {error}"));
            }
            last_error = error;
        }
    }

    pub async fn follow(&mut self, plan: &Plan) -> io::Result<()> {
        let (layout, requests) = (&plan.layout, plan.layout.requests());
        for Machine { host, has_ended, .. } in requests.list()? {
            if has_ended {
                if let Some((part, own)) = self.agents.remove(&host) {
                    supervisor::stop_all(vec![part], super::STOP_DEADLINE).await;
                    self.free.push(own);
                }
                // Its disks go with it, as a rented machine's do.
                stored::remove(&layout.host(host.as_str()))?;
                stored::remove(&layout.log(host.as_str()))?;
                stored::remove(&requests.file(&host))?;
                tell(format_args!("Returned {host}."));
            } else if !self.agents.contains_key(&host) {
                let own = self.free.pop().map_or_else(|| plan.machines.add(), Ok)?;
                let part = Part::host_agent(layout, &plan.url(), host.as_str(), &own)?;
                part.restart_from_now_on();
                tell(format_args!("Started {host}."));
                self.agents.insert(host, (part, own));
            }
        }
        Ok(())
    }
}
