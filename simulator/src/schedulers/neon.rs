//! The formula of Neon's scheduler plugin.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tidepool_model::Acu;

use super::peer::Formula;
use crate::world::World;

/// The share at which a host scores best.
const BEST_AT: f64 = 0.8;

pub(super) struct Neon {
    threshold: f64,
    random: Xoshiro256PlusPlus,
}

impl Neon {
    pub fn new(threshold: f64, seed: u64) -> Self {
        Self { threshold, random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    fn move_oldest(&mut self, world: &mut World, from: usize) -> bool {
        let size = |instance: usize| world.databases[instance].reserved;
        let is_cool = |host: usize, size: Acu| world.heat_with(host, size) <= self.threshold;
        if !world.destinations(from, Acu::STEP).any(|host| is_cool(host, Acu::STEP)) {
            return false;
        }
        let destinations = |size| world.destinations(from, size).filter(move |host| is_cool(*host, size));
        let mut residents = world.machines[from].residents.iter().copied();
        let Some(oldest) = residents.find(|it| world.may_move(*it) && destinations(size(*it)).next().is_some()) else {
            return false;
        };
        let hosts: Vec<_> = destinations(size(oldest)).collect();
        self.choose(world, oldest, size(oldest), hosts.into_iter()).is_some_and(|to| world.send(oldest, to))
    }
}

fn score(share: f64) -> f64 {
    if share <= BEST_AT { 0.5 + 0.5 * share / BEST_AT } else { (1.0 - share) / (1.0 - BEST_AT) }
}

impl Formula for Neon {
    /// A reservation's CPU and memory shares are equal, and so are their scores.
    fn choose(&mut self, world: &World, _: usize, size: Acu, hosts: impl Iterator<Item = usize>) -> Option<usize> {
        let drawn = hosts.map(|host| (score(world.heat_with(host, size)) * self.random.random::<f64>(), host));
        drawn.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, host)| host)
    }

    fn rebalance(&mut self, world: &mut World) {
        for host in 0..world.machines.len() {
            while world.needs_relief(host, self.threshold) && self.move_oldest(world, host) {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_host_scores_best_at_four_fifths() {
        for (share, expected) in [(0.0, 0.5), (0.4, 0.75), (0.8, 1.0), (0.9, 0.5), (1.0, 0.0)] {
            assert!((super::score(share) - expected).abs() < 1e-12, "{share}");
        }
    }
}
