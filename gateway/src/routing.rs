//! Keeps one listener for each route.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::gateway::{Call, GatewayReport, PortFailure, Route};
use tidepool_model::settings::{self, Settings};
use tidepool_platform::lock;
use tidepool_platform::part_server::{gauge, listen};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::connection;
use crate::dialer::Dialer;
use crate::endpoint::{Agents, Endpoint};

/// For when the process has run out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

struct Port {
    endpoint: Arc<Endpoint>,
    /// The task that accepts, or why there is none.
    listener: Result<JoinHandle<()>, String>,
}

/// Connections that are open go on.
impl Drop for Port {
    fn drop(&mut self) {
        self.endpoint.close();
        self.listener.iter().for_each(JoinHandle::abort);
    }
}

#[derive(Default)]
struct Table {
    ports: BTreeMap<u16, Port>,
    metrics_tokens: Vec<String>,
    synced: bool,
}

pub struct Gateway {
    settings: settings::Gateway,
    agents: Arc<Agents>,
    dialer: Arc<Dialer>,
    address: SocketAddr,
    table: Mutex<Table>,
    pub news: Notify,
}

impl Gateway {
    pub fn new(settings: Settings, fleet_token: String, address: SocketAddr) -> io::Result<Self> {
        let (agents, dialer) = (Arc::new(Agents::new(fleet_token)?), Arc::new(Dialer::new(&settings)?));
        Ok(Self { settings: settings.gateway, agents, dialer, address, table: Mutex::default(), news: Notify::new() })
    }

    pub fn follow(&self, routes: Versioned<Vec<Route>>, synced: bool) {
        let mut table = lock(&self.table);
        (table.metrics_tokens, table.synced) = (routes.metrics_tokens, synced);
        let mut before = std::mem::take(&mut table.ports);
        for route in routes.content {
            let number = route.port;
            let port = match before.remove(&number).filter(|port| port.endpoint.cluster() == route.cluster) {
                Some(port) => {
                    port.endpoint.reroute(route);
                    port
                }
                None => {
                    let endpoint =
                        Arc::new(Endpoint::new(route, self.settings.clone(), self.agents.clone(), self.dialer.clone()));
                    Port { listener: self.open(number, &endpoint), endpoint }
                }
            };
            table.ports.insert(number, port);
        }
        self.news.notify_one();
    }

    /// Opens the tunnels that are missing, and tries again the ports that could not be opened.
    pub fn listen_and_report(&self) -> GatewayReport {
        let mut table = lock(&self.table);
        let (mut listening, mut failed) = (Vec::new(), Vec::new());
        for (number, port) in &mut table.ports {
            if port.listener.is_err() {
                port.listener = self.open(*number, &port.endpoint);
            }
            let reached = self.dialer.reach(port.endpoint.via()).map_err(|error| error.to_string());
            match port.listener.as_ref().and(reached.as_ref()) {
                Ok(()) => listening.push(*number),
                Err(error) => failed.push(PortFailure { port: *number, error: error.clone() }),
            }
        }
        GatewayReport {
            address: self.address,
            guests_via: self.dialer.guests_via(),
            synced: table.synced,
            listening,
            failed,
        }
    }

    pub fn metrics_tokens(&self) -> Vec<String> {
        lock(&self.table).metrics_tokens.clone()
    }

    pub fn record_metrics(&self) {
        let table = lock(&self.table);
        let listening = table.ports.values().filter(|port| port.listener.is_ok()).count();
        gauge("tidepool_gateway_endpoints", "Ports that are listening", &[], listening as f64);
        for Port { endpoint, .. } in table.ports.values() {
            let labels = [("cluster_id", endpoint.cluster().to_string())];
            gauge(
                "tidepool_gateway_open_connections",
                "Connections to the engine",
                &labels,
                endpoint.open.get() as f64,
            );
            gauge("tidepool_gateway_held_connections", "Those waiting for it", &labels, endpoint.held.get() as f64);
        }
    }

    fn open(&self, port: u16, endpoint: &Arc<Endpoint>) -> Result<JoinHandle<()>, String> {
        let listener = listen(SocketAddr::new(self.settings.bind, port)).map_err(|error| error.to_string())?;
        // Connections inherit both. Without keepalive a client that vanished would keep its locks for hours, because the
        // engine sees only the gateway.
        let socket = SockRef::from(&listener);
        socket.set_tcp_keepalive(&KEEPALIVE).and(socket.set_tcp_nodelay(true)).map_err(|error| error.to_string())?;
        Ok(tokio::spawn(accept(listener, endpoint.clone())))
    }
}

async fn accept(listener: TcpListener, endpoint: Arc<Endpoint>) {
    loop {
        match listener.accept().await {
            Ok((stream, client)) => drop(tokio::spawn(connection::serve(stream, Call { client }, endpoint.clone()))),
            Err(error) => {
                tracing::warn!(%error, cluster = %endpoint.cluster(), "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
