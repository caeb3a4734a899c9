//! The destination of a live move. What arrives stays frozen until the source has handed the volume over.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tidepool_model::HostId;
use tidepool_model::protocol::host::{Assignment, Intent, Passage, Standing};
use tidepool_model::protocol::peer::{Acceptance, Handover, Offer};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::{Instant, sleep};

use super::{BOOST_AFTER_THAW, Owner, RETRY_EVERY};
use crate::driver::Arrival;
use crate::lending::with_room;
use crate::peers::{Approach, KeyHalf};
use crate::state::Mark;

/// Whether this is the destination of a move that is to end before the volume is its own, as when the source is fenced.
pub(super) fn is_turned_away(assignment: &Assignment, host: &HostId) -> bool {
    let awaited = |passage: &Passage| passage.to == *host && assignment.epoch < passage.epoch;
    assignment.intent == Intent::Stop && assignment.passage.as_ref().is_some_and(awaited)
}

impl Owner {
    /// Deals with one approach at most. Gives the time to wait before looking again.
    pub(super) async fn await_arrival(&mut self, assignment: &Assignment, passage: &Passage) -> Duration {
        if !self.host.dirs.was_offered(&self.id, passage.number) {
            self.stop().await;
            self.set_paused(false);
            let has_data = assignment.has_data && !passage.mirror;
            self.hold_room(&Assignment { has_data, ..assignment.clone() });
        } else if self.presence().any() {
            self.stand(Standing::Reserved, None);
        } else {
            let cause = self.problem.clone().unwrap_or_else(|| self.host.driver.last_words(&self.id));
            self.stand(Standing::Refused, Some(cause));
        }
        let approach = tokio::select! {
            approach = self.approaches.recv() => approach,
            _ = self.orders.changed() => None,
            () = sleep(RETRY_EVERY) => None,
        };
        match approach {
            Some(Approach::Offer(offer, reply)) if offer.passage == passage.number => {
                let acceptance = self.accept(assignment, passage, offer).await;
                self.problem = acceptance.as_ref().err().map(ToString::to_string);
                reply.send(acceptance).ok();
            }
            Some(Approach::Handover(Handover { passage: number, done }, reply)) if number == passage.number => {
                reply.send(block_in_place(|| self.take_over(passage, done))).ok();
            }
            _ => {}
        }
        self.boosted_until = Instant::now() + BOOST_AFTER_THAW;
        Duration::ZERO
    }

    /// Succeeds once at most for each passage.
    pub(super) fn take_up(&self, passage: &Passage) -> io::Result<()> {
        if self.host.dirs.was_offered(&self.id, passage.number) {
            return Err(io::Error::other("the move was begun before, and its source has restarted since"));
        }
        // After a restart with older orders, this agent would discard what it had been handed.
        if !self.host.orders_stored.load(Ordering::Relaxed) {
            return Err(io::Error::other("it cannot store its orders"));
        }
        self.host.dirs.save_offered(&self.id, passage.number)
    }

    async fn accept(&mut self, assignment: &Assignment, passage: &Passage, offer: Offer) -> io::Result<Acceptance> {
        block_in_place(|| self.take_up(passage))?;
        let now = self.host.uptime();
        with_room(&self.host, |ledger| ledger.enlarge(self.id.clone(), offer.reserved, now))
            .map_err(io::Error::other)?;
        let (_, bounds) = self.starting_size()?;
        let half = KeyHalf::new()?;
        let (public_key, key) = (half.public.clone(), half.join(&offer.public_key)?);
        let (host, rules, assignment, passage) =
            (self.host.clone(), self.order.rules.clone(), assignment.clone(), passage.clone());
        let receive = move || {
            let live = host.driver.live().ok_or_else(|| io::Error::other("its driver cannot take an instance live"))?;
            let fetch = &|name: &str| host.peers.fetch(&passage.from, offer.agent, name);
            let (assignment, passage) = (&assignment, &passage);
            live.receive(&rules, Arrival { assignment, passage, bounds, machine: offer.machine, key: &key, fetch })
        };
        Ok(Acceptance { public_key, landing: spawn_blocking(receive).await?? })
    }

    pub(super) fn mark_whole(&self, passage: &Passage) -> io::Result<()> {
        if passage.mirror { self.host.dirs.set_mark(&self.id, Mark::Whole) } else { Ok(()) }
    }

    /// Ends whatever has arrived. Gives the time to wait before looking again.
    pub(super) async fn turn_away(&mut self) -> Duration {
        self.abandon().await;
        let dirs = &self.host.dirs;
        if dirs.has_mark(&self.id, Mark::Whole) && !dirs.has_mark(&self.id, Mark::Kept) {
            if let Err(error) = block_in_place(|| dirs.set_mark(&self.id, Mark::Kept)) {
                tracing::error!(%error, "cannot keep the copy that has arrived");
                return RETRY_EVERY;
            }
            let copy = self.host.volumes.path(&self.id);
            let message = format!("Its move ended during the handover, so the copy {} is kept.", copy.display());
            tracing::warn!("{message}");
            self.host.in_journal(|journal| journal.event(&self.id, "copy_kept", message));
        }
        self.stand(Standing::Stopped, None);
        Duration::MAX
    }

    fn take_over(&self, passage: &Passage, done: bool) -> io::Result<()> {
        if done {
            self.host.volumes.promote_spare(&self.id, passage.epoch, true)?;
        }
        match self.host.driver.live().filter(|_| self.presence().any()) {
            Some(live) if done => live.resume(&self.id)?.map_err(io::Error::other),
            Some(_) => self.mark_whole(passage),
            None => Err(io::Error::other(self.host.driver.last_words(&self.id))),
        }
    }
}
