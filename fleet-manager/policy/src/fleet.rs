//! What the policy knows, with each host's load added up. It is told of changes, and works only on those.

use std::collections::{BTreeSet, HashMap};

use tidepool_model::settings::{PolicyName, Settings};
use tidepool_model::{Acu, Bytes, ClusterId, HostId, InstanceId, Timestamp};

use crate::heat::Load;
use crate::outlook::{Outlook, Weights};
use crate::relief::Verdict;
use crate::rooms::Rooms;
use crate::{Heat, Host, Instance, Peaks, Reading, Schedule, Snapshot};

/// Stands for an instance until that is removed, and saves looking it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub(crate) usize);

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    /// With what is arriving, and what is leaving but not yet gone.
    pub load: Load,
    pub leaving: Load,
    pub moves_in_flight: u32,
    /// Volumes that are on their way here.
    pub mirrored: Bytes,
    pub residents: Vec<usize>,
    pub verdict: Option<Verdict>,
    /// The host has left the fleet, and the next to join takes its place.
    pub is_vacant: bool,
    changed: bool,
}

/// Where an instance is counted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seat {
    pub host: Option<usize>,
    pub moving_to: Option<usize>,
    mirrored: Bytes,
    /// A drain has it out of service.
    is_disrupted: bool,
    /// Its cluster has had another instance. Most have not, and need not be looked up.
    pub may_have_kin: bool,
}

// The maps are only looked into, so their order decides nothing.
pub struct Fleet {
    pub(crate) now: Timestamp,
    pub(crate) settings: Settings,
    pub(crate) hosts: Vec<Host>,
    pub(crate) tallies: Vec<Tally>,
    pub(crate) instances: Vec<Instance>,
    pub(crate) seats: Vec<Seat>,
    /// The hosts that each cluster's instances are on, or are going to.
    pub(crate) cluster_hosts: HashMap<ClusterId, Vec<(usize, usize)>>,
    /// Clusters that may have two instances on one host.
    pub(crate) huddled: BTreeSet<ClusterId>,
    /// An operator would rather have this instance restarted than not moved.
    pub(crate) forced: Option<usize>,
    pub(crate) rooms: Rooms,
    /// Absent under a policy that goes by the present alone.
    pub(crate) outlook: Option<Outlook>,
    /// The hosts that the next round must look at.
    pub(crate) watched: BTreeSet<usize>,
    pub(crate) host_index: HashMap<HostId, usize>,
    /// The hosts of each storage domain that are not draining. A domain with none has no entry.
    pub(crate) staying: HashMap<String, usize>,
    /// The instances that drains have out of service.
    pub(crate) disrupted: u32,
    vacant_hosts: Vec<usize>,
    instance_index: HashMap<InstanceId, usize>,
    homeless: BTreeSet<usize>,
    vacant: Vec<usize>,
    changed: Vec<usize>,
}

impl Fleet {
    pub fn new(snapshot: Snapshot, settings: &Settings) -> Self {
        Self::with_weights(snapshot, settings, Weights::default())
    }

    pub fn with_weights(snapshot: Snapshot, settings: &Settings, weights: Weights) -> Self {
        let outlook = || Outlook::new(snapshot.now, weights, settings.fleet.critical_threshold);
        let mut fleet = Self {
            now: snapshot.now,
            settings: settings.clone(),
            hosts: Vec::new(),
            tallies: Vec::new(),
            instances: Vec::new(),
            seats: Vec::new(),
            cluster_hosts: HashMap::new(),
            huddled: BTreeSet::new(),
            forced: None,
            rooms: Rooms::default(),
            outlook: (settings.fleet.policy == PolicyName::Tidepool).then(outlook),
            watched: BTreeSet::new(),
            host_index: HashMap::new(),
            staying: HashMap::new(),
            disrupted: 0,
            vacant_hosts: Vec::new(),
            instance_index: HashMap::new(),
            homeless: BTreeSet::new(),
            vacant: Vec::new(),
            changed: Vec::new(),
        };
        fleet.refresh(snapshot);
        fleet
    }

    /// Takes in whatever differs. Only the instances' histories outlast it, so a decision that was not carried out
    /// is forgotten.
    pub fn refresh(&mut self, Snapshot { now, hosts, instances }: Snapshot) {
        self.advance(now);
        let listed: BTreeSet<_> = hosts.into_iter().map(|host| self.set_host(host)).collect();
        let mut unlisted = vec![true; self.instances.len()];
        self.vacant.iter().for_each(|&index| unlisted[index] = false);
        for instance in instances {
            let Key(index) = self.set_instance(instance);
            unlisted.get_mut(index).into_iter().for_each(|unlisted| *unlisted = false);
        }
        (0..unlisted.len()).filter(|&index| unlisted[index]).for_each(|index| self.remove(Key(index)));
        (0..self.hosts.len()).filter(|host| !listed.contains(host)).for_each(|host| self.remove_host(host));
    }

    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
        self.outlook.iter_mut().for_each(|outlook| outlook.advance(now));
    }

    /// Adds a host or replaces it, and gives its place among the hosts.
    pub fn set_host(&mut self, host: Host) -> usize {
        let place = || self.vacant_hosts.pop().unwrap_or(self.hosts.len());
        let index = *self.host_index.entry(host.id.clone()).or_insert_with(place);
        if index == self.hosts.len() {
            self.hosts.push(host);
            self.tallies.push(Tally::default());
            self.outlook.iter_mut().for_each(Outlook::add_host);
        } else if std::mem::take(&mut self.tallies[index].is_vacant) {
            self.hosts[index] = host;
        } else if self.hosts[index] == host {
            return index;
        } else {
            self.count_staying(index, -1);
            self.hosts[index] = host;
        }
        self.count_staying(index, 1);
        self.rooms.set_domain(index, &self.hosts[index].storage_domain);
        self.touch(index);
        index
    }

    pub fn forget_host(&mut self, host: &HostId) {
        self.host_index.get(host).copied().into_iter().for_each(|index| self.remove_host(index));
    }

    fn remove_host(&mut self, index: usize) {
        if self.tallies[index].is_vacant {
            return;
        }
        let concerned = |seat: &Seat| seat.host == Some(index) || seat.moving_to == Some(index);
        let left_behind: Vec<_> = (0..self.seats.len()).filter(|it| concerned(&self.seats[*it])).collect();
        self.count_staying(index, -1);
        self.host_index.remove(&self.hosts[index].id);
        left_behind.into_iter().for_each(|instance| self.change(instance, |_| {}));
        (self.hosts[index].alive, self.tallies[index].is_vacant, self.tallies[index].verdict) = (false, true, None);
        self.vacant_hosts.push(index);
        self.touch(index);
    }

    fn count_staying(&mut self, index: usize, change: isize) {
        let Host { storage_domain, schedule, .. } = &self.hosts[index];
        if *schedule != Schedule::Draining {
            let count = self.staying.remove(storage_domain).unwrap_or_default().saturating_add_signed(change);
            self.staying.extend((count > 0).then(|| (storage_domain.clone(), count)));
        }
    }

    pub(crate) fn homeless(&self) -> impl Iterator<Item = (usize, &Instance)> {
        self.homeless.iter().map(|index| (*index, &self.instances[*index]))
    }

    /// The places of the hosts that are in the fleet.
    pub(crate) fn present_hosts(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.hosts.len()).filter(|host| !self.tallies[*host].is_vacant)
    }

    /// Adds an instance or replaces it. Its hosts must have been added.
    pub fn set_instance(&mut self, instance: Instance) -> Key {
        if let Some(&index) = self.instance_index.get(&instance.id) {
            if self.instances[index] != instance {
                self.change(index, |known| *known = instance);
            }
            return Key(index);
        }
        let index = self.vacant.pop().unwrap_or(self.instances.len());
        self.instance_index.insert(instance.id.clone(), index);
        self.outlook.iter_mut().for_each(|outlook| outlook.begin(index, &instance));
        match self.instances.get_mut(index) {
            Some(vacated) => *vacated = instance,
            None => {
                self.instances.push(instance);
                self.seats.push(Seat::default());
            }
        }
        self.seat(index);
        Key(index)
    }

    pub fn remove(&mut self, Key(index): Key) {
        self.unseat(index);
        self.instance_index.remove(&self.instances[index].id);
        self.vacant.push(index);
    }

    /// The quick way to tell of an instance whose figures alone have changed.
    pub fn measure(&mut self, Key(index): Key, reading: Reading) {
        let set = |it: &mut Instance| {
            Reading {
                reserved: it.reserved,
                capacity: it.capacity,
                wanted: it.wanted,
                used: it.used,
                dirtied: it.dirtied,
            } = reading;
        };
        let (Seat { host, moving_to, .. }, instance) = (self.seats[index], &mut self.instances[index]);
        let Some(host) = host.filter(|_| moving_to.is_none() && !instance.departing) else {
            return self.change(index, set);
        };
        let before = Load::of(instance);
        set(instance);
        self.tallies[host].load = self.tallies[host].load.minus(before).plus(Load::of(instance));
        self.observe(index, Some(host));
        self.touch(host);
    }

    /// Tells of an instance's peaks before some moment.
    pub fn recall(&mut self, Key(index): Key, before: Timestamp, peaks: &Peaks) {
        self.outlook.iter_mut().for_each(|outlook| outlook.recall(index, before, peaks));
    }

    /// A host's present heat, with all that it holds.
    pub fn heat(&self, host: &HostId) -> Option<Heat> {
        self.host_index.get(host).map(|&host| self.tallies[host].load.heat(&self.hosts[host]))
    }

    /// As it was last told.
    pub fn host(&self, host: &HostId) -> Option<&Host> {
        self.host_index.get(host).map(|index| &self.hosts[*index])
    }

    /// Likewise, with what has been decided since.
    pub fn instance(&self, instance: &InstanceId) -> Option<&Instance> {
        self.instance_index.get(instance).map(|index| &self.instances[*index])
    }

    pub fn key(&self, instance: &InstanceId) -> Option<Key> {
        self.instance_index.get(instance).copied().map(Key)
    }

    pub(crate) fn change(&mut self, index: usize, change: impl FnOnce(&mut Instance)) {
        let host = self.seats[index].host;
        self.unseat(index);
        change(&mut self.instances[index]);
        self.observe(index, host);
        self.seat(index);
    }

    fn observe(&mut self, index: usize, host: Option<usize>) {
        let seconds_per_acu = host.and_then(|host| self.seconds_per_acu(host)).unwrap_or_default();
        self.outlook.iter_mut().for_each(|outlook| outlook.observe(index, &self.instances[index], seconds_per_acu));
    }

    /// Brings the index up to date with the hosts that have changed, and has the next round look at them.
    pub(crate) fn catch_up(&mut self) {
        while let Some(index) = self.changed.pop() {
            self.tallies[index].changed = false;
            self.rooms.set(index, self.room(index));
            if self.trouble(index).is_some() {
                self.watched.insert(index);
            }
        }
    }

    /// What a host can take and not be hot. `None` if it takes nothing.
    fn room(&self, index: usize) -> Option<Acu> {
        let (host, reserved) = (&self.hosts[index], self.tallies[index].load.reserved);
        let cool = if reserved == Acu::ZERO { host.size } else { host.size.times(self.fullest()) };
        host.takes_instances().then_some(cool - reserved)
    }

    fn touch(&mut self, host: usize) {
        if !std::mem::replace(&mut self.tallies[host].changed, true) {
            self.changed.push(host);
        }
    }

    /// A move holds both of its hosts until it ends.
    fn seat(&mut self, index: usize) {
        let instance = &self.instances[index];
        let Some(&host) = instance.host.as_ref().and_then(|host| self.host_index.get(host)) else {
            self.homeless.insert(index);
            return;
        };
        let moving_to = instance.moving_to.as_ref().and_then(|(to, _)| self.host_index.get(to)).copied();
        let is_mirrored = moving_to.is_some_and(|to| self.hosts[to].storage_domain != self.hosts[host].storage_domain);
        let mirrored = if is_mirrored { instance.volume } else { Bytes::ZERO };
        let is_drained = self.hosts[host].schedule == Schedule::Draining;
        let is_disrupted = moving_to.is_some() && is_drained && instance.stops_to_leave(&self.hosts[host]);
        self.disrupted += u32::from(is_disrupted);
        self.seats[index] = Seat { host: Some(host), moving_to, mirrored, is_disrupted, may_have_kin: false };
        self.tallies[host].residents.push(index);
        let places = [Some(host), moving_to].into_iter().flatten().map(|host| (index, host));
        let kin = self.cluster_hosts.entry(instance.cluster.clone()).or_default();
        for &(other, its_host) in kin.iter() {
            (self.seats[index].may_have_kin, self.seats[other].may_have_kin) = (true, true);
            self.huddled.extend((its_host == host).then(|| instance.cluster.clone()));
        }
        kin.extend(places);
        let ends_on = moving_to.or((!instance.departing).then_some(host));
        self.outlook.iter_mut().for_each(|outlook| outlook.count_on(index, ends_on));
        self.count(index, Load::plus);
        if let Some(to) = moving_to {
            self.tallies[to].mirrored = self.tallies[to].mirrored + mirrored;
            [host, to].into_iter().for_each(|host| self.tallies[host].moves_in_flight += 1);
        }
    }

    fn unseat(&mut self, index: usize) {
        let Seat { host: Some(host), moving_to, mirrored, is_disrupted, .. } = self.seats[index] else {
            self.homeless.remove(&index);
            return;
        };
        self.count(index, Load::minus);
        self.disrupted -= u32::from(is_disrupted);
        if let Some(to) = moving_to {
            self.tallies[to].mirrored = self.tallies[to].mirrored - mirrored;
            [host, to].into_iter().for_each(|host| self.tallies[host].moves_in_flight -= 1);
        }
        self.outlook.iter_mut().for_each(|outlook| outlook.count_on(index, None));
        self.tallies[host].residents.retain(|resident| *resident != index);
        let cluster = &self.instances[index].cluster;
        self.cluster_hosts.get_mut(cluster).into_iter().for_each(|places| places.retain(|(other, _)| *other != index));
        if self.cluster_hosts.get(cluster).is_some_and(Vec::is_empty) {
            self.cluster_hosts.remove(cluster);
        }
        self.seats[index] = Seat::default();
    }

    fn count(&mut self, index: usize, with: fn(Load, Load) -> Load) {
        let (Seat { host: Some(host), moving_to, .. }, instance) = (self.seats[index], &self.instances[index]) else {
            return;
        };
        let (load, tally) = (Load::of(instance), &mut self.tallies[host]);
        tally.load = with(tally.load, load);
        if moving_to.is_some() || instance.departing {
            tally.leaving = with(tally.leaving, load);
        }
        if let Some((to, &(_, reserved))) = moving_to.zip(instance.moving_to.as_ref()) {
            self.tallies[to].load = with(self.tallies[to].load, Load { reserved, ..load });
            self.touch(to);
        }
        self.touch(host);
    }
}
