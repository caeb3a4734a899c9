use std::collections::VecDeque;
use std::time::Duration;

/// The largest value of a sliding window, with when it was last seen and why. Callers round their values, which
/// bounds its size: it keeps one entry for each distinct value.
#[derive(Clone, Debug)]
pub(super) struct Peak<V, Why = ()>(VecDeque<(Duration, V, Why)>);

impl<V: Copy + Ord, Why: Copy> Peak<V, Why> {
    pub fn new(now: Duration, value: V, why: Why) -> Self {
        Self(VecDeque::from([(now, value, why)]))
    }

    pub fn record(&mut self, now: Duration, window: Duration, value: V, why: Why) {
        while self.0.back().is_some_and(|(_, last, _)| *last <= value) {
            self.0.pop_back();
        }
        self.0.push_back((now, value, why));
        while self.0.len() > 1 && self.0[0].0 + window < now {
            self.0.pop_front();
        }
    }

    pub fn highest(&self) -> (Duration, V, Why) {
        self.0[0]
    }

    pub fn value(&self) -> V {
        self.0[0].1
    }

    /// What `value` will be once all that is older than `moment` has left the window, unless more comes.
    pub fn since(&self, moment: Duration) -> V {
        self.0[self.0.partition_point(|(at, ..)| *at < moment).min(self.0.len() - 1)].1
    }
}
