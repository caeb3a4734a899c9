//! Samples of each instance's demand and reservation, for charts and suggestions. Nothing is billed or decided by them.
//!
//! Only changes are stored, and only so many a second. An instance that waits its turn keeps its peak, so a busy fleet's
//! history is coarser and still hides no peak.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tidepool_model::{Acu, InstanceId, Timestamp};

use super::Control;
use crate::state::Member;

const SHORTEST_STEP: Duration = Duration::from_secs(5);
const SAMPLES_A_SECOND: u128 = 50;
/// So that retention leaves even a steady instance a sample.
const REPEAT_AFTER: Duration = Duration::from_secs(6 * 3600);
/// A client may come and go between two reports.
const LATELY: Duration = Duration::from_secs(30);
/// Smaller changes of demand are noise.
const LEAST_CHANGE: Acu = Acu::from_milli(50);
const LEAST_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub at: Timestamp,
    pub demand: Acu,
    pub reserved: Acu,
    pub is_connected: bool,
}

impl Sample {
    pub fn raise_to(&mut self, other: &Self) {
        (self.demand, self.reserved) = (self.demand.max(other.demand), self.reserved.max(other.reserved));
        self.is_connected |= other.is_connected;
    }

    fn is_like(&self, other: &Self) -> bool {
        let noise = LEAST_CHANGE.max(self.demand.times(LEAST_SHARE));
        self.demand.milli().abs_diff(other.demand.milli()) <= noise.milli()
            && (self.reserved, self.is_connected) == (other.reserved, other.is_connected)
    }
}

/// Takes in how an instance stands now, if its host is live.
pub fn look_at(Control { state, observed, sampler, .. }: &mut Control, member: &Member) {
    let seen = member.home().and_then(|home| observed.last_report(home).zip(observed.unused_for(home)));
    let Some((report, unused_for)) = seen else { return };
    let sizing = report.sizing.as_ref();
    let sample = Sample {
        at: state.now,
        demand: sizing.map_or(Acu::ZERO, |sizing| sizing.demand.largest().1.min(Acu::LARGEST)),
        reserved: report.reserved,
        is_connected: sizing.is_some_and(|sizing| sizing.connections > 0 || unused_for < LATELY),
    };
    sampler.hear(&member.instance.id, sample);
}

struct Track {
    /// The last that was stored, or else the one that waits to be.
    peak: Sample,
    latest: Sample,
    is_waiting: bool,
}

// The hash map is only looked into, so its order decides nothing.
#[derive(Default)]
pub struct Sampler {
    tracks: HashMap<InstanceId, Track>,
    waiting: VecDeque<InstanceId>,
}

impl Sampler {
    fn hear(&mut self, instance: &InstanceId, sample: Sample) {
        match self.tracks.get_mut(instance) {
            Some(track) if track.is_waiting => {
                track.peak.raise_to(&sample);
                track.latest = sample;
            }
            Some(track) if track.peak.is_like(&sample) && sample.at.since(track.peak.at) < REPEAT_AFTER => {}
            _ => self.begin_step(instance.clone(), sample),
        }
    }

    fn begin_step(&mut self, instance: InstanceId, sample: Sample) {
        self.waiting.push_back(instance.clone());
        self.tracks.insert(instance, Track { peak: sample, latest: sample, is_waiting: true });
    }

    /// The samples to store now, given that it is asked this often.
    pub fn take_due(&mut self, now: Timestamp, every: Duration) -> Vec<(InstanceId, Sample)> {
        let (mut due, most) = (Vec::new(), (every.as_millis() * SAMPLES_A_SECOND).div_ceil(1000));
        // One from the future means that the clock was set back.
        let is_due = |track: &Track| track.peak.at > now || now.since(track.peak.at) >= SHORTEST_STEP;
        while (due.len() as u128) < most
            && let Some(instance) = self.waiting.pop_front_if(|first| self.tracks.get(first).is_none_or(is_due))
        {
            let Some(track) = self.tracks.get_mut(&instance) else { continue };
            let Track { peak, latest, .. } = *track;
            track.is_waiting = false;
            if !peak.is_like(&latest) {
                self.begin_step(instance.clone(), Sample { at: now, ..latest });
            }
            due.push((instance, peak));
        }
        due
    }

    /// It may not have been stored yet.
    pub fn latest_step(&self, instance: &InstanceId) -> Option<Sample> {
        self.tracks.get(instance).map(|track| track.peak)
    }

    pub fn forget(&mut self, instance: &InstanceId) {
        self.tracks.remove(instance);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn sample(second: i64, milli: u32) -> Sample {
        Sample { at: Timestamp(second * 1000), demand: Acu::from_milli(milli), ..Sample::default() }
    }

    #[test]
    fn a_brief_peak_is_kept_and_noise_is_not_stored() {
        let (mut sampler, id, mut stored) = (Sampler::default(), InstanceId::numbered(1), Vec::new());
        for second in 0..22_000 {
            let milli = if second == 21 { 4000 } else { 1000 + 30 * u32::from(second % 2 == 1 && second > 40) };
            sampler.hear(&id, sample(second, milli));
            stored.extend(sampler.take_due(Timestamp(second * 1000), SECOND).into_iter().map(|(_, it)| it));
        }
        assert_eq!(stored, [sample(0, 1000), sample(21, 4000), sample(26, 1000), sample(21_626, 1030)]);
    }

    #[test]
    fn a_busy_fleet_stores_at_a_bounded_rate_and_each_instance_has_its_turn() {
        let mut sampler = Sampler::default();
        for milli in [1000, 9000, 2000] {
            (0..500).for_each(|number| sampler.hear(&InstanceId::numbered(number), sample(0, milli)));
        }
        sampler.forget(&InstanceId::numbered(0));
        let rounds = Vec::from_iter((10..20).map(|second| sampler.take_due(Timestamp(second * 1000), SECOND)));
        assert!(rounds.iter().all(|round| round.len() == 50));
        let peaks = (1..500).map(|number| (InstanceId::numbered(number), sample(0, 9000)));
        assert_eq!(rounds.concat(), Vec::from_iter(peaks.chain([(InstanceId::numbered(1), sample(10, 2000))])));
    }
}
