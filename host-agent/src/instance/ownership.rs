//! Squares an order with what the volume's record says, and leaves the host.

use std::io;

use tidepool_model::protocol::host::{Assignment, Intent};
use tokio::task::block_in_place;

use super::Owner;
use super::arrival::is_turned_away;
use crate::host::Host;
use crate::state::Mark;

impl Owner {
    /// Takes up the latest order, and says whether the instance has departed. In a live move the volume's record is
    /// ahead of the order.
    pub(super) fn take_order(&mut self) -> io::Result<bool> {
        self.order = self.orders.borrow_and_update().clone();
        self.ordered_epoch = self.order.assignment.as_ref().map_or(0, |assignment| assignment.epoch);
        let (volumes, mut departed) = (&self.host.volumes, false);
        // What must only end does not wait for its volume.
        let goes_on = |it: &&mut Assignment| !self.order.shutting_down && !is_turned_away(it, &self.host.peers.own_id);
        if let Some(assignment) = self.order.assignment.as_mut().filter(goes_on) {
            if assignment.epoch > 0 && self.link.is_none() {
                volumes.promote_spare(&self.id, assignment.epoch, assignment.has_data)?;
            }
            match &assignment.passage {
                Some(passage) if passage.to != self.host.peers.own_id => {
                    departed = volumes.is_handed_over(&self.id, passage, assignment.has_data || !passage.cold)?;
                }
                Some(passage)
                    if assignment.intent == Intent::Reserve
                        && !passage.cold
                        && volumes.own_epoch(&self.id)? == Some(passage.epoch) =>
                {
                    (assignment.intent, assignment.epoch) = (Intent::Run, passage.epoch);
                }
                _ => {}
            }
        }
        Ok(departed)
    }

    /// Ends the task, unless a new order has come meanwhile.
    pub(super) fn leave(&mut self) -> bool {
        // First, since the volume's storage may not answer.
        self.host.in_ledger(|ledger| ledger.release(&self.id));
        let Host { volumes, dirs, .. } = &*self.host;
        let clean_up = || {
            if !dirs.has_mark(&self.id, Mark::Kept) {
                volumes.discard_spare(&self.id)?;
            }
            dirs.remove(&self.id)
        };
        if self.order.assignment.is_none()
            && let Err(error) = block_in_place(clean_up)
        {
            tracing::warn!(%error, "cannot clean up");
        }
        let mut books = self.host.books();
        let unchanged = !self.orders.has_changed().unwrap_or(false);
        if unchanged {
            books.slots.remove(&self.id);
            self.host.news.notify_one();
        }
        unchanged
    }
}
