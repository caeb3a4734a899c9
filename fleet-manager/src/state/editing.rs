//! The changes that several callers make.

use std::sync::Arc;

use tidepool_model::protocol::host::Intent;
use tidepool_model::{Acu, ClusterId, Decision, HostId, InstanceId, Timestamp};

use super::{Change, Record, State, TaskKey};
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::events::{About, Entry};
use crate::store::hosts::Host;
use crate::store::identity::USER_SLOTS;
use crate::store::instances::Instance;
use crate::store::jobs::Task;
use crate::store::placements::Placement;

impl State {
    pub fn event(&mut self, about: About<'_>, kind: &str, message: &str) {
        self.event_at(self.now, about, kind, message);
    }

    pub fn event_at(&mut self, at: Timestamp, about: About<'_>, kind: &str, message: &str) {
        let entry = Entry::new(self.next_number(), at, about, kind, message);
        self.record(Record::Event(entry));
    }

    /// As a new revision.
    pub fn put_cluster(&mut self, cluster: &mut Cluster) {
        cluster.revision = cluster.next_revision();
        self.put(Change::Cluster(Arc::new(cluster.clone())));
    }

    pub fn put_instance(&mut self, instance: Instance) {
        self.put(Change::Instance(instance));
    }

    pub fn put_host(&mut self, host: Host) {
        self.put(Change::Host(Arc::new(host)));
    }

    pub fn put_task(&mut self, key: TaskKey, task: Task) {
        self.put(Change::Task(key, Box::new(task)));
    }

    /// For the instance or the job with this seq.
    pub fn free_user_slot(&self, seq: i64) -> Option<u32> {
        let first = u32::try_from(seq % i64::from(USER_SLOTS)).unwrap_or_default();
        let mut slots = (first..first + USER_SLOTS).map(|slot| slot % USER_SLOTS);
        slots.find(|slot| !self.clusters.is_slot_taken(*slot) && !self.jobs.is_slot_taken(*slot))
    }

    pub fn add_instance(&mut self, id: InstanceId, cluster: &ClusterId, tier: u8) {
        let seq = self.next_number();
        self.put_instance(Instance {
            id,
            seq,
            cluster: cluster.clone(),
            tier,
            lifecycle: Lifecycle::Live,
            lost: false,
            purge_after: None,
            user_slot: self.free_user_slot(seq),
            storage_domain: None,
            host: None,
            epoch: 0,
            has_data: false,
        });
    }

    pub fn reserve(&mut self, instance: &InstanceId, host: &HostId, room: Acu) {
        let (instance, host, generation) = (instance.clone(), host.clone(), self.next_number());
        let (intent, since) = (Intent::Reserve, self.now);
        self.put(Change::Placement(Placement { instance, host, intent, generation, start: room, since }));
    }

    /// Does nothing if that is intended already.
    pub fn intend(&mut self, instance: &InstanceId, host: &HostId, intent: Intent) {
        let present = self.clusters.member(instance).and_then(|member| member.placement_on(host));
        if let Some(before) = present.filter(|it| it.intent != intent).cloned() {
            let generation = self.next_number();
            self.put(Change::Placement(Placement { intent, generation, since: self.now, ..before }));
        }
    }

    pub fn remove_placement(&mut self, instance: &InstanceId, host: &HostId) {
        self.put(Change::NoPlacement(instance.clone(), host.clone()));
    }

    pub fn set_host_reason(&mut self, instance: &InstanceId, reason: String, decision: Arc<Decision>) {
        self.record(Record::HostReason { instance: instance.clone(), reason, decision });
    }

    /// Billing is capped by it from now on, however late a host hears of it. A deleted cluster has none.
    pub fn set_maximum(&mut self, cluster: &Cluster) {
        let (seq, max) = (self.next_number(), if cluster.is_live() { cluster.range.max } else { Acu::ZERO });
        self.record(Record::Maximum { seq, cluster: cluster.id.clone(), at: self.now, max });
    }
}
