//! Keeps a cluster's instances on different hosts, so that the loss of one host leaves a copy of its data.

use tidepool_model::Choice;

use crate::candidates::OPTED_OUT;
use crate::choose::{Chooser, Preferences, Rule, Score, require};
use crate::gain::NO_DESTINATION;
use crate::relief::MOST_MOVES;
use crate::{Fleet, Move, Purpose, Round, Schedule};

const WRITER_IN_USE: Rule = Rule("writer_in_use", "a writer with connections to break");

const PREFERENCES: Preferences = [("a reader", 4), ("no connections to break", 2), ("rarely moved", 1)];

impl Fleet {
    /// The hosts that the other instances of its cluster are on, or are going to.
    pub(crate) fn hosts_of_kin(&self, instance: usize) -> impl Iterator<Item = usize> + Clone {
        self.kin_of(instance).map(|(_, host)| host)
    }

    /// Those instances, each with such a host.
    pub(crate) fn kin_of(&self, instance: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        let seat = self.seats[instance];
        let cluster = (seat.may_have_kin || seat.host.is_none()).then(|| &self.instances[instance].cluster);
        let places = cluster.and_then(|cluster| self.cluster_hosts.get(cluster)).into_iter().flatten();
        places.filter(move |(other, _)| *other != instance).copied()
    }

    /// Whether an instance of this host would find one of its cluster on every other.
    pub(crate) fn keeps_kin_apart(&self, host: usize) -> bool {
        let others = self.present_hosts().filter(|other| *other != host && self.hosts[*other].takes_instances());
        self.tallies[host].residents.iter().any(|&resident| {
            let kin = self.hosts_of_kin(resident);
            kin.clone().any(|it| it != host) && others.clone().all(|other| kin.clone().any(|it| it == other))
        })
    }

    /// Plans at most one move for each cluster that has two instances on one host.
    pub(crate) fn separate(&mut self, round: &mut Round) {
        for cluster in std::mem::take(&mut self.huddled) {
            let places = self.cluster_hosts.get(&cluster).map_or(&[][..], Vec::as_slice);
            let mut shared: Vec<_> = places.iter().map(|(_, host)| *host).collect();
            shared.retain(|host| places.iter().filter(|(_, other)| other == host).count() > 1);
            if shared.is_empty() {
                continue;
            }
            shared.sort_unstable_by_key(|host| &self.hosts[*host].id);
            shared.dedup();
            let members: Vec<_> = places.iter().map(|(instance, _)| *instance).collect();
            self.huddled.insert(cluster);
            if round.moves.len() < MOST_MOVES && members.iter().all(|member| self.is_settled(*member)) {
                self.catch_up();
                round.moves.extend(shared.into_iter().find_map(|host| self.part(&members, host)));
            }
        }
    }

    /// The whole cluster waits for each member. Else the writer would leave for a reader that is still being seeded
    /// from it, or that an operator has just put there.
    fn is_settled(&self, instance: usize) -> bool {
        let it = &self.instances[instance];
        let is_rested = |at| self.now.since(at) >= *self.settings.moves.cooldown;
        let is_staying = it.moving_to.is_none() && !it.departing;
        is_staying && it.can_converge && it.moved_at.is_none_or(is_rested) && it.move_failed_at.is_none_or(is_rested)
    }

    fn part(&mut self, members: &[usize], from: usize) -> Option<Move> {
        let host = &self.hosts[from];
        if !host.alive || host.schedule == Schedule::Draining {
            return None;
        }
        let (instance, instances) = self.choose_to_part(members, from)?;
        let (to, destinations) = self.choose_destination(instance, Purpose::Separation);
        let preamble = format!("{} has another instance of its cluster. ", host.id);
        let placement = self.placement(instance, to?, preamble, Some(instances), destinations);
        Some(self.begin_move(instance, from, placement))
    }

    fn choose_to_part(&self, members: &[usize], from: usize) -> Option<(usize, Choice)> {
        let (mut chooser, is_live) = (Chooser::new(&PREFERENCES), self.hosts[from].hypervisor.is_some());
        for &index in members.iter().filter(|member| self.seats[**member].host == Some(from)) {
            let it = &self.instances[index];
            let is_gentle = is_live || it.connections == 0;
            let score = Score { meets: [it.reader, is_gentle, it.moves <= 1], rank: -it.reserved.as_f64() };
            let verdict = require([(is_live || !it.opted_out, OPTED_OUT), (is_gentle || it.reader, WRITER_IN_USE)]);
            chooser.weigh(index, it.id.as_str(), verdict.map(|()| score));
        }
        let has_destination = |index| self.weigh_destinations(index, Purpose::Separation, f64::MIN).best().is_some();
        let (winner, choice) = chooser.finish(|index| require([(has_destination(index), NO_DESTINATION)]));
        winner.zip(Some(choice))
    }
}
