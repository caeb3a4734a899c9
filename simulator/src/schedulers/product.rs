//! Tells the product's fleet policy what the fleet manager would, and carries out what it decides.

use std::collections::HashMap;

use tidepool_model::settings::PolicyName;
use tidepool_model::{Acu, HostId, InstanceId, Timestamp};
use tidepool_policy::{Fleet, Host, Instance, Key, MOVES_REMEMBERED, Peaks, Reading, Snapshot};

use super::Scheduler;
use crate::supply::Supplier;
use crate::transfer::dirtied;
use crate::world::{Machine, World};
use crate::{Setup, plain_instance};

pub(super) struct Product {
    fleet: Fleet,
    start: Timestamp,
    /// What does not change of each instance.
    templates: Vec<Instance>,
    /// A live fleet's, until its instances have been entered.
    histories: Vec<Peaks>,
    keys: Vec<Option<Key>>,
    instances: HashMap<InstanceId, usize>,
    hosts: HashMap<HostId, usize>,
    /// If the sizing loop acts, with the host that new ones are like.
    supplier: Option<(Supplier, Host)>,
}

impl Product {
    pub fn new(name: PolicyName, threshold: f64, setup: &Setup, aliases: &[usize]) -> Self {
        let mut settings = setup.settings.clone();
        let fleet = &mut settings.fleet;
        (fleet.policy, fleet.hot_threshold, fleet.critical_threshold) = match name {
            PolicyName::Tidepool => (name, fleet.hot_threshold.min(threshold), threshold),
            PolicyName::Aurora => (name, threshold, fleet.critical_threshold),
        };
        let template = |(index, alias): (usize, &usize)| {
            setup.adopted.get(index).map_or_else(|| plain_instance(*alias), |(instance, _)| instance.clone())
        };
        let templates: Vec<_> = aliases.iter().enumerate().map(template).collect();
        let snapshot = Snapshot { now: setup.start, hosts: setup.hosts.clone(), instances: Vec::new() };
        Self {
            fleet: Fleet::with_weights(snapshot, &settings, setup.weights),
            start: setup.start,
            histories: setup.adopted.iter().map(|(_, peaks)| peaks.clone()).collect(),
            keys: vec![None; templates.len()],
            instances: templates.iter().enumerate().map(|(index, it)| (it.id.clone(), index)).collect(),
            hosts: setup.hosts.iter().enumerate().map(|(index, host)| (host.id.clone(), index)).collect(),
            templates,
            supplier: setup.sizes_fleet().then(|| (Supplier::default(), setup.hosts[0].clone())),
        }
    }

    fn hear_news(&mut self, world: &mut World) {
        self.fleet.advance(self.start + world.now);
        for host in world.news.hosts.drain(..) {
            let Machine { facts, is_in_fleet, .. } = &world.machines[host];
            if *is_in_fleet {
                self.hosts.insert(facts.id.clone(), host);
                self.fleet.set_host(facts.clone());
            } else {
                self.fleet.forget_host(&facts.id);
            }
        }
        while let Some(instance) = world.news.relocated.pop() {
            if world.databases[instance].target > Acu::ZERO {
                let key = self.fleet.set_instance(self.describe(world, instance));
                self.keys[instance] = Some(key);
                if let Some(peaks) = self.histories.get_mut(instance).map(std::mem::take) {
                    self.fleet.recall(key, self.start, &peaks);
                }
            } else if let Some(key) = self.keys[instance].take() {
                self.fleet.remove(key);
            }
        }
        for &instance in &world.news.measured {
            self.keys[instance].inspect(|key| self.fleet.measure(*key, reading(world, instance)));
        }
        world.news.measured.clear();
    }

    fn enter_pending(&mut self, world: &World, instance: usize, start: Acu) {
        let pending = Instance { reserved: start, capacity: start, wanted: start, ..self.describe(world, instance) };
        self.keys[instance] = Some(self.fleet.set_instance(pending));
    }

    fn describe(&self, world: &World, instance: usize) -> Instance {
        let (database, travels, template) =
            (&world.databases[instance], &world.travels[instance], &self.templates[instance]);
        let id = |host: usize| world.machines[host].facts.id.clone();
        let Reading { reserved, capacity, wanted, used, dirtied } = reading(world, instance);
        let lately = travels.completed_at.iter().filter(|at| world.now - **at < MOVES_REMEMBERED).count();
        let earlier = if world.now < MOVES_REMEMBERED { template.moves } else { 0 };
        let domain = database.host.map(|host| world.machines[host].facts.storage_domain.clone());
        Instance {
            storage_domain: domain.or_else(|| template.storage_domain.clone()),
            host: database.host.map(id),
            moving_to: travels.moving.map(|moving| (id(moving.to), moving.reserve)),
            reserved,
            capacity,
            wanted,
            max: database.range.max,
            used,
            dirtied,
            moves: earlier.saturating_add(u32::try_from(lately).unwrap_or_default()),
            moved_at: travels.completed_at.last().map(|at| self.start + *at).or(template.moved_at),
            move_failed_at: travels.failed_at.map(|at| self.start + at),
            shunned: Vec::new(),
            ..template.clone()
        }
    }
}

fn reading(world: &World, instance: usize) -> Reading {
    let database = &world.databases[instance];
    let dirtied = dirtied(database.used, &world.settings);
    Reading {
        reserved: database.reserved,
        capacity: database.capacity,
        wanted: database.target,
        used: database.used,
        dirtied,
    }
}

impl Scheduler for Product {
    fn place(&mut self, world: &mut World, instance: usize, start: Acu) -> Option<usize> {
        self.hear_news(world);
        self.enter_pending(world, instance, start);
        self.fleet.place(&self.templates[instance].id).ok().map(|placement| self.hosts[&placement.host])
    }

    fn round(&mut self, world: &mut World) {
        let is_due = self.supplier.as_mut().is_some_and(|(supplier, _)| supplier.advance(world));
        self.hear_news(world);
        for &(_, instance) in world.homeless.iter().filter(|_| is_due) {
            self.enter_pending(world, instance, world.databases[instance].range.floor());
        }
        if let Some((supplier, model)) = self.supplier.as_mut().filter(|_| is_due) {
            supplier.follow_advice(world, &mut self.fleet, model, self.start + world.now);
            self.hear_news(world);
        }
        let round = self.fleet.round();
        for planned in round.moves {
            world.begin_move(self.instances[&planned.instance], self.hosts[&planned.to.host], planned.to.way);
        }
        world.ration(round.ration.iter().map(|host| self.hosts[host]).collect());
    }
}
