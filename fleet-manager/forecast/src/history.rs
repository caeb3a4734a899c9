//! A fleet's highest load in each hour.

use std::collections::BTreeMap;

use tidepool_model::Timestamp;

use crate::{DAY, HOUR, WEEK, highest};

const HOUR_MS: i64 = 3_600_000;
/// An older trend says little about the next months.
const KEPT_HOURS: i64 = 26 * 7 * 24;
/// A longer gap, such as an outage of whoever records, begins the history afresh.
const LONGEST_GAP: i64 = 72;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// By the hour's number, counted from 1970.
    peaks: BTreeMap<i64, f64>,
}

impl History {
    pub fn hour_of(at: Timestamp) -> Timestamp {
        Timestamp(at.0 - at.0.rem_euclid(HOUR_MS))
    }

    pub fn record(&mut self, at: Timestamp, acu: f64) {
        let hour = at.0.div_euclid(HOUR_MS);
        let peak = self.peaks.entry(hour).or_default();
        *peak = peak.max(acu);
        while self.peaks.first_key_value().is_some_and(|(first, _)| *first <= hour - KEPT_HOURS) {
            self.peaks.pop_first();
        }
    }

    /// Without the hour that `moment` is in, whose peak may be yet to come, and any later.
    pub fn before(&self, moment: Timestamp) -> Self {
        Self { peaks: self.peaks.range(..moment.0.div_euclid(HOUR_MS)).map(|(hour, peak)| (*hour, *peak)).collect() }
    }

    /// Each hour's start, and its peak.
    pub fn hours(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        self.peaks.iter().map(|(hour, peak)| (Timestamp(hour * HOUR_MS), *peak))
    }

    /// The peak of each 24 hours that a forecast is made from, the latest last.
    pub fn days(&self) -> Vec<f64> {
        self.unbroken().rchunks_exact(DAY).rev().map(highest).collect()
    }

    pub(crate) fn end(&self) -> Timestamp {
        self.hours().last().map_or_else(Timestamp::default, |(start, _)| start + HOUR)
    }

    /// The latest stretch with no long gap. A missing hour is taken from the week, the day or the hour before.
    pub(crate) fn unbroken(&self) -> Vec<f64> {
        let (mut peaks, mut last) = (Vec::<f64>::new(), None);
        for (&hour, &peak) in &self.peaks {
            match last.replace(hour).map_or(0, |last| hour - last - 1) {
                missing if missing > LONGEST_GAP => peaks.clear(),
                missing => (0..missing).for_each(|_| {
                    let earlier = [WEEK, DAY, 1].into_iter().find_map(|back| peaks.len().checked_sub(back));
                    peaks.push(earlier.map_or(peak, |index| peaks[index]));
                }),
            }
            peaks.push(peak);
        }
        peaks
    }
}
