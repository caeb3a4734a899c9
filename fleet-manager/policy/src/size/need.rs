//! What the instances need of the hosts that take instances.

use std::collections::BTreeSet;

use tidepool_model::{Acu, InstanceId};

use super::Supply;
use crate::{Fleet, Purpose, Schedule};

#[derive(Default)]
pub(super) struct Need {
    /// Every reservation, wherever it is.
    pub load: f64,
    /// Silent and cordoned hosts keep their instances, so they count neither here nor in `open_acu`.
    pub acu: f64,
    pub for_swings: f64,
    pub open_acu: f64,
    pub open_hosts: u32,
    pub smallest_host: f64,
    /// Instances without a host that a new one could take, and how many new hosts would take them.
    pub pending: u32,
    pub for_pending: u32,
}

impl Need {
    pub fn of(fleet: &Fleet, supply: &Supply<'_>, unhelped: &mut BTreeSet<InstanceId>) -> Self {
        let mut need = Self { smallest_host: f64::MAX, ..Self::default() };
        let (hot, mut largest_empty) = (fleet.settings.fleet.hot_threshold, None::<usize>);
        for index in fleet.present_hosts() {
            // What is moving counts on its destination.
            let (host, load) = (&fleet.hosts[index], fleet.remaining(index));
            need.load += load.reserved.as_f64();
            if host.alive && host.schedule != Schedule::Cordoned {
                let soon = fleet.outlook.as_ref().map_or(0.0, |outlook| outlook.soon(index).as_f64());
                let by_io = load.io_heat(host).share / hot * host.size.as_f64();
                need.acu += (load.reserved.as_f64() / fleet.fullest()).max(soon).max(by_io);
            }
            if host.takes_instances() {
                (need.open_hosts, need.open_acu) = (need.open_hosts + 1, need.open_acu + host.size.as_f64());
                need.smallest_host = need.smallest_host.min(host.size.as_f64());
                let is_larger = largest_empty.is_none_or(|other| fleet.hosts[other].size < host.size);
                if fleet.tallies[index].load.reserved == Acu::ZERO && is_larger {
                    largest_empty = Some(index);
                }
            }
        }
        // Small instances' swings cancel out, and those instances are quick to move. One that can take much of a host
        // needs the room ready.
        let (size, weight) = (supply.host_size, fleet.settings.fleet_size.swing_room);
        let room_for = |swing: Acu| swing.min(size).as_f64() * (weight * swing.share_of(size).powi(2)).min(1.0);
        need.for_swings = fleet.outlook.as_ref().map_or(0.0, |outlook| outlook.swings().map(room_for).sum());

        // What an empty host does not take is pending for some other reason than room, and another would not help.
        let still_unhelped = std::mem::take(unhelped);
        let mut sizes = Vec::new();
        for (index, instance) in fleet.homeless().filter(|(_, instance)| (supply.is_unplaceable)(&instance.id)) {
            let empty = largest_empty.filter(|host| fleet.hosts[*host].size >= instance.reserved);
            let is_local =
                instance.storage_domain.as_ref().is_some_and(|it| fleet.staying.get(it).is_none_or(|hosts| *hosts < 2));
            if still_unhelped.contains(&instance.id)
                || empty.is_some_and(|host| fleet.admit(index, host, Purpose::Placement).is_err())
            {
                unhelped.insert(instance.id.clone());
            } else if empty.is_none() && !is_local && (Acu::STEP..=supply.host_size).contains(&instance.reserved) {
                sizes.push(instance.reserved);
            }
        }
        sizes.sort_unstable();
        let mut room = Acu::ZERO;
        for size in sizes {
            if size > room {
                (need.for_pending, room) = (need.for_pending + 1, supply.host_size.times(hot));
            }
            (room, need.pending) = (room - size, need.pending + 1);
            need.acu += size.as_f64();
            need.load += size.as_f64();
        }
        need
    }
}
