//! Hosts that come, go and fail.

use tidepool_ledger::Ledger;
use tidepool_model::protocol::host::Rules;
use tidepool_model::{HostId, PerResource};
use tidepool_policy::{Host, Schedule};

use super::World;
use crate::Mishap;

pub(crate) struct Machine {
    pub facts: Host,
    pub ledger: Ledger<usize>,
    /// The longest here first.
    pub residents: Vec<usize>,
    pub used: PerResource,
    pub moves_in_flight: u32,
    /// From its launch until it is returned.
    pub is_paid_for: bool,
    /// From when it joins until it is returned.
    pub is_in_fleet: bool,
    /// Somebody wants more than it has.
    pub(super) unsettled: bool,
}

impl Machine {
    pub(super) fn new(facts: Host, rules: &Rules) -> Self {
        Self {
            ledger: Ledger::new(facts.size, rules.clone()),
            facts,
            residents: Vec::new(),
            used: PerResource::default(),
            moves_in_flight: 0,
            is_paid_for: true,
            is_in_fleet: true,
            unsettled: false,
        }
    }

    pub fn heat(&self) -> f64 {
        self.ledger.total_reserved().share_of(self.facts.size)
    }

    pub fn takes_instances(&self) -> bool {
        self.facts.alive && self.facts.schedule == Schedule::Open
    }
}

impl World {
    pub fn suffer(&mut self, host: usize, mishap: Mishap) {
        if !self.machines[host].is_in_fleet {
            return;
        }
        self.news.hosts.push(host);
        let facts = &mut self.machines[host].facts;
        match mishap {
            Mishap::Drain => facts.schedule = Schedule::Draining,
            Mishap::Return => (facts.alive, facts.schedule) = (true, Schedule::Open),
            Mishap::Fail => {
                facts.alive = false;
                self.cancel_moves_to(host);
                for instance in self.machines[host].residents.clone() {
                    self.evict(instance);
                    self.totals.restarts += 1;
                    self.homeless.insert((self.now + *self.settings.fleet.silent_after, instance));
                }
            }
        }
    }

    pub fn schedule(&mut self, host: usize, schedule: Schedule) {
        self.machines[host].facts.schedule = schedule;
        self.news.hosts.push(host);
    }

    /// It takes the name of a returned host, if there is one, so that a long run has no more names than hosts.
    pub fn launch(&mut self, model: &Host) -> usize {
        let host = self.machines.iter().position(|machine| !machine.is_paid_for).unwrap_or(self.machines.len());
        let unused = || {
            let names = (host + 1..).filter_map(|number| format!("host-{number}").parse::<HostId>().ok());
            names.into_iter().find(|id| self.machines.iter().all(|machine| machine.facts.id != *id))
        };
        let id = self.machines.get(host).map(|machine| machine.facts.id.clone()).or_else(unused);
        let facts = Host { id: id.unwrap_or_else(|| HostId::numbered(host)), alive: false, ..model.clone() };
        let machine = Machine { is_in_fleet: false, ..Machine::new(facts, &self.rules) };
        self.rationing.remove(&host);
        match self.machines.get_mut(host) {
            Some(returned) => *returned = machine,
            None => self.machines.push(machine),
        }
        (self.totals.hosts, self.totals.hosts_added) = (self.totals.hosts + 1, self.totals.hosts_added + 1);
        host
    }

    pub fn join(&mut self, host: usize) {
        (self.machines[host].is_in_fleet, self.machines[host].facts.alive) = (true, true);
        self.schedule(host, Schedule::Open);
    }

    pub fn give_back(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        (machine.is_paid_for, machine.is_in_fleet, machine.facts.alive) = (false, false, false);
        (self.totals.hosts, self.totals.hosts_returned) = (self.totals.hosts - 1, self.totals.hosts_returned + 1);
        self.news.hosts.push(host);
    }
}
