//! How quickly throughput rises when a load begins.

use std::thread;
use std::time::{Duration, Instant};

use tidepool_model::Acu;

use crate::median::median;
use crate::rig::{RANGE, Rig, SMALL_SET};
use crate::schedule::wait_until;
use crate::sysbench::{Load, tally};

const WATCHED: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A rate is taken over two CPU periods, since within one a throttled engine runs at full speed for a while.
const LOOKS_PER_RATE: usize = 2;
const STEPS: usize = 9;

struct Look {
    /// Since sysbench was started.
    seconds: f64,
    commits: u64,
    capacity: Acu,
}

pub struct Ramp(Vec<Look>);

impl Ramp {
    pub fn watch(rig: &Rig, step_at: Instant) -> Self {
        let (mut next, mut looks) = (step_at, Vec::new());
        while next < step_at + WATCHED {
            wait_until(next);
            let (commits, at) = (tally(rig.fleet.scratch()), Instant::now());
            looks.push(Look { seconds: (at - step_at).as_secs_f64(), commits, capacity: rig.capacity() });
            next = at + LOOK_EVERY;
        }
        Self(looks)
    }

    /// Each with the time at which it ends.
    fn rates(&self) -> impl Iterator<Item = (f64, f64)> {
        let rate =
            |(from, to): (&Look, &Look)| (to.seconds, (to.commits - from.commits) as f64 / (to.seconds - from.seconds));
        self.0.iter().zip(&self.0[LOOKS_PER_RATE..]).map(rate)
    }

    pub fn seconds_to_ninety_percent_of(&self, full_rate: f64) -> f64 {
        self.rates().find(|(_, rate)| *rate >= 0.9 * full_rate).map_or(f64::INFINITY, |(at, _)| at)
    }

    fn seconds_to_maximum(&self) -> f64 {
        self.0.iter().find(|look| look.capacity == RANGE.max).map_or(f64::INFINITY, |look| look.seconds)
    }
}

/// Each step is measured against its own rate once it has been at the maximum for a second, which meets the same noise.
pub fn steps(rig: &Rig) {
    rig.unpin();
    rig.read_rows_in(SMALL_SET);
    let step = |_| {
        rig.fleet.api.wait_for_capacity(&rig.database, RANGE.min.as_f64());
        let at = Instant::now() + Duration::from_secs(2);
        let ramp = thread::scope(|scope| {
            let ramp = scope.spawn(|| Ramp::watch(rig, at));
            wait_until(at);
            Load::step(SMALL_SET, WATCHED).run(&rig.database, rig.fleet.scratch());
            ramp.join().unwrap()
        });
        let at_maximum = ramp.seconds_to_maximum();
        let full_rate = median(ramp.rates().filter(|(at, _)| *at > at_maximum + 1.0).map(|(_, rate)| rate));
        (at_maximum, ramp.seconds_to_ninety_percent_of(full_rate))
    };
    let (at_maximum, at_speed): (Vec<_>, Vec<_>) = (0..STEPS).map(step).unzip();
    println!(
        "from the minimum: {:.2} s to the maximum, and {:.2} s to 90% of the rate there, the median of {at_speed:.2?}",
        median(at_maximum),
        median(at_speed.clone())
    );
}
