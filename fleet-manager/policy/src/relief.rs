//! One round of the fleet loop: the three steps, for each host that is hot or draining.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::api::Stuck;
use tidepool_model::{Acu, Choice, HostId, Timestamp};

use crate::candidates::Departure;
use crate::heat::Trouble;
use crate::{Fleet, Move};

/// In one round, which bounds its time. Cooler hosts wait for the next.
pub(crate) const MOST_MOVES: usize = 250;
/// Weighing by the outlook is costly, so a host that nothing can leave is weighed again only after this long, or once
/// it needs more.
const VERDICT_STANDS: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    stuck: Arc<Stuck>,
    at: Timestamp,
    soon: Acu,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    pub moves: Vec<Move>,
    /// Hosts that something should leave, and nothing can.
    pub stuck: BTreeMap<HostId, Arc<Stuck>>,
    /// Hot hosts without the bandwidth for another move.
    pub ration: BTreeSet<HostId>,
}

impl Fleet {
    pub fn round(&mut self) -> Round {
        self.catch_up();
        let mut round = Round::default();
        let watched = std::mem::take(&mut self.watched);
        let mut hosts: Vec<_> =
            watched.into_iter().map(|host| (self.remaining(host).heat(&self.hosts[host]).share, host)).collect();
        // The hottest has the first pick of destinations.
        hosts.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| self.hosts[a.1].id.cmp(&self.hosts[b.1].id)));
        for (_, host) in hosts {
            while self.relieve(host, &mut round) {
                self.catch_up();
            }
        }
        self.separate(&mut round);
        round
    }

    /// Plans one move off the host, if it needs one and can have it.
    fn relieve(&mut self, index: usize, round: &mut Round) -> bool {
        let Some(trouble) = self.trouble(index) else { return false };
        self.watched.insert(index);
        if round.moves.len() == MOST_MOVES {
            return false;
        }
        let (host, tally) = (&self.hosts[index], &self.tallies[index]);
        if tally.moves_in_flight >= self.settings.moves.per_host {
            // The outlook's moves begin early enough that rationing would only make rises wait.
            let hot =
                self.outlook.is_none() && self.remaining(index).heat(host).share > self.settings.fleet.hot_threshold;
            round.ration.extend(hot.then(|| host.id.clone()));
            return false;
        }
        let soon = self.outlook.as_ref().map(|outlook| outlook.soon(index)).filter(|_| trouble != Trouble::Draining);
        let stands =
            |it: &&Verdict| self.now.since(it.at) < VERDICT_STANDS && it.at <= self.now && soon <= Some(it.soon);
        if let Some(verdict) = tally.verdict.as_ref().filter(|_| soon.is_some()).filter(stands) {
            round.stuck.insert(host.id.clone(), verdict.stuck.clone());
            return false;
        }
        let cause = trouble.describe(host);
        match self.choose_departure(index, trouble) {
            Departure { chosen: Some((instance, to)), instances, destinations } => {
                let preamble = format!("{cause}. {}", why_this_instance(&instances));
                let placement =
                    self.placement(instance, to, preamble, Some(instances), destinations.unwrap_or_default());
                round.moves.push(self.begin_move(instance, index, placement));
                true
            }
            Departure { instances, destinations, .. } => {
                let hosts = destinations.as_ref().map(|hosts| format!(". Hosts: {}", hosts.summary()));
                let reason = format!(
                    "{cause}, and nothing can leave. Instances: {}{}.",
                    instances.summary(),
                    hosts.unwrap_or_default()
                );
                let stuck = Arc::new(self.stuck(reason, Some(instances), destinations));
                round.stuck.insert(host.id.clone(), stuck.clone());
                self.tallies[index].verdict = soon.map(|soon| Verdict { stuck, at: self.now, soon: soon + Acu::STEP });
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
