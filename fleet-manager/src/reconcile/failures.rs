//! Remembers where instances have failed, so that a pairing that keeps failing is not repeated. A passing fault passes.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_model::api::Phase;
use tidepool_model::settings::Settings;
use tidepool_model::{HostId, InstanceId, Timestamp};

use crate::state::State;

/// For this long after any failure, other hosts are preferred.
const HOST_AVOIDED: Duration = Duration::from_secs(300);
/// A pairing's failures are forgotten after this long in which it has had none, and was not shunned.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);
const FIRST_SHUNNING: Duration = Duration::from_secs(60);
const LONGEST_SHUNNING: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Pairing {
    count: u32,
    last: Timestamp,
    shunned_until: Timestamp,
}

impl Pairing {
    fn is_forgiven(&self, now: Timestamp) -> bool {
        now.since(self.last.max(self.shunned_until)) >= FORGIVEN_AFTER
    }
}

pub struct Failures {
    limit: u32,
    pairings: BTreeMap<InstanceId, BTreeMap<HostId, Pairing>>,
    hosts: BTreeMap<HostId, Timestamp>,
}

impl Failures {
    /// Of an earlier leader's, only the moves are known.
    pub fn new(settings: &Settings, state: &State) -> Self {
        let limit = settings.recovery.failures_per_pairing;
        let mut failures = Self { limit, pairings: BTreeMap::new(), hosts: BTreeMap::new() };
        for past in state.clusters.all_past_moves().filter(|past| past.phase != Phase::Completed) {
            failures.note_on_arrival(&past.instance, &past.to, past.phase_since);
        }
        failures.expire_hosts(state.now);
        failures
    }

    /// The host did not take it.
    pub fn note_on_arrival(&mut self, instance: &InstanceId, host: &HostId, at: Timestamp) {
        let latest = self.hosts.entry(host.clone()).or_default();
        *latest = at.max(*latest);
        self.note(instance, host, at);
    }

    pub fn note(&mut self, instance: &InstanceId, host: &HostId, at: Timestamp) {
        let pairing = self.pairings.entry(instance.clone()).or_default().entry(host.clone()).or_default();
        (pairing.count, pairing.last) = (if pairing.is_forgiven(at) { 1 } else { pairing.count + 1 }, at);
        if let Some(beyond) = pairing.count.checked_sub(self.limit) {
            pairing.shunned_until =
                at + FIRST_SHUNNING.saturating_mul(2u32.saturating_pow(beyond)).min(LONGEST_SHUNNING);
        }
    }

    pub fn last(&self, instance: &InstanceId, host: &HostId) -> Option<Timestamp> {
        self.pairings.get(instance)?.get(host).map(|pairing| pairing.last)
    }

    pub fn shunned(&self, instance: &InstanceId, now: Timestamp) -> Vec<HostId> {
        let pairings = self.pairings.get(instance).into_iter().flatten();
        pairings.filter(|(_, pairing)| now < pairing.shunned_until).map(|(host, _)| host.clone()).collect()
    }

    pub fn has_failed_lately(&self, host: &HostId) -> bool {
        self.hosts.contains_key(host)
    }

    /// Gives the hosts that are no longer avoided.
    pub fn expire_hosts(&mut self, now: Timestamp) -> Vec<HostId> {
        self.hosts.extract_if(.., |_, at| now.since(*at) >= HOST_AVOIDED).map(|(host, _)| host).collect()
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        self.pairings.retain(|_, pairings| {
            pairings.retain(|_, pairing| !pairing.is_forgiven(now));
            !pairings.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pairing_is_shunned_for_longer_each_time_and_is_forgiven_in_the_end() {
        let mut failures = Failures::new(&Settings::default(), &State::new(Timestamp(0), 0, 0));
        let (instance, host) = (InstanceId::numbered(1), HostId::numbered(1));
        let at = |minute: u64| Timestamp(0) + Duration::from_mins(1000 + minute);
        let mut minutes_shunned = |minute| {
            failures.note(&instance, &host, at(minute));
            assert!(failures.shunned(&InstanceId::numbered(2), at(minute)).is_empty());
            (minute..).take_while(|later| !failures.shunned(&instance, at(*later)).is_empty()).count()
        };
        assert_eq!(
            [0, 1, 2, 3, 4, 6, 10, 18, 34, 66, 126].map(&mut minutes_shunned),
            [0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60]
        );
        assert_eq!(minutes_shunned(200), 0);
    }
}
