//! Finds out whether a head that is being hit all over is mostly stale.
//!
//! Within the head, a hit does not move its page. So when a hot set falls, what is left of it lies scattered among
//! pages that nobody wants, and each small retreat of the border meets hits. A probe holds the border at half of the
//! head. Scattered pages are hit once and move to the front, so their hits die away. Those of a large hot set do not.

use std::time::Duration;

use tidepool_model::Bytes;

const ROUND: Duration = Duration::from_secs(1);
const MOST_ROUNDS: u32 = 8;
const DIED_AWAY: f64 = 0.25;

pub(super) enum Finding {
    /// The head can be this much.
    Stale(Bytes),
    InUse,
}

#[derive(Default)]
struct Round {
    elapsed: Duration,
    reused: Bytes,
    requested: Bytes,
}

pub(super) struct Probe {
    pub border: Bytes,
    reused: Bytes,
    round: Round,
    rounds: u32,
    /// Hits are taken as a share of the requests, so that a load that slows is not mistaken for one that has moved.
    first_share: Option<f64>,
}

impl Probe {
    pub fn of(head: Bytes) -> Self {
        Self { border: head.times(0.5), reused: Bytes::ZERO, round: Round::default(), rounds: 0, first_share: None }
    }

    pub fn observe(&mut self, elapsed: Duration, reused: Bytes, requested: Bytes) -> Option<Finding> {
        let so_far = std::mem::take(&mut self.round);
        let round = Round {
            elapsed: so_far.elapsed + elapsed,
            reused: so_far.reused + reused,
            requested: so_far.requested + requested,
        };
        if round.elapsed < ROUND {
            self.round = round;
            return None;
        }
        (self.rounds, self.reused) = (self.rounds + 1, self.reused + round.reused);
        let share = round.reused.as_f64() / round.requested.as_f64();
        if share <= *self.first_share.get_or_insert(share) * DIED_AWAY {
            return Some(Finding::Stale(self.border + self.reused.min(self.border)));
        }
        (self.rounds >= MOST_ROUNDS).then_some(Finding::InUse)
    }
}
