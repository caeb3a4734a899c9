//! Scale to zero: stops an engine that nobody has connected to for a while, and starts it for the next connection.

use std::time::Duration;

use tidepool_model::protocol::gateway::{ADDRESS_LEASE, Cause};
use tidepool_model::protocol::host::{Assignment, GuestFigures, Intent, Standing};
use tidepool_model::{Acu, Span};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Owner;
use super::service::{self, Terms};
use crate::driver::Bounds;
use crate::state::Paused;

/// Measurements come every second. After a longer gap, what happened meanwhile is unknown.
const LONGEST_GAP: Duration = Duration::from_secs(3);
/// One that has not shrunk by then is stopped instead.
const PACKS_WITHIN: Duration = Duration::from_secs(60);

/// How long an instance is known to have had no connection. The engine shows those that stay, and gateways' calls
/// show those that come and go between two samples.
pub(super) struct Idleness {
    since: Instant,
    measured_at: Instant,
    unused: bool,
}

impl Idleness {
    pub fn new() -> Self {
        Self { since: Instant::now(), measured_at: Instant::now(), unused: false }
    }

    /// Until its lease ends, the gateway makes further connections without calling.
    pub fn called(&mut self) {
        self.since = Instant::now() + ADDRESS_LEASE;
    }

    pub fn measured(&mut self, unused: bool) {
        if !unused || !self.unused || self.measured_at.elapsed() > LONGEST_GAP {
            self.since = self.since.max(Instant::now());
        }
        (self.measured_at, self.unused) = (Instant::now(), unused);
    }

    fn length(&self) -> Duration {
        if self.unused && self.measured_at.elapsed() <= LONGEST_GAP { self.since.elapsed() } else { Duration::ZERO }
    }
}

impl Owner {
    fn pause_after(&self) -> Option<Span> {
        let assignment = self.order.assignment.as_ref()?;
        let after = assignment.pause_after.map(|after| service::pause_after(&assignment.charter, after));
        after.filter(|_| self.standing == Standing::Running && assignment.passage.is_none())
    }

    /// Why it may not pause, however long it has had no client.
    fn needed_because(&self) -> Option<&str> {
        let (charter, condition) = self.charter().zip(self.condition.as_ref())?;
        if service::is_changing_writer(charter) {
            Some("Its cluster's writer is changing")
        } else if condition.revision < charter.revision {
            Some("It is applying a change to its cluster")
        } else {
            self.sizing.as_ref()?.needed_because.as_deref()
        }
    }

    /// The time that it has waited out, if it is due to pause.
    fn due_to_pause(&self) -> Option<Span> {
        self.pause_after().filter(|after| self.idleness.length() >= **after && self.needed_because().is_none())
    }

    fn can_save(&self) -> bool {
        self.host.facts.hypervisor.as_ref().is_some_and(|hypervisor| hypervisor.cannot_migrate.is_none())
    }

    /// Says whether `packing` has changed.
    pub(super) fn pack_or_unpack(&mut self) -> bool {
        let due = self.can_save() && self.due_to_pause().is_some();
        std::mem::replace(&mut self.packing, due) != due
    }

    fn is_packed(&self) -> bool {
        self.packing && self.holding().1 == Acu::STEP
    }

    /// Its memory is kept if that can be done. Otherwise it is stopped.
    async fn put_away(&mut self) {
        if let Some(live) = self.host.driver.live().filter(|_| self.is_packed()) {
            self.host.in_journal(|journal| journal.bill(&self.id, Acu::ZERO));
            let saved = block_in_place(|| {
                self.host.driver.bound(&self.id, &self.order.rules, Bounds { reserved: Acu::STEP, boosted: true })?;
                live.save(&self.id)
            });
            if let Err(cause) = saved {
                let message = format!("Its memory could not be saved, so its next wake is a boot: {cause}.");
                tracing::warn!("{message}");
                self.host.in_journal(|journal| journal.event(&self.id, "save_failed", message));
            }
        }
        self.stop().await;
    }

    pub(super) fn begin_pause_if_idle(&mut self) -> bool {
        let Some(after) = self.due_to_pause() else { return false };
        if self.packing && !self.is_packed() && self.idleness.length() < *after + PACKS_WITHIN {
            return false;
        }
        // The address is withdrawn before calls are looked for. A call that got it is therefore seen here.
        self.stand(Standing::Stopping, None);
        if self.calls.has_changed().is_ok_and(|called| called) {
            self.standing = Standing::Running;
            return false;
        }
        self.set_paused(true);
        let is_early = self.order.assignment.as_ref().is_some_and(|it| it.pause_after != Some(after));
        let message = if is_early {
            "Paused with its writer.".into()
        } else {
            format!("Paused after {after} without a connection.")
        };
        self.host.in_journal(|journal| journal.event(&self.id, "instance_paused", message));
        true
    }

    /// Returns when it should wake, or its order changes.
    pub(super) async fn sleep_until_needed(&mut self, assignment: &Assignment) {
        self.put_away().await;
        self.host.in_ledger(|ledger| ledger.pause(&self.id));
        // The policy needs it to find a host with the space.
        let volume_bytes = block_in_place(|| self.host.volumes.disk_used(&self.id));
        self.guest = self.host.driver.live().map(|_| GuestFigures { volume_bytes, ..GuestFigures::default() });
        self.stand(Standing::Paused, None);
        let terms = self.paused.as_ref().and_then(|paused| paused.terms.as_ref());
        let cause = if assignment.pause_after.is_none() {
            "min_acu was raised".to_owned()
        } else if let Some(cause) = service::cause_to_wake(&assignment.charter, terms) {
            cause.to_owned()
        } else if assignment.intent == Intent::Send && assignment.passage.as_ref().is_none_or(|it| !it.cold) {
            "it is moving".to_owned()
        } else {
            tokio::select! {
                biased;
                _ = self.orders.changed() => return,
                _ = self.calls.changed() => {}
            }
            match self.calls.borrow().latest {
                Some(Cause::Client(client)) => format!("a connection came from {client}"),
                Some(Cause::Snapshot) => "a backup or a new reader needs a copy of its data".to_owned(),
                Some(Cause::WriterAwake) | None => "its writer is awake".to_owned(),
            }
        };
        self.set_paused(false);
        tracing::info!("waking: {cause}");
        self.host.in_journal(|journal| journal.event(&self.id, "instance_woken", format!("Woken because {cause}.")));
        metrics::counter!("tidepool_agent_wakes_total").increment(1);
    }

    pub(super) fn set_paused(&mut self, paused: bool) {
        let mark = || Paused { terms: self.charter().map(Terms::of), condition: self.condition.clone() };
        self.paused = paused.then(|| self.paused.clone().unwrap_or_else(mark));
        if let Err(error) = self.host.dirs.set_paused(&self.id, self.paused.as_ref()) {
            tracing::warn!(%error, "cannot store whether it is paused");
        }
    }

    pub(super) fn awake_because(&self) -> Option<String> {
        let left = self.pause_after()?.saturating_sub(self.idleness.length()).as_secs();
        Some(match self.sizing.as_ref().map_or(0, |sizing| sizing.connections) {
            0 if let Some(need) = self.needed_because() => need.to_owned(),
            0 if self.packing => "It is shrinking to 0.5 ACU, and then pauses".to_owned(),
            0 => format!("It pauses in {left} s, unless a connection comes"),
            1 => "1 connection is open".to_owned(),
            connections => format!("{connections} connections are open"),
        })
    }
}
