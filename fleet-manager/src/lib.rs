//! The fleet manager: the REST API, the store, and the reconcilers that bring hosts to what the store intends.

mod api;
mod endpoints;
mod intake;
mod manager;
mod metering;
mod observed;
mod orders;
mod reconcile;
mod sealing;
mod store;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use api::openapi;
use tidepool_model::settings::Settings;
use tidepool_platform::part_server;
use tidepool_platform::state_dir::StateDir;

use crate::manager::Manager;

/// In the state directory. It is made again if it is removed, and the old token then stops working.
pub const OPERATOR_TOKEN_FILE: &str = "operator.token";
/// In the state directory. Host agents and gateways present it.
pub const FLEET_TOKEN_FILE: &str = "fleet.token";

pub struct Options {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    pub settings: Settings,
}

pub async fn run(Options { dir, listen, settings }: Options, shutdown: impl Future<Output = ()>) -> io::Result<()> {
    settings.check_listener("--listen", listen.ip()).map_err(io::Error::other)?;
    // The port first, so that a refusal leaves no new directory behind.
    let listener = part_server::listen(listen)?;
    let dir = StateDir::open(&dir)?;
    tidepool_platform::process::raise_open_file_limit();
    part_server::install_metrics();
    let manager = Arc::new(Manager::open(dir.path(), settings).await?);
    tracing::info!(address = %listener.local_addr()?, fleet = manager.identity.id, "fleet manager started");

    let mut reconciler = tokio::spawn(reconcile::run(manager.clone()));
    // Every change is one transaction, so nothing needs to finish first.
    let outcome = tokio::select! {
        served = axum::serve(listener, api::router(manager.clone())) => served,
        ended = &mut reconciler => Err(io::Error::other(format!("the reconciler ended: {ended:?}"))),
        () = shutdown => Ok(()),
    };
    reconciler.abort();
    tokio::time::timeout(std::time::Duration::from_secs(2), manager.store.close()).await.ok();
    outcome
}
