//! The token bucket: no instance should fill its host faster than a move can relieve it.

use std::time::Duration;

use tidepool_model::Acu;
use tidepool_model::api::Temperature;

const COOL_SIZE: Acu = Acu::whole(16);
/// Of the host. A sudden step that leaves it cool has nothing to wait for.
const COOL_SHARE: f64 = 0.25;
const COOL_REFILL: Duration = Duration::from_secs(1);

/// How much it holds depends on the host's heat at each step, so only how full it is can be stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bucket {
    fullness: f64,
    filled_at: Duration,
}

impl Bucket {
    pub fn full(now: Duration) -> Self {
        Self { fullness: 1.0, filled_at: now }
    }

    /// Pays for one step of an instance that holds `reserved`, on a host of this size, left at this temperature.
    pub fn take_step(&mut self, now: Duration, reserved: Acu, host: (Acu, Temperature), interval: Duration) -> bool {
        let (host_size, temperature) = host;
        let (size, refill) = match temperature {
            Temperature::Cool => (reserved.max(COOL_SIZE).max(host_size.times(COOL_SHARE)), COOL_REFILL),
            Temperature::Hot => (reserved.times(1.0 / 8.0).max(Acu::STEP), interval),
            Temperature::Critical => (Acu::STEP, interval * 2),
        };
        self.fullness = (self.fullness + now.saturating_sub(self.filled_at).div_duration_f64(refill)).min(1.0);
        self.filled_at = now;
        let price = Acu::STEP.share_of(size);
        // Sums of tenths fall just short of one.
        let affordable = self.fullness >= price - 1e-9;
        if affordable {
            self.fullness -= price;
        }
        affordable
    }
}
