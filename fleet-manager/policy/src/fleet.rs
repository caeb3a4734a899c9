//! A snapshot with each host's load added up. Every decision is entered at once, so the next one counts it.

use std::collections::BTreeMap;

use tidepool_model::api::Stuck;
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, Bytes, Choice, ClusterId, Decision, HostId, InstanceId, Timestamp};

use crate::heat::Load;
use crate::{Heat, Host, Instance, Purpose, Snapshot, Way};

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

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    /// With what is arriving, and what is leaving but not yet gone.
    pub load: Load,
    pub leaving: Load,
    pub moves_in_flight: u32,
    /// Volumes that are on their way here.
    pub mirrored: Bytes,
    pub residents: Vec<usize>,
}

pub struct Fleet<'a> {
    pub(crate) now: Timestamp,
    pub(crate) settings: &'a Settings,
    pub(crate) hosts: Vec<Host>,
    pub(crate) instances: Vec<Instance>,
    pub(crate) tallies: Vec<Tally>,
    /// The hosts that each cluster's instances are on, or are going to.
    pub(crate) cluster_hosts: BTreeMap<ClusterId, Vec<(usize, usize)>>,
    /// An operator would rather have this instance restarted than not moved.
    pub(crate) forced: Option<usize>,
    host_index: BTreeMap<HostId, usize>,
    instance_index: BTreeMap<InstanceId, usize>,
}

impl<'a> Fleet<'a> {
    pub fn new(Snapshot { now, hosts, instances }: Snapshot, settings: &'a Settings) -> Self {
        let mut fleet = Self {
            now,
            settings,
            tallies: vec![Tally::default(); hosts.len()],
            cluster_hosts: BTreeMap::new(),
            forced: None,
            host_index: hosts.iter().enumerate().map(|(index, host)| (host.id.clone(), index)).collect(),
            instance_index: instances.iter().enumerate().map(|(index, it)| (it.id.clone(), index)).collect(),
            hosts,
            instances,
        };
        for index in 0..fleet.instances.len() {
            let Some(host) = fleet.host_of(index) else { continue };
            fleet.enter_resident(index, host);
            let instance = &fleet.instances[index];
            let moving = instance.moving_to.as_ref().and_then(|(to, acu)| Some((*fleet.host_index.get(to)?, *acu)));
            match moving {
                Some((to, reserved)) => fleet.enter_move(index, host, to, reserved),
                None if instance.departing => {
                    fleet.tallies[host].leaving = fleet.tallies[host].leaving.plus(Load::of(instance));
                }
                None => {}
            }
        }
        fleet
    }

    /// A host's present heat, with all that it holds.
    pub fn heat(&self, host: &HostId) -> Option<Heat> {
        self.host_index.get(host).map(|&host| self.tallies[host].load.heat(&self.hosts[host]))
    }

    /// Chooses the first host of an instance that has none.
    pub fn place(&mut self, instance: &InstanceId) -> Result<Placement, Stuck> {
        let index = self.known(instance)?;
        let (host, choice) = self.choose_destination(index, Purpose::Placement);
        let Some(host) = host else { return Err(self.nowhere(index, choice)) };
        let placement = self.placement(index, host, String::new(), None, choice);
        self.instances[index].host = Some(placement.host.clone());
        self.enter_resident(index, host);
        Ok(placement)
    }

    /// Checks the host that an operator named for an instance, or chooses one.
    pub fn move_on_request(&mut self, instance: &InstanceId, to: Option<&HostId>, force: bool) -> Result<Move, Stuck> {
        let index = self.known(instance)?;
        let mut attempt = |forced| {
            self.forced = forced;
            self.move_off(index, to.map_or(Purpose::Evacuation, Purpose::Named), "An operator asked for it. ")
        };
        attempt(None).or_else(|stuck| if force { attempt(Some(index)) } else { Err(stuck) })
    }

    /// For an instance whose host has no room to start it. It has no connections to break, so it cannot opt out.
    pub fn start_elsewhere(&mut self, instance: &InstanceId) -> Option<Move> {
        let index = self.known(instance).ok()?;
        let instance = &self.instances[index];
        if instance.moving_to.is_some() || instance.move_failed_lately(self.now) {
            return None;
        }
        self.move_off(index, Purpose::Evacuation, "Its host had no room to start it. ").ok()
    }

    fn move_off(&mut self, index: usize, purpose: Purpose<'_>, cause: &str) -> Result<Move, Stuck> {
        let from = self.host_of(index).ok_or_else(|| self.stuck("the instance has no host".into(), None, None))?;
        match self.choose_destination(index, purpose) {
            (Some(host), choice) => {
                let placement = self.placement(index, host, cause.to_owned(), None, choice);
                Ok(self.begin_move(index, from, host, placement))
            }
            (None, choice) => Err(self.nowhere(index, choice)),
        }
    }

    pub(crate) fn host_of(&self, instance: usize) -> Option<usize> {
        self.host_index.get(self.instances[instance].host.as_ref()?).copied()
    }

    pub(crate) fn begin_move(&mut self, instance: usize, from: usize, to: usize, placement: Placement) -> Move {
        self.instances[instance].moving_to = Some((placement.host.clone(), placement.reserve));
        self.enter_move(instance, from, to, placement.reserve);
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
            _ => format!("was the best fit of {fitting} hosts"),
        };
        Placement {
            host: host.id.clone(),
            // A guest arrives with all the memory that it has.
            reserve: if way == Way::Restart { instance.capacity } else { instance.reserved.max(Acu::STEP) },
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
        self.instance_index.get(instance).copied().ok_or_else(|| self.stuck("no such instance".into(), None, None))
    }

    fn enter_resident(&mut self, index: usize, host: usize) {
        let (instance, tally) = (&self.instances[index], &mut self.tallies[host]);
        tally.load = tally.load.plus(Load::of(instance));
        tally.residents.push(index);
        self.cluster_hosts.entry(instance.cluster.clone()).or_default().push((index, host));
    }

    /// A move holds both of its hosts until it ends.
    fn enter_move(&mut self, index: usize, from: usize, to: usize, reserved: Acu) {
        let instance = &self.instances[index];
        self.tallies[from].leaving = self.tallies[from].leaving.plus(Load::of(instance));
        self.tallies[to].load = self.tallies[to].load.plus(Load { reserved, used: instance.used });
        if self.hosts[from].storage_domain != self.hosts[to].storage_domain {
            self.tallies[to].mirrored = self.tallies[to].mirrored + instance.volume;
        }
        for host in [from, to] {
            self.tallies[host].moves_in_flight += 1;
        }
        self.cluster_hosts.entry(instance.cluster.clone()).or_default().push((index, to));
    }
}
