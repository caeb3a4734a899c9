use std::collections::VecDeque;
use std::time::Duration;

const WINDOW: Duration = Duration::from_secs(1);

/// How fast a counter has risen over the last second.
#[derive(Default)]
pub(super) struct Rate(VecDeque<(Duration, f64)>);

impl Rate {
    pub fn record(&mut self, now: Duration, total: f64) {
        self.0.push_back((now, total));
        while self.0.len() > 2 && self.0[1].0 + WINDOW <= now {
            self.0.pop_front();
        }
    }

    /// Never taken over less than the window, so that a first short sample is no spike.
    pub fn per_second(&self) -> f64 {
        let (Some((from, first)), Some((to, last))) = (self.0.front(), self.0.back()) else { return 0.0 };
        (last - first).max(0.0) / to.saturating_sub(*from).max(WINDOW).as_secs_f64()
    }

    /// The same, but it falls as soon as the counter slows, and not a window later.
    pub fn still_per_second(&self) -> f64 {
        let mut newest = self.0.iter().rev();
        let (Some((to, last)), Some((from, first))) = (newest.next(), newest.next()) else { return 0.0 };
        self.per_second().min((last - first).max(0.0) / to.saturating_sub(*from).as_secs_f64())
    }
}
