//! What the peers' formulas share: the hosts' limits on moves, the wait between an instance's moves, and drains.

use tidepool_model::Acu;
use tidepool_policy::{Schedule, Way};

use super::Scheduler;
use crate::transfer::transfer;
use crate::world::{News, World};

pub(super) trait Formula: Send {
    /// The best of these hosts, which all have the room.
    fn choose(
        &mut self,
        world: &World,
        instance: usize,
        size: Acu,
        hosts: impl Iterator<Item = usize>,
    ) -> Option<usize>;
    fn rebalance(&mut self, world: &mut World);
}

pub(super) struct Peer<F>(pub F);

impl<F: Formula> Scheduler for Peer<F> {
    fn place(&mut self, world: &mut World, instance: usize, start: Acu) -> Option<usize> {
        self.0.choose(world, instance, start, world.hosts_with_room(start))
    }

    fn round(&mut self, world: &mut World) {
        world.news = News::default();
        for host in 0..world.machines.len() {
            if world.machines[host].facts.schedule != Schedule::Draining {
                continue;
            }
            for instance in world.machines[host].residents.clone() {
                let size = world.databases[instance].reserved;
                if world.can_send(host) && !world.databases[instance].is_moving {
                    let to = self.0.choose(world, instance, size, world.destinations(host, size));
                    to.map(|to| world.send(instance, to));
                }
            }
        }
        self.0.rebalance(world);
    }
}

impl World {
    fn hosts_with_room(&self, size: Acu) -> impl Iterator<Item = usize> {
        (0..self.machines.len()).filter(move |&host| {
            let machine = &self.machines[host];
            machine.takes_instances() && machine.ledger.total_reserved() + size <= machine.facts.size
        })
    }

    pub(super) fn destinations(&self, from: usize, size: Acu) -> impl Iterator<Item = usize> {
        self.hosts_with_room(size).filter(move |&host| host != from && self.can_send(host))
    }

    pub(super) fn can_send(&self, host: usize) -> bool {
        self.machines[host].moves_in_flight < self.settings.moves.per_host
    }

    pub(super) fn heat_with(&self, host: usize, size: Acu) -> f64 {
        (self.machines[host].ledger.total_reserved() + size).share_of(self.machines[host].facts.size)
    }

    /// Whether it is above the threshold, not counting what is already leaving, and has the bandwidth for a move.
    pub(super) fn needs_relief(&self, host: usize, threshold: f64) -> bool {
        let machine = &self.machines[host];
        let leaving = machine.residents.iter().map(|it| &self.databases[*it]).filter(|it| it.is_moving);
        machine.heat() > threshold
            && self.can_send(host)
            && machine.heat() - leaving.map(|it| it.reserved).sum::<Acu>().share_of(machine.facts.size) > threshold
    }

    /// No peer is made to begin a move that would be given up.
    pub(super) fn may_move(&self, instance: usize) -> bool {
        let (database, travels) = (&self.databases[instance], &self.travels[instance]);
        let last = travels.completed_at.last().copied().max(travels.failed_at);
        !database.is_moving
            && last.is_none_or(|at| self.now >= at + *self.settings.moves.cooldown)
            && transfer(self.way(instance), database.reserved, database.used, travels.volume, &self.settings).completes
    }

    fn way(&self, instance: usize) -> Way {
        let guest_on = self.databases[instance].host.map(|host| &self.machines[host].facts);
        guest_on.filter(|host| host.hypervisor.is_some()).map_or(Way::Restart, |host| Way::Live {
            bandwidth: host.move_bandwidth.times(1.0 / f64::from(self.settings.moves.per_host)),
            mirror: false,
        })
    }

    pub(super) fn send(&mut self, instance: usize, to: usize) -> bool {
        self.begin_move(instance, to, self.way(instance))
    }
}
