//! What the fleet intends, in the leader's memory. Pure.
//!
//! A change is made here at once, and queued for the store. There is no undoing it, so whoever makes one checks
//! everything first. Nothing that depends on a change leaves the process until it has been stored, and if it cannot be,
//! the term ends and all of this is read from the store again.

mod access;
mod clusters;
mod editing;
mod hosts;
mod jobs;
mod members;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use access::Access;
pub use clusters::Clusters;
pub use hosts::Hosts;
pub use jobs::{JobEntry, Jobs, TaskKey};
pub use members::Member;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tidepool_model::{Acu, ClusterId, Decision, GatewayId, HostId, InstanceId, Timestamp, TokenId};

use crate::control::demand::Sample;
use crate::store::certificates::Certificates;
use crate::store::clusters::Cluster;
use crate::store::gateways::Gateway;
use crate::store::hosts::Host;
use crate::store::idempotency::Kept;
use crate::store::instances::Instance;
use crate::store::jobs::{Framework, Job, Task};
use crate::store::machines::Machine;
use crate::store::migrations::Migration;
use crate::store::placements::Placement;
use crate::store::promotions::Promotion;
use crate::store::tenants::Tenant;
use crate::store::tokens::Token;
use crate::store::{audit, events};

/// A row as it now is, or that it is gone.
#[derive(Clone, Debug)]
pub enum Change {
    Tenant(Tenant),
    Token(Arc<Token>),
    NoToken(TokenId),
    Host(Arc<Host>),
    NoHost(HostId),
    Gateway(Gateway),
    NoGateway(GatewayId),
    Machine(Box<Machine>),
    Cluster(Arc<Cluster>),
    Instance(Instance),
    Placement(Placement),
    NoPlacement(InstanceId, HostId),
    Migration(Arc<Migration>),
    Promotion(Arc<Promotion>),
    Framework(Arc<Framework>),
    NoFramework(i64),
    Job(Arc<Job>),
    /// With its tasks.
    NoJob(i64),
    Task(TaskKey, Box<Task>),
    Record(Box<Record>),
}

/// What is stored with the changes, and not kept in memory.
#[derive(Clone, Debug)]
pub enum Record {
    Event(events::Entry),
    Audit(audit::Entry),
    Certificates(Certificates),
    Answer(Kept),
    HostReason {
        instance: InstanceId,
        reason: String,
        decision: Arc<Decision>,
    },
    Maximum {
        seq: i64,
        cluster: ClusterId,
        at: Timestamp,
        max: Acu,
    },
    Peak {
        hour: Timestamp,
        reserved: Acu,
    },
    Demand {
        seq: i64,
        instance: InstanceId,
        sample: Sample,
    },
    /// Ends the instance's span of usage on the host, and opens the next, which has this number.
    Capacity {
        instance: InstanceId,
        host: HostId,
        at: Timestamp,
        next: Option<(i64, ClusterId, Acu)>,
    },
    /// Ends every span on the host.
    NoUsage {
        host: HostId,
        at: Timestamp,
    },
}

/// What has changed, for those who act on it.
#[derive(Default)]
pub struct Touched {
    /// As each now is, since one that has been purged cannot be looked up.
    pub clusters: BTreeMap<ClusterId, Arc<Cluster>>,
    pub purged: Vec<Arc<Member>>,
    /// In more than their journals.
    pub hosts: BTreeSet<HostId>,
    /// Those that have gained or lost a host that stays.
    pub domains: BTreeSet<String>,
    /// Hosts that have lost a placement, or whose tasks have changed.
    pub reordered: BTreeSet<HostId>,
    /// Something that is in every part's orders.
    pub is_everything: bool,
}

pub struct State {
    pub now: Timestamp,
    pub access: Access,
    pub hosts: Hosts,
    pub clusters: Clusters,
    pub jobs: Jobs,
    pub gateways: BTreeMap<GatewayId, Gateway>,
    pub machines: BTreeMap<HostId, Machine>,
    pub touched: Touched,
    pub random: StdRng,
    last_number: i64,
    unstored: Vec<Change>,
    changes_made: u64,
}

/// The changes that the store has yet to be given.
pub struct Unstored {
    pub changes: Vec<Change>,
    pub last_number: i64,
    /// As `State::mark` was after the last of them.
    pub mark: u64,
}

impl State {
    pub fn new(now: Timestamp, last_number: i64, seed: u64) -> Self {
        Self {
            now,
            access: Access::default(),
            hosts: Hosts::default(),
            clusters: Clusters::default(),
            jobs: Jobs::default(),
            gateways: BTreeMap::new(),
            machines: BTreeMap::new(),
            touched: Touched::default(),
            random: StdRng::seed_from_u64(seed),
            last_number,
            unstored: Vec::new(),
            changes_made: 0,
        }
    }

    /// Makes a change, and queues it for the store.
    pub fn put(&mut self, change: Change) {
        self.apply(change.clone());
        self.queue(change);
    }

    pub fn record(&mut self, record: Record) {
        self.queue(Change::Record(Box::new(record)));
    }

    fn queue(&mut self, change: Change) {
        self.unstored.push(change);
        self.changes_made += 1;
    }

    /// Takes in a change that is in the store already.
    pub fn apply(&mut self, change: Change) {
        let touched = &mut self.touched;
        match change {
            Change::Tenant(tenant) => self.access.set_tenant(tenant),
            Change::Token(token) => self.access.set_token(&token.id.clone(), Some(token), touched),
            Change::NoToken(id) => self.access.set_token(&id, None, touched),
            Change::Host(host) => self.hosts.set(&host.id.clone(), Some(host), touched),
            Change::NoHost(id) => self.hosts.set(&id, None, touched),
            Change::Gateway(gateway) => {
                self.gateways.insert(gateway.id.clone(), gateway);
                touched.is_everything = true;
            }
            Change::NoGateway(id) => touched.is_everything |= self.gateways.remove(&id).is_some(),
            Change::Machine(machine) => drop(self.machines.insert(machine.shown.host.clone(), *machine)),
            Change::Cluster(cluster) => self.clusters.set_cluster(cluster, touched),
            Change::Instance(instance) => self.clusters.set_instance(instance, touched),
            Change::Placement(it) => {
                self.clusters.set_placement(&it.instance.clone(), &it.host.clone(), Some(it), touched)
            }
            Change::NoPlacement(instance, host) => self.clusters.set_placement(&instance, &host, None, touched),
            Change::Migration(migration) => self.clusters.set_migration(migration, touched),
            Change::Promotion(promotion) => self.clusters.set_promotion(promotion, touched),
            Change::Framework(framework) => drop(self.jobs.frameworks.insert(framework.seq, framework)),
            Change::NoFramework(seq) => drop(self.jobs.frameworks.remove(&seq)),
            Change::Job(job) => self.jobs.set_job(job),
            Change::NoJob(seq) => self.jobs.remove_job(seq, touched),
            Change::Task(key, task) => self.jobs.set_task(key, *task, touched),
            Change::Record(_) => {}
        }
    }

    /// Higher than any before it: the source of every seq and generation.
    pub fn next_number(&mut self) -> i64 {
        self.last_number += 1;
        self.last_number
    }

    /// Rises with each change. What has been read so far is safe to tell of once the store has reached this.
    pub fn mark(&self) -> u64 {
        self.changes_made
    }

    pub fn backlog(&self) -> usize {
        self.unstored.len()
    }

    pub fn take_unstored(&mut self) -> Unstored {
        Unstored { changes: std::mem::take(&mut self.unstored), last_number: self.last_number, mark: self.mark() }
    }

    /// The domain of a volume that is on no host and must be copied: a deleted cluster's, a lost writer's, or a restored one's.
    pub fn stranding<'m>(&self, member: &'m Member) -> Option<&'m str> {
        member.instance.storage_domain.as_deref().filter(|domain| member.is_kept() && self.hosts.is_given_up(domain))
    }
}

/// Puts an item in an index, or takes it out. An empty set is not kept.
fn enter<K: Ord + Clone, T: Ord + Clone>(index: &mut BTreeMap<K, BTreeSet<T>>, key: &K, item: &T, is_in: bool) {
    match index.get_mut(key) {
        Some(set) if is_in => _ = set.insert(item.clone()),
        Some(set) => {
            if set.remove(item) && set.is_empty() {
                index.remove(key);
            }
        }
        None => index.extend(is_in.then(|| (key.clone(), BTreeSet::from([item.clone()])))),
    }
}
