//! Decides how long a guest may be frozen, and when to give up on it. Pure: time is passed in.

use std::time::Duration;

use tidepool_model::{Bytes, Span};

/// The share of its time, in percent, that QEMU takes from a guest which changes memory faster than it is sent.
pub(super) const FIRST_THROTTLE: u64 = 30;
pub(super) const MOST_THROTTLE: u64 = 90;
/// Most guests need no more. One that does is allowed more with each pass, and the most once it is throttled.
const FIRST_FREEZE: Duration = Duration::from_millis(10);
const FREEZE_GROWTH: f64 = 1.5;
/// The first two passes send all of its memory, and what changed meanwhile.
const PASSES_EXPECTED: u64 = 3;
const PATIENCE_AT_MOST_THROTTLE: Duration = Duration::from_secs(5);
const PASSES_AT_MOST_THROTTLE: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub passes: u64,
    pub throttle: u64,
    /// Per second.
    pub dirtied: Bytes,
}

pub(super) struct Convergence {
    pub freeze: Duration,
    /// The most that it has been throttled.
    pub throttle: u64,
    longest_freeze: Duration,
    bandwidth: Bytes,
    passes: u64,
    most_throttled_since: Option<(Duration, u64)>,
}

impl Convergence {
    pub fn new(longest_freeze: Duration, bandwidth: Bytes) -> Self {
        let freeze = FIRST_FREEZE.min(longest_freeze);
        Self { freeze, throttle: 0, longest_freeze, bandwidth, passes: 0, most_throttled_since: None }
    }

    /// Says whether `freeze` has changed. The error is why the move should be given up.
    pub fn observe(&mut self, now: Duration, Sample { passes, throttle, dirtied }: Sample) -> Result<bool, String> {
        self.throttle = self.throttle.max(throttle);
        if throttle >= MOST_THROTTLE {
            let (since, passes_before) = *self.most_throttled_since.get_or_insert((now, passes));
            if now >= since + PATIENCE_AT_MOST_THROTTLE && passes >= passes_before + PASSES_AT_MOST_THROTTLE {
                let (bandwidth, longest) = (self.bandwidth, Span(self.longest_freeze));
                return Err(format!(
                    "it did not converge: throttled by {throttle}%, it still changes {dirtied} of memory a second, \
                     which at {bandwidth} a second leaves more than a freeze of {longest} can send"
                ));
            }
        }
        let before = self.freeze;
        if throttle > 0 {
            self.freeze = self.longest_freeze;
        } else if passes > std::mem::replace(&mut self.passes, passes).max(PASSES_EXPECTED) {
            self.freeze = before.mul_f64(FREEZE_GROWTH).min(self.longest_freeze);
        }
        Ok(self.freeze != before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_freeze_grows_to_its_limit_and_the_guest_is_throttled_before_it_is_given_up() {
        let mut convergence = Convergence::new(Duration::from_millis(40), Bytes::mib(16));
        let mut observe = |seconds, passes, throttle| {
            let outcome =
                convergence.observe(Duration::from_secs(seconds), Sample { passes, throttle, ..Sample::default() });
            outcome.map(|_| convergence.freeze.as_millis())
        };
        let freezes = [1, 3, 3, 4, 4, 5, 6, 7, 8].map(|passes| observe(1, passes, 0).unwrap());
        assert_eq!(freezes, [10, 10, 10, 15, 15, 22, 33, 40, 40]);
        assert!(observe(500, 900, 60).is_ok());
        let throttled_early = Sample { passes: 2, throttle: 30, ..Sample::default() };
        assert_eq!(
            Convergence::new(Duration::from_secs(1), Bytes::ZERO).observe(Duration::ZERO, throttled_early),
            Ok(true)
        );
        assert!(observe(501, 901, 90).is_ok());
        assert!(observe(502, 990, 90).is_ok());
        assert!(observe(506, 991, 90).unwrap_err().contains("throttled by 90%"));
    }
}
