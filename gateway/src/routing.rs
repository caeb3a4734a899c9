//! Keeps one listener for each port of each route.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tidepool_model::ClusterId;
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::gateway::{GatewayReport, PortFailure, Route, Switchboard};
use tidepool_model::settings;
use tidepool_platform::lock;
use tidepool_platform::part_server::{gauge, listen};
use tokio::sync::Notify;

use crate::accepting::Accepting;
use crate::cluster::{Cluster, Side};
use crate::connection::Client;
use crate::dialer::Dialer;
use crate::lease::Agents;

struct Port {
    cluster: Arc<Cluster>,
    side: Side,
    /// Or why there is none.
    listener: Result<Accepting, String>,
}

#[derive(Default)]
struct Table {
    clusters: BTreeMap<ClusterId, Arc<Cluster>>,
    ports: BTreeMap<u16, Port>,
    metrics_tokens: Vec<String>,
    synced: bool,
}

pub struct Gateway {
    settings: settings::Gateway,
    agents: Arc<Agents>,
    dialer: Arc<Dialer>,
    table: Mutex<Table>,
    pub news: Notify,
}

impl Gateway {
    pub fn new(settings: settings::Gateway, fleet_token: String, dialer: Dialer) -> io::Result<Self> {
        let (agents, dialer) = (Arc::new(Agents::new(fleet_token)?), Arc::new(dialer));
        Ok(Self { settings, agents, dialer, table: Mutex::default(), news: Notify::new() })
    }

    pub fn follow(&self, routes: Versioned<Vec<Route>>, synced: bool) {
        let mut table = lock(&self.table);
        (table.metrics_tokens, table.synced) = (routes.metrics_tokens, synced);
        let (mut clusters, mut ports) = (std::mem::take(&mut table.clusters), std::mem::take(&mut table.ports));
        for route in routes.content {
            let cluster = clusters.remove(&route.cluster).unwrap_or_else(|| {
                Arc::new(Cluster::new(&route, self.settings.clone(), self.agents.clone(), self.dialer.clone()))
            });
            let numbers = [Some((route.port, Side::Writer)), route.reader_port.map(|port| (port, Side::Reader))];
            cluster.reroute(route);
            // What stored routes say is awake may have paused long ago.
            if synced {
                cluster.wake_those_left_behind();
            }
            for (number, side) in numbers.into_iter().flatten() {
                let kept = ports.remove(&number).filter(|port| port.cluster.id == cluster.id && port.side == side);
                let opened = || Port { listener: self.open(number, &cluster, side), cluster: cluster.clone(), side };
                table.ports.insert(number, kept.unwrap_or_else(opened));
            }
            table.clusters.insert(cluster.id.clone(), cluster);
        }
        clusters.values().for_each(|deleted| deleted.close());
        self.news.notify_one();
    }

    pub fn cluster(&self, id: &ClusterId) -> Option<Arc<Cluster>> {
        lock(&self.table).clusters.get(id).cloned()
    }

    /// Opens the tunnels that are missing, and tries again the ports that could not be opened.
    pub fn listen_and_report(&self, address: SocketAddr, switchboard: Switchboard) -> GatewayReport {
        let mut table = lock(&self.table);
        let (mut listening, mut failed) = (Vec::new(), Vec::new());
        for (number, port) in &mut table.ports {
            if port.listener.is_err() {
                port.listener = self.open(*number, &port.cluster, port.side);
            }
            let reached = self.dialer.reach(port.cluster.via()).map_err(|error| error.to_string());
            match port.listener.as_ref().and(reached.as_ref()) {
                Ok(()) => listening.push(*number),
                Err(error) => failed.push(PortFailure { port: *number, error: error.clone() }),
            }
        }
        let guests_via = self.dialer.guests_via();
        GatewayReport { address, guests_via, switchboard, synced: table.synced, listening, failed }
    }

    pub fn metrics_tokens(&self) -> Vec<String> {
        lock(&self.table).metrics_tokens.clone()
    }

    pub fn record_metrics(&self) {
        let table = lock(&self.table);
        let listening = table.ports.values().filter(|port| port.listener.is_ok()).count();
        gauge("tidepool_gateway_endpoints", "Ports that are listening", &[], listening as f64);
        for cluster in table.clusters.values() {
            let labels = [("cluster_id", cluster.id.to_string())];
            for (name, help, count) in [
                ("tidepool_gateway_open_connections", "Clients' connections to an engine", &cluster.open),
                ("tidepool_gateway_held_connections", "Those waiting for one", &cluster.held),
                ("tidepool_gateway_switchboard_connections", "Those for replication and backups", &cluster.switched),
            ] {
                gauge(name, help, &labels, count.get() as f64);
            }
        }
    }

    fn open(&self, port: u16, cluster: &Arc<Cluster>, side: Side) -> Result<Accepting, String> {
        let cluster = cluster.clone();
        let serve = move |stream, address| Client { stream, address, cluster: cluster.clone(), side }.serve();
        let listener = listen(SocketAddr::new(self.settings.bind, port));
        listener.and_then(|listener| Accepting::start(listener, serve)).map_err(|error| error.to_string())
    }
}
