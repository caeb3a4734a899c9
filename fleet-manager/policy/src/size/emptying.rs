//! Which host to give back.

use std::collections::{BinaryHeap, HashMap};

use tidepool_model::{Acu, Bytes, Choice, HostId};

use crate::choose::{Chooser, Preferences, Rule, Score, require};
use crate::destinations::TOO_LARGE;
use crate::{Activity, Fleet, Supply, Way};

const NOT_OPEN: Rule = Rule("not_open", "silent, cordoned or draining");
const NOT_OURS: Rule = Rule("not_returnable", "not from the provider, or could not be emptied lately");
const NEEDED: Rule = Rule("needed", "larger than what is spare");
const BUSY: Rule = Rule("moving", "takes part in a move");
const PINNED: Rule = Rule("pinned", "has an instance that has opted out of moves, or is in no state for one");
const KEEPS_APART: Rule = Rule("same_cluster", "without it, instances of one cluster would share a host");
const NO_ROOM: Rule = Rule("no_room", "its instances would not fit on the others");
const NO_DISK: Rule = Rule("no_disk_space", "its volumes would not fit on the others");

const PREFERENCES: Preferences =
    [("holds nothing", 4), ("leaves the failure domains even", 2), ("no connections to break", 1)];
/// A move costs as much as sending this many ACU, however small its instance is.
const EACH_MOVE: f64 = 1.0;
/// Likewise, a rise that has to wait until its instance has moved.
const EACH_WAIT: f64 = 50.0;

impl Fleet {
    pub(super) fn cheapest_to_empty(&self, surplus: f64, supply: &Supply<'_>) -> (Option<HostId>, Choice) {
        let mut domains = HashMap::<_, usize>::new();
        for host in self.present_hosts().map(|index| &self.hosts[index]).filter(|host| host.takes_instances()) {
            *domains.entry(host.failure_domain.as_str()).or_default() += 1;
        }
        let fullest_domain = domains.values().copied().max().unwrap_or_default();
        let mut chooser = Chooser::new(&PREFERENCES);
        for index in self.present_hosts() {
            let (host, tally) = (&self.hosts[index], &self.tallies[index]);
            let mut residents = tally.residents.iter().map(|resident| &self.instances[*resident]);
            let is_disruptive = host.hypervisor.is_none();
            let (volumes, copy) = (self.only_copies(index, supply), Way::Copy { bandwidth: self.bandwidth_of(host) });
            let verdict = require([
                (host.takes_instances(), NOT_OPEN),
                ((supply.may_return)(&host.id), NOT_OURS),
                (host.size.as_f64() <= surplus, NEEDED),
                (tally.moves_in_flight == 0, BUSY),
                (residents.clone().all(|it| it.can_converge && !(it.opted_out && is_disruptive)), PINNED),
                (volumes.iter().all(|volume| copy.ends_in_time(*volume, &self.settings)), TOO_LARGE),
            ]);
            let score = |()| Score {
                rank: -self.cost_of_emptying(index, &volumes),
                meets: [
                    tally.residents.is_empty() && volumes.is_empty(),
                    domains[host.failure_domain.as_str()] == fullest_domain,
                    !is_disruptive || residents.all(|it| it.connections == 0),
                ],
            };
            chooser.weigh(index, host.id.as_str(), verdict.map(score));
        }
        let (winner, choice) = chooser.finish(|host| {
            require([
                (self.others_can_take(host), NO_ROOM),
                (self.others_can_store(host, supply), NO_DISK),
                (!self.keeps_kin_apart(host), KEEPS_APART),
            ])
        });
        (winner.map(|host| self.hosts[host].id.clone()), choice)
    }

    /// The sizes of the volumes that would have to be copied.
    fn only_copies(&self, host: usize, supply: &Supply<'_>) -> Vec<Bytes> {
        let has_own_disks = self.staying.get(&self.hosts[host].storage_domain) == Some(&1);
        let in_use = self.tallies[host].residents.iter().filter(|_| has_own_disks).map(|it| self.instances[*it].volume);
        in_use.chain(supply.retained.get(&self.hosts[host].id).into_iter().flatten().copied()).collect()
    }

    fn others_can_store(&self, host: usize, supply: &Supply<'_>) -> bool {
        let others = self.present_hosts().filter(|other| *other != host && self.hosts[*other].takes_instances());
        let space = others.map(|other| (self.hosts[other].free_disk - self.settings.fleet.min_free_disk).as_f64());
        space.sum::<f64>() >= self.only_copies(host, supply).into_iter().map(Bytes::as_f64).sum()
    }

    /// In ACU: the memory and the volumes to send, and the growth that moving instances would have to wait for.
    fn cost_of_emptying(&self, host: usize, volumes: &[Bytes]) -> f64 {
        let cost = |&index: &usize| {
            let instance = &self.instances[index];
            let outlook = self.outlook.as_ref().filter(|_| instance.activity == Activity::Awake);
            let waits = outlook.map(|it| it.rises_within(index, instance.reserved, self.seconds_to_move(index, host)));
            EACH_MOVE + instance.reserved.as_f64() + EACH_WAIT * waits.unwrap_or_default()
        };
        let copying = volumes.iter().map(|volume| volume.as_f64() / self.settings.acu.memory.as_f64());
        self.tallies[host].residents.iter().map(cost).chain(copying).sum()
    }

    /// By room alone, the largest instance first and each on the emptiest host. A drain that gets stuck for another
    /// reason is given up at its deadline.
    fn others_can_take(&self, host: usize) -> bool {
        let is_alike = |other: &usize| {
            *other != host && self.hosts[*other].hypervisor.is_some() == self.hosts[host].hypervisor.is_some()
        };
        let mut rooms: BinaryHeap<_> =
            self.present_hosts().filter(is_alike).filter_map(|other| self.rooms.of(other)).collect();
        let mut sizes: Vec<Acu> = self.tallies[host].residents.iter().map(|it| self.instances[*it].reserved).collect();
        sizes.sort_unstable();
        sizes
            .into_iter()
            .rev()
            .all(|size| rooms.pop().filter(|room| *room >= size).map(|room| rooms.push(room - size)).is_some())
    }
}
