//! The wait before a provider is asked again.

use std::time::{Duration, Instant};

use tidepool_platform::provider::Failure;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Backoff {
    pub problem: Option<String>,
    pause: Duration,
    until: Option<Instant>,
}

impl Backoff {
    pub fn after(&mut self, failure: &Failure) {
        tracing::warn!(%failure, "the provider failed, and will be asked again");
        metrics::counter!("tidepool_provider_failures_total").increment(1);
        (self.problem, self.pause) = (Some(failure.to_string()), (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        // Fleets that share an account must not all come back at once.
        self.until = Some(Instant::now() + self.pause.mul_f64(rand::random_range(0.5..1.0)));
    }

    pub fn has_passed(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() >= until)
    }
}
