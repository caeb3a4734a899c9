//! One round of the fleet loop: the three steps, for each host that is hot or draining.

use std::collections::{BTreeMap, BTreeSet};

use tidepool_model::api::Stuck;
use tidepool_model::{Choice, HostId};

use crate::candidates::Departure;
use crate::{Fleet, Heat, Move, Schedule};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    pub moves: Vec<Move>,
    /// Hosts that something should leave, and nothing can.
    pub stuck: BTreeMap<HostId, Stuck>,
    /// Hot hosts without the bandwidth for another move.
    pub ration: BTreeSet<HostId>,
}

impl Fleet<'_> {
    pub fn round(&mut self) -> Round {
        let mut round = Round::default();
        let mut hosts: Vec<_> = (0..self.hosts.len()).filter(|&host| self.hosts[host].alive).collect();
        // The hottest has the first pick of destinations.
        hosts.sort_by(|&a, &b| {
            let by_heat = self.remaining_heat(b).share.total_cmp(&self.remaining_heat(a).share);
            by_heat.then_with(|| self.hosts[a].id.cmp(&self.hosts[b].id))
        });
        for host in hosts {
            while self.relieve(host, &mut round) {}
        }
        round
    }

    /// Not counting what is already leaving.
    fn remaining_heat(&self, host: usize) -> Heat {
        self.tallies[host].load.minus(self.tallies[host].leaving).heat(&self.hosts[host])
    }

    /// Plans one move off the host, if it needs one and can have it.
    fn relieve(&mut self, index: usize, round: &mut Round) -> bool {
        let (host, tally, heat) = (&self.hosts[index], &self.tallies[index], self.remaining_heat(index));
        let threshold = self.settings.fleet.hot_threshold;
        let hot = heat.share > threshold;
        let staying = |&index: &usize| self.instances[index].moving_to.is_none() && !self.instances[index].departing;
        let draining = host.schedule == Schedule::Draining && tally.residents.iter().any(staying);
        if !hot && !draining {
            return false;
        }
        if tally.moves_in_flight >= self.settings.moves.per_host {
            round.ration.extend(hot.then(|| host.id.clone()));
            return false;
        }
        let cause = if draining {
            format!("{} is draining", host.id)
        } else {
            format!("{} is hot, with {}, above {:.0}%", host.id, heat.describe(host), threshold * 100.0)
        };
        match self.choose_departure(index, (!draining).then_some(heat)) {
            Departure { chosen: Some((instance, to)), instances, destinations } => {
                let preamble = format!("{cause}. {}", why_this_instance(&instances));
                let placement =
                    self.placement(instance, to, preamble, Some(instances), destinations.unwrap_or_default());
                round.moves.push(self.begin_move(instance, index, to, placement));
                true
            }
            Departure { instances, destinations, .. } => {
                let hosts = destinations.as_ref().map(|hosts| format!(". Hosts: {}", hosts.summary()));
                let reason = format!(
                    "{cause}, and nothing can leave. Instances: {}{}.",
                    instances.summary(),
                    hosts.unwrap_or_default()
                );
                round.stuck.insert(host.id.clone(), self.stuck(reason, Some(instances), destinations));
                false
            }
        }
    }
}

fn why_this_instance(choice: &Choice) -> String {
    let [winner, runner_up, ..] = choice.ranked.as_slice() else {
        return "This instance was the only one that could leave. ".to_owned();
    };
    let edge = winner.meets.iter().find(|preference| !runner_up.meets.contains(preference));
    let edge = edge.map_or("the most relief for its cost", String::as_str);
    format!("This instance was the best to move ({edge}). ")
}
