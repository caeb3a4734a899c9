//! A live fleet as a file, for the simulator to start from. Users keep these, so their format has a version.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::host::Rules;
use tidepool_model::{Acu, Timestamp};

use crate::{Host, Instance};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    pub format: u32,
    pub taken_at: Timestamp,
    pub rules: Rules,
    pub hosts: Vec<Host>,
    pub instances: Vec<Captured>,
}

impl Capture {
    pub const FORMAT: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Captured {
    pub instance: Instance,
    pub min: Acu,
    pub peaks: Peaks,
}

/// An instance's highest capacity in each quarter of an hour before some moment, the latest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peaks(pub Vec<Acu>);

impl Peaks {
    pub const INTERVAL: Duration = Duration::from_secs(900);
    pub const LONGEST: Duration = Duration::from_secs(7 * 86_400);

    /// It had this capacity from one time before the moment to a shorter one.
    pub fn record(&mut self, from: Duration, to: Duration, capacity: Acu) {
        let intervals = |ago: Duration| ago.min(Self::LONGEST).as_millis().div_ceil(Self::INTERVAL.as_millis());
        let [end, start] = [from, to].map(|ago| usize::try_from(intervals(ago)).unwrap_or_default());
        self.0.resize(self.0.len().max(end), Acu::ZERO);
        self.0.iter_mut().take(end).skip(start.saturating_sub(1)).for_each(|peak| *peak = capacity.max(*peak));
    }

    /// Each with how long before the moment its interval ended.
    pub fn ago(&self) -> impl DoubleEndedIterator<Item = (Duration, Acu)> {
        let ago = |intervals: usize| Self::INTERVAL.mul_f64(intervals as f64);
        self.0.iter().enumerate().map(move |(intervals, peak)| (ago(intervals), *peak))
    }
}
