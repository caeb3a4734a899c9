//! What the parts last reported. It is kept apart from what is intended, and a part that has gone silent is unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use tidepool_model::protocol::charter::Condition;
use tidepool_model::protocol::gateway::GatewayReport;
use tidepool_model::protocol::harvest::HarvestReport;
use tidepool_model::protocol::host::{HostReport, InstanceReport, Pace};
use tidepool_model::{Bytes, GatewayId, HostId, InstanceId, Span};

use crate::store::placements::Placement;

/// A host that reports is heard from within this many of its heartbeats.
const STILL_REPORTING: u32 = 3;
/// In a second, from the whole fleet, unless that would make hosts seem silent.
const HEARTBEATS: f64 = 1000.0;
/// Likewise, of instances of which only measurements have changed, if they all do.
const FIGURES: usize = 5000;

/// What a report has changed of an instance. Each implies those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    Figures,
    /// A reconciler may be waiting for it.
    Progress,
    /// So may a gateway.
    Reach,
}

/// Where a report stands among those that its host has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    Next,
    /// A later one has been taken in.
    Late,
    /// It has only changes, to a report that is not the last one taken in.
    Baseless,
}

#[derive(Debug, Default)]
pub struct SeenHost {
    at: Duration,
    pub run: i64,
    number: u64,
    pub free_disk: Bytes,
    /// Each with when it came.
    instances: BTreeMap<InstanceId, Box<(Duration, InstanceReport)>>,
    pub purged: BTreeSet<InstanceId>,
    /// If it was asked.
    pub volumes: Option<BTreeMap<InstanceId, Option<Bytes>>>,
    pub harvest: Option<Box<HarvestReport>>,
}

impl SeenHost {
    pub fn instances(&self) -> impl Iterator<Item = &InstanceReport> {
        self.instances.values().map(|it| &it.1)
    }
}

#[derive(Debug)]
pub struct Observed {
    /// How long this leader has been listening. A stall of its own is nobody's silence, and does not count.
    pub clock: Duration,
    pub pace: Pace,
    silent_after: Duration,
    hosts: BTreeMap<HostId, SeenHost>,
    gateways: BTreeMap<GatewayId, (Duration, GatewayReport)>,
    /// When a host last reported for the first time.
    pub last_arrival: Duration,
}

impl Observed {
    pub fn new(silent_after: Duration) -> Self {
        let (hosts, gateways, pace) = Default::default();
        Self { clock: Duration::ZERO, pace, silent_after, hosts, gateways, last_arrival: Duration::ZERO }
    }

    pub fn set_pace(&mut self, hosts: usize, instances: usize) {
        let usual = *Pace::default().heartbeat;
        let heartbeat = usual.mul_f64(hosts as f64 / HEARTBEATS).min(self.silent_after / 4).max(usual);
        self.pace = Pace { heartbeat: Span(heartbeat), figures: Span::seconds((instances / FIGURES) as u64) };
    }

    pub fn sequence(&self, id: &HostId, report: &HostReport) -> Sequence {
        match self.hosts.get(id).map(|seen| (seen.run, seen.number)) {
            Some(last) if (report.run, report.number) <= last => Sequence::Late,
            _ if report.facts.is_some() => Sequence::Next,
            Some((run, number)) if (report.run, report.number - 1) == (run, number) => Sequence::Next,
            _ => Sequence::Baseless,
        }
    }

    /// For one that is `Next`.
    pub fn record_host(&mut self, id: &HostId, report: HostReport) -> Vec<(InstanceId, News)> {
        let HostReport { run, number, facts, free_disk, instances, mut gone, purged, volumes, .. } = report;
        let (at, mut news) = (self.clock, Vec::new());
        let seen = self.hosts.entry(id.clone()).or_insert_with(|| {
            self.last_arrival = at;
            SeenHost::default()
        });
        (seen.at, seen.run, seen.number, seen.free_disk) = (at, run, number, free_disk);
        if facts.is_some() || report.harvest.is_some() {
            seen.harvest = report.harvest.map(Box::new);
        }
        if facts.is_some() {
            let listed: BTreeSet<_> = instances.iter().map(|it| &it.instance).collect();
            gone = seen.instances.keys().filter(|id| !listed.contains(id)).cloned().collect();
        }
        news.extend(gone.into_iter().filter(|id| seen.instances.remove(id).is_some()).map(|id| (id, News::Reach)));
        for present in instances {
            let before = seen.instances.get(&present.instance);
            news.push((present.instance.clone(), before.map_or(News::Reach, |before| compare(&before.1, &present))));
            seen.instances.insert(present.instance.clone(), Box::new((at, present)));
        }
        let purged: BTreeSet<_> = purged.into_iter().collect();
        news.extend(purged.difference(&seen.purged).map(|id| (id.clone(), News::Progress)));
        seen.purged = purged;
        if !report.has_same_volumes && seen.volumes != volumes {
            let named = [&seen.volumes, &volumes].into_iter().flatten().flat_map(BTreeMap::keys);
            news.extend(named.map(|id| (id.clone(), News::Figures)));
            seen.volumes = volumes;
        }
        news
    }

    pub fn forget_host(&mut self, id: &HostId) {
        self.hosts.remove(id);
    }

    /// Says whether hosts must be told of it.
    pub fn record_gateway(&mut self, id: &GatewayId, report: GatewayReport) -> bool {
        let via = report.guests_via;
        self.gateways.insert(id.clone(), (self.clock, report)).and_then(|(_, before)| before.guests_via) != via
    }

    pub fn forget_gateway(&mut self, id: &GatewayId) {
        self.gateways.remove(id);
    }

    /// Silent ones too, which may still carry connections.
    pub fn gateways_via(&self) -> Vec<Ipv4Addr> {
        self.gateways.values().filter_map(|(_, report)| report.guests_via).collect()
    }

    pub fn hosts_heard(&self) -> usize {
        self.hosts.len()
    }

    /// For one that this leader has never heard, since its term began.
    pub fn silence(&self, id: &HostId) -> Duration {
        self.clock - self.hosts.get(id).map_or(Duration::ZERO, |seen| seen.at)
    }

    /// Early in a term, a host may be unknown and not yet be silent.
    pub fn is_silent(&self, id: &HostId) -> bool {
        self.silence(id) >= self.silent_after
    }

    /// `None` if it is silent, or unknown.
    pub fn host(&self, id: &HostId) -> Option<&SeenHost> {
        self.hosts.get(id).filter(|seen| self.clock - seen.at < self.silent_after)
    }

    /// What a live host lends, and how its tasks stand.
    pub fn harvest(&self, id: &HostId) -> Option<&HarvestReport> {
        self.host(id)?.harvest.as_deref()
    }

    /// It is not even on its way to being silent.
    pub fn is_reporting(&self, id: &HostId) -> bool {
        self.host(id).is_some_and(|seen| self.clock - seen.at < *self.pace.heartbeat * STILL_REPORTING)
    }

    pub fn gateway(&self, id: &GatewayId) -> Option<&GatewayReport> {
        self.gateways.get(id).filter(|(at, _)| self.clock - *at < self.silent_after).map(|(_, report)| report)
    }

    /// However old, and for whichever order. For showing and for counting load, never for advancing a phase.
    pub fn last_report(&self, placement: &Placement) -> Option<&InstanceReport> {
        self.last_report_of(&placement.host, &placement.instance)
    }

    pub fn last_report_of(&self, host: &HostId, instance: &InstanceId) -> Option<&InstanceReport> {
        self.hosts.get(host)?.instances.get(instance).map(|it| &it.1)
    }

    /// A live host's answer to this very order.
    pub fn answer(&self, placement: &Placement) -> Option<&InstanceReport> {
        let (_, report) = &**self.host(&placement.host)?.instances.get(&placement.instance)?;
        (report.generation == placement.generation).then_some(report)
    }

    /// How long it has had no client, if its host is live. The host would have told of one since.
    pub fn unused_for(&self, placement: &Placement) -> Option<Duration> {
        let seen = self.host(&placement.host)?;
        seen.instances.get(&placement.instance).map(|it| *it.1.unused_for + (seen.at - it.0))
    }
}

fn compare(before: &InstanceReport, present: &InstanceReport) -> News {
    let progress = |it: &InstanceReport| {
        (it.generation, it.standing, it.problem.is_some(), it.has_data, it.condition.as_ref().map(Condition::headline))
    };
    if before.reach != present.reach {
        News::Reach
    } else if progress(before) != progress(present) {
        News::Progress
    } else {
        News::Figures
    }
}
