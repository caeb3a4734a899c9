//! How an instance would get from one host to another.

use tidepool_model::Bytes;

use crate::choose::{Rule, require};
use crate::{Activity, Fleet, Host, Instance};

const OTHER_STORAGE: Rule = Rule("other_storage_domain", "in another storage domain than the volume");
const OTHER_DRIVER: Rule = Rule("other_driver", "has another driver");
const UNSAFE_QEMU: Rule = Rule("unsafe_qemu", "QEMU on one of the two hosts is too old to migrate safely");
const OLDER_QEMU: Rule = Rule("older_qemu", "has an older QEMU than the instance's host");
const OTHER_CPU: Rule = Rule("other_cpu", "gives guests another CPU model or accelerator");

/// A guest that changes memory this many times as fast as it can be sent would lose most of its CPU to the move.
const MOST_DIRTYING: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The engine starts afresh on the volume where it lies.
    Restart,
    Live {
        /// Per second.
        bandwidth: Bytes,
        /// The volume is copied too.
        mirror: bool,
    },
}

impl Way {
    pub(crate) fn converges(self, instance: &Instance) -> bool {
        !matches!(self, Self::Live { bandwidth, .. } if instance.dirtied > bandwidth.times(MOST_DIRTYING))
    }

    pub(crate) fn disk_needed(self, instance: &Instance) -> Bytes {
        if matches!(self, Self::Live { mirror: true, .. }) { instance.volume } else { Bytes::ZERO }
    }
}

impl Fleet<'_> {
    /// Each move has an equal part of a host's budget, so that together they never exceed it.
    pub(crate) fn bandwidth_of(&self, host: &Host) -> Bytes {
        host.move_bandwidth.times(1.0 / f64::from(self.settings.moves.per_host))
    }

    pub(crate) fn way(&self, instance: usize, to: usize) -> Result<Way, Rule> {
        let (source, destination) = (self.host_of(instance).map(|host| &self.hosts[host]), &self.hosts[to]);
        let (forced, instance) = (self.forced == Some(instance), &self.instances[instance]);
        let in_reach = instance.storage_domain.as_ref().is_none_or(|domain| *domain == destination.storage_domain);
        let restart = if in_reach { Ok(Way::Restart) } else { Err(OTHER_STORAGE) };
        let Some(source) = source else { return restart };
        let (from, to) = match (&source.hypervisor, &destination.hypervisor) {
            (None, None) => return restart,
            (Some(from), Some(to)) => (from, to),
            _ => return Err(OTHER_DRIVER),
        };
        // A paused guest's memory is in its volume. One whose volume must go too is woken for the move.
        if instance.activity == Activity::Down || (instance.activity == Activity::Paused && in_reach) {
            return restart;
        }
        let fit = require([
            (from.cannot_migrate.is_none() && to.cannot_migrate.is_none(), UNSAFE_QEMU),
            (to.version[..2] >= from.version[..2], OLDER_QEMU),
            ((from.accelerator, &from.cpu) == (to.accelerator, &to.cpu), OTHER_CPU),
        ]);
        let bandwidth = self.bandwidth_of(source).min(self.bandwidth_of(destination));
        match fit {
            Ok(()) => Ok(Way::Live { bandwidth, mirror: !in_reach }),
            Err(_) if forced && in_reach => restart,
            Err(rule) => Err(rule),
        }
    }
}
