//! Whether a host can be terminated without loss.

use tidepool_model::InstanceId;

use crate::domains::Domains;
use crate::observed::Observed;
use crate::store::hosts::Host;
use crate::store::members::Member;

/// By the store alone, what would be lost with it.
pub(super) fn by_intent(host: &Host, members: &[Member], domains: &Domains<'_>) -> Option<String> {
    let is_here = |it: &&Member| it.placement_on(&host.id).is_some() || it.instance.host.as_ref() == Some(&host.id);
    if let Some(member) = members.iter().find(is_here) {
        return Some(format!("it holds {}", member.instance.id));
    }
    let is_last = domains.staying_beside(host).next().is_none();
    let in_domain = |it: &&Member| it.instance.storage_domain.as_ref() == Some(&host.facts.storage_domain);
    members.iter().find(in_domain).filter(|_| is_last).map(|member| only_copy(&member.instance.id))
}

/// The host of its storage domain that is asked to confirm the volumes that it sees.
pub(super) fn witness<'a>(host: &Host, observed: &Observed, domains: &Domains<'a>) -> Option<&'a Host> {
    domains.staying_beside(host).find(|other| observed.host(&other.id).is_some())
}

/// By what it reports. A storage domain is only a name, so each volume that it sees must be seen by a host that stays.
pub(super) fn by_report(host: &Host, observed: &Observed, domains: &Domains<'_>) -> Option<String> {
    let Some(seen) = observed.host(&host.id) else { return Some("it is silent".into()) };
    if let Some(instance) = seen.instances.keys().next() {
        return Some(format!("it still reports {instance}"));
    }
    let Some(volumes) = &seen.volumes else { return Some("it has not listed its volumes".into()) };
    let elsewhere = witness(host, observed, domains).and_then(|other| observed.host(&other.id)?.volumes.as_ref());
    volumes.keys().find(|volume| elsewhere.is_none_or(|others| !others.contains_key(volume))).map(only_copy)
}

fn only_copy(volume: &InstanceId) -> String {
    format!("it has a volume, {volume}, that no other host is known to see")
}
