//! What places and moves the simulated instances: the product's own policy, or a peer's formula.

mod neon;
mod peer;
mod product;
mod proxmox;
mod spread;

use tidepool_model::Acu;

use self::peer::Peer;
use crate::world::World;
use crate::{Policy, Setup};

pub(crate) trait Scheduler: Send {
    /// A host for an instance that has none, and starts at this size.
    fn place(&mut self, world: &mut World, instance: usize, start: Acu) -> Option<usize>;
    /// Begins the moves that it wants.
    fn round(&mut self, world: &mut World);
}

/// `aliases` are numbers for the instances that say nothing of their series.
pub(crate) fn of(setup: &Setup, aliases: &[usize]) -> Box<dyn Scheduler> {
    let threshold = setup.threshold().unwrap_or(f64::INFINITY);
    match setup.policy {
        Policy::Product(name) => Box::new(product::Product::new(name, threshold, setup, aliases)),
        Policy::Static | Policy::Spread => Box::new(Peer(spread::Spread { threshold })),
        Policy::Neon => Box::new(Peer(neon::Neon::new(threshold, setup.seed))),
        Policy::Proxmox => Box::new(Peer(proxmox::Proxmox::new(threshold, setup.margin))),
    }
}
