//! The hosts, and which of them can reach which volumes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use tidepool_model::protocol::host::InstalledEngine;
use tidepool_model::{EngineKind, HostId};

use super::{Touched, enter};
use crate::store::hosts::{Host, Schedule};

#[derive(Default, Debug, PartialEq)]
pub struct Hosts {
    all: BTreeMap<HostId, Arc<Host>>,
    by_domain: BTreeMap<String, BTreeSet<HostId>>,
    /// Those of each domain that are not draining.
    staying: BTreeMap<String, BTreeSet<HostId>>,
    /// By engine, release, and whether they take instances.
    by_release: BTreeMap<(EngineKind, String, bool), BTreeSet<HostId>>,
    recounting: usize,
}

impl Hosts {
    pub fn get(&self, id: &HostId) -> Option<&Arc<Host>> {
        self.all.get(id)
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Host>> {
        self.all.values()
    }

    pub fn after(&self, id: Option<&HostId>) -> impl Iterator<Item = &Arc<Host>> {
        self.all.range::<HostId, _>((id.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).map(|(_, it)| it)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn is_fenced(&self, id: &HostId) -> bool {
        self.get(id).is_some_and(|host| host.fenced_by().is_some())
    }

    /// Whether the state is from a backup, and some host may yet tell of something newer.
    pub fn are_recounting(&self) -> bool {
        self.recounting > 0
    }

    pub fn of_domain(&self, domain: &str) -> impl Iterator<Item = &Arc<Host>> {
        self.by_domain.get(domain).into_iter().flatten().map(|id| &self.all[id])
    }

    /// Those that are not draining.
    pub fn staying_in(&self, domain: &str) -> impl Iterator<Item = &Arc<Host>> {
        self.staying.get(domain).into_iter().flatten().map(|id| &self.all[id])
    }

    pub fn staying_beside<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Arc<Host>> {
        self.staying_in(&host.facts.storage_domain).filter(|other| other.id != host.id)
    }

    /// All of its hosts are draining, so its volumes must be copied to another.
    pub fn is_given_up(&self, domain: &str) -> bool {
        self.by_domain.contains_key(domain) && !self.staying.contains_key(domain)
    }

    /// Each release of an engine that some host has, with whether such a host takes instances.
    pub fn releases(&self, engine: EngineKind) -> impl Iterator<Item = (InstalledEngine, bool)> {
        let releases = self.by_release.keys().filter(move |(its, ..)| *its == engine);
        releases.map(move |(_, version, is_open)| (InstalledEngine { engine, version: version.clone() }, *is_open))
    }

    /// An engine's newest major version, on the hosts that take instances if any of those has it.
    pub fn newest_version(&self, engine: EngineKind) -> Option<String> {
        let releases: Vec<_> = self.releases(engine).collect();
        let among = |only_open: bool| {
            InstalledEngine::newest(
                releases.iter().filter(|(_, is_open)| *is_open || !only_open).map(|it| &it.0),
                engine,
            )
        };
        among(true).or_else(|| among(false)).map(InstalledEngine::major)
    }

    /// One of the size that most have.
    pub fn commonest(&self) -> Option<&Arc<Host>> {
        let mut sizes = BTreeMap::<_, (usize, _)>::new();
        self.iter().for_each(|host| sizes.entry(host.facts.size).or_insert((0, host)).0 += 1);
        sizes.into_values().max_by_key(|(count, _)| *count).map(|(_, host)| host)
    }

    pub(super) fn set(&mut self, id: &HostId, host: Option<Arc<Host>>, touched: &mut Touched) {
        let before = match &host {
            Some(host) => self.all.insert(id.clone(), host.clone()),
            None => self.all.remove(id),
        };
        let standing = |it: &Arc<Host>| (it.facts.clone(), it.schedule, it.fence, it.upgrade, it.recounts);
        if before.as_ref().map(standing) == host.as_ref().map(standing) {
            return;
        }
        touched.hosts.insert(id.clone());
        for (host, is_in) in before.map(|it| (it, false)).into_iter().chain(host.map(|it| (it, true))) {
            let domain = &host.facts.storage_domain;
            enter(&mut self.by_domain, domain, id, is_in);
            enter(&mut self.staying, domain, id, is_in && host.schedule != Schedule::Draining);
            for InstalledEngine { engine, version } in &host.facts.engines {
                enter(&mut self.by_release, &(*engine, version.clone(), host.schedule == Schedule::Open), id, is_in);
            }
            if host.recounts && host.fenced_by().is_none() {
                self.recounting = if is_in { self.recounting + 1 } else { self.recounting - 1 };
                // All orders have waited for the last.
                touched.is_everything |= self.recounting == 0;
            }
            touched.domains.insert(domain.clone());
        }
    }
}
