use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(30);
/// A run this long shows that the trouble has passed.
const HEALTHY_RUN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Backoff {
    last: Duration,
}

impl Backoff {
    pub fn after_failure(&mut self, ran_for: Duration) -> Duration {
        self.last = if ran_for >= HEALTHY_RUN { FIRST } else { (self.last * 2).clamp(FIRST, LONGEST) };
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_a_healthy_run_resets_them() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..9).map(|_| backoff.after_failure(Duration::ZERO).as_millis()).collect();
        assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
        assert_eq!(backoff.after_failure(HEALTHY_RUN), FIRST);
    }
}
