//! The formula of Proxmox's resource scheduler. CPU is as measured, and a guest's memory is its reservation.

use std::time::Duration;

use tidepool_model::Acu;

use super::peer::Formula;
use crate::world::World;

/// Of RMS CPU, the most CPU, RMS memory and the most memory.
const WEIGHTS: [f64; 4] = [1.0, 2.0, 5.0, 10.0];
/// The first and the last of three rounds of 10 s.
const IMBALANCED_FOR: Duration = Duration::from_secs(20);

pub(super) struct Proxmox {
    threshold: f64,
    /// The share of the imbalance that a move must take away.
    margin: f64,
    imbalanced_since: Option<Duration>,
}

/// One resource's share of each host that is alive.
struct Shares {
    of: Vec<f64>,
    count: f64,
    sum: f64,
    squares: f64,
    /// A move changes two hosts, so one of these three is the highest of the rest.
    highest: Vec<usize>,
}

impl Shares {
    fn new(world: &World, amount: impl Fn(usize) -> Acu) -> Self {
        let share = |host: usize| amount(host).share_of(world.machines[host].facts.size);
        let of: Vec<_> = (0..world.machines.len()).map(share).collect();
        let mut highest: Vec<_> = (0..of.len()).collect();
        highest.sort_unstable_by(|a, b| of[*b].total_cmp(&of[*a]));
        highest.truncate(3);
        let count = world.machines.iter().filter(|machine| machine.facts.alive).count().max(1) as f64;
        Self { count, sum: of.iter().sum(), squares: of.iter().map(|share| share * share).sum(), highest, of }
    }

    /// The sum, the sum of squares and the highest, with these hosts changed by these shares.
    fn after(&self, changes: &[(usize, f64)]) -> (f64, f64, f64) {
        let untouched = self.highest.iter().find(|host| changes.iter().all(|(changed, _)| changed != *host));
        let start = (self.sum, self.squares, untouched.map_or(0.0, |host| self.of[*host]));
        changes.iter().fold(start, |(sum, squares, highest), &(host, by)| {
            (sum + by, squares + by * (2.0 * self.of[host] + by), highest.max(self.of[host] + by))
        })
    }

    /// The coefficient of variation.
    fn imbalance(&self, changes: &[(usize, f64)]) -> f64 {
        let (sum, squares, _) = self.after(changes);
        (squares * self.count / (sum * sum) - 1.0).max(0.0).sqrt()
    }

    fn criteria(&self, changes: &[(usize, f64)]) -> [f64; 2] {
        let (_, squares, highest) = self.after(changes);
        [1.0 + (squares / self.count).sqrt(), 1.0 + highest]
    }
}

fn shares(world: &World) -> [Shares; 2] {
    let machine = |host: usize| &world.machines[host];
    [
        Shares::new(world, |host| machine(host).used.cpu),
        Shares::new(world, |host| machine(host).ledger.total_reserved()),
    ]
}

/// What an amount adds to `to`, and takes from `from`.
fn shift(world: &World, amount: Acu, from: Option<usize>, to: usize) -> Vec<(usize, f64)> {
    let share = |host: usize| amount.share_of(world.machines[host].facts.size);
    from.map(|from| (from, -share(from))).into_iter().chain([(to, share(to))]).collect()
}

fn criteria(world: &World, [cpu, memory]: &[Shares; 2], instance: usize, size: Acu, to: usize) -> [f64; 4] {
    let database = &world.databases[instance];
    let [a, b] = cpu.criteria(&shift(world, database.used.cpu, database.host, to));
    let [c, d] = memory.criteria(&shift(world, size, database.host, to));
    [a, b, c, d]
}

/// The option nearest to the least of each criterion, and farthest from the most.
fn topsis<T: Copy>(options: &[(T, [f64; 4])]) -> Option<T> {
    let column = |index: usize| options.iter().map(move |(_, criteria)| criteria[index]);
    let scales: [f64; 4] = std::array::from_fn(|it| WEIGHTS[it] / column(it).map(|x| x * x).sum::<f64>().sqrt());
    let best: [f64; 4] = std::array::from_fn(|index| column(index).fold(f64::MAX, f64::min));
    let worst: [f64; 4] = std::array::from_fn(|index| column(index).fold(f64::MIN, f64::max));
    let closeness = |criteria: &[f64; 4]| {
        let distance =
            |to: [f64; 4]| (0..4).map(|it| ((criteria[it] - to[it]) * scales[it]).powi(2)).sum::<f64>().sqrt();
        distance(worst) / (distance(best) + distance(worst)).max(f64::MIN_POSITIVE)
    };
    let scored = options.iter().map(|(option, criteria)| (*option, closeness(criteria)));
    scored.min_by(|a, b| b.1.total_cmp(&a.1)).map(|(option, _)| option)
}

impl Proxmox {
    pub fn new(threshold: f64, margin: f64) -> Self {
        Self { threshold, margin, imbalanced_since: None }
    }
}

impl Formula for Proxmox {
    fn choose(
        &mut self,
        world: &World,
        instance: usize,
        size: Acu,
        hosts: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let shares = shares(world);
        topsis(&hosts.map(|host| (host, criteria(world, &shares, instance, size, host))).collect::<Vec<_>>())
    }

    fn rebalance(&mut self, world: &mut World) {
        if world.next_move_end().is_some() {
            return;
        }
        let shares = shares(world);
        let (load, imbalance) = (&shares[1], shares[1].imbalance(&[]));
        self.imbalanced_since = (imbalance > self.threshold).then(|| self.imbalanced_since.unwrap_or(world.now));
        if self.imbalanced_since.is_none_or(|since| world.now < since + IMBALANCED_FOR) {
            return;
        }
        // A move between two hosts gains the most if it levels them, which rules out most pairs at once.
        let gains = |changes: &[(usize, f64)]| load.imbalance(changes) < imbalance * (1.0 - self.margin);
        let is_even = world.machines.iter().all(|machine| machine.facts.size == world.machines[0].facts.size);
        let may_gain = |from: usize, to: usize| {
            let half = (load.of[from] - load.of[to]) / 2.0;
            half > 0.0 && (!is_even || gains(&[(from, -half), (to, half)]))
        };
        let mut emptiest: Vec<_> = world.destinations(usize::MAX, Acu::STEP).collect();
        emptiest.sort_by(|a, b| load.of[*a].total_cmp(&load.of[*b]));
        let mut options = Vec::new();
        for (from, machine) in world.machines.iter().enumerate() {
            if emptiest.first().is_none_or(|to| !may_gain(from, *to)) {
                continue;
            }
            for &instance in &machine.residents {
                let size = world.databases[instance].reserved;
                let share = |host: usize| size.share_of(world.machines[host].facts.size);
                let gaining = emptiest.iter().take_while(|to| gains(&[(from, -share(from)), (**to, share(**to))]));
                let fitting = gaining.filter(|to| **to != from && world.heat_with(**to, size) <= 1.0);
                let mut fitting = fitting.peekable();
                if fitting.peek().is_some() && world.may_move(instance) {
                    options.extend(fitting.map(|&to| ((instance, to), criteria(world, &shares, instance, size, to))));
                }
            }
        }
        if let Some((instance, to)) = topsis(&options) {
            world.send(instance, to);
            self.imbalanced_since = None;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fullest_hosts_memory_outweighs_cpu() {
        let options =
            [("less CPU", [1.2, 1.2, 1.5, 1.6]), ("less memory", [1.4, 1.4, 1.5, 1.5]), ("neither", [1.5; 4])];
        assert_eq!(super::topsis(&options), Some("less memory"));
    }
}
