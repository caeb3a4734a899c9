//! The gateway: stable ports for each cluster. It passes bytes through unread, and holds a new connection while
//! the instance starts or moves. It keeps its routes on disk and finds engines through their host agents, so it works
//! while the fleet manager is down. Its switchboard is how a cluster's instances reach each other.

mod accepting;
mod cluster;
mod connection;
mod count;
mod dialer;
mod lease;
mod postgres;
mod refusal;
mod routing;
mod search;
mod switchboard;
#[cfg(test)]
mod tests;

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
use tidepool_model::protocol::gateway::{self as wire, Route};
use tidepool_model::settings::Settings;
use tidepool_platform::fleet_link::{FleetLink, HEARTBEAT, RETRY_AFTER};
use tidepool_platform::part_server;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::stored::Stored;
use tokio::sync::watch;

use crate::accepting::Accepting;
use crate::dialer::Dialer;
use crate::routing::Gateway;
use crate::switchboard::Switchboard;

pub struct Options {
    pub group: String,
    pub dir: PathBuf,
    pub fleet_url: String,
    pub fleet_token: String,
    /// For metrics. 0 picks one, and keeps it.
    pub port: u16,
    pub settings: Settings,
}

/// The routes hold TLS keys, so only its owner may read the file.
#[derive(Serialize, Deserialize)]
struct GatewayState {
    port: u16,
    switchboard_port: u16,
    guests_port: Option<u16>,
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

    let dialer = Dialer::new(&options.settings)?;
    let for_hosts = SocketAddr::new(address.ip(), options.settings.gateway.switchboard_port);
    let for_hosts = part_server::listen_as_before(for_hosts, stored.as_ref().map(|state| state.switchboard_port))?;
    let for_guests = dialer.listen_for_guests(stored.as_ref().and_then(|state| state.guests_port))?;

    let routes = match stored {
        Some(state) => state.routes,
        None => link.first_orders().await.map_err(io::Error::other)?,
    };
    let fleet_id = routes.fleet_id.clone();
    let gateway = Arc::new(Gateway::new(options.settings.gateway, options.fleet_token.clone(), dialer)?);
    gateway.follow(routes.clone(), false);
    let switchboard = Arc::new(Switchboard::new(gateway.clone(), &options.fleet_url, options.fleet_token)?);
    let take_calls = |listener| {
        let switchboard = switchboard.clone();
        Accepting::start(listener, move |caller, from| switchboard.clone().serve(caller, from))
    };
    let (for_hosts, for_guests) = (take_calls(for_hosts)?, for_guests.map(take_calls).transpose()?);
    let listens =
        wire::Switchboard { address: for_hosts.address, for_guests: for_guests.as_ref().map(|it| it.address) };
    tracing::info!(group = options.group, %address, switchboard = %listens.address, "gateway started");

    // Apart from following them, since connections wait out a promotion and must not wait for a disk too.
    let (latest, mut unstored) = watch::channel(routes);
    let store_routes = async {
        loop {
            let state = GatewayState {
                port: address.port(),
                switchboard_port: listens.address.port(),
                guests_port: listens.for_guests.map(|address| address.port()),
                routes: unstored.borrow_and_update().clone(),
            };
            let path = path.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || state.save(&path)).await {
                tracing::error!(%error, "cannot store the routes");
            }
            unstored.changed().await.ok();
        }
    };
    let follow_routes = async {
        let mut known = String::new();
        loop {
            let routes = link.next_orders::<Vec<Route>>(&fleet_id, &known).await;
            known.clone_from(&routes.version);
            gateway.follow(routes.clone(), true);
            latest.send_replace(routes);
        }
    };
    let keep_reporting = async {
        loop {
            let delivered = link.report::<()>(&gateway.listen_and_report(address, listens)).await.is_ok();
            tokio::time::timeout(if delivered { HEARTBEAT } else { RETRY_AFTER }, gateway.news.notified()).await.ok();
        }
    };
    let router = Router::new().route("/healthz", get(async || "ok\n")).route("/metrics", get(metrics));
    tokio::select! {
        never = follow_routes => never,
        never = store_routes => never,
        never = keep_reporting => never,
        served = axum::serve(listener, router.with_state(gateway.clone())) => served,
    }
}

async fn metrics(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> axum::response::Result<Response> {
    part_server::authorize(&headers, &gateway.metrics_tokens())?;
    Ok(part_server::metrics_page(|| gateway.record_metrics()))
}
