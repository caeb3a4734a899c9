//! How far a reader is behind: the age of the oldest of its writer's positions that it has yet to reach. An engine's
//! own figure says nothing of what it has not received, and needs the two clocks to agree.

use std::collections::VecDeque;
use std::time::Duration;

use tidepool_model::Timestamp;

const MOST_MARKS: usize = 1024;
/// A writer that is silent for longer may be making commits that nobody tells of.
const SILENCE_EXCUSED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Lag {
    ahead: VecDeque<(Timestamp, u64)>,
    heard_at: Timestamp,
    is_known: bool,
    /// It has every commit from before this time.
    pub current_at: Option<Timestamp>,
}

impl Lag {
    /// A writer that is paused has no position, and makes no commits.
    pub fn hear(&mut self, asked_at: Timestamp, position: Option<u64>) {
        self.heard_at = asked_at;
        if self.ahead.len() >= MOST_MARKS {
            // Each mark that stays takes the earlier time of a pair, so that no lag is understated.
            let pairs = self.ahead.make_contiguous().chunks_exact(2);
            self.ahead = pairs.map(|pair| (pair[0].0, pair[1].1)).collect();
        }
        self.ahead.extend(position.map(|position| (asked_at, position)));
    }

    pub fn reach(&mut self, position: u64) {
        while let Some((at, _)) = self.ahead.pop_front_if(|(_, mark)| *mark <= position) {
            (self.current_at, self.is_known) = (Some(at), true);
        }
    }

    pub fn is_behind(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// The next writer may never have had them.
    pub fn forget_marks(&mut self) {
        self.ahead.clear();
    }

    /// For a guest that may have been frozen, and whose clock then stood still.
    pub fn doubt(&mut self) {
        self.forget_marks();
        self.is_known = false;
    }

    pub fn at(&self, now: Timestamp) -> Option<Duration> {
        let behind = self.ahead.front().map_or(Duration::ZERO, |(at, _)| now.since(*at));
        self.is_known.then(|| behind.max(now.since(self.heard_at + SILENCE_EXCUSED)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp(0) + Duration::from_secs(seconds)
    }

    #[test]
    fn it_is_unknown_until_a_mark_is_reached_and_then_the_age_of_the_next() {
        let mut lag = Lag::default();
        (1..=5).for_each(|second| lag.hear(at(second), Some(second * 10)));
        lag.reach(9);
        assert_eq!(lag.at(at(5)), None);
        lag.reach(25);
        assert_eq!((lag.at(at(5)), lag.current_at), (Some(Duration::from_secs(2)), Some(at(2))));
        lag.reach(50);
        assert_eq!(lag.at(at(6)), Some(Duration::ZERO));
    }

    #[test]
    fn a_silent_writer_leaves_its_reader_behind_and_a_paused_one_does_not() {
        let mut lag = Lag::default();
        lag.hear(at(1), Some(10));
        lag.reach(10);
        assert_eq!(lag.at(at(60)), Some(Duration::from_secs(57)));
        lag.hear(at(60), None);
        assert_eq!((lag.at(at(60)), lag.current_at), (Some(Duration::ZERO), Some(at(1))));
    }

    #[test]
    fn a_stuck_reader_keeps_few_marks_and_the_oldest_of_them() {
        let mut lag = Lag::default();
        lag.hear(at(0), Some(0));
        lag.reach(0);
        (1..10_000).for_each(|second| lag.hear(at(second), Some(second)));
        assert!(lag.ahead.len() <= MOST_MARKS);
        assert_eq!(lag.at(at(10_000)), Some(Duration::from_secs(9999)));
    }
}
