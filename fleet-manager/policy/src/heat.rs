//! Step 1: how hot a host is.

use tidepool_model::{Acu, PerResource, Resource};

use crate::{Host, Instance};

#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub reserved: Acu,
    pub used: PerResource,
}

impl Load {
    pub fn of(instance: &Instance) -> Self {
        Self { reserved: instance.reserved, used: instance.used }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { reserved: self.reserved + other.reserved, used: self.used.plus(&other.used) }
    }

    pub fn minus(self, other: Self) -> Self {
        let used = PerResource::from_fn(|resource| self.used[resource] - other.used[resource]);
        Self { reserved: self.reserved - other.reserved, used }
    }

    /// The share of `host` that this takes: of a measured resource, or else of its reservations.
    pub fn share(&self, host: &Host, measured: Option<Resource>) -> f64 {
        measured
            .map_or(self.reserved.share_of(host.size), |resource| self.used[resource].share_of(host.limits[resource]))
    }

    /// CPU and memory are bounded by reservations. Network and disk I/O are oversubscribed, and so are measured.
    pub fn heat(&self, host: &Host) -> Heat {
        let heat = |measured| Heat { share: self.share(host, measured), measured };
        let others = [Resource::Network, Resource::Disk].map(Some).map(heat);
        others.into_iter().fold(heat(None), |hottest, next| if next.share > hottest.share { next } else { hottest })
    }

    /// One minus the gap between the most used resource and the mean.
    pub fn balance(&self, host: &Host) -> f64 {
        let shares = Resource::ALL.map(|resource| self.share(host, Some(resource)).min(1.0));
        1.0 - (shares.into_iter().fold(0.0, f64::max) - shares.iter().sum::<f64>() / 4.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heat {
    pub share: f64,
    /// The resource whose measured use is the cause. Without one, reservations are.
    pub measured: Option<Resource>,
}

impl Heat {
    pub fn describe(&self, host: &Host) -> String {
        let percent = self.share * 100.0;
        match self.measured {
            Some(resource) => format!("{} at {percent:.0}% of its limit", resource.label()),
            None => format!("{} of {} ACU reserved ({percent:.0}%)", host.size.times(self.share), host.size),
        }
    }
}
