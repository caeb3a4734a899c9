//! Keeps one listener for each port of each route. The work is in proportion to what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use tidepool_model::ClusterId;
use tidepool_model::protocol::gateway::{GatewayReport, PortFailure, Route, RouteChanges, Switchboard};
use tidepool_model::protocol::{Known, VERSION, Versioned};
use tidepool_platform::lock;
use tidepool_platform::part_server::Gauges;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::accepting::{Accepting, Spare, Traffic};
use crate::cluster::{Cluster, Common, Side};
use crate::connection::Client;

/// With more clusters than this, a gauge has series only for those where it is not zero.
const MOST_IDLE_SERIES: usize = 1000;

struct Port {
    cluster: Arc<Cluster>,
    side: Side,
    /// Or why there is none.
    listener: Result<Accepting, String>,
}

struct Table {
    /// Its version is empty while the routes are only those of a file.
    head: Versioned<()>,
    /// This process has had its routes from the fleet manager.
    is_synced: bool,
    is_draining: bool,
    clusters: BTreeMap<ClusterId, Arc<Cluster>>,
    ports: BTreeMap<u16, Port>,
    /// The ports that could not be opened.
    closed: BTreeSet<u16>,
    /// Routes to whose guests a tunnel may be missing.
    unreached: BTreeMap<ClusterId, Arc<Route>>,
}

impl Table {
    fn release(&mut self, number: u16, spare: &mut Spare) {
        self.closed.remove(&number);
        if let Some(Port { listener: Ok(accepting), .. }) = self.ports.remove(&number) {
            spare.keep(accepting);
        }
    }

    fn has(&self, cluster: &ClusterId, (number, side): (u16, Side)) -> bool {
        self.ports.get(&number).is_some_and(|port| port.cluster.id == *cluster && port.side == side)
    }

    /// Those that `next` has no use for.
    fn release_ports(&mut self, cluster: &Cluster, next: Option<&Route>, spare: &mut Spare) {
        for port in cluster.route().as_deref().into_iter().flat_map(ports) {
            if self.has(&cluster.id, port) && !next.into_iter().flat_map(ports).any(|kept| kept == port) {
                self.release(port.0, spare);
            }
        }
    }
}

fn ports(route: &Route) -> impl Iterator<Item = (u16, Side)> + use<> {
    [Some((route.port, Side::Writer)), route.reader_port.map(|port| (port, Side::Reader))].into_iter().flatten()
}

pub struct Gateway {
    pub common: Arc<Common>,
    pub traffic: Traffic,
    pub unreported: Notify,
    pub unstored: Notify,
    table: Mutex<Table>,
}

impl Gateway {
    /// It serves at once.
    pub fn start(common: Common, routes: Versioned<Vec<Arc<Route>>>, mut spare: Spare) -> Self {
        let mut all = Vec::new();
        let table = Table {
            head: routes.map(|routes| all = routes),
            is_synced: false,
            is_draining: false,
            clusters: BTreeMap::new(),
            ports: BTreeMap::new(),
            closed: BTreeSet::new(),
            unreached: BTreeMap::new(),
        };
        let (common, traffic) = (Arc::new(common), Traffic::default());
        let gateway = Self { common, traffic, unreported: Notify::new(), unstored: Notify::new(), table: table.into() };
        all.into_iter().for_each(|route| gateway.serve(&mut lock(&gateway.table), route, &mut spare));
        gateway
    }

    /// The fleet, and what to ask it for changes to. First it asks for all, which an older program may have misread.
    pub fn known(&self) -> (String, Known) {
        let Table { head, is_synced, .. } = &*lock(&self.table);
        (head.fleet_id.clone(), if *is_synced { head.known() } else { Known { term: head.term, ..Known::default() } })
    }

    pub fn follow(&self, changes: Versioned<RouteChanges>) {
        let (mut table, mut spare, mut content) = (lock(&self.table), Spare::default(), RouteChanges::default());
        (table.head, table.is_synced) = (changes.map(|changes| content = changes), true);
        let RouteChanges { is_whole, changed, removed } = content;
        let listed: BTreeSet<_> = changed.iter().map(|route| &route.cluster).collect();
        let in_doubt = if is_whole { table.clusters.keys().cloned().collect() } else { removed };
        for id in in_doubt.iter().filter(|id| !listed.contains(id)) {
            table.unreached.remove(id);
            if let Some(deleted) = table.clusters.remove(id) {
                table.release_ports(&deleted, None, &mut spare);
                deleted.close();
            }
        }
        changed.into_iter().for_each(|route| self.serve(&mut table, route.into(), &mut spare));
        self.unreported.notify_one();
        self.unstored.notify_one();
    }

    fn serve(&self, table: &mut Table, route: Arc<Route>, spare: &mut Spare) {
        let new = || Arc::new(Cluster::new(&route, self.common.clone()));
        let cluster = table.clusters.entry(route.cluster.clone()).or_insert_with(new).clone();
        table.release_ports(&cluster, Some(&route), spare);
        cluster.reroute(route.clone());
        if table.is_draining {
            return;
        }
        // What stored routes say is awake may have paused long ago.
        if table.is_synced {
            cluster.wake_those_left_behind();
        }
        for (number, side) in ports(&route) {
            if !table.has(&cluster.id, (number, side)) {
                self.open(table, number, cluster.clone(), side, spare);
            }
        }
        if route.via.is_empty() {
            table.unreached.remove(&cluster.id);
        } else {
            table.unreached.insert(cluster.id.clone(), route);
        }
    }

    fn open(&self, table: &mut Table, number: u16, cluster: Arc<Cluster>, side: Side, spare: &mut Spare) {
        table.release(number, spare);
        let served = cluster.clone();
        let serve = move |stream, address| Client { stream, address, cluster: served.clone(), side }.serve();
        let listener = spare.listen(SocketAddr::new(self.common.settings.bind, number));
        let listener = listener.and_then(|it| self.traffic.accept(it, serve)).map_err(|error| error.to_string());
        if listener.is_err() {
            table.closed.insert(number);
        }
        table.ports.insert(number, Port { cluster, side, listener });
    }

    pub fn cluster(&self, id: &ClusterId) -> Option<Arc<Cluster>> {
        lock(&self.table).clusters.get(id).cloned()
    }

    /// In routes.
    pub fn size(&self) -> usize {
        lock(&self.table).clusters.len()
    }

    pub fn routes(&self) -> Versioned<Vec<Arc<Route>>> {
        let table = lock(&self.table);
        table.head.clone().map(|()| table.clusters.values().filter_map(|cluster| cluster.route()).collect())
    }

    pub fn listeners(&self) -> Vec<Arc<TcpListener>> {
        lock(&self.table)
            .ports
            .values()
            .filter_map(|port| Some(port.listener.as_ref().ok()?.listener.clone()))
            .collect()
    }

    /// Closes its listeners for good. Routes then matter only to the connections that it has.
    pub fn stop_listening(&self) {
        let mut table = lock(&self.table);
        table.is_draining = true;
        table.ports.clear();
        table.closed.clear();
    }

    /// Opens the tunnels that are missing, and tries again the ports that could not be opened.
    pub fn mend_and_report(&self, address: SocketAddr, switchboard: Switchboard) -> GatewayReport {
        let (mut table, mut failed) = (lock(&self.table), BTreeMap::new());
        let hosts = table.unreached.values().flat_map(|route| route.via.iter().copied()).collect();
        match self.common.dialer.reach(hosts) {
            Ok(()) => table.unreached.clear(),
            Err(error) => {
                let cut_off = table.unreached.values().flat_map(|route| ports(route));
                failed.extend(cut_off.map(|(number, _)| (number, error.to_string())));
            }
        }
        for number in table.closed.clone() {
            let Port { cluster, side, .. } = &table.ports[&number];
            let (cluster, side) = (cluster.clone(), *side);
            self.open(&mut table, number, cluster, side, &mut Spare::default());
            failed.extend(table.ports[&number].listener.as_ref().err().map(|error| (number, error.clone())));
        }
        GatewayReport {
            address,
            guests_via: self.common.dialer.guests_via(),
            switchboard,
            version: VERSION.into(),
            routes: Some(table.head.version.clone()).filter(|version| !version.is_empty()),
            listening: table.ports.len().saturating_sub(failed.len()),
            failed: failed.into_iter().map(|(port, error)| PortFailure { port, error }).collect(),
        }
    }

    pub fn metrics_tokens(&self) -> Vec<String> {
        lock(&self.table).head.metrics_tokens.clone()
    }

    pub fn gauges(&self) -> Gauges {
        let (table, mut gauges) = (lock(&self.table), Gauges::default());
        let (listening, is_cut_off) = (table.ports.len() - table.closed.len(), &self.common.is_cut_off);
        gauges.add("tidepool_gateway_endpoints", "Ports that are listening", &[], listening as f64);
        let is_cut_off = u8::from(is_cut_off.load(Ordering::Relaxed)).into();
        gauges.add("tidepool_gateway_cut_off", "Whether its routes may be out of date", &[], is_cut_off);
        for cluster in table.clusters.values() {
            for (name, help, count) in [
                ("tidepool_gateway_open_connections", "Clients' connections to an engine", cluster.open.get()),
                ("tidepool_gateway_held_connections", "Those waiting for one", cluster.held.get()),
                (
                    "tidepool_gateway_switchboard_connections",
                    "Those for replication and backups",
                    cluster.switched.get(),
                ),
            ] {
                if count > 0 || table.clusters.len() <= MOST_IDLE_SERIES {
                    gauges.add(name, help, &[("cluster_id", cluster.id.as_str())], count as f64);
                }
            }
        }
        gauges
    }
}
