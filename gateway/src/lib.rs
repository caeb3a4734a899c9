//! The gateway: a stable port for each cluster. It passes bytes through unread, and holds a new connection while
//! the instance starts or moves. It keeps its routes on disk and finds engines through their host agents, so it works
//! while the fleet manager is down.

mod connection;
mod dialer;
mod endpoint;
mod refusal;
mod routing;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::get;
use serde::{Deserialize, Serialize};
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::gateway::Route;
use tidepool_model::settings::Settings;
use tidepool_platform::fleet_link::{FleetLink, HEARTBEAT, RETRY_AFTER};
use tidepool_platform::part_server;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::stored::Stored;

use crate::routing::Gateway;

pub struct Options {
    pub group: String,
    pub dir: PathBuf,
    pub fleet_url: String,
    pub fleet_token: String,
    /// For metrics. 0 picks one, and keeps it.
    pub port: u16,
    pub settings: Settings,
}

#[derive(Serialize, Deserialize)]
struct GatewayState {
    port: u16,
    routes: Versioned<Vec<Route>>,
}

impl Stored for GatewayState {
    const FORMAT: u32 = 1;
}

/// Runs until it is dropped.
pub async fn run(options: Options) -> io::Result<()> {
    tidepool_model::check_name(&options.group).map_err(|rule| io::Error::other(format!("the group's name {rule}")))?;
    let link = FleetLink::new(&options.fleet_url, &format!("gateways/{}", options.group), options.fleet_token.clone())?;
    let dir = StateDir::open(&options.dir)?;
    let path = dir.join("gateway.json");
    let stored = GatewayState::load(&path)?;
    let address = SocketAddr::new(options.settings.host.address, options.port);
    let listener = part_server::listen_as_before(address, stored.as_ref().map(|state| state.port))?;
    let address = listener.local_addr()?;
    tidepool_platform::process::raise_open_file_limit();
    part_server::install_metrics();

    let routes = match stored {
        Some(state) => state.routes,
        None => link.first_orders().await.map_err(io::Error::other)?,
    };
    let fleet_id = routes.fleet_id.clone();
    let gateway = Arc::new(Gateway::new(options.settings, options.fleet_token, address)?);
    gateway.follow(routes, false);
    tracing::info!(group = options.group, %address, "gateway started");

    let follow_routes = async {
        let mut known = String::new();
        loop {
            let routes = link.next_orders::<Vec<Route>>(&fleet_id, &known).await;
            known.clone_from(&routes.version);
            gateway.follow(routes.clone(), true);
            let (state, path) = (GatewayState { port: address.port(), routes }, path.clone());
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || state.save(&path)).await {
                tracing::error!(%error, "cannot store the routes");
            }
        }
    };
    let keep_reporting = async {
        loop {
            let delivered = link.report::<()>(&gateway.listen_and_report()).await.is_ok();
            tokio::time::timeout(if delivered { HEARTBEAT } else { RETRY_AFTER }, gateway.news.notified()).await.ok();
        }
    };
    let router = Router::new().route("/healthz", get(async || "ok\n")).route("/metrics", get(metrics));
    tokio::select! {
        never = follow_routes => never,
        never = keep_reporting => never,
        served = axum::serve(listener, router.with_state(gateway.clone())) => served,
    }
}

async fn metrics(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> axum::response::Result<Response> {
    part_server::authorize(&headers, &gateway.metrics_tokens())?;
    Ok(part_server::metrics_page(|| gateway.record_metrics()))
}
