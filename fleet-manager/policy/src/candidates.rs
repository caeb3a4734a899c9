//! Step 2: which instance leaves a host.

use tidepool_model::{Choice, Resource};

use crate::choose::{Chooser, Preferences, Rule, Score, require};
use crate::gain::NO_DESTINATION;
use crate::heat::{Load, Trouble};
use crate::{Fleet, Purpose};

const MOVING: Rule = Rule("moving", "already leaving");
pub(crate) const OPTED_OUT: Rule = Rule("opted_out", "opted out of disruptive moves");
const CONNECTED: Rule = Rule("connected", "has connections to break, and its host is not yet hot");
const MOVED_LATELY: Rule = Rule("moved_lately", "moved lately");
const FAILED_LATELY: Rule = Rule("failed_lately", "its last move has just failed");
const CANNOT_CONVERGE: Rule = Rule("cannot_converge", "not in a state to be moved");
const OVER_BUDGET: Rule =
    Rule("disruption_budget", "drains have another of its cluster out of service, or as many instances as they may");
const NO_RELIEF: Rule = Rule("no_relief", "uses too little of the hot resource");

const PREFERENCES: Preferences = [("no connections to break", 4), ("rarely moved", 2), ("a reader", 1)];
/// Sparing those that have moved only makes for more moves of the wrong instances.
const PREFERENCES_WITH_OUTLOOK: Preferences = [PREFERENCES[0], (PREFERENCES[1].0, 0), PREFERENCES[2]];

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

impl Fleet {
    pub(crate) fn choose_departure(&self, host: usize, trouble: Trouble) -> Departure {
        let mut chooser = Chooser::new(if self.outlook.is_some() { &PREFERENCES_WITH_OUTLOOK } else { &PREFERENCES });
        let outlook = self.outlook.as_ref().filter(|_| trouble != Trouble::Draining && trouble.measured().is_none());
        let gains = outlook.map(|outlook| self.gains(outlook, host));
        let mut unplaced = None;
        for &instance in &self.tallies[host].residents {
            let verdict = self.weigh_departure(instance, host, trouble).and_then(|score| {
                gains.as_ref().map_or(Ok(score), |gain| gain(instance).map(|rank| Score { rank, ..score }))
            });
            unplaced = unplaced.or(verdict.is_err_and(|rule| rule == NO_DESTINATION).then_some(instance));
            chooser.weigh(instance, self.instances[instance].id.as_str(), verdict);
        }
        // The destination is found first, so that nothing is evicted with nowhere to go.
        let purpose = if trouble == Trouble::Draining { Purpose::Evacuation } else { Purpose::Relief };
        let (largest_room, mut first_refused) = (self.rooms.largest(), None);
        let (winner, instances) = chooser.finish(|instance| {
            let may_fit = self.instances[instance].reserved <= largest_room;
            // A gain was reckoned with a destination.
            if gains.is_some() || (may_fit && self.weigh_destinations(instance, purpose, f64::MIN).best().is_some()) {
                return Ok(());
            }
            first_refused.get_or_insert(instance);
            Err(NO_DESTINATION)
        });
        let find = |instance| {
            let size = self.hosts[host].size;
            let shed = outlook.map(|it| it.risk(host, size) - it.risk_without(&it.prospect(instance), host, size));
            self.weigh_destinations(instance, purpose, shed.map_or(f64::MIN, |shed| -shed)).finish(|_| Ok(()))
        };
        let (destination, destinations) = winner.or(first_refused).or(unplaced).map(find).unzip();
        Departure { chosen: winner.zip(destination.flatten()), instances, destinations }
    }

    fn may_disrupt(&self, instance: usize) -> bool {
        let is_kin_moving = || self.kin_of(instance).any(|(other, _)| self.instances[other].moving_to.is_some());
        self.disrupted < self.settings.moves.disruption_budget && !is_kin_moving()
    }

    fn weigh_departure(&self, index: usize, from: usize, trouble: Trouble) -> Result<Score, Rule> {
        let (instance, host) = (&self.instances[index], &self.hosts[from]);
        let load = Load::of(instance);
        let measured = trouble.measured();
        let relief = load.share(host, measured);
        let rested = instance.moved_at.is_none_or(|at| self.now.since(at) >= *self.settings.moves.cooldown);
        let draining = trouble == Trouble::Draining;
        // The fleet never breaks a guest's connections.
        let disruptive = host.hypervisor.is_none();
        let is_forecast = matches!(trouble, Trouble::Filling(_))
            && self.remaining(from).share(host, None) <= self.settings.fleet.hot_threshold;
        require([
            (instance.moving_to.is_none() && !instance.departing, MOVING),
            (!instance.opted_out || !disruptive, OPTED_OUT),
            (instance.connections == 0 || !disruptive || !is_forecast, CONNECTED),
            (rested || draining, MOVED_LATELY),
            (!instance.move_failed_lately(self.now), FAILED_LATELY),
            (instance.can_converge, CANNOT_CONVERGE),
            (!draining || !instance.stops_to_leave(host) || self.may_disrupt(index), OVER_BUDGET),
            (draining || relief > if measured.is_some() { LEAST_RELIEF } else { 0.0 }, NO_RELIEF),
        ])?;
        let meets = [instance.connections == 0 || !disruptive, instance.moves <= 1, instance.reader];
        let cost = [Resource::Memory, Resource::Network, Resource::Disk].map(|used| load.share(host, Some(used)));
        let dirtying = (instance.dirtied.as_f64() / self.bandwidth_of(host).as_f64().max(1.0)).min(1.0);
        Ok(Score { meets, rank: relief * (1.0 - DIRTYING_WEIGHT * dirtying) - COST_WEIGHT * cost.iter().sum::<f64>() })
    }
}
