//! How long a move takes.

use std::time::Duration;

use tidepool_model::settings::Settings;
use tidepool_model::{Acu, Bytes, PerResource};
use tidepool_policy::Way;

/// No trace records it, so it is assumed: what a busy vCPU changes in a second, beside what is read and received.
const DIRTIED_BY_A_CORE: Bytes = Bytes::mib(16);
/// The share of its speed that a guest keeps at each throttle, as the QEMU driver sets them.
const THROTTLES: [f64; 7] = [1.0, 1.0, 0.7, 0.4, 0.1, 0.1, 0.1];
/// A pass that leaves more than this share of itself to send again calls for the next throttle.
const CONVERGING: f64 = 0.5;
/// To stop an engine and start it again.
const RESTART: Duration = Duration::from_secs(1);

pub(crate) struct Transfer {
    pub takes: Duration,
    /// Otherwise it is given up by then.
    pub completes: bool,
}

pub(crate) fn dirtied(used: PerResource, Settings { acu, .. }: &Settings) -> Bytes {
    DIRTIED_BY_A_CORE.times(acu.cores_of(used.cpu)) + acu.network_of(used.network) + acu.disk_of(used.disk)
}

/// A guest's cache fills its reservation, so all of that is sent. What is in use is then sent again as it changes.
pub(crate) fn transfer(way: Way, reserved: Acu, used: PerResource, volume: Bytes, settings: &Settings) -> Transfer {
    let Way::Live { bandwidth, mirror } = way else {
        let copying = if let Way::Copy { bandwidth } = way { volume.as_f64() / bandwidth.as_f64() } else { 0.0 };
        let deadline = settings.moves.copy_deadline.as_secs_f64();
        let takes = *settings.moves.session_grace + RESTART + Duration::from_secs_f64(copying.min(deadline));
        return Transfer { takes, completes: copying <= deadline };
    };
    let (speed, dirtied) = (bandwidth.as_f64(), dirtied(used, settings).as_f64());
    let in_use = settings.acu.memory_of(used.memory.max(Acu::STEP).min(reserved)).as_f64();
    let mut seconds = if mirror { volume.as_f64() / speed } else { 0.0 };
    let (mut left, mut throttle) = (settings.acu.memory_of(reserved).as_f64(), 0);
    while left > speed * settings.moves.longest_freeze.as_secs_f64() && throttle < THROTTLES.len() {
        seconds += left / speed;
        let changed = (dirtied * THROTTLES[throttle] * left / speed).min(in_use);
        throttle += usize::from(changed > left * CONVERGING);
        left = changed;
    }
    let deadline = settings.moves.copy_deadline.as_secs_f64();
    seconds += left / speed;
    Transfer {
        takes: Duration::from_secs_f64(seconds.min(deadline)),
        completes: throttle < THROTTLES.len() && seconds <= deadline,
    }
}
