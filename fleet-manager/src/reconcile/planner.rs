//! The fleet policy's view. It is told only of what has changed, and learns how each instance behaves.

use std::collections::BTreeSet;

use tidepool_model::settings::Settings;
use tidepool_model::{HostId, InstanceId, Timestamp};
use tidepool_policy::{Fleet, Heat, Peaks, Snapshot};

use super::snapshot;
use crate::control::Control;

const AT_A_TIME: usize = 500;

pub struct Planner {
    fleet: Fleet,
    /// Those that it must be told of again.
    pub stale: BTreeSet<InstanceId>,
    pub stale_hosts: BTreeSet<HostId>,
}

impl Planner {
    pub fn new(settings: &Settings, now: Timestamp) -> Self {
        let fleet = Fleet::new(Snapshot { now, hosts: Vec::new(), instances: Vec::new() }, settings);
        Self { fleet, stale: BTreeSet::new(), stale_hosts: BTreeSet::new() }
    }

    /// As it was last told.
    pub fn heat(&self, host: &HostId) -> Option<Heat> {
        self.fleet.heat(host)
    }

    /// Tells of an instance's peaks from before this term.
    pub fn recall(&mut self, instance: &InstanceId, before: Timestamp, peaks: &Peaks) {
        self.fleet.key(instance).inspect(|key| self.fleet.recall(*key, before, peaks));
    }
}

/// Up to date. Whatever it then decides must be carried out, since it counts on that at once.
pub fn fleet(control: &mut Control) -> &mut Fleet {
    control.settle();
    while catch_up_a_little(control) {}
    &mut control.planner.fleet
}

/// Says whether there is more.
pub fn catch_up_a_little(control: &mut Control) -> bool {
    control.planner.fleet.advance(control.state.now);
    for id in std::mem::take(&mut control.planner.stale_hosts) {
        match control.state.hosts.get(&id).map(|host| snapshot::host(control, host)) {
            Some(host) => _ = control.planner.fleet.set_host(host),
            None => control.planner.fleet.forget_host(&id),
        }
    }
    for _ in 0..AT_A_TIME {
        let Some(id) = control.planner.stale.pop_first() else { break };
        let described = control.state.clusters.member(&id).and_then(|member| snapshot::instance(control, member));
        let fleet = &mut control.planner.fleet;
        match described {
            Some(instance) => _ = fleet.set_instance(instance),
            None => fleet.key(&id).into_iter().for_each(|key| fleet.remove(key)),
        }
    }
    !control.planner.stale.is_empty()
}
