//! Brings one instance on a host to what its order says, as the agent's `instance` does.

use std::rc::Rc;

use tidepool_model::protocol::charter::Condition;
use tidepool_model::protocol::gateway::Reach;
use tidepool_model::protocol::host::{Assignment, InstanceReport, Intent, Standing};
use tidepool_model::{Acu, InstanceId, Span};

use super::passage::Sending;
use super::volumes::Outcome;
use super::{SECOND, STEP, Tick, World};

pub struct Slot {
    pub order: Rc<Assignment>,
    pub status: Option<InstanceReport>,
    pub stopped_at: Option<Tick>,
    pub sending: Option<Sending>,
    /// The passage that was tried and failed, and why.
    pub gave_up: Option<(i64, String)>,
    is_stopping: bool,
    /// An engine was running when it last looked.
    is_serving: bool,
    checked_epoch: Option<i64>,
    retry_at: Tick,
}

impl Slot {
    pub fn new(order: Rc<Assignment>) -> Self {
        let (status, stopped_at, sending, gave_up, checked_epoch) = Default::default();
        let (is_stopping, is_serving, retry_at) = Default::default();
        Self { order, status, stopped_at, sending, gave_up, is_stopping, is_serving, checked_epoch, retry_at }
    }

    pub fn standing(&self) -> Option<Standing> {
        self.status.as_ref().map(|status| status.standing)
    }

    fn why_not_departed(&self) -> Option<&String> {
        let passage = self.order.passage.as_ref().filter(|_| self.order.intent == Intent::Send)?;
        self.gave_up.as_ref().filter(|(number, _)| *number == passage.number).map(|(_, cause)| cause)
    }
}

impl World {
    pub(super) fn attend(&mut self, host: usize, slot: &mut Slot) {
        let order = slot.order.clone();
        // Neither a stop nor a departure answers a later order before it has ended.
        if (slot.is_stopping && !self.stop(host, slot)) || self.go_on_sending(host, slot) {
            return;
        }
        let passage = order.passage.as_ref();
        let is_awaited = passage.is_some_and(|it| it.to == self.hosts[host].id && order.epoch < it.epoch);
        if order.intent == Intent::Stop && is_awaited {
            self.kill(host, &order.instance);
            return self.stand(host, slot, Standing::Stopped, None);
        }
        let (intent, epoch, has_departed) = match self.square_with_record(host, slot) {
            Ok(squared) => squared,
            Err(_) if passage.is_some() => return,
            Err(cause) => return self.stand(host, slot, Standing::Refused, Some(cause)),
        };
        let may_send = slot.why_not_departed().is_none();
        match (intent, passage) {
            (_, Some(passage)) if has_departed => self.stay_departed(host, slot, passage),
            (Intent::Reserve, Some(passage)) if !passage.cold && self.was_offered(host, &order, passage) => {
                match self.engine(host, &order.instance) {
                    Some(_) => self.stand(host, slot, Standing::Reserved, None),
                    None => self.stand(host, slot, Standing::Refused, Some("what arrived has ended".into())),
                }
            }
            (Intent::Reserve, _) => self.hold_room(host, slot, order.has_data && !passage.is_some_and(|it| it.mirror)),
            (Intent::Send, Some(passage)) if passage.cold && may_send => self.send_volume(host, slot, passage),
            (Intent::Send, Some(passage)) if passage.cold && !order.resumable => self.stay_stopped(host, slot),
            (Intent::Run | Intent::Send, _) => {
                self.keep_running(host, slot, epoch);
                let is_ready = intent == Intent::Send && may_send && slot.standing() == Some(Standing::Running);
                passage.filter(|_| is_ready).into_iter().for_each(|passage| self.depart(host, slot, passage));
            }
            (Intent::Stop, _) => self.stay_stopped(host, slot),
        }
    }

    /// Gives the intent and the epoch to act on, and whether the instance has departed.
    fn square_with_record(&mut self, host: usize, slot: &Slot) -> Outcome<(Intent, i64, bool)> {
        let Assignment { instance, intent, epoch, has_data, passage, .. } = &*slot.order;
        if *epoch > 0 && !slot.is_serving {
            self.promote_spare(host, instance, *epoch, *has_data)?;
        }
        Ok(match passage {
            Some(passage) if passage.to != self.hosts[host].id => match self.owner(host, instance)? {
                None if *has_data || !passage.cold => return Err("the volume has no record of its owner".into()),
                owner => (*intent, *epoch, owner.is_some_and(|owner| owner.epoch >= passage.epoch)),
            },
            Some(it) if *intent == Intent::Reserve && !it.cold && self.own_epoch(host, instance)? == Some(it.epoch) => {
                (Intent::Run, it.epoch, false)
            }
            _ => (*intent, *epoch, false),
        })
    }

    pub(super) fn stand(&mut self, host: usize, slot: &mut Slot, standing: Standing, problem: Option<String>) {
        let Assignment { instance, generation, epoch, .. } = &*slot.order;
        let engine = self.engine(host, instance).filter(|_| standing == Standing::Running);
        let condition = engine.map(|engine| self.condition(engine));
        let (capacity, reserved) = self.agent(host).ledger.holding(instance).unwrap_or_default();
        self.bill(host, instance, if engine.is_some() { capacity } else { Acu::ZERO });
        let dir = self.hosts[host].dirs.entry(instance.clone()).or_default();
        dir.has_served |= engine.is_some();
        let status = InstanceReport {
            instance: instance.clone(),
            generation: *generation,
            epoch: *epoch,
            standing,
            problem: problem.or_else(|| slot.why_not_departed().cloned()),
            preparing: None,
            reach: Reach::default(),
            condition: condition.or_else(|| slot.status.as_ref()?.condition.clone()),
            unused_for: Span::default(),
            capacity,
            reserved,
            held_back: None,
            awake_because: None,
            has_data: dir.has_served,
            sizing: None,
            guest: None,
        };
        let headline = |it: &InstanceReport| {
            (
                it.generation,
                it.standing,
                it.reserved,
                it.problem.is_some(),
                it.condition.as_ref().map(Condition::headline),
            )
        };
        let before = slot.status.as_ref().map(|it| (it.generation, it.standing));
        if before != Some((*generation, standing)) {
            let (id, intent, problem) = (&self.hosts[host].id, slot.order.intent, status.problem.as_deref());
            self.note(format!(
                "  {id}: {instance}, to {intent} in epoch {epoch}, is {standing} {}",
                problem.unwrap_or("")
            ));
        }
        self.agent(host).has_news |= slot.status.as_ref().map(headline) != Some(headline(&status));
        slot.status = Some(status);
    }

    /// Says whether nothing of it runs any more.
    pub(super) fn stop(&mut self, host: usize, slot: &mut Slot) -> bool {
        let id = slot.order.instance.clone();
        (slot.is_serving, slot.checked_epoch) = (false, None);
        match self.engine(host, &id) {
            Some(_) if slot.is_stopping => return false,
            Some(engine) if self.engines[engine].is_frozen || self.is_anothers(host, &id) => self.kill(host, &id),
            Some(engine) => {
                self.engines[engine].stops_at = Some(self.now + self.dice.within(0..SECOND));
                slot.is_stopping = true;
                self.stand(host, slot, Standing::Stopping, None);
                return false;
            }
            None if std::mem::take(&mut slot.is_stopping) => slot.stopped_at = Some(self.now),
            None => {}
        }
        true
    }

    fn stay_stopped(&mut self, host: usize, slot: &mut Slot) {
        if self.stop(host, slot) {
            if slot.order.resumable {
                self.admit(host, &slot.order).ok();
            }
            self.stand(host, slot, Standing::Stopped, None);
        }
    }

    fn hold_room(&mut self, host: usize, slot: &mut Slot, should_have_data: bool) {
        if self.stop(host, slot) {
            let order = &slot.order;
            match self.check_volume(host, &order.instance, should_have_data).and_then(|()| self.admit(host, order)) {
                Ok(()) => self.stand(host, slot, Standing::Reserved, None),
                Err(cause) => self.stand(host, slot, Standing::Refused, Some(cause)),
            }
        }
    }

    fn admit(&mut self, host: usize, order: &Assignment) -> Outcome<()> {
        let (now, ledger) = (STEP * self.now, &mut self.agent(host).ledger);
        let wanted = match order.intent {
            Intent::Reserve if order.start == Acu::ZERO => return Ok(()),
            Intent::Reserve => order.start,
            _ => order.range.floor().min(ledger.size() - ledger.total_reserved()).max(Acu::STEP),
        };
        ledger.admit(order.instance.clone(), wanted, now).map_err(|full| full.to_string())
    }

    fn keep_running(&mut self, host: usize, slot: &mut Slot, epoch: i64) {
        let order = slot.order.clone();
        slot.stopped_at = None;
        if self.now < slot.retry_at && slot.status.as_ref().is_some_and(|it| it.generation == order.generation) {
            return;
        }
        if let Err(cause) = self.admit(host, &order) {
            return self.stand(host, slot, Standing::Refused, Some(cause));
        }
        let serving = self.serve(host, slot, epoch);
        slot.is_serving = serving.is_ok();
        match serving {
            Ok(engine) => {
                self.configure(engine, &order);
                self.balance(host, engine, &order.instance);
                let standing = if self.engines[engine].is_ready { Standing::Running } else { Standing::Starting };
                self.stand(host, slot, standing, None);
            }
            Err(cause) => {
                self.kill(host, &order.instance);
                (slot.retry_at, slot.checked_epoch) = (self.now + SECOND / 2, None);
                self.stand(host, slot, Standing::Restarting, Some(cause));
            }
        }
    }

    /// Starts its engine, or takes over the one that there is.
    fn serve(&mut self, host: usize, slot: &mut Slot, epoch: i64) -> Outcome<usize> {
        let id = &slot.order.instance;
        match self.engine(host, id) {
            None if slot.is_serving => Err("the engine has ended".into()),
            None => {
                self.claim(host, id, epoch, slot.order.has_data)?;
                let engine = self.spawn(host, &slot.order);
                self.set_running(engine, epoch);
                Ok(engine)
            }
            Some(_) if slot.checked_epoch.replace(epoch) != Some(epoch) && self.is_anothers(host, id) => {
                Err("the volume belongs to another host".into())
            }
            Some(engine) if self.engines[engine].is_frozen => {
                let epoch = self.own_epoch(host, id)?.ok_or("the volume belongs to another host")?;
                self.check_lock(host, id)?;
                self.set_running(engine, epoch);
                Ok(engine)
            }
            Some(engine) => Ok(engine),
        }
    }

    /// The engine's demand changes now and then, and it has whatever the ledger grants.
    fn balance(&mut self, host: usize, engine: usize, id: &InstanceId) {
        let (now, range) = (STEP * self.now, self.engines[engine].order.range);
        let demand = if self.mishap(2) { Some(Acu::whole(self.dice.within(0..7))) } else { None };
        let demand = demand.or((!self.is_stormy).then_some(Acu::ZERO));
        let ledger = &mut self.agent(host).ledger;
        if let Some(demand) = demand {
            ledger.claim(id, demand, Acu::ZERO, range);
            ledger.surplus_down_to(id).into_iter().for_each(|wanted| ledger.lower(id, wanted));
        }
        if ledger.has_waiting() {
            ledger.settle(now);
        }
        self.engines[engine].memory = ledger.reserved(id).unwrap_or_default();
    }
}
