//! The destination of a live move. What arrives stays frozen until the source has handed the volume over.

use std::io;
use std::time::Duration;

use tidepool_model::protocol::host::{Assignment, Passage, Standing};
use tidepool_model::protocol::peer::{Acceptance, Handover, Offer};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::{Instant, sleep};

use super::{Owner, RETRY_EVERY};
use crate::driver::Arrival;
use crate::peers::{Approach, KeyHalf};

/// The work that waited during the freeze is done on cold caches.
const BOOST_AFTER_ARRIVAL: Duration = Duration::from_secs(3);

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
            Some(Approach::Handover(Handover { passage: number }, reply)) if number == passage.number => {
                reply.send(block_in_place(|| self.take_over(passage))).ok();
            }
            _ => {}
        }
        self.boosted_until = Instant::now() + BOOST_AFTER_ARRIVAL;
        Duration::ZERO
    }

    async fn accept(&mut self, assignment: &Assignment, passage: &Passage, offer: Offer) -> io::Result<Acceptance> {
        if self.host.dirs.was_offered(&self.id, passage.number) {
            return Err(io::Error::other("the move was begun before, and its source has restarted since"));
        }
        block_in_place(|| self.host.dirs.save_offered(&self.id, passage.number))?;
        let now = self.host.uptime();
        self.host.in_ledger(|ledger| ledger.enlarge(self.id.clone(), offer.reserved, now)).map_err(io::Error::other)?;
        let (_, bounds) = self.starting_size()?;
        let half = KeyHalf::new()?;
        let (public_key, key) = (half.public.clone(), half.join(&offer.public_key)?);
        let (host, rules, assignment, passage) =
            (self.host.clone(), self.order.rules.clone(), assignment.clone(), passage.clone());
        let receive = move || {
            let live = host.driver.live().ok_or_else(|| io::Error::other("its driver cannot take an instance live"))?;
            let fetch = &|name: &str| host.peers.fetch(offer.agent, name);
            let (assignment, passage) = (&assignment, &passage);
            live.receive(&rules, Arrival { assignment, passage, bounds, machine: offer.machine, key: &key, fetch })
        };
        Ok(Acceptance { public_key, landing: spawn_blocking(receive).await?? })
    }

    fn take_over(&self, passage: &Passage) -> io::Result<()> {
        self.host.volumes.promote_spare(&self.id, passage.epoch)?;
        self.host.driver.live().map_or(Ok(()), |live| live.resume(&self.id))
    }
}
