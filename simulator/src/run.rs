//! The event loop.

use std::cmp::Reverse;
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use serde::Serialize;
use tidepool_model::{Acu, HostId};

use crate::meter::Meter;
use crate::schedulers::{self, Scheduler};
use crate::sizing::Step;
use crate::world::{Database, World};
use crate::{Error, Mishap, Outcome, Period, Setup, Sizing, Workload};

/// An instance that fits nowhere is tried again after this long, or at the next step.
const RETRY_PLACING_AFTER: Duration = Duration::from_secs(1);

/// Runs a whole workload, with its sizing on a second thread. `progress` hears how many steps are done.
pub fn simulate(
    workload: &Workload,
    setup: &Setup,
    mut events: Option<&mut dyn Write>,
    mut progress: impl FnMut(usize),
) -> Result<Outcome, Error> {
    let mut simulation = Simulation::new(workload, setup)?;
    simulation.world.log = events.is_some().then(Vec::new);
    std::thread::scope(|scope| {
        let (sized, periods) = mpsc::sync_channel(4);
        scope.spawn(move || Sizing::new(workload).try_for_each(|period| sized.send(period).ok()));
        for period in periods {
            simulation.meter.demand += period.demand;
            for step in &period.steps {
                simulation.take(step);
                events.iter_mut().try_for_each(|events| simulation.write_events(events))?;
            }
            progress(simulation.meter.step);
        }
        events.map_or(Ok(()), Write::flush)
    })?;
    Ok(simulation.finish())
}

#[derive(Serialize)]
struct Event<'a> {
    t: serde_json::Number,
    instance: &'a str,
    host: Option<&'a HostId>,
    capacity_acu: Acu,
    reserved_acu: Acu,
}

pub struct Simulation<'a> {
    workload: &'a Workload,
    setup: &'a Setup,
    world: World,
    scheduler: Box<dyn Scheduler>,
    /// The order of placing, too.
    aliases: Vec<usize>,
    /// The latest first.
    incidents: Vec<(Duration, usize, Mishap)>,
    next_round: Duration,
    pub(crate) meter: Meter,
}

impl<'a> Simulation<'a> {
    pub fn new(workload: &'a Workload, setup: &'a Setup) -> Result<Self, Error> {
        setup.check()?;
        let mut aliases: Vec<_> = (0..workload.instances()).collect();
        aliases.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(setup.seed));
        let number = |host: &HostId| setup.hosts.iter().position(|known| known.id == *host);
        let incidents = setup.incidents.iter().filter_map(|it| Some((it.at, number(&it.host)?, it.mishap)));
        let mut incidents: Vec<_> = incidents.collect();
        incidents.sort_by_key(|(at, ..)| *at);
        incidents.reverse();
        Ok(Self {
            workload,
            setup,
            world: World::new(workload, setup),
            scheduler: schedulers::of(setup, &aliases),
            aliases,
            incidents,
            next_round: Duration::ZERO,
            meter: Meter::default(),
        })
    }

    /// The periods must come in order.
    pub fn advance(&mut self, period: &Period) {
        self.meter.demand += period.demand;
        period.steps.iter().for_each(|step| self.take(step));
    }

    fn take(&mut self, step: &Step) {
        let now = self.workload.time_of(self.meter.step);
        // A small move ends well within a step, and the fleet loop does not wait for the next to begin another.
        while let Some(at) = self.world.next_move_end().map(|ends| ends.max(self.next_round)).filter(|at| *at < now) {
            self.world.advance(at);
            self.world.settle();
            self.round();
        }
        self.world.advance(now);
        step.changes.iter().for_each(|change| self.world.apply(*change));
        if self.meter.step == 0 {
            self.adopt();
            self.place();
        }
        while let Some((at, host, mishap)) = self.incidents.pop_if(|(at, ..)| *at <= now) {
            self.meter.note(at, host, mishap, &self.world);
            self.world.suffer(host, mishap);
        }
        self.world.settle();
        if self.place() {
            self.world.settle();
        }
        self.meter.measure(step, &self.world, self.workload);
        if self.setup.settings.harvest.enabled {
            self.meter.harvest.take(&self.world, self.setup, self.workload.shape.step);
        }
        if now >= self.next_round {
            self.round();
        }
    }

    fn round(&mut self) {
        self.next_round = self.world.now + *self.setup.settings.fleet.interval;
        self.scheduler.round(&mut self.world);
    }

    /// Puts a live fleet's instances where they are.
    fn adopt(&mut self) {
        let numbers: std::collections::BTreeMap<_, _> = self.setup.hosts.iter().map(|host| &host.id).zip(0..).collect();
        for (instance, (adopted, _)) in self.setup.adopted.iter().enumerate() {
            let host = adopted.host.as_ref().and_then(|host| numbers.get(host));
            if host.is_some_and(|host| self.world.admit(instance, *host, adopted.reserved.max(Acu::STEP))) {
                self.world.homeless.remove(&(Duration::ZERO, instance));
            }
        }
    }

    /// Says whether any instance got a host.
    fn place(&mut self) -> bool {
        let (world, mut due, mut placed) = (&mut self.world, Vec::new(), false);
        while world.homeless.first().is_some_and(|(from, _)| *from <= world.now) {
            due.extend(world.homeless.pop_first().map(|(_, instance)| instance));
        }
        // A large minimum would find no host once the rest had been spread.
        due.sort_by_key(|instance| (Reverse(world.databases[*instance].range.floor()), self.aliases[*instance]));
        // Once a size has been refused, nothing as large is tried in this step.
        let mut refused = Acu::from_milli(u32::MAX);
        for instance in due {
            // Those that the trace begins with were running before it did, and are placed as they are.
            let Database { target, range, .. } = world.databases[instance];
            let sizes = [(self.meter.step == 0).then_some(target), Some(range.floor())];
            let mut admit = |start: Acu| {
                let host = (start < refused).then(|| self.scheduler.place(world, instance, start)).flatten();
                refused = if host.is_none() && self.setup.adopted.is_empty() { refused.min(start) } else { refused };
                host.is_some_and(|host| world.admit(instance, host, start))
            };
            if sizes.into_iter().flatten().any(&mut admit) {
                placed = true;
            } else {
                world.homeless.insert((world.now + RETRY_PLACING_AFTER, instance));
            }
        }
        placed
    }

    fn write_events(&mut self, mut events: impl Write) -> std::io::Result<()> {
        let (now, mut log) = (self.world.now, self.world.log.take());
        let fractional = serde_json::Number::from_f64(now.as_secs_f64()).filter(|_| now.subsec_nanos() > 0);
        let t = fractional.unwrap_or(now.as_secs().into());
        for (instance, database) in log.iter_mut().flat_map(|log| log.drain(..)) {
            let event = Event {
                t: t.clone(),
                instance: &self.workload.name(instance),
                host: database.host.map(|host| &self.world.machines[host].facts.id),
                capacity_acu: database.capacity,
                reserved_acu: database.reserved,
            };
            serde_json::to_writer(&mut events, &event)?;
            events.write_all(b"\n")?;
        }
        self.world.log = log;
        Ok(())
    }

    pub fn finish(self) -> Outcome {
        self.meter.finish(&self.world, self.workload, self.setup)
    }
}
