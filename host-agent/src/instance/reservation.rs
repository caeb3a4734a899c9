//! Keeps the ledger, the driver's bounds, the meter and the instance manager in step, in the safe order.

use std::io;
use std::time::Duration;

use tidepool_model::Acu;
use tidepool_model::protocol::host::{Assignment, Intent, Standing};
use tidepool_model::protocol::manager::ToManager;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Owner;
use crate::driver::Bounds;
use crate::lending::with_room;

const QUICKEST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// What the driver was last asked for, and how far it got.
#[derive(Clone, Copy)]
pub(super) struct Resize {
    pub bounds: Bounds,
    pub held: Option<Acu>,
    began: Instant,
    /// Absent once it has got there.
    pub retry_at: Option<Instant>,
}

impl Owner {
    pub(super) fn admit(&mut self, assignment: &Assignment) -> io::Result<()> {
        if self.paused.is_some() {
            return Ok(());
        }
        let others = Vec::from_iter(self.host.books().slots.keys().filter(|id| **id != self.id).cloned());
        let admitted = with_room(&self.host, |ledger| {
            let wanted = match assignment.intent {
                Intent::Reserve => assignment.start,
                // Any room held for a move is already in the ledger, so this is a cold start. Where the minimums do not
                // all fit, each instance still gets to run, and claims the rest.
                Intent::Run | Intent::Send | Intent::Stop => {
                    let others = others.iter().filter(|id| !ledger.is_paused(id) && ledger.reserved(id).is_none());
                    let room = ledger.size() - ledger.total_reserved() - others.map(|_| Acu::STEP).sum();
                    assignment.range.floor().min(room).max(Acu::STEP)
                }
            };
            ledger.admit(self.id.clone(), wanted, self.host.uptime())
        });
        admitted.map_err(io::Error::other)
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
        let wanted = surplus.unwrap_or_else(|| self.holding().1);
        let held = self.apply(wanted, self.standing != Standing::Running || Instant::now() < self.boosted_until);
        // Only what the driver has seen to be free, so the ledger never runs ahead of it.
        if let Some(held) = held.filter(|_| surplus.is_some()) {
            self.host.in_ledger(|ledger| ledger.lower(&self.id, held));
        }

        // Starting and stopping are not billed. An adopted engine's billing goes on until it is heard from.
        let capacity = self.holding().0.min(held.unwrap_or(Acu::LARGEST));
        let billed = match (self.standing, range) {
            (Standing::Running, Some(range)) => self.claim.map(|_| capacity.min(range.max)),
            (Standing::Starting, _) => None,
            _ => Some(Acu::ZERO),
        };
        billed.inspect(|billed| self.host.in_journal(|journal| journal.bill(&self.id, *billed)));

        let grant = (self.claim?.number, held?.min(wanted));
        (self.granted.replace(grant) != Some(grant)).then_some(ToManager::Grant { claim: grant.0, reserved: grant.1 })
    }

    /// Its capacity and its reservation.
    pub(super) fn holding(&self) -> (Acu, Acu) {
        let books = self.host.books();
        (books.ledger.capacity(&self.id), books.ledger.reserved(&self.id).unwrap_or(Acu::STEP))
    }

    /// Gives the reservation whose memory the instance has, if that is known.
    pub(super) fn apply(&mut self, reserved: Acu, boosted: bool) -> Option<Acu> {
        let bounds = Bounds { reserved, boosted };
        let same = self.resize.filter(|resize| resize.bounds == bounds);
        if let Some(resize) = same.filter(|resize| resize.retry_at.is_none_or(|at| Instant::now() < at)) {
            return resize.held;
        }
        // Before the driver gives more, and after it has taken some back. A full disk must not keep memory from an engine.
        let store = |reserved| {
            let stored = self.host.dirs.save_reservation(&self.id, reserved);
            stored.inspect_err(|error| tracing::error!(%error, "cannot store the reservation")).ok()
        };
        if same.is_none() {
            store(self.holding().1);
        }
        let held = block_in_place(|| self.host.driver.bound(&self.id, &self.order.rules, bounds));
        let held = held.inspect_err(|error| tracing::info!(%error, "bounds wait")).ok();
        held.map(|held| held.max(reserved)).filter(|kept| *kept < self.holding().1).map(store);
        let began = same.map_or_else(Instant::now, |resize| resize.began);
        let pause = began.elapsed().mul_f64(0.25).clamp(QUICKEST_RETRY, SLOWEST_RETRY);
        let retry_at = (held != Some(reserved)).then(|| Instant::now() + pause);
        self.resize = Some(Resize { bounds, held, began, retry_at });
        held
    }
}
