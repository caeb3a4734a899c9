//! Choices that are asked for one instance at a time. Every decision is entered at once, so the next one counts it.

use tidepool_model::api::Stuck;
use tidepool_model::{Acu, Choice, Decision, HostId, InstanceId};

use crate::heat::Load;
use crate::{Fleet, Key, Purpose, Way};

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub host: HostId,
    pub reserve: Acu,
    pub way: Way,
    /// Names no other instance, so a tenant may read it.
    pub reason: String,
    pub decision: Decision,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub instance: InstanceId,
    pub from: HostId,
    pub to: Placement,
}

impl Fleet {
    /// Chooses the first host of an instance that has none.
    pub fn place(&mut self, instance: &InstanceId) -> Result<Placement, Stuck> {
        let index = self.known(instance)?;
        self.catch_up();
        let (host, choice) = self.choose_destination(index, Purpose::Placement);
        let Some(host) = host else { return Err(self.nowhere(index, choice)) };
        let placement = self.placement(index, host, String::new(), None, choice);
        self.change(index, |instance| instance.host = Some(placement.host.clone()));
        Ok(placement)
    }

    /// Checks the host that an operator named for an instance, or chooses one.
    pub fn move_on_request(&mut self, instance: &InstanceId, to: Option<&HostId>, force: bool) -> Result<Move, Stuck> {
        let index = self.known(instance)?;
        let mut attempt = |forced| {
            self.forced = forced;
            self.move_off(index, to.map_or(Purpose::Evacuation, Purpose::Named), "An operator asked for it. ")
        };
        let outcome = attempt(None).or_else(|stuck| if force { attempt(Some(index)) } else { Err(stuck) });
        self.forced = None;
        outcome
    }

    /// For an instance that does not start on its host. It has no connections to break, so it cannot opt out.
    pub fn start_elsewhere(&mut self, instance: &InstanceId) -> Option<Move> {
        let index = self.known(instance).ok()?;
        let instance = &self.instances[index];
        if instance.moving_to.is_some() || instance.move_failed_lately(self.now) {
            return None;
        }
        let keeps_failing = instance.host.as_ref().is_some_and(|host| instance.shunned.contains(host));
        let cause = if keeps_failing { "It kept failing on its host. " } else { "Its host had no room to start it. " };
        self.move_off(index, Purpose::Evacuation, cause).ok()
    }

    fn move_off(&mut self, index: usize, purpose: Purpose<'_>, cause: &str) -> Result<Move, Stuck> {
        let from = self.seats[index].host.ok_or_else(|| self.stuck("the instance has no host".into(), None, None))?;
        self.catch_up();
        match self.choose_destination(index, purpose) {
            (Some(host), choice) => {
                let placement = self.placement(index, host, cause.to_owned(), None, choice);
                Ok(self.begin_move(index, from, placement))
            }
            (None, choice) => Err(self.nowhere(index, choice)),
        }
    }

    pub(crate) fn begin_move(&mut self, instance: usize, from: usize, placement: Placement) -> Move {
        self.change(instance, |it| it.moving_to = Some((placement.host.clone(), placement.reserve)));
        Move { instance: self.instances[instance].id.clone(), from: self.hosts[from].id.clone(), to: placement }
    }

    pub(crate) fn placement(
        &self,
        instance: usize,
        host: usize,
        preamble: String,
        instances: Option<Choice>,
        destinations: Choice,
    ) -> Placement {
        let way = self.way(instance, host).unwrap_or(Way::Restart);
        let (instance, tally, host) = (&self.instances[instance], &self.tallies[host], &self.hosts[host]);
        let after = tally.load.plus(Load::of(instance)).heat(host).describe(host);
        let fitting = destinations.considered - destinations.filtered.iter().map(|rule| rule.count).sum::<usize>();
        let among = match fitting {
            1 if destinations.considered == 1 => "had room".to_owned(),
            1 => "was the only host that could take it".to_owned(),
            _ if self.outlook.is_some() => format!("was the least likely to fill with it, of {fitting} hosts"),
            _ => format!("was the best fit of {fitting} hosts"),
        };
        Placement {
            host: host.id.clone(),
            // A guest arrives with all the memory that it has.
            reserve: if way.is_live() { instance.reserved.max(Acu::STEP) } else { instance.capacity },
            way,
            reason: format!("{preamble}{} {among}, and then has {after}.", host.id),
            decision: self.decision(instances, Some(destinations)),
        }
    }

    pub(crate) fn stuck(&self, reason: String, instances: Option<Choice>, destinations: Option<Choice>) -> Stuck {
        Stuck { reason, decision: self.decision(instances, destinations).into() }
    }

    fn nowhere(&self, instance: usize, choice: Choice) -> Stuck {
        let reason = match choice.considered {
            0 => "no host has joined the fleet".to_owned(),
            _ => format!("no host can take {} ACU: {}", self.instances[instance].reserved, choice.summary()),
        };
        self.stuck(reason, None, Some(choice))
    }

    fn decision(&self, instances: Option<Choice>, destinations: Option<Choice>) -> Decision {
        Decision { policy: self.settings.fleet.policy.to_string(), instances, destinations }
    }

    fn known(&self, instance: &InstanceId) -> Result<usize, Stuck> {
        self.key(instance).map(|Key(index)| index).ok_or_else(|| self.stuck("no such instance".into(), None, None))
    }
}
