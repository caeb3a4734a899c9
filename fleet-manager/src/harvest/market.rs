//! Subscriptions and offers. None is stored: a new leader makes new offers, and knows none of the old.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidepool_model::harvest::Amount;
use tidepool_model::{HostId, OfferId, Timestamp};

#[derive(Clone, Debug)]
pub struct Offer {
    pub id: OfferId,
    pub framework: i64,
    pub host: HostId,
    pub size: Amount,
    pub expires_at: Timestamp,
    /// By the leader's own clock, as are all the lengths of time here.
    pub(super) expires: Duration,
}

enum Presence {
    Subscribed { number: i64, rescinded: Vec<(OfferId, String)> },
    AwaySince(Duration),
}

#[derive(Default)]
pub struct Market {
    /// By a number that rises.
    pub offers: BTreeMap<i64, Offer>,
    /// Why each job has pending tasks.
    pub reasons: BTreeMap<i64, String>,
    frameworks: BTreeMap<i64, Presence>,
    /// The hosts that a framework has declined, or that have refused a job's task, each until when. A job and a
    /// framework never have the same seq.
    shunned: BTreeMap<i64, BTreeMap<HostId, Duration>>,
}

impl Market {
    /// It takes the place of any earlier one, whose offers end.
    pub fn subscribe(&mut self, framework: i64, number: i64) {
        self.forget(framework);
        self.frameworks.insert(framework, Presence::Subscribed { number, rescinded: Vec::new() });
    }

    pub fn unsubscribe(&mut self, framework: i64, number: i64, now: Duration) {
        if self.take_rescinded(framework, number).is_some() {
            self.forget(framework);
            self.frameworks.insert(framework, Presence::AwaySince(now));
        }
    }

    /// `None` once the subscription is over.
    pub fn take_rescinded(&mut self, framework: i64, subscription: i64) -> Option<Vec<(OfferId, String)>> {
        match self.frameworks.get_mut(&framework)? {
            Presence::Subscribed { number, rescinded } if *number == subscription => Some(std::mem::take(rescinded)),
            _ => None,
        }
    }

    pub fn is_subscribed(&self, framework: i64) -> bool {
        matches!(self.frameworks.get(&framework), Some(Presence::Subscribed { .. }))
    }

    /// It counts from when this leader first asks.
    pub(super) fn absence(&mut self, framework: i64, now: Duration) -> Duration {
        match self.frameworks.entry(framework).or_insert(Presence::AwaySince(now)) {
            Presence::AwaySince(since) => now - *since,
            Presence::Subscribed { .. } => Duration::ZERO,
        }
    }

    pub fn forget(&mut self, framework: i64) {
        self.frameworks.remove(&framework);
        self.shunned.remove(&framework);
        self.offers.retain(|_, offer| offer.framework != framework);
    }

    pub fn offers_to(&self, framework: i64) -> impl Iterator<Item = (i64, &Offer)> {
        self.offers
            .iter()
            .filter(move |(_, offer)| offer.framework == framework)
            .map(|(number, offer)| (*number, offer))
    }

    pub fn rescind(&mut self, number: i64, reason: &str) {
        let Some(offer) = self.offers.remove(&number) else { return };
        if let Some(Presence::Subscribed { rescinded, .. }) = self.frameworks.get_mut(&offer.framework) {
            rescinded.push((offer.id, reason.into()));
        }
    }

    pub fn shun(&mut self, seq: i64, host: HostId, until: Duration) {
        self.shunned.entry(seq).or_default().insert(host, until);
    }

    pub fn shun_nothing(&mut self, seq: i64) {
        self.shunned.remove(&seq);
    }

    pub(super) fn shunned_by(&self, seq: i64) -> BTreeSet<HostId> {
        self.shunned.get(&seq).into_iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    pub(super) fn end_shunning_due(&mut self, now: Duration) {
        self.shunned.retain(|_, hosts| {
            hosts.retain(|_, until| *until > now);
            !hosts.is_empty()
        });
    }
}
