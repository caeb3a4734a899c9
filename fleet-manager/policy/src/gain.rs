//! How the policy `tidepool` ranks the instances of a host that is filling: by the risk that each would take away, less
//! the risk that it would bring to another host, less the cost of its move.

use tidepool_model::Acu;

use crate::choose::{Rule, require};
use crate::outlook::Outlook;
use crate::{Fleet, Purpose};

pub(crate) const NO_DESTINATION: Rule = Rule("no_destination", "no other host can take it");
const NO_GAIN: Rule = Rule("no_gain", "would gain too little for the cost of a move");

/// Each instance is tried on the first few of the safest hosts that can take it. Only the winner is tried on more.
const SAFEST: usize = 24;
const TRIED: usize = 6;

impl Fleet {
    pub(crate) fn gains<'a>(&'a self, outlook: &'a Outlook, from: usize) -> impl Fn(usize) -> Result<f64, Rule> + 'a {
        let open = |host: &usize| {
            *host != from
                && self.rooms.of(*host).is_some()
                && self.tallies[*host].moves_in_flight < self.settings.moves.per_host
        };
        let hosts: Vec<_> = if self.rooms.is_indexed() {
            self.rooms.with_room(Acu::STEP, None).rev().take(SAFEST).collect()
        } else {
            (0..self.hosts.len()).collect()
        };
        let mut safest: Vec<_> =
            hosts.into_iter().filter(open).map(|host| (outlook.risk(host, self.hosts[host].size), host)).collect();
        safest.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| self.hosts[a.1].id.cmp(&self.hosts[b.1].id)));
        let (size, largest_room) = (self.hosts[from].size, self.rooms.largest());
        let present_risk = outlook.risk(from, size);

        move |index| {
            let (mover, reserved) = (outlook.prospect(index), self.instances[index].reserved);
            let takes = self.seconds_to_move(index, from);
            let (shed, (kept, cost)) = (
                present_risk - outlook.risk_without(&mover, from, size),
                outlook.terms_of_move(index, reserved, takes, size),
            );
            require([(reserved <= largest_room, NO_DESTINATION), (shed * kept > cost, NO_GAIN)])?;
            let admits =
                |to: usize| self.rooms.of(to) >= Some(reserved) && self.admit(index, to, Purpose::Relief).is_ok();
            let tried = safest.iter().filter(|(_, to)| admits(*to)).take(TRIED);
            let added =
                tried.map(|&(risk, to)| outlook.risk_with(&mover, to, self.hosts[to].size) - risk).reduce(f64::min);
            let elsewhere = || self.weigh_destinations(index, Purpose::Relief, -shed).best().map(|(_, rank)| -rank);
            let added = added.or_else(|| self.rooms.is_indexed().then(elsewhere).flatten()).ok_or(NO_DESTINATION)?;
            let gain = (shed - added) * kept - cost;
            require([(gain > 0.0, NO_GAIN)]).map(|()| gain)
        }
    }
}
