//! Hosts on this machine. The fleet manager asks for each by a file, and `up` runs an agent for each file.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tidepool_host_agent::instance_processes;
use tidepool_model::{Acu, HostId, Timestamp};
use tidepool_platform::now;
use tidepool_platform::process::Signal;
use tidepool_platform::provider::{Failure, Launch, Machine, Offer, Provider, async_trait};
use tidepool_platform::state_dir::create_private;
use tidepool_platform::stored::{self, Stored};

use super::machines::OwnSettings;
use super::members::{self, Member};
use super::plan::Plan;
use super::supervisor::{self, Part};
use crate::tell;

const MOST_HOSTS: usize = 64;
/// As at a cloud, so that the fleet manager hears of it.
const LISTED_AFTER_ITS_END: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Request {
    terminated: bool,
    /// When `up` saw the last of its processes gone.
    gone_at: Option<Timestamp>,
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

    pub(super) fn join_token(&self, host: &HostId) -> PathBuf {
        self.0.join(format!("{host}.token"))
    }

    pub(super) fn list(&self) -> io::Result<Vec<Machine>> {
        let (mut machines, entries) = (Vec::new(), self.0.is_dir().then(|| self.0.read_dir()).transpose()?);
        for entry in entries.into_iter().flatten() {
            let host = entry?.file_name().to_str().and_then(|name| name.strip_suffix(".json")?.parse().ok());
            if let Some(host) = host
                && let Some(Request { terminated, gone_at }) = Request::load(&self.file(&host))?
            {
                let is_terminated = gone_at.is_some();
                machines.push(Machine { id: host.to_string(), host, has_ended: terminated, is_terminated });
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

    async fn launch(&self, Launch { host, join_token, .. }: Launch<'_>) -> Result<String, Failure> {
        let machines = self.requests.list().map_err(unsure)?;
        if machines.iter().any(|it| it.host == *host) {
            return Ok(host.to_string());
        }
        if machines.iter().filter(|it| !it.is_terminated).count() >= MOST_HOSTS {
            return Err(Failure::NoCapacity(format!("`tidepool up` adds at most {MOST_HOSTS} hosts")));
        }
        create_private(&self.requests.0).map_err(unsure)?;
        stored::write_private(&self.requests.join_token(host), join_token.as_bytes()).map_err(unsure)?;
        let request = Request { terminated: false, gone_at: None };
        request.save(&self.requests.file(host)).map(|()| host.to_string()).map_err(unsure)
    }

    async fn machines(&self, _: &str) -> Result<Vec<Machine>, Failure> {
        self.requests.list().map_err(unsure)
    }

    async fn terminate(&self, _: &str, machine: &Machine) -> Result<(), Failure> {
        let file = self.requests.file(&machine.host);
        match Request::load(&file).map_err(unsure)? {
            Some(Request { terminated: false, .. }) => {
                Request { terminated: true, gone_at: None }.save(&file).map_err(unsure)
            }
            _ => Ok(()),
        }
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
            let error = self.follow(plan).await.err().map(|error| format!("{error:#}"));
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tell(format_args!("warning: cannot add or return a host: {error}"));
            }
            last_error = error;
        }
    }

    pub async fn follow(&mut self, plan: &Plan) -> Result<()> {
        let (layout, requests) = (&plan.layout, plan.layout.requests());
        for Machine { host, has_ended, is_terminated, .. } in requests.list()? {
            let (member, file) = (Member::added_host(layout, &host), requests.file(&host));
            if is_terminated {
                let gone_at = Request::load(&file)?.and_then(|request| request.gone_at);
                if gone_at.is_some_and(|at| now().since(at) > LISTED_AFTER_ITS_END) {
                    stored::remove(&file)?;
                }
            } else if has_ended {
                self.end(&host, &member).await?;
                stored::remove(&layout.log(&member.name))?;
                Request { terminated: true, gone_at: Some(now()) }.save(&file)?;
                tell(format_args!("Returned {host}."));
            } else if !self.agents.contains_key(&host) {
                if !member.token_file.exists() && !member.has_joined()? {
                    members::admit(plan, vec![member.clone()]).await?;
                }
                let own = self.free.pop().map_or_else(|| plan.machines.add(), Ok)?;
                let part = Part::member(layout, &plan.parts_url(), &member, &own)?;
                part.restart_from_now_on();
                tell(format_args!("Started {host}."));
                self.agents.insert(host, (part, own));
            } else if member.token_file.exists() && member.has_joined()? {
                member.discard_token()?;
            }
        }
        Ok(())
    }

    /// Fails while anything of the host still runs.
    async fn end(&mut self, host: &HostId, member: &Member) -> Result<()> {
        if let Some((part, own)) = self.agents.remove(host) {
            supervisor::stop_all(vec![part], super::STOP_DEADLINE).await;
            self.free.push(own);
        }
        let left = instance_processes(&member.dir)?;
        left.iter().for_each(|process| process.signal(Signal::SIGKILL));
        ensure!(left.is_empty(), "{host}'s instances have not ended yet");
        // Its disks go with it, as a rented machine's do.
        stored::remove(&member.dir)?;
        Ok(member.discard_token()?)
    }
}
