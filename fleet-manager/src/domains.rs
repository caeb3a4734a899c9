//! Which hosts can reach which volumes.

use std::collections::BTreeMap;

use crate::store::clusters::Lifecycle;
use crate::store::hosts::{Host, Schedule};
use crate::store::members::Member;

/// The hosts of each storage domain.
pub struct Domains<'a>(BTreeMap<&'a str, Vec<&'a Host>>);

impl<'a> Domains<'a> {
    pub fn of(hosts: &'a [Host]) -> Self {
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        hosts.iter().for_each(|host| domains.entry(host.facts.storage_domain.as_str()).or_default().push(host));
        Self(domains)
    }

    pub fn hosts(&self, domain: &str) -> &[&'a Host] {
        self.0.get(domain).map_or(&[], Vec::as_slice)
    }

    /// Its other hosts that are not draining.
    pub fn staying_beside(&self, host: &Host) -> impl Iterator<Item = &'a Host> {
        let others = self.hosts(&host.facts.storage_domain).iter().copied();
        others.filter(|other| other.id != host.id && other.schedule != Schedule::Draining)
    }

    /// All of its hosts are draining, so its volumes must be copied to another.
    pub fn is_given_up(&self, domain: &str) -> bool {
        !self.hosts(domain).is_empty() && self.hosts(domain).iter().all(|host| host.schedule == Schedule::Draining)
    }

    /// The domain of a volume that is on no host and must be copied: a deleted cluster's, a lost writer's, or a restored one's.
    pub fn stranding<'m>(&self, member: &'m Member) -> Option<&'m str> {
        let is_kept = member.placements.is_empty() && member.lifecycle() < Lifecycle::Purging;
        member.instance.storage_domain.as_deref().filter(|domain| is_kept && self.is_given_up(domain))
    }
}
