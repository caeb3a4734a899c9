//! Engines with their instance managers, their replication, and their clients. They outlast their agents.
//!
//! Clients write to every engine that lets them, as through a gateway whose routes may be of any age.

use std::rc::Rc;

use tidepool_model::protocol::charter::{Condition, Duty, Progress};
use tidepool_model::protocol::host::Assignment;
use tidepool_model::{Acu, InstanceId, Span, Timestamp};

use super::{SECOND, STEP, Tick, World};

#[derive(Clone)]
pub struct Engine {
    pub id: InstanceId,
    pub host: usize,
    /// With the charter that is in force.
    pub order: Rc<Assignment>,
    pub memory: Acu,
    pub has_lock: bool,
    pub is_frozen: bool,
    pub is_ready: bool,
    pub stops_at: Option<Tick>,
    ready_at: Tick,
    /// The length of its log after the last commit that a client waits for.
    awaited: Option<usize>,
    pub is_streaming: bool,
    /// When it last had all of its writer's commits, in truth and by its host's clock.
    current: Option<(Tick, Timestamp)>,
}

impl World {
    pub(super) fn engine(&self, host: usize, id: &InstanceId) -> Option<usize> {
        self.engines.iter().position(|engine| engine.host == host && engine.id == *id)
    }

    pub(super) fn kill(&mut self, host: usize, id: &InstanceId) {
        self.engine(host, id).map(|engine| self.engines.remove(engine));
    }

    /// It is frozen until it is set running.
    pub(super) fn spawn(&mut self, host: usize, order: &Rc<Assignment>) -> usize {
        let id = order.instance.clone();
        let memory = self.agent(host).ledger.reserved(&id).unwrap_or(Acu::STEP);
        self.engines.push(Engine {
            id,
            host,
            order: order.clone(),
            memory,
            has_lock: false,
            is_frozen: true,
            is_ready: false,
            stops_at: None,
            ready_at: self.now + self.dice.within(0..SECOND),
            awaited: None,
            is_streaming: false,
            current: None,
        });
        self.engines.len() - 1
    }

    pub(super) fn set_running(&mut self, engine: usize, epoch: i64) {
        let engine = &mut self.engines[engine];
        (engine.is_frozen, engine.has_lock) = (false, true);
        self.witness.check_start(&engine.id, &self.hosts[engine.host].id, epoch);
    }

    pub(super) fn freeze_and_copy(&mut self, from: usize, to: usize) {
        (self.engines[from].is_frozen, self.engines[from].has_lock) = (true, false);
        let Engine { host, memory, .. } = self.engines[to];
        self.engines[to] = Engine { host, memory, ..self.engines[from].clone() };
    }

    pub(super) fn configure(&mut self, engine: usize, order: &Rc<Assignment>) {
        let present = &self.engines[engine].order;
        if Rc::ptr_eq(present, order) || order.charter.revision < present.charter.revision || self.mishap(30) {
            return;
        }
        let engine = &mut self.engines[engine];
        if (order.charter.duty, &order.charter.writer) != (engine.order.charter.duty, &engine.order.charter.writer) {
            (engine.is_streaming, engine.awaited) = (false, None);
        }
        engine.current.take_if(|_| order.charter.duty == Duty::Write);
        engine.order = order.clone();
    }

    pub(super) fn condition(&self, engine: usize) -> Condition {
        let Engine { order, is_streaming, current, .. } = &self.engines[engine];
        let (charter, position) = (&order.charter, self.log(engine).map_or(0, Vec::len) as u64);
        let is_at_rest = charter.duty == Duty::Detach;
        Condition {
            engine_port: 1,
            manager_port: 2,
            revision: charter.revision,
            duty: charter.duty,
            is_switching: charter.successor.is_some(),
            progress: Progress { position, is_streaming: *is_streaming, is_at_rest, pending_restart: None },
            lag: current.map(|(at, _)| Span(STEP * (self.now - at))),
            current_at: current.map(|(_, at)| at),
            is_intact: charter.duty == Duty::Write || current.is_some(),
            storage: None,
        }
    }

    pub(super) fn log(&self, engine: usize) -> Option<&Vec<u32>> {
        let Engine { id, host, .. } = &self.engines[engine];
        self.volumes[self.hosts[*host].domain].get(id)?.log.as_ref()
    }

    fn log_mut(&mut self, engine: usize) -> &mut Option<Vec<u32>> {
        let Engine { id, host, .. } = &self.engines[engine];
        let volume = self.volumes[self.hosts[*host].domain].get_mut(id);
        &mut volume.unwrap_or_else(|| panic!("the volume of {id} was removed under its engine")).log
    }

    pub(super) fn can_write(&self, engine: &Engine) -> bool {
        !engine.is_frozen && !self.hosts[engine.host].is_cut_off
    }

    pub(super) fn run_engines(&mut self) {
        let now = self.now;
        self.engines.retain(|engine| engine.stops_at.is_none_or(|at| now < at));
        // For each engine that a reader follows, the most that one has of its log.
        let mut confirmed = vec![None; self.engines.len()];
        for engine in 0..self.engines.len() {
            self.engines[engine].is_streaming = false;
            let it = &self.engines[engine];
            if !self.can_write(it) || now < it.ready_at {
                continue;
            }
            match it.order.charter.duty {
                Duty::Write if !it.is_ready => _ = self.log_mut(engine).get_or_insert_default(),
                Duty::Follow => {
                    if let Some((writer, length)) = self.follow(engine) {
                        confirmed[writer] = confirmed[writer].max(Some(length));
                    }
                }
                _ => {}
            }
            self.engines[engine].is_ready = self.engines[engine].is_ready || self.log(engine).is_some();
        }
        let mut writers = Vec::new();
        for (engine, confirmed) in confirmed.into_iter().enumerate() {
            let it = &self.engines[engine];
            if it.order.charter.duty == Duty::Write && it.is_ready && self.can_write(it) {
                if !self.witness.is_written_off(&it.id) && (confirmed.is_some() || !it.order.charter.synchronous) {
                    writers.push(engine);
                    self.check_writers(&writers);
                    self.acknowledge(engine, confirmed);
                }
                self.take_commit(engine);
            }
        }
    }

    /// Gives its writer's engine, and how much of that one's log it has.
    fn follow(&mut self, engine: usize) -> Option<(usize, usize)> {
        let Engine { id, host, order, .. } = &self.engines[engine];
        let writer = self.engines.iter().position(|it| {
            let leads = it.id == order.charter.writer && it.order.charter.duty != Duty::Follow;
            leads && it.is_ready && self.can_write(it) && self.are_linked(*host, it.host)
        })?;
        let (theirs, ours) = (self.log(writer)?, self.log(engine).map_or(&[][..], Vec::as_slice));
        if !theirs.starts_with(ours) {
            let is_excused = [id, &order.charter.writer].into_iter().any(|id| self.witness.is_written_off(id));
            assert!(is_excused, "{id} has commits that its writer {} lacks", order.charter.writer);
            return None;
        }
        let (length, missing, skew) = (ours.len(), theirs[ours.len()..].to_vec(), self.hosts[*host].skew);
        self.engines[engine].is_streaming = true;
        if self.mishap(25) {
            return Some((writer, length));
        }
        self.engines[engine].current = Some((self.now, self.clock(skew)));
        self.log_mut(engine).get_or_insert_default().extend(&missing);
        Some((writer, length + missing.len()))
    }

    fn take_commit(&mut self, engine: usize) {
        if self.engines[engine].awaited.is_none() && self.dice.chance(60) {
            let number = self.witness.next_commit();
            let log = self.log_mut(engine).get_or_insert_default();
            log.push(number);
            let length = log.len();
            self.engines[engine].awaited = Some(length);
        }
    }

    fn acknowledge(&mut self, engine: usize, confirmed: Option<usize>) {
        let Engine { awaited, order, .. } = &mut self.engines[engine];
        if let Some(length) = awaited.take_if(|length| !order.charter.synchronous || confirmed >= Some(*length)) {
            let cluster = order.charter.cluster.clone();
            let number = self.log(engine).expect("a writer has a database")[length - 1];
            self.witness.acknowledged.insert(cluster, (length, number));
        }
    }
}
