//! The hosts that take instances, in the order of their room, so that a choice need not look at them all.

use std::collections::{BTreeSet, HashMap};

use tidepool_model::Acu;

/// Stands for the whole fleet, among the storage domains' numbers.
const EVERYWHERE: usize = 0;
/// A smaller fleet is looked through whole, and is not worth keeping in order.
pub(crate) const INDEXED_FROM: usize = 384;

#[derive(Default)]
pub(crate) struct Rooms {
    /// Each host's storage domain, and its room.
    hosts: Vec<(usize, Option<Acu>)>,
    domains: HashMap<String, usize>,
    last_domain: usize,
    /// By domain, room and host. Each host is here twice.
    ordered: BTreeSet<(usize, Acu, usize)>,
}

impl Rooms {
    /// The host then takes nothing until its room is set.
    pub fn set_domain(&mut self, host: usize, domain: &str) {
        if host == self.hosts.len() {
            self.hosts.push((EVERYWHERE, None));
            if self.hosts.len() == INDEXED_FROM {
                self.ordered = (0..host).flat_map(|host| self.entries(host)).collect();
            }
        }
        self.set(host, None);
        self.last_domain += 1;
        let number = *self.domains.entry(domain.to_owned()).or_insert(self.last_domain);
        let before = std::mem::replace(&mut self.hosts[host].0, number);
        if before != EVERYWHERE && self.hosts.iter().all(|(domain, _)| *domain != before) {
            self.domains.retain(|_, number| *number != before);
        }
    }

    pub fn is_indexed(&self) -> bool {
        self.hosts.len() >= INDEXED_FROM
    }

    pub fn of(&self, host: usize) -> Option<Acu> {
        self.hosts[host].1
    }

    pub fn set(&mut self, host: usize, room: Option<Acu>) {
        if !self.is_indexed() {
            self.hosts[host].1 = room;
        } else if self.hosts[host].1 != room {
            self.entries(host).for_each(|entry| _ = self.ordered.remove(&entry));
            self.hosts[host].1 = room;
            self.ordered.extend(self.entries(host));
        }
    }

    fn entries(&self, host: usize) -> impl Iterator<Item = (usize, Acu, usize)> + use<> {
        let (domain, room) = self.hosts[host];
        room.into_iter().flat_map(move |room| [(EVERYWHERE, room, host), (domain, room, host)])
    }

    /// The hosts with at least this much room, the fullest first. For an indexed fleet.
    pub fn with_room(&self, least: Acu, domain: Option<&str>) -> impl DoubleEndedIterator<Item = usize> {
        let domain = domain.map_or(EVERYWHERE, |name| self.domains.get(name).copied().unwrap_or(usize::MAX - 1));
        self.ordered.range((domain, least, 0)..(domain + 1, Acu::ZERO, 0)).map(|(.., host)| *host)
    }

    pub fn largest(&self) -> Acu {
        let among = |host: usize| self.hosts[host].1;
        let largest = if self.is_indexed() {
            self.with_room(Acu::ZERO, None).next_back().and_then(among)
        } else {
            (0..self.hosts.len()).filter_map(among).max()
        };
        largest.unwrap_or_default()
    }
}
