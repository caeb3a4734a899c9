//! The host agent: keeps a host's ledger, runs its instances through a driver, and meters them.

mod counters;
mod driver;
mod fleet;
mod host;
mod instance;
mod journal;
mod lending;
pub mod machine;
mod parcel;
mod peers;
mod reporting;
mod resumption;
mod server;
mod sparse;
mod state;
mod upgrade;
mod volumes;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidepool_cgroups::Group;
use tidepool_model::HostId;
use tidepool_model::protocol::host::{HostFacts, Orders};
use tidepool_model::protocol::{VERSION, Versioned};
use tidepool_model::settings::{DriverKind, Settings};
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::stored::Stored;
use tidepool_platform::trust::{self, Door, Identity, Membership};
use tidepool_platform::{Doing, now, part_server, process, service};
use tokio::task::JoinSet;

use crate::driver::{Driver, Live, ProcessDriver, QemuDriver, Site};
use crate::host::Host;
use crate::journal::Journal;
pub use crate::lending::check as check_lending;
use crate::lending::{Grounds, Lender};
use crate::machine::Means;
use crate::peers::Peers;
use crate::reporting::Reporting;
use crate::state::{HostState, InstanceDirs};
pub use crate::upgrade::CHECK_FLAG;
use crate::volumes::Volumes;

pub struct Options {
    pub id: HostId,
    pub dir: PathBuf,
    pub fleet_urls: Vec<String>,
    pub join_token: Option<String>,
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

/// What still runs of the instances and the tasks of the agent in `dir`.
pub fn instance_processes(dir: &Path) -> io::Result<Vec<ProcessIdentity>> {
    let Some(dirs) = dir.is_dir().then(|| InstanceDirs::open(dir)).transpose()? else { return Ok(Vec::new()) };
    let tasks = lending::processes(dir)?;
    Ok(dirs.list()?.iter().flat_map(|instance| driver::processes(&dirs.of(instance))).chain(tasks).collect())
}

/// Refuses another driver than the one that the instances of the agent in `dir` were made for.
pub fn check_driver(dir: &Path, driver: DriverKind) -> io::Result<()> {
    HostState::load(&HostState::path(dir))?.map_or(Ok(()), |state| state.check_driver(driver))
}

/// The sentence with which a part says that it has no cgroup.
pub fn unenforced_warning(cause: &str) -> String {
    format!("bounds are not enforced, so an instance can use more than its capacity: {cause}")
}

/// What an agent asks of a new program before it becomes that. It changes nothing, and gives the line to print.
pub fn check(options: &Options) -> io::Result<String> {
    Means::find(&options.settings)?;
    stored_state(options)?;
    Membership::has_joined(&options.dir)?;
    Ok(format!("{}: version {VERSION}", upgrade::CHECKED))
}

fn stored_state(Options { id, dir, settings, .. }: &Options) -> io::Result<Option<HostState>> {
    match HostState::load(&HostState::path(dir))? {
        Some(HostState { host: other, .. }) if other != *id => {
            Err(io::Error::other(format!("{} holds the state of host {other}, not {id}", dir.display())))
        }
        stored => stored.map(|state| state.check_driver(settings.host.driver).map(|()| state)).transpose(),
    }
}

/// Needs a multi-threaded runtime.
pub async fn run(options: Options, exit: impl Future<Output = Exit>) -> io::Result<()> {
    upgrade::reap_inherited_children();
    let (Options { id, settings, .. }, program) = (&options, process::own_program()?);
    let means = Means::find(settings)?;
    let dir = StateDir::open(&options.dir)?;
    let stored = stored_state(&options)?;
    let address = SocketAddr::new(settings.host.address, options.port);
    let listener = part_server::listen_as_before(address, stored.as_ref().map(|state| state.port))?;
    let address = listener.local_addr()?;
    // By the clock too, so that it also rises for a host that has lost its state.
    let run = stored.as_ref().map_or(0, |state| state.run + 1).max(now().0);

    // With its state stored, this waits for nothing.
    let join = async {
        let (part, token) = (format!("hosts/{id}"), options.join_token.as_deref());
        let member = Membership::open(dir.path(), &options.fleet_urls, &part, token).await?;
        let orders = match stored {
            Some(state) => state.orders,
            None => member.link.first_orders().await.map_err(io::Error::other)?,
        };
        io::Result::Ok((member, orders))
    };
    tokio::pin!(exit);
    let (member, orders) = tokio::select! {
        biased;
        joined = join => joined?,
        _ = &mut exit => return Ok(()),
    };
    let mut state = HostState { host: id.clone(), driver: settings.host.driver, port: address.port(), run, orders };
    state.save(&HostState::path(dir.path()))?;
    part_server::install_metrics();
    counters::declare();
    let host = assemble(&options, dir.path(), address, means, member.identity.clone(), &mut state.orders)?;
    tracing::info!(host = %id, %address, acu = %host.facts.size, version = VERSION, "host agent started");

    let (identity, allows_plain_text) = (member.identity.clone(), settings.network.allow_plain_text);
    let door = Door { identity, public: None, allows_plain_text };
    let serving = tokio::spawn(trust::serve(listener, door, server::router(host.clone(), dir.path())));
    let settling = host.clone();
    tokio::spawn(async move { settling.settle_as_buckets_refill().await });
    let mut reporting = Reporting::new(host.clone(), member.link.clone(), run);
    let mut duties = JoinSet::new();
    duties.spawn(fleet::follow_orders(host.clone(), member.link.clone(), state, HostState::path(dir.path())));
    duties.spawn(fleet::purge_expired_volumes(host.clone()));
    duties.spawn(fleet::measure_volumes(host.clone()));
    duties.spawn(fleet::reach_gateways(host.clone()));
    duties.spawn(lending::keep_lending(host.clone()));
    duties.spawn(upgrade::when_ordered(host.clone(), run, program, dir.path().to_owned()));
    duties.spawn(async move { match member.keep_renewing().await {} });
    service::announce_ready();

    let exit = tokio::select! {
        never = reporting.keep_up() => never,
        failure = serving => match failure?? {},
        panic = first_panic(&mut duties) => return Err(panic),
        exit = exit => exit,
    };
    drop(duties);
    if exit == Exit::StopInstances {
        tokio::task::block_in_place(|| lending::shut_down(&host));
        host.shut_down().await;
    }
    reporting.send_last().await;
    Ok(())
}

async fn first_panic(duties: &mut JoinSet<()>) -> io::Error {
    loop {
        match duties.join_next().await {
            Some(Err(panic)) => return panic.into(),
            Some(Ok(())) => {}
            None => std::future::pending().await,
        }
    }
}

fn assemble(
    Options { id, settings, .. }: &Options,
    dir: &Path,
    address: SocketAddr,
    means: Means,
    identity: Identity,
    orders: &mut Versioned<Orders>,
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
        parent: match &host.cgroup {
            Some(name) => Ok(Group::beside_own(name).doing("use host.cgroup")?),
            None => Group::own().map_err(|error| unenforced_warning(&error.to_string())),
        },
    };
    let lender = Lender::adopt(Grounds::new(site.clone(), &orders.fleet_id, dir, settings), dir)?;
    let driver: Box<dyn Driver> = match means {
        Means::Engines(installations) => Box::new(ProcessDriver { site, address: host.address, installations }),
        Means::Qemu(qemu) => Box::new(QemuDriver::new(site, qemu, settings)?),
    };
    driver.unenforced().inspect(|warning| tracing::warn!("{warning}"));
    let facts = HostFacts {
        agent_version: VERSION.into(),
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
    let peers = Peers::new(id.clone(), identity);
    orders.withhold_creations(|instance| driver.presence(instance).any() || volumes.check(instance, true).is_ok());
    Host::adopt(facts, (driver, lender), peers, volumes, dirs, Journal::open(&dir.join("journal"))?, orders.clone())
}
