//! Kubernetes' scheduler, with a descheduler above a threshold. With no threshold it is `static`.

use tidepool_model::Acu;

use super::peer::Formula;
use crate::world::World;

pub(super) struct Spread {
    pub threshold: f64,
}

impl Formula for Spread {
    /// The highest mean free share plus balance. Requests are reservations, whose CPU and memory shares are equal, so
    /// balance is always one and the emptiest host wins.
    fn choose(&mut self, world: &World, _: usize, size: Acu, hosts: impl Iterator<Item = usize>) -> Option<usize> {
        hosts.min_by(|a, b| world.heat_with(*a, size).total_cmp(&world.heat_with(*b, size)))
    }

    fn rebalance(&mut self, world: &mut World) {
        for host in 0..world.machines.len() {
            while world.needs_relief(host, self.threshold) && self.move_largest(world, host) {}
        }
    }
}

impl Spread {
    fn move_largest(&mut self, world: &mut World, from: usize) -> bool {
        let threshold = self.threshold;
        let room = |host: usize| {
            world.machines[host].facts.size.times(threshold) - world.machines[host].ledger.total_reserved()
        };
        let largest_room = world.destinations(from, Acu::STEP).map(room).max().unwrap_or_default();
        let size = |instance: &usize| world.databases[*instance].reserved;
        let fitting =
            world.machines[from].residents.iter().filter(|it| size(it) <= largest_room && world.may_move(**it));
        let Some(&instance) = fitting.max_by_key(|instance| size(instance)) else { return false };
        let hosts = world.destinations(from, size(&instance)).filter(|host| room(*host) >= size(&instance));
        self.choose(world, instance, size(&instance), hosts).is_some_and(|to| world.send(instance, to))
    }
}
