//! The fleet manager: the REST API, the store, and the reconcilers that bring hosts to what the store intends.

mod api;
mod backups;
mod certificates;
mod charters;
mod domains;
mod endpoints;
mod intake;
mod manager;
mod metering;
mod observed;
mod orders;
mod planning;
mod reconcile;
mod replication;
mod sealing;
mod sizing;
mod store;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use api::openapi;
use tidepool_model::settings::{Settings, SizingMode};
use tidepool_platform::provider::Provider;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::{part_server, secret};
use tokio::task::JoinSet;

use crate::manager::Manager;

/// In the state directory. It is made again if it is removed, and the old token then stops working.
pub const OPERATOR_TOKEN_FILE: &str = "operator.token";
/// In the state directory. Host agents and gateways present it.
pub const FLEET_TOKEN_FILE: &str = "fleet.token";

pub struct Options {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    pub settings: Settings,
    /// The one that the settings name.
    pub provider: Option<Box<dyn Provider>>,
}

pub async fn run(
    Options { dir, listen, settings, provider }: Options,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    settings.check_listener("--listen", listen.ip()).map_err(io::Error::other)?;
    if settings.fleet_size.mode == SizingMode::Act && provider.is_none() {
        return Err(io::Error::other("fleet_size.mode = act needs a fleet_size.provider"));
    }
    // The port first, so that a refusal leaves no new directory behind.
    let listener = part_server::listen(listen)?;
    let dir = StateDir::open(&dir)?;
    tidepool_platform::process::raise_open_file_limit();
    part_server::install_metrics();
    let manager = Arc::new(Manager::open(dir.path(), settings).await?);
    tracing::info!(address = %listener.local_addr()?, fleet = manager.identity.id, "fleet manager started");

    let fleet_token = secret::read(&dir.path().join(FLEET_TOKEN_FILE))?;
    let supplier = provider.map(|provider| sizing::Supplier::new(provider, fleet_token));
    let mut loops = JoinSet::new();
    loops.spawn(reconcile::run(manager.clone()));
    loops.spawn(backups::run(manager.clone()));
    loops.spawn(sizing::run(manager.clone(), supplier));
    // Every change is one transaction, so nothing needs to finish first.
    let outcome = tokio::select! {
        served = axum::serve(listener, api::router(manager.clone())) => served,
        ended = loops.join_next() => Err(io::Error::other(format!("a control loop ended: {ended:?}"))),
        () = shutdown => Ok(()),
    };
    loops.abort_all();
    tokio::time::timeout(std::time::Duration::from_secs(2), manager.store.close()).await.ok();
    outcome
}

fn new_id<T: TryFrom<String, Error = String>>(prefix: &str) -> store::Result<T> {
    format!("{prefix}_{}", secret::random_text(14)).try_into().map_err(sqlx::Error::Protocol)
}
