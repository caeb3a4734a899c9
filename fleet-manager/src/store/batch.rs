//! Stores changes, many in one transaction.
//!
//! Each table's changes keep their order, so what must be unique is so at every step. The tables are written with
//! those that are referred to first.

use std::collections::{BTreeMap, HashMap, HashSet};

use tidepool_model::{Acu, HostId, InstanceId};

use super::rows::{self, Cell, Row, Verb, json, row};
use super::{Db, Result, demand};
use crate::state::{Change, Record};

const PUT: Verb = Verb::Put("TRUE");
const END_SPAN: Verb = Verb::Set("end_ms IS NULL");

/// In the order in which they are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Tenants,
    Tokens,
    Hosts,
    Gateways,
    Machines,
    Clusters,
    Certificates,
    Instances,
    HostReasons,
    Placements,
    Migrations,
    Promotions,
    Frameworks,
    Jobs,
    Tasks,
    TasksOfRemovedJobs,
    Maximums,
    Answers,
    Peaks,
    Demand,
    Events,
    Audit,
    EndedSpans,
    EndedHosts,
    Spans,
    RemovedHosts,
}

impl Lane {
    /// With the number of columns in the key.
    fn table(self) -> (&'static str, usize) {
        match self {
            Self::Tenants => ("tenants", 1),
            Self::Tokens => ("access_tokens", 1),
            Self::Hosts | Self::RemovedHosts => ("hosts", 1),
            Self::Gateways => ("gateways", 1),
            Self::Machines => ("machines", 1),
            Self::Clusters => ("clusters", 1),
            Self::Certificates => ("certificates", 1),
            Self::Instances | Self::HostReasons => ("instances", 1),
            Self::Placements => ("placements", 2),
            Self::Migrations => ("migrations", 1),
            Self::Promotions => ("promotions", 1),
            Self::Frameworks => ("frameworks", 1),
            Self::Jobs => ("jobs", 1),
            Self::Tasks => ("tasks", 2),
            Self::TasksOfRemovedJobs => ("tasks", 1),
            Self::Maximums => ("maximum_changes", 1),
            Self::Answers => ("idempotency_keys", 2),
            Self::Peaks => ("hourly_peaks", 1),
            Self::Demand => ("demand_samples", 1),
            Self::Events => ("events", 1),
            Self::Audit => ("audit", 1),
            Self::EndedSpans => ("usage_spans", 2),
            Self::EndedHosts | Self::Spans => ("usage_spans", 1),
        }
    }
}

#[derive(Default)]
struct Batch {
    lanes: BTreeMap<Lane, Vec<(Verb, Row)>>,
    /// For those whose stored span has been ended: where in its lane the one is that is open now.
    spans: HashMap<(InstanceId, HostId), Option<usize>>,
    ended_hosts: HashSet<HostId>,
}

pub async fn write(db: &mut Db, changes: Vec<Change>) -> Result<()> {
    let mut batch = Batch::default();
    changes.into_iter().for_each(|change| batch.add(change));
    for (lane, edits) in batch.lanes {
        let (table, keys) = lane.table();
        let mut edits = edits.into_iter().peekable();
        while let Some(&(verb, _)) = edits.peek() {
            let mut seen = HashSet::new();
            let mut fits =
                |(next, row): &(Verb, Row)| *next == verb && (verb == Verb::Add || seen.insert(row[..keys].to_vec()));
            let run = std::iter::from_fn(|| edits.next_if(&mut fits)).map(|(_, row)| row).collect();
            rows::write(db, table, keys, verb, run).await?;
        }
    }
    Ok(())
}

impl Batch {
    fn push(&mut self, lane: Lane, verb: Verb, row: Row) {
        self.lanes.entry(lane).or_default().push((verb, row));
    }

    fn add(&mut self, change: Change) {
        let (lane, verb, row) = match change {
            Change::Tenant(tenant) => (Lane::Tenants, PUT, tenant.row()),
            Change::Token(token) => (Lane::Tokens, PUT, token.row()),
            Change::NoToken(id) => (Lane::Tokens, Verb::Remove, row![id: &id]),
            Change::Host(host) => {
                let row = host.row();
                self.lanes.entry(Lane::RemovedHosts).or_default().retain(|(_, removed)| removed[0] != row[0]);
                (Lane::Hosts, PUT, row)
            }
            Change::NoHost(id) => (Lane::RemovedHosts, Verb::Remove, row![id: &id]),
            Change::Gateway(gateway) => (Lane::Gateways, PUT, gateway.row()),
            Change::NoGateway(id) => (Lane::Gateways, Verb::Remove, row![id: &id]),
            Change::Machine(machine) => (Lane::Machines, PUT, machine.row()),
            Change::Cluster(cluster) => (Lane::Clusters, PUT, cluster.row()),
            Change::Instance(instance) => (Lane::Instances, PUT, instance.row()),
            Change::Placement(placement) => (Lane::Placements, PUT, placement.row()),
            Change::NoPlacement(instance, host) => {
                (Lane::Placements, Verb::Remove, row![instance: &instance, host: &host])
            }
            Change::Migration(migration) => (Lane::Migrations, PUT, migration.row()),
            Change::Promotion(promotion) => (Lane::Promotions, PUT, promotion.row()),
            Change::Framework(framework) => (Lane::Frameworks, PUT, framework.row()),
            Change::NoFramework(seq) => (Lane::Frameworks, Verb::Remove, row![seq: seq]),
            Change::Job(job) => (Lane::Jobs, PUT, job.row()),
            Change::NoJob(seq) => {
                self.push(Lane::TasksOfRemovedJobs, Verb::Remove, row![job: seq]);
                (Lane::Jobs, Verb::Remove, row![seq: seq])
            }
            Change::Task((job, index), task) => (Lane::Tasks, PUT, task.row(job, index)),
            Change::Record(record) => return self.add_record(*record),
        };
        self.push(lane, verb, row);
    }

    fn add_record(&mut self, record: Record) {
        match record {
            Record::Event(event) => self.push(Lane::Events, Verb::Add, event.row()),
            Record::Audit(entry) => self.push(Lane::Audit, Verb::Add, entry.row()),
            Record::Certificates(certificates) => self.push(Lane::Certificates, PUT, certificates.row()),
            Record::Answer(kept) => self.push(Lane::Answers, PUT, kept.row()),
            Record::HostReason { instance, reason, decision } => {
                let row = row![id: &instance, host_reason: reason, host_decision: json(&decision)];
                self.push(Lane::HostReasons, Verb::Set("TRUE"), row);
            }
            Record::Maximum { seq, cluster, at, max } => {
                self.push(Lane::Maximums, Verb::Add, row![seq: seq, cluster: &cluster, at_ms: at, max_milli: max]);
            }
            Record::Peak { hour, reserved } => {
                let if_higher = Verb::Put("hourly_peaks.peak_milli < excluded.peak_milli");
                self.push(Lane::Peaks, if_higher, row![hour_ms: hour, peak_milli: reserved]);
            }
            Record::Demand { seq, instance, sample } => {
                self.push(Lane::Demand, Verb::Add, demand::row(seq, &instance, sample))
            }
            Record::Capacity { instance, host, at, next } => {
                let spans = self.lanes.entry(Lane::Spans).or_default();
                let next = next.filter(|(.., capacity)| *capacity > Acu::ZERO);
                let before = self.spans.insert((instance.clone(), host.clone()), next.as_ref().map(|_| spans.len()));
                before.flatten().into_iter().for_each(|open| spans[open].1[1].1 = at.value());
                spans.extend(next.map(|(seq, cluster, capacity)| {
                    let row = row![
                        seq: seq, end_ms: None::<i64>, cluster: &cluster, instance: &instance, host: &host,
                        start_ms: at, capacity_milli: capacity,
                    ];
                    (Verb::Add, row)
                }));
                if before.is_none() && !self.ended_hosts.contains(&host) {
                    self.push(Lane::EndedSpans, END_SPAN, row![instance: &instance, host: &host, end_ms: at]);
                }
            }
            Record::NoUsage { host, at } => {
                let spans = self.lanes.entry(Lane::Spans).or_default();
                for (_, open) in self.spans.iter_mut().filter(|((_, its_host), _)| *its_host == host) {
                    open.take().into_iter().for_each(|open| spans[open].1[1].1 = at.value());
                }
                self.push(Lane::EndedHosts, END_SPAN, row![host: &host, end_ms: at]);
                self.ended_hosts.insert(host);
            }
        }
    }
}
