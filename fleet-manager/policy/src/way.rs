//! How an instance would get from one host to another.

use tidepool_model::settings::Settings;
use tidepool_model::{Bytes, Resource};

use crate::choose::{Rule, require};
use crate::{Activity, Fleet, Host, Instance, Schedule};

const OTHER_STORAGE: Rule = Rule("other_storage_domain", "in another storage domain than the volume");
const OTHER_DRIVER: Rule = Rule("other_driver", "has another driver");
const UNSAFE_QEMU: Rule = Rule("unsafe_qemu", "QEMU on one of the two hosts is too old to migrate safely");
const OLDER_QEMU: Rule = Rule("older_qemu", "has an older QEMU than the instance's host");
const OTHER_CPU: Rule = Rule("other_cpu", "gives guests another CPU model or accelerator");

/// A guest that changes memory this many times as fast as it can be sent would lose most of its CPU to the move.
const MOST_DIRTYING: f64 = 2.0;
/// Of a copy's deadline. The rest is for reading the copy back.
const COPYING_SHARE: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The engine starts afresh on the volume where it lies.
    Restart,
    /// The engine stops, and starts afresh on a copy of the volume in another storage domain.
    Copy {
        /// Per second.
        bandwidth: Bytes,
    },
    Live {
        /// Per second.
        bandwidth: Bytes,
        /// The volume is copied too.
        mirror: bool,
    },
}

impl Way {
    pub(crate) fn converges(self, instance: &Instance, settings: &Settings) -> bool {
        let Self::Live { bandwidth, .. } = self else { return true };
        let to_send = settings.acu.memory_of(instance.reserved) + self.disk_needed(instance);
        instance.dirtied <= bandwidth.times(MOST_DIRTYING)
            && to_send <= bandwidth.times(settings.moves.copy_deadline.as_secs_f64())
    }

    /// A copy that cannot end in time would only keep the database down until its deadline.
    pub(crate) fn ends_in_time(self, volume: Bytes, settings: &Settings) -> bool {
        let Self::Copy { bandwidth } = self else { return true };
        volume <= bandwidth.times(settings.moves.copy_deadline.as_secs_f64() * COPYING_SHARE)
    }

    pub(crate) fn disk_needed(self, instance: &Instance) -> Bytes {
        if self.takes_volume() { instance.volume } else { Bytes::ZERO }
    }

    pub fn takes_volume(self) -> bool {
        matches!(self, Self::Copy { .. } | Self::Live { mirror: true, .. })
    }

    pub fn bandwidth(self) -> Option<Bytes> {
        match self {
            Self::Restart => None,
            Self::Copy { bandwidth } | Self::Live { bandwidth, .. } => Some(bandwidth),
        }
    }

    pub fn is_copy(self) -> bool {
        matches!(self, Self::Copy { .. })
    }

    pub fn is_live(self) -> bool {
        matches!(self, Self::Live { .. })
    }
}

impl Fleet {
    /// Each move has an equal part of a host's budget, so that together they never exceed it.
    pub(crate) fn bandwidth_of(&self, host: &Host) -> Bytes {
        host.move_bandwidth.times(1.0 / f64::from(self.settings.moves.per_host))
    }

    /// How long a live move off this host takes for each ACU, if its instances move live.
    pub(crate) fn seconds_per_acu(&self, host: usize) -> Option<f64> {
        let host = &self.hosts[host];
        host.hypervisor.as_ref().map(|_| self.settings.acu.memory.as_f64() / self.bandwidth_of(host).as_f64().max(1.0))
    }

    /// Its memory once, and what it changes meanwhile of the memory that it uses. A restart counts as no time.
    pub(crate) fn seconds_to_move(&self, instance: usize, from: usize) -> f64 {
        let (instance, each) = (&self.instances[instance], self.seconds_per_acu(from).unwrap_or_default());
        let first_pass = each * instance.reserved.as_f64();
        let changed = self.settings.acu.acu_for(Resource::Memory, instance.dirtied.as_f64() * first_pass);
        first_pass + each * changed.min(instance.used.memory).as_f64()
    }

    /// The storage domain that an instance cannot leave, if there is one.
    pub(crate) fn bound_to(&self, instance: usize) -> Option<&str> {
        let is_guest = self.seats[instance].host.is_some_and(|host| self.hosts[host].hypervisor.is_some());
        self.instances[instance].storage_domain.as_deref().filter(|_| !is_guest && !self.may_copy(instance))
    }

    /// A database is down while its volume is copied, so that is only for a storage domain that is being given up.
    fn may_copy(&self, instance: usize) -> bool {
        let is_given_up = |host: usize| !self.staying.contains_key(&self.hosts[host].storage_domain);
        let is_draining = |host: &usize| self.hosts[*host].schedule == Schedule::Draining;
        self.forced == Some(instance) || self.seats[instance].host.filter(is_draining).is_some_and(is_given_up)
    }

    pub(crate) fn way(&self, instance: usize, to: usize) -> Result<Way, Rule> {
        let (source, destination) = (self.seats[instance].host.map(|host| &self.hosts[host]), &self.hosts[to]);
        let (forced, may_copy) = (self.forced == Some(instance), self.may_copy(instance));
        let instance = &self.instances[instance];
        let in_reach = instance.storage_domain.as_ref().is_none_or(|domain| *domain == destination.storage_domain);
        let restart = if in_reach { Ok(Way::Restart) } else { Err(OTHER_STORAGE) };
        let Some(source) = source else { return restart };
        let bandwidth = || self.bandwidth_of(source).min(self.bandwidth_of(destination));
        let restart =
            restart.or_else(|rule| if may_copy { Ok(Way::Copy { bandwidth: bandwidth() }) } else { Err(rule) });
        let (from, to) = match (&source.hypervisor, &destination.hypervisor) {
            (None, None) => return restart,
            (Some(from), Some(to)) => (from, to),
            _ => return Err(OTHER_DRIVER),
        };
        // A paused guest's memory is in its volume. One whose volume must go and may not be copied is woken for the move.
        if instance.activity == Activity::Down || (instance.activity == Activity::Paused && restart.is_ok()) {
            return restart;
        }
        let fit = require([
            (from.cannot_migrate.is_none() && to.cannot_migrate.is_none(), UNSAFE_QEMU),
            (to.version[..2] >= from.version[..2], OLDER_QEMU),
            ((from.accelerator, &from.cpu) == (to.accelerator, &to.cpu), OTHER_CPU),
        ]);
        match fit {
            Ok(()) => Ok(Way::Live { bandwidth: bandwidth(), mirror: !in_reach }),
            Err(_) if forced && in_reach => restart,
            Err(rule) => Err(rule),
        }
    }
}
