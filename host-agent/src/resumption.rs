//! Starts a moving instance again on its source when the fleet manager is lost halfway.
//!
//! The fleet manager passes the point of no return only on a report that the source has stopped. So while no such
//! report can have arrived, it is safe to go back. This runs between reports, so none is on its way meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepool_model::protocol::host::{Intent, Standing};
use tidepool_platform::fleet_link::LinkError;

use crate::host::{Host, Slot, Status};

/// Long enough for a fleet manager to be restarted.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Resumption {
    /// Nothing that happened after this has been heard of.
    last_contact: Instant,
    resumed: bool,
}

impl Resumption {
    pub fn new() -> Self {
        Self { last_contact: Instant::now(), resumed: false }
    }

    pub async fn after_report<T>(&mut self, host: &Arc<Host>, outcome: &Result<T, LinkError>) {
        if !matches!(outcome, Err(LinkError::NotConnected(_))) {
            self.last_contact = Instant::now();
            if outcome.is_ok() && std::mem::take(&mut self.resumed) {
                host.follow_again();
            }
            return;
        }
        let resuming: Vec<_> =
            host.books().slots.values().filter(|slot| self.resume(slot)).map(|slot| slot.status.clone()).collect();
        for mut status in resuming {
            self.resumed = true;
            // The next report must not say that it is stopped, unless a new order has just told it to stay so.
            let stirring = |status: &Status| status.report.as_ref().is_none_or(|it| it.standing != Standing::Stopped);
            tokio::time::timeout(PATIENCE, status.wait_for(stirring)).await.ok();
        }
    }

    fn resume(&self, slot: &Slot) -> bool {
        let unheard =
            slot.status.borrow().stopped_at.is_some_and(|at| at > self.last_contact && at.elapsed() > PATIENCE);
        slot.order.send_if_modified(|order| {
            let stopped = order.assignment.as_mut().filter(|it| unheard && it.resumable && it.intent == Intent::Stop);
            stopped.is_some_and(|assignment| {
                tracing::warn!(instance = %assignment.instance, "the fleet manager is away; running here until it is back");
                // No order has this generation, so nothing that it reports can advance the move.
                (assignment.intent, assignment.generation) = (Intent::Run, 0);
                true
            })
        })
    }
}
