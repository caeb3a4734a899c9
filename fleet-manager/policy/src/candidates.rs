//! Step 2: which instance leaves a host.

use tidepool_model::{Choice, Resource};

use crate::choose::{Chooser, Rule, Score, require};
use crate::heat::Load;
use crate::{Fleet, Heat, Purpose};

const MOVING: Rule = Rule("moving", "already leaving");
const OPTED_OUT: Rule = Rule("opted_out", "opted out of disruptive moves");
const MOVED_LATELY: Rule = Rule("moved_lately", "moved lately");
const FAILED_LATELY: Rule = Rule("failed_lately", "its last move has just failed");
const CANNOT_CONVERGE: Rule = Rule("cannot_converge", "not in a state to be moved");
const NO_RELIEF: Rule = Rule("no_relief", "uses too little of the hot resource");
const NO_DESTINATION: Rule = Rule("no_destination", "no other host can take it");

/// Of the hot resource on its host.
const LEAST_RELIEF: f64 = 0.01;
/// Under a third, so that a larger reservation wins even if it is all in use.
const COST_WEIGHT: f64 = 0.25;
/// A guest that changes memory as fast as it can be sent takes far longer to bring its relief.
const DIRTYING_WEIGHT: f64 = 0.5;

pub(crate) struct Departure {
    pub chosen: Option<(usize, usize)>,
    pub instances: Choice,
    /// The winner's, or else those of the best instance that had nowhere to go.
    pub destinations: Option<Choice>,
}

impl Fleet<'_> {
    /// `heat` is absent for a drain.
    pub(crate) fn choose_departure(&self, host: usize, heat: Option<Heat>) -> Departure {
        let mut chooser = Chooser::default();
        for &instance in &self.tallies[host].residents {
            chooser.weigh(instance, self.instances[instance].id.as_str(), self.weigh_departure(instance, host, heat));
        }
        // The destination is found first, so that nothing is evicted with nowhere to go.
        let purpose = if heat.is_some() { Purpose::Relief } else { Purpose::Evacuation };
        let (mut found, mut first_refusal) = (None, None);
        let (winner, instances) = chooser.finish(|instance| match self.choose_destination(instance, purpose) {
            (Some(destination), choice) => {
                found.get_or_insert((destination, choice));
                Ok(())
            }
            (None, choice) => {
                first_refusal.get_or_insert(choice);
                Err(NO_DESTINATION)
            }
        });
        let (destination, destinations) = found.unzip();
        Departure { chosen: winner.zip(destination), instances, destinations: destinations.or(first_refusal) }
    }

    fn weigh_departure(&self, instance: usize, host: usize, heat: Option<Heat>) -> Result<Score, Rule> {
        let (instance, host) = (&self.instances[instance], &self.hosts[host]);
        let load = Load::of(instance);
        let measured = heat.and_then(|heat| heat.measured);
        let relief = load.share(host, measured);
        let rested = instance.moved_at.is_none_or(|at| self.now.since(at) >= *self.settings.moves.cooldown);
        // The fleet never breaks a guest's connections.
        let disruptive = host.hypervisor.is_none();
        require([
            (instance.moving_to.is_none() && !instance.departing, MOVING),
            (!instance.opted_out || !disruptive, OPTED_OUT),
            (rested || heat.is_none(), MOVED_LATELY),
            (!instance.move_failed_lately(self.now), FAILED_LATELY),
            (instance.can_converge, CANNOT_CONVERGE),
            (heat.is_none() || relief > if measured.is_some() { LEAST_RELIEF } else { 0.0 }, NO_RELIEF),
        ])?;
        let cost = [Resource::Memory, Resource::Network, Resource::Disk].map(|used| load.share(host, Some(used)));
        let dirtying = (instance.dirtied.as_f64() / self.bandwidth_of(host).as_f64().max(1.0)).min(1.0);
        Ok(Score {
            preferences: vec![
                ("no connections to break", 4, instance.connections == 0 || !disruptive),
                ("rarely moved", 2, instance.moves <= 1),
                ("a reader", 1, instance.reader),
            ],
            rank: relief * (1.0 - DIRTYING_WEIGHT * dirtying) - COST_WEIGHT * cost.iter().sum::<f64>(),
        })
    }
}
