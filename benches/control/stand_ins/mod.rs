//! Host agents and gateways that speak the real protocol through the real code, and run nothing. They have one thread.

mod gateway;
mod host;
mod instance;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tidepool_model::protocol::Versioned;
use tidepool_model::{HostId, InstanceId};
use tidepool_platform::fleet_link::LinkError;
use tidepool_platform::lock;
use tidepool_platform::trust::Membership;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::timeout;

use crate::fleet::PATIENCE;

/// Of each kind, so that a run that has gone wrong does not fill the memory.
const MOST_FAULTS: usize = 100_000;

pub fn describe() -> String {
    let (size, busy, every) = (host::SIZE, instance::BUSY_SHARE * 100.0, host::RESIZE_EVERY.as_secs());
    format!("Hosts have {size} ACU. {busy}% of instances are busy, and each is resized every {every} s on average.")
}

pub fn host_name(number: usize) -> String {
    format!("host-{number:05}")
}

/// What the stand-ins have seen.
#[derive(Default)]
pub struct Tally {
    /// Every instance that a host has been told to run.
    pub homes: HashMap<InstanceId, Home>,
    /// How many each gateway has.
    pub routes: HashMap<String, usize>,
    pub counts: Counts,
    /// Instances that were taken from a host, other than by a move off a hot one.
    pub stopped: Vec<String>,
    pub wrong_orders: Vec<String>,
    pub failed_reports: Vec<String>,
    /// Reports are expected to fail.
    pub is_outage: bool,
    heard: HashMap<HostId, Heard>,
}

#[derive(Default)]
struct Heard {
    /// Of its orders.
    term: i64,
    /// When the last report that was taken in was sent.
    sent: Option<Instant>,
}

pub struct Home {
    pub first_told: Instant,
    /// Absent while it runs nowhere.
    pub host: Option<HostId>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub reports: usize,
    pub instance_reports: usize,
    pub resizes: usize,
    /// Instances that were stopped for a move off a hot host.
    pub reliefs: usize,
}

impl Tally {
    /// Those that have orders of this term or a later one, and whose reports are being taken in.
    pub fn hosts_known_since(&self, time: Instant, term: i64) -> usize {
        self.heard.values().filter(|heard| heard.sent >= Some(time) && heard.term >= term).count()
    }

    pub fn latest_term(&self) -> i64 {
        self.heard.values().map(|heard| heard.term).max().unwrap_or_default()
    }

    fn note_failure(&mut self, part: &str, error: &LinkError) {
        if !self.is_outage || matches!(error, LinkError::Refused(_)) {
            note(&mut self.failed_reports, format!("{part}: {error}"));
        }
    }
}

fn note(faults: &mut Vec<String>, fault: String) {
    if faults.len() < MOST_FAULTS {
        faults.push(fault);
    }
}

pub struct StandIns {
    pub starter: Starter,
    runtime: Option<Runtime>,
    _dir: TempDir,
}

#[derive(Clone)]
pub struct Starter {
    runtime: Handle,
    url: String,
    dir: PathBuf,
    tally: Arc<Mutex<Tally>>,
}

impl StandIns {
    pub fn new(url: &str) -> Result<Self> {
        // Real parts sync disks of their own, not the fleet manager's.
        let memory = Some(Path::new("/dev/shm")).filter(|path| path.is_dir());
        let dir = TempDir::with_prefix_in("tidepool-bench-", memory.map_or_else(std::env::temp_dir, Path::to_owned))?;
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("stand-ins").enable_all().build()?;
        let starter = Starter {
            runtime: runtime.handle().clone(),
            url: url.into(),
            dir: dir.path().into(),
            tally: Arc::default(),
        };
        Ok(Self { starter, runtime: Some(runtime), _dir: dir })
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.starter.tally)
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Starter {
    pub async fn host(&self, number: usize, token: String) -> Result<()> {
        let id: HostId = host_name(number).parse().map_err(anyhow::Error::msg)?;
        let (membership, orders) = self.join(format!("hosts/{id}"), token).await?;
        self.runtime.spawn(host::run(id, number, membership, orders, self.tally.clone()));
        Ok(())
    }

    /// It has its group's name.
    pub async fn gateway(&self, group: &str, token: String) -> Result<()> {
        let (membership, routes) = self.join(format!("gateways/{group}/{group}"), token).await?;
        self.runtime.spawn(gateway::run(group.into(), membership, routes, self.tally.clone()));
        Ok(())
    }

    /// On a thread that may block, since joining writes files. Its connections belong to the stand-ins' thread.
    async fn join<T>(&self, part: String, token: String) -> Result<(Membership, Versioned<T>)>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (Self { runtime, url, dir, .. }, failure) = (self.clone(), format!("{part} cannot join"));
        let joining = async move {
            let dir = dir.join(&part);
            std::fs::create_dir_all(&dir)?;
            let membership = Membership::open(&dir, &[url], &part, Some(&token)).await?;
            let orders = membership.link.first_orders().await?;
            anyhow::Ok((membership, orders))
        };
        let joined = self.runtime.spawn_blocking(move || runtime.block_on(async { timeout(PATIENCE, joining).await? }));
        joined.await?.context(failure)
    }
}
