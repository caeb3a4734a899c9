//! Step 1: how hot a host is.

use tidepool_model::api::threshold_percent;
use tidepool_model::{Acu, PerResource, Resource};

use crate::{Fleet, Host, Instance, Schedule};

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
        let (reserved, io) = (Heat { share: self.share(host, None), measured: None }, self.io_heat(host));
        if io.share > reserved.share { io } else { reserved }
    }

    pub fn io_heat(&self, host: &Host) -> Heat {
        let heat = |resource| Heat { share: self.share(host, Some(resource)), measured: Some(resource) };
        let (network, disk) = (heat(Resource::Network), heat(Resource::Disk));
        if disk.share > network.share { disk } else { network }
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

/// Why something should leave a host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    Draining,
    /// Above this threshold.
    Hot(Heat, f64),
    /// It is likely to need this much within minutes, and has no more.
    Filling(Acu),
}

impl Trouble {
    pub fn measured(self) -> Option<Resource> {
        if let Self::Hot(heat, _) = self { heat.measured } else { None }
    }

    pub fn describe(self, host: &Host) -> String {
        let id = &host.id;
        match self {
            Self::Draining => format!("{id} is draining"),
            Self::Hot(heat, above) => {
                format!("{id} is hot, with {}, above {}", heat.describe(host), threshold_percent(above))
            }
            Self::Filling(soon) => {
                format!(
                    "{id} is filling: its instances are likely to need {} of {} ACU within minutes",
                    soon.step_up(),
                    host.size
                )
            }
        }
    }
}

impl Fleet {
    /// Not counting what is already leaving.
    pub(crate) fn remaining(&self, host: usize) -> Load {
        self.tallies[host].load.minus(self.tallies[host].leaving)
    }

    /// The share of a host that may stay reserved. With an outlook, a hot host is left alone unless it is filling.
    pub(crate) fn fullest(&self) -> f64 {
        let fleet = &self.settings.fleet;
        if self.outlook.is_some() { fleet.critical_threshold } else { fleet.hot_threshold }
    }

    pub(crate) fn trouble(&self, index: usize) -> Option<Trouble> {
        let (host, load, hot) = (&self.hosts[index], self.remaining(index), self.settings.fleet.hot_threshold);
        let staying = |&index: &usize| self.instances[index].moving_to.is_none() && !self.instances[index].departing;
        let (heat, io) = (load.heat(host), load.io_heat(host));
        match self.outlook.as_ref().map(|outlook| outlook.soon(index)) {
            _ if !host.alive => None,
            _ if host.schedule == Schedule::Draining && self.tallies[index].residents.iter().any(staying) => {
                Some(Trouble::Draining)
            }
            _ if heat.measured.is_none() && heat.share > self.fullest() => Some(Trouble::Hot(heat, self.fullest())),
            Some(soon) if soon >= host.size && io.share <= hot => Some(Trouble::Filling(soon)),
            _ => (io.share > hot).then_some(Trouble::Hot(io, hot)),
        }
    }
}
