//! What a gateway keeps on disk, so that it can start without the fleet manager.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::gateway::Route;
use tidepool_platform::stored::Stored;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::routing::Gateway;

const FILE: &str = "gateway.json";
/// The file is written whole, so changes wait for each other: for 11 s in the largest group.
const REST_PER_ROUTE: Duration = Duration::from_micros(250);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// Those that it may have picked itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ports {
    pub metrics: u16,
    pub switchboard: u16,
    pub guests: Option<u16>,
}

/// The routes hold TLS keys, so only its owner may read the file. Format 1 has neither field, and counts as empty.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub ports: Option<Ports>,
    pub served: Option<Versioned<Vec<Arc<Route>>>>,
}

impl Stored for State {
    const FORMAT: u32 = 2;
}

impl State {
    pub fn read(dir: &Path) -> io::Result<Self> {
        Self::load(&dir.join(FILE)).map(Option::unwrap_or_default)
    }
}

pub struct Store {
    /// Locked by the write under way, which goes on if its caller is dropped.
    path: Arc<Mutex<PathBuf>>,
    ports: Ports,
}

impl Store {
    pub fn new(dir: &Path, ports: Ports) -> Self {
        Self { path: Arc::new(dir.join(FILE).into()), ports }
    }

    pub async fn save(&self, gateway: &Gateway) -> io::Result<()> {
        let path = self.path.clone().lock_owned().await;
        let state = State { ports: Some(self.ports), served: Some(gateway.routes()) };
        tokio::task::spawn_blocking(move || state.save(&path)).await?
    }

    /// Apart from following the routes, since connections wait out a promotion and must not wait for a disk too.
    pub async fn keep_saving(&self, gateway: &Gateway) -> Infallible {
        loop {
            if let Err(error) = self.save(gateway).await {
                tracing::error!(%error, "cannot store the routes, and will try again");
                sleep(TRY_AGAIN_AFTER).await;
                continue;
            }
            sleep(REST_PER_ROUTE.mul_f64(gateway.size() as f64)).await;
            gateway.unstored.notified().await;
        }
    }
}
