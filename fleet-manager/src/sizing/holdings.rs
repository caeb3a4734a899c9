//! Whether a host can be terminated without loss.

use tidepool_model::InstanceId;

use crate::control::Control;
use crate::state::State;
use crate::store::hosts::Host;

/// By the intents alone, what would be lost with it.
pub(super) fn by_intent(State { hosts, clusters, .. }: &State, host: &Host) -> Option<String> {
    if let Some(instance) = clusters.resident_ids(&host.id).next() {
        return Some(format!("it holds {instance}"));
    }
    let domain = &host.facts.storage_domain;
    let placed = hosts.of_domain(domain).flat_map(|other| clusters.resident_ids(&other.id));
    let mut volumes = clusters.kept_in(domain).chain(clusters.purging_in(domain)).chain(placed);
    hosts.staying_beside(host).next().is_none().then(|| volumes.next().map(only_copy))?
}

/// The host of its storage domain that is asked to confirm the volumes that it sees.
pub(super) fn witness<'a>(control: &'a Control, host: &'a Host) -> Option<&'a Host> {
    control.state.hosts.staying_beside(host).find(|other| control.observed.host(&other.id).is_some()).map(|it| &**it)
}

/// By what it reports. A storage domain is only a name, so each volume that it sees must be seen by a host that stays.
pub(super) fn by_report(control: &Control, host: &Host) -> Option<String> {
    let Some(seen) = control.observed.host(&host.id) else { return Some("it is silent".into()) };
    if let Some(report) = seen.instances().next() {
        return Some(format!("it still reports {}", report.instance));
    }
    let Some(volumes) = &seen.volumes else { return Some("it has not listed its volumes".into()) };
    let elsewhere = witness(control, host).and_then(|other| control.observed.host(&other.id)?.volumes.as_ref());
    volumes.keys().find(|volume| elsewhere.is_none_or(|others| !others.contains_key(volume))).map(only_copy)
}

fn only_copy(volume: &InstanceId) -> String {
    format!("it has a volume, {volume}, that no other host is known to see")
}
