//! The store: rows that only the present term may change, read back in the order of `store::load`.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidepool_model::api::Event;
use tidepool_model::{HostId, InstanceId, Timestamp};

use super::{Tick, World};
use crate::state::{Change, Record, State, Unstored};
use crate::store::clusters::Synchrony;
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::hosts::Host;
use crate::store::instances::Instance;
use crate::store::migrations::Migration;
use crate::store::placements::Placement;
use crate::store::promotions::Promotion;

#[derive(Clone, Default)]
pub struct Rows {
    pub hosts: BTreeMap<HostId, Arc<Host>>,
    pub clusters: BTreeMap<i64, Arc<Cluster>>,
    pub instances: BTreeMap<i64, Instance>,
    pub placements: BTreeMap<(InstanceId, HostId), Placement>,
    pub migrations: BTreeMap<i64, Arc<Migration>>,
    pub promotions: BTreeMap<i64, Arc<Promotion>>,
}

#[derive(Default)]
pub struct Store {
    pub term: i64,
    /// When the lease runs out.
    pub held_until: Tick,
    pub last_number: i64,
    pub rows: Rows,
    pub events: Vec<(Tick, Event)>,
}

impl Store {
    pub fn load(&self, now: Timestamp, seed: u64) -> State {
        let Rows { hosts, clusters, instances, placements, migrations, promotions } = self.rows.clone();
        let changes = (hosts.into_values().map(Change::Host))
            .chain(clusters.into_values().filter(|it| it.lifecycle != Lifecycle::Purged).map(Change::Cluster))
            .chain(instances.into_values().filter(|it| it.user_slot.is_some()).map(Change::Instance))
            .chain(placements.into_values().map(Change::Placement))
            .chain(migrations.into_values().map(Change::Migration))
            .chain(promotions.into_values().map(Change::Promotion));
        let mut state = State::new(now, self.last_number, seed);
        changes.for_each(|change| state.apply(change));
        state
    }
}

impl World {
    /// False if the term is over.
    pub(super) fn commit(&mut self, term: i64, batch: Unstored) -> bool {
        if term != self.store.term {
            return false;
        }
        self.store.last_number = batch.last_number;
        for change in batch.changes {
            self.witness_change(&change);
            let rows = &mut self.store.rows;
            match change {
                Change::Host(it) => drop(rows.hosts.insert(it.id.clone(), it)),
                Change::NoHost(id) => drop(rows.hosts.remove(&id)),
                Change::Cluster(it) => drop(rows.clusters.insert(it.seq, it)),
                Change::Instance(it) => drop(rows.instances.insert(it.seq, it)),
                Change::Placement(it) => drop(rows.placements.insert((it.instance.clone(), it.host.clone()), it)),
                Change::NoPlacement(instance, host) => drop(rows.placements.remove(&(instance, host))),
                Change::Migration(it) => drop(rows.migrations.insert(it.seq, it)),
                Change::Promotion(it) => drop(rows.promotions.insert(it.seq, it)),
                Change::Record(record) => self.keep(*record),
                other => panic!("the simulation has no table for {other:?}"),
            }
        }
        true
    }

    fn keep(&mut self, record: Record) {
        if let Record::Event(entry) = record
            && entry.shown.kind != super::agent::USAGE
        {
            let Event { kind, cluster, message, .. } = &entry.shown;
            self.note(format!("{kind} {}: {message}", cluster.as_ref().map_or("", |id| id.as_str())));
            self.store.events.push((self.now, entry.shown));
        }
    }

    /// As `tidepool state restore` does.
    pub(super) fn restore_store(&mut self, mut backup: Rows) {
        backup.hosts.values_mut().for_each(|host| Arc::make_mut(host).recounts = true);
        backup.clusters.values_mut().for_each(|cluster| Arc::make_mut(cluster).synchrony = Synchrony::Off);
        self.store.rows = backup;
        self.leaders.clear();
        self.witness.forget_usage();
    }
}
