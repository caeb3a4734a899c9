//! What the parts last reported. It is kept apart from what is intended, and a part that has gone silent is unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use tidepool_model::protocol::charter::Condition;
use tidepool_model::protocol::gateway::GatewayReport;
use tidepool_model::protocol::host::{HostReport, InstanceReport};
use tidepool_model::{Bytes, HostId, InstanceId};

use crate::store::placements::Placement;

/// A host that reports is heard from well within this.
const STILL_REPORTING: Duration = Duration::from_secs(3);

/// What a report has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    None,
    /// A reconciler may be waiting for it.
    Progress,
    /// So may a gateway.
    Standing,
}

#[derive(Clone, Debug)]
pub struct SeenHost {
    pub at: Instant,
    pub free_disk: Bytes,
    pub instances: BTreeMap<InstanceId, InstanceReport>,
    pub purged: BTreeSet<InstanceId>,
    /// If it was asked.
    pub volumes: Option<BTreeMap<InstanceId, Option<Bytes>>>,
}

#[derive(Clone, Debug)]
pub struct Observed {
    silent_after: Duration,
    hosts: BTreeMap<HostId, SeenHost>,
    gateways: BTreeMap<String, (Instant, GatewayReport)>,
}

impl Observed {
    pub fn new(silent_after: Duration) -> Self {
        Self { silent_after, hosts: BTreeMap::new(), gateways: BTreeMap::new() }
    }

    pub fn record_host(&mut self, id: &HostId, report: HostReport) -> News {
        let instances = report.instances.into_iter().map(|instance| (instance.instance.clone(), instance)).collect();
        let purged = report.purged.into_iter().collect();
        let seen =
            SeenHost { at: Instant::now(), free_disk: report.free_disk, instances, purged, volumes: report.volumes };
        let standings = |host: &SeenHost| {
            let instances = host
                .instances
                .values()
                .map(|it| (it.instance.clone(), it.generation, it.standing, it.reach.clone(), it.problem.is_some()));
            (instances.collect::<Vec<_>>(), host.purged.len())
        };
        let headlines = |host: &SeenHost| -> Vec<_> {
            host.instances.values().map(|it| (it.has_data, it.condition.as_ref().map(Condition::headline))).collect()
        };
        let news = match self.host(id) {
            Some(before) if standings(before) != standings(&seen) => News::Standing,
            Some(before) if headlines(before) != headlines(&seen) => News::Progress,
            Some(_) => News::None,
            None => News::Standing,
        };
        self.hosts.insert(id.clone(), seen);
        news
    }

    pub fn forget_host(&mut self, id: &HostId) {
        self.hosts.remove(id);
    }

    /// Says whether hosts must be told of it.
    pub fn record_gateway(&mut self, group: String, report: GatewayReport) -> bool {
        let via = report.guests_via;
        self.gateways.insert(group, (Instant::now(), report)).and_then(|(_, before)| before.guests_via) != via
    }

    /// Silent ones too, which may still carry connections.
    pub fn gateways_via(&self) -> Vec<Ipv4Addr> {
        self.gateways.values().filter_map(|(_, report)| report.guests_via).collect()
    }

    /// `None` if it is silent.
    pub fn host(&self, id: &HostId) -> Option<&SeenHost> {
        self.hosts.get(id).filter(|host| host.at.elapsed() < self.silent_after)
    }

    /// It is not even on its way to being silent.
    pub fn is_reporting(&self, id: &HostId) -> bool {
        self.host(id).is_some_and(|seen| seen.at.elapsed() < STILL_REPORTING)
    }

    pub fn gateway(&self, group: &str) -> Option<&GatewayReport> {
        self.gateways.get(group).filter(|(at, _)| at.elapsed() < self.silent_after).map(|(_, report)| report)
    }

    /// However old, and for whichever order. For showing and for counting load, never for advancing a phase.
    pub fn last_report(&self, placement: &Placement) -> Option<&InstanceReport> {
        self.hosts.get(&placement.host)?.instances.get(&placement.instance)
    }

    /// A live host's answer to this very order.
    pub fn answer(&self, placement: &Placement) -> Option<&InstanceReport> {
        let report = self.host(&placement.host)?.instances.get(&placement.instance)?;
        (report.generation == placement.generation).then_some(report)
    }
}
