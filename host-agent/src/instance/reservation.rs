//! Keeps the ledger, the driver's bounds, the meter and the instance manager in step, in the safe order.

use std::io;

use tidepool_model::Acu;
use tidepool_model::protocol::host::{Assignment, Intent, Standing};
use tidepool_model::protocol::manager::ToManager;

use super::Owner;
use crate::driver::Bounds;

impl Owner {
    pub(super) fn admit(&mut self, assignment: &Assignment) -> io::Result<()> {
        if self.paused {
            return Ok(());
        }
        let mut books = self.host.books();
        let wanted = match assignment.intent {
            Intent::Reserve => assignment.start,
            // Any room held for a move is already in the ledger, so this is a cold start. Where the minimums do not all
            // fit, each instance still gets to run, and claims the rest.
            Intent::Run | Intent::Stop => {
                let others = books.slots.keys().filter(|id| **id != self.id && !books.ledger.is_paused(id));
                let others = others.filter(|id| books.ledger.reserved(id).is_none());
                let room = books.ledger.size() - books.ledger.total_reserved() - others.map(|_| Acu::STEP).sum();
                assignment.range.floor().min(room).max(Acu::STEP)
            }
        };
        books.ledger.admit(self.id.clone(), wanted, self.host.uptime()).map_err(io::Error::other)
    }

    /// The capacity and bounds with which a new instance manager begins.
    pub(super) fn starting_size(&self) -> io::Result<(Acu, Bounds)> {
        let (capacity, reserved) = self.holding();
        self.host.dirs.save_reservation(&self.id, reserved)?;
        Ok((capacity, Bounds { reserved, boosted: true }))
    }

    /// Acts on the latest claim and the ledger's answer. Gives a grant if the manager has not had this one.
    pub(super) fn balance(&mut self) -> Option<ToManager> {
        let range = self.order.assignment.as_ref().map(|assignment| assignment.range);
        if let (Some(claim), Some(range)) = (self.claim, range) {
            self.host.in_ledger(|ledger| ledger.claim(&self.id, claim.capacity, claim.vital, range));
        }
        let surplus = self.host.books().ledger.surplus_down_to(&self.id);
        // The driver refuses the lower bound while the memory is in use, so the ledger never runs ahead of it.
        if let Some(lower) = surplus.filter(|lower| self.apply(*lower)) {
            self.host.in_ledger(|ledger| ledger.lower(&self.id, lower));
        }
        let (capacity, reserved) = self.holding();
        let applied = self.apply(reserved);

        // Starting and stopping are not billed. An adopted engine's billing goes on until it is heard from.
        let billed = match (self.standing, range) {
            (Standing::Running, Some(range)) => self.claim.map(|_| capacity.min(range.max)),
            (Standing::Starting, _) => None,
            _ => Some(Acu::ZERO),
        };
        billed.inspect(|billed| self.host.in_journal(|journal| journal.bill(&self.id, *billed)));

        let grant = (self.claim?.number, reserved);
        (applied && self.granted.replace(grant) != Some(grant)).then_some(ToManager::Grant { claim: grant.0, reserved })
    }

    fn holding(&self) -> (Acu, Acu) {
        let books = self.host.books();
        (books.ledger.capacity(&self.id), books.ledger.reserved(&self.id).unwrap_or(Acu::STEP))
    }

    fn apply(&mut self, reserved: Acu) -> bool {
        let bounds = Bounds { reserved, boosted: self.standing != Standing::Running };
        if self.bounds == Some(bounds) {
            return true;
        }
        let applied = self.host.driver.bound(&self.id, &self.order.rules, bounds);
        // A full disk must not stop an engine from getting the memory that it needs.
        if applied.is_ok()
            && let Err(error) = self.host.dirs.save_reservation(&self.id, reserved)
        {
            tracing::error!(%error, "cannot store the reservation");
        }
        self.bounds = applied.inspect_err(|error| tracing::info!(%error, "bounds wait")).ok().map(|()| bounds);
        self.bounds.is_some()
    }
}
