//! Turns what the fleet intends into a gateway's routes, and keeps track of which have changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tidepool_model::ClusterId;
use tidepool_model::api::PromotionPhase;
use tidepool_model::protocol::gateway::{Agent, GatewayReport, Reach, Route, Target};
use tidepool_model::protocol::host::Intent;

use super::{Control, charters};
use crate::state::{Change, Member};
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::gateways::Gateway;

#[derive(Clone, Copy)]
struct Entry {
    changed: u64,
    /// When it got the ports that it has.
    opened: u64,
    /// None once it is deleted.
    ports: Option<(u16, Option<u16>)>,
}

/// One group's clusters, in the order of their latest changes. These are counted, and a version is a term and a count.
#[derive(Default)]
pub struct RouteLog {
    count: u64,
    /// Removals up to here have been forgotten.
    floor: u64,
    /// The routes up to here are from before this term.
    inherited: u64,
    order: BTreeMap<u64, ClusterId>,
    entries: HashMap<ClusterId, Entry>,
}

impl RouteLog {
    pub(super) fn note(&mut self, cluster: &Cluster) {
        let ports = cluster.is_live().then(|| (cluster.port, cluster.open_reader_port()));
        let before = self.entries.get(&cluster.id).copied();
        if ports.is_some() || before.is_some_and(|before| before.ports.is_some()) {
            self.count += 1;
            before.and_then(|before| self.order.remove(&before.changed));
            self.order.insert(self.count, cluster.id.clone());
            let opened = before.filter(|before| before.ports == ports).map_or(self.count, |before| before.opened);
            self.entries.insert(cluster.id.clone(), Entry { changed: self.count, opened, ports });
        }
        if cluster.lifecycle == Lifecycle::Purged
            && let Some(entry) = self.entries.remove(&cluster.id)
        {
            self.order.remove(&entry.changed);
            self.floor = self.floor.max(entry.changed);
        }
    }

    pub(super) fn mark_inherited(&mut self) {
        self.inherited = self.count;
    }
}

/// The clusters whose routes a gateway lacks.
pub struct Behind {
    pub version: String,
    pub is_whole: bool,
    pub clusters: Vec<ClusterId>,
}

fn count_in(control: &Control, version: &str) -> Option<u64> {
    let (term, count) = version.split('/').next()?.split_once('.')?;
    (term.parse() == Ok(control.term)).then(|| count.parse().ok())?
}

pub fn since(control: &Control, group: &str, known: &str) -> Behind {
    let empty = RouteLog::default();
    let log = control.routes.get(group).unwrap_or(&empty);
    let known = count_in(control, known).filter(|count| (log.floor..=log.count).contains(count));
    let clusters = log.order.range(known.map_or(0, |count| count + 1)..).map(|(_, id)| id.clone()).collect();
    Behind { version: format!("{}.{}", control.term, log.count), is_whole: known.is_none(), clusters }
}

/// `None` unless it is live. It is without its secrets.
pub fn route(control: &Control, id: &ClusterId) -> Option<Route> {
    let Member { cluster, promotion, .. } =
        &**control.state.clusters.writer_of(id).filter(|it| it.cluster.is_live())?;
    let members = || control.state.clusters.members_of(id).filter(|member| member.is_live());
    let hosts = members().flat_map(|member| &member.placements).filter_map(|it| control.state.hosts.get(&it.host));
    let via: BTreeSet<_> = hosts.filter_map(|host| Some(host.facts.hypervisor.as_ref()?.address)).collect();
    Some(Route {
        port: cluster.port,
        reader_port: cluster.open_reader_port(),
        cluster: id.clone(),
        engine: cluster.engine,
        secret_hash: String::new(),
        identity: None,
        writer: cluster.writer.clone(),
        holds: promotion.as_ref().is_some_and(|promotion| promotion.phase == PromotionPhase::Fencing),
        targets: members().map(|member| target(control, member)).collect(),
        via: via.into_iter().collect(),
    })
}

fn target(control: &Control, member: &Member) -> Target {
    let host = member.home().and_then(|home| control.state.hosts.get(&home.host));
    let host = host.filter(|host| host.fenced_by().is_none());
    Target {
        instance: member.instance.id.clone(),
        agent: host.map(|host| Agent { host: host.id.clone(), address: host.facts.address }),
        reported: member.home().and_then(|home| match home.intent {
            Intent::Run | Intent::Send if host.is_some() => {
                control.observed.last_report(home).map(|report| report.reach.clone())
            }
            _ => Some(Reach::default()),
        }),
        wakes_with_cluster: member.is_writer() || charters::pauses_with_writer(member),
    }
}

/// Those of a group's gateways that are not silent.
pub fn reports<'a>(control: &'a Control, group: &'a str) -> impl Iterator<Item = &'a GatewayReport> {
    let gateways = control.state.gateways.values().filter(move |gateway| gateway.group == group);
    gateways.filter_map(|gateway| control.observed.gateway(&gateway.id))
}

/// Whether a gateway has been given the cluster's present ports. It may have failed to open them.
pub fn has_ports(control: &Control, report: &GatewayReport, cluster: &Cluster) -> bool {
    let log = control.routes.get(&cluster.gateway_group);
    let entry = log.and_then(|log| log.entries.get(&cluster.id)).filter(|entry| entry.ports.is_some());
    log.zip(entry).zip(report.routes.as_ref()).is_some_and(|((log, entry), version)| {
        entry.opened <= count_in(control, version).unwrap_or_default().max(log.inherited)
    })
}

pub fn take_report(control: &mut Control, gateway: Gateway, report: GatewayReport) {
    control.bells.every_part |= control.observed.record_gateway(&gateway.id, report);
    if control.state.gateways.get(&gateway.id) != Some(&gateway) {
        control.state.put(Change::Gateway(gateway));
    }
}
