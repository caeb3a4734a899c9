//! The fleet manager: the REST API, the store, and the reconcilers that bring hosts to what the store intends.

mod api;
mod backups;
mod certificates;
mod control;
mod counters;
mod delivery;
mod endpoints;
mod fencing;
mod harvest;
mod history;
mod ids;
mod leadership;
mod manager;
mod metering;
mod planning;
mod reconcile;
mod replica;
mod replication;
mod sealing;
#[cfg(test)]
mod simulation;
mod sizing;
mod state;
mod store;
mod term;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use api::openapi;
pub use store::transfer;
use tidepool_model::settings::{Settings, SizingMode};
use tidepool_platform::provider::Provider;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::{part_server, trust};

use crate::replica::Replica;

/// In the state directory. If it is removed, it is made again when this fleet manager next begins to lead, and the old
/// token then stops working.
pub const OPERATOR_TOKEN_FILE: &str = "operator.token";
/// In the state directory: what clients trust, unless `api.certificate` is set.
pub const AUTHORITY_FILE: &str = "authority.pem";
const SEALING_KEY_FILE: &str = "sealing.key";
const LAST_WORDS_DEADLINE: Duration = Duration::from_secs(2);

pub struct Options {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    /// Where the other fleet managers reach this one, if not at `listen`.
    pub advertise: Option<String>,
    pub settings: Settings,
    /// The one that the settings name.
    pub provider: Option<Box<dyn Provider>>,
}

pub async fn run(
    Options { dir, listen, advertise, settings, provider }: Options,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    if settings.fleet_size.mode == SizingMode::Act && provider.is_none() {
        return Err(io::Error::other("fleet_size.mode = act needs a fleet_size.provider"));
    }
    // The port first, so that a refusal leaves no new directory behind.
    let listener = part_server::listen(listen)?;
    let listen = listener.local_addr()?;
    let address = replica::advertised(advertise, listen, &settings)?;
    let dir = StateDir::open(&dir)?;
    tidepool_platform::process::raise_open_file_limit();
    part_server::install_metrics();
    counters::declare();
    let replica = Arc::new(Replica::open(dir.path(), settings, listen, address, provider.map(Arc::from)).await?);
    tracing::info!(address = %listen, fleet = replica.identity.id, "fleet manager started");

    let outcome = tokio::select! {
        failed = trust::serve(listener, replica.door(), api::front(replica.clone())) => failed.map(drop),
        failed = leadership::run(&replica) => failed.map(drop),
        never = replica.keep_certificates_fresh() => match never {},
        () = shutdown => Ok(()),
    };
    let last_words = async {
        leadership::resign(&replica).await;
        replica.store.close().await;
    };
    tokio::time::timeout(LAST_WORDS_DEADLINE, last_words).await.ok();
    outcome
}
