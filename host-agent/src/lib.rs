//! The host agent: keeps a host's ledger, runs its instances through a driver, and meters them.

mod driver;
mod fleet;
mod host;
mod instance;
mod journal;
pub mod machine;
mod parcel;
mod peers;
mod resumption;
mod server;
mod state;
mod volumes;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidepool_cgroups::Group;
use tidepool_model::HostId;
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::host::{HostFacts, Orders};
use tidepool_model::settings::{DriverKind, Settings};
use tidepool_platform::fleet_link::FleetLink;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::stored::Stored;
use tidepool_platform::{part_server, secret};

use crate::driver::{Driver, Live, ProcessDriver, QemuDriver, Site};
use crate::host::Host;
use crate::journal::Journal;
use crate::machine::Means;
use crate::peers::Peers;
use crate::state::{HostState, InstanceDirs};
use crate::volumes::Volumes;

const LAST_REPORT_DEADLINE: Duration = Duration::from_secs(2);

pub struct Options {
    pub id: HostId,
    pub dir: PathBuf,
    pub fleet_url: String,
    pub fleet_token: String,
    /// 0 picks one, and keeps it.
    pub port: u16,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The next agent adopts them.
    LeaveInstancesRunning,
    StopInstances,
}

/// How many instances were last assigned to the agent whose state is in `dir`.
pub fn assigned_instances(dir: &Path) -> io::Result<usize> {
    Ok(HostState::load(&HostState::path(dir))?.map_or(0, |state| state.orders.content.assignments.len()))
}

/// Refuses another driver than the one that the instances of the agent in `dir` were made for.
pub fn check_driver(dir: &Path, driver: DriverKind) -> io::Result<()> {
    HostState::load(&HostState::path(dir))?.map_or(Ok(()), |state| state.check_driver(driver))
}

/// The sentence with which a part says that it has no cgroup.
pub fn unenforced_warning(cause: &str) -> String {
    format!("bounds are not enforced, so an instance can use more than its capacity: {cause}")
}

/// Needs a multi-threaded runtime.
pub async fn run(options: Options, exit: impl Future<Output = Exit>) -> io::Result<()> {
    let Options { id, settings, .. } = &options;
    let means = Means::find(settings)?;
    let link = FleetLink::new(&options.fleet_url, &format!("hosts/{id}"), options.fleet_token.clone())?;
    let dir = StateDir::open(&options.dir)?;
    let stored = HostState::load(&HostState::path(dir.path()))?;
    if let Some(HostState { host: other, .. }) = stored.as_ref().filter(|state| state.host != *id) {
        return Err(io::Error::other(format!("{} holds the state of host {other}, not {id}", dir.path().display())));
    }
    if let Some(state) = &stored {
        state.check_driver(settings.host.driver)?;
    }
    let address = SocketAddr::new(settings.host.address, options.port);
    let listener = part_server::listen_as_before(address, stored.as_ref().map(|state| state.port))?;
    let address = listener.local_addr()?;

    tokio::pin!(exit);
    let orders = match stored {
        Some(state) => state.orders,
        None => tokio::select! {
            orders = link.first_orders() => orders.map_err(io::Error::other)?,
            _ = &mut exit => return Ok(()),
        },
    };
    let state = HostState { host: id.clone(), driver: settings.host.driver, port: address.port(), orders };
    state.save(&HostState::path(dir.path()))?;
    part_server::install_metrics();
    let host = assemble(&options, dir.path(), address, means, state.orders)?;
    tracing::info!(host = %id, %address, acu = %host.facts.size, "host agent started");

    let router = server::router(host.clone(), secret::hash(&options.fleet_token));
    let duties = async {
        tokio::join!(
            fleet::follow_orders(&host, &link, id, dir.path()),
            fleet::keep_reporting(&host, &link),
            fleet::purge_expired_volumes(&host),
            fleet::measure_volumes(&host),
            fleet::reach_gateways(&host),
        )
    };
    let settling = host.clone();
    tokio::spawn(async move { settling.settle_as_buckets_refill().await });
    tokio::spawn(axum::serve(listener, router).into_future());
    let exit = tokio::select! {
        _ = duties => Exit::LeaveInstancesRunning,
        exit = exit => exit,
    };
    if exit == Exit::StopInstances {
        host.shut_down().await;
    }
    tokio::time::timeout(LAST_REPORT_DEADLINE, fleet::report(&host, &link)).await.ok();
    Ok(())
}

fn assemble(
    Options { id, settings, fleet_token, .. }: &Options,
    dir: &Path,
    address: SocketAddr,
    means: Means,
    orders: Versioned<Orders>,
) -> io::Result<Arc<Host>> {
    let host = &settings.host;
    let size = host.acu.map_or_else(|| machine::size(orders.content.rules.acu, host.overhead, &means), Ok)?;
    let volumes = Volumes::open(&host.volumes.clone().unwrap_or_else(|| dir.join("volumes")), id.clone(), host.driver)?;
    let dirs = InstanceDirs::open(dir)?;
    let site = Site {
        host: id.clone(),
        size,
        first_uid: host.first_uid,
        program: std::env::current_exe()?,
        dirs: dirs.clone(),
        volumes: volumes.clone(),
        parent: Group::own().map_err(|error| unenforced_warning(&error.to_string())),
    };
    let driver: Box<dyn Driver> = match means {
        Means::Engines(installations) => Box::new(ProcessDriver { site, address: host.address, installations }),
        Means::Qemu(qemu) => Box::new(QemuDriver::new(site, qemu, settings)?),
    };
    driver.unenforced().inspect(|warning| tracing::warn!("{warning}"));
    let facts = HostFacts {
        address,
        size,
        network: host.network,
        disk: host.disk,
        driver: host.driver,
        storage_domain: host.storage_domain.clone().unwrap_or_else(|| id.to_string()),
        failure_domain: host.failure_domain.clone().unwrap_or_else(|| id.to_string()),
        engines: driver.engines(),
        unenforced: driver.unenforced(),
        move_bandwidth: host.move_bandwidth,
        hypervisor: driver.live().map(Live::hypervisor),
    };
    let peers = Peers::new(id.clone(), fleet_token.clone())?;
    Host::adopt(facts, driver, peers, volumes, dirs, Journal::open(&dir.join("journal"))?, orders)
}
