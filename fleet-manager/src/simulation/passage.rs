//! Both ends of a live move or a copy, as the agent's `departure`, `arrival` and `copying` are. A crash may come
//! between any two stages.

use tidepool_model::protocol::host::{Assignment, Intent, Passage, Standing};

use super::slot::Slot;
use super::volumes::Outcome;
use super::{SECOND, STEP, Tick, World};

pub struct Sending {
    passage: Passage,
    due: Tick,
    /// All of it has arrived, and the source is frozen.
    is_whole: bool,
}

impl World {
    pub(super) fn was_offered(&self, host: usize, order: &Assignment, passage: &Passage) -> bool {
        self.hosts[host].dirs.get(&order.instance).is_some_and(|dir| dir.offered == Some(passage.number))
    }

    /// Gives the destination, if it answers and awaits this passage.
    fn approach(&self, host: usize, order: &Assignment, passage: &Passage) -> Outcome<usize> {
        let to = self.number_of(&passage.to);
        let answers = self.are_linked(host, to) && self.hosts[to].stalled_until <= self.now;
        let slot = self.hosts[to].agent.as_ref().filter(|_| answers).and_then(|it| it.slots.get(&order.instance));
        let theirs = slot.filter(|it| it.order.intent == Intent::Reserve).and_then(|it| it.order.passage.as_ref());
        theirs.filter(|it| it.number == passage.number).map(|_| to).ok_or("the destination does not answer".into())
    }

    pub(super) fn send_volume(&mut self, host: usize, slot: &mut Slot, passage: &Passage) {
        if self.stop(host, slot) {
            self.stand(host, slot, Standing::Stopping, None);
            self.depart(host, slot, passage);
        }
    }

    pub(super) fn depart(&mut self, host: usize, slot: &mut Slot, passage: &Passage) {
        let due = self.now + self.dice.within(1..2 * SECOND);
        match self.offer(host, &slot.order, passage) {
            Ok(()) => slot.sending = Some(Sending { passage: passage.clone(), due, is_whole: false }),
            Err(cause) => slot.gave_up = Some((passage.number, cause)),
        }
    }

    fn offer(&mut self, host: usize, order: &Assignment, passage: &Passage) -> Outcome<()> {
        let id = &order.instance;
        if passage.cold {
            self.claim(host, id, order.epoch, order.has_data)?;
        }
        let to = self.approach(host, order, passage)?;
        if self.hosts[to].dirs.entry(id.clone()).or_default().offered.replace(passage.number) == Some(passage.number) {
            return Err("the move was begun before".into());
        }
        if passage.mirror {
            self.make_spare(to, id, passage)?;
        }
        if let Some(engine) = self.engine(host, id) {
            let (memory, now) = (self.engines[engine].memory, STEP * self.now);
            self.agent(to).ledger.enlarge(id.clone(), memory, now).map_err(|full| full.to_string())?;
            self.kill(to, id);
            let order = self.engines[engine].order.clone();
            self.spawn(to, &order);
        }
        Ok(())
    }

    /// Says whether it is still at it.
    pub(super) fn go_on_sending(&mut self, host: usize, slot: &mut Slot) -> bool {
        let Some(mut sending) = slot.sending.take() else { return false };
        match self.send(host, &slot.order, &mut sending) {
            Ok(true) => {}
            Ok(false) => slot.sending = Some(sending),
            Err(cause) => slot.gave_up = Some((sending.passage.number, cause)),
        }
        // Nothing is reported of the handover until the next step.
        true
    }

    /// Says whether it has been handed over.
    fn send(&mut self, host: usize, order: &Assignment, sending: &mut Sending) -> Outcome<bool> {
        let (id, passage) = (&order.instance, &sending.passage);
        if order.intent != Intent::Send || order.passage.as_ref().is_none_or(|it| it.number != passage.number) {
            return Err("it was called off".into());
        }
        let here = self.engine(host, id);
        here.into_iter().for_each(|engine| self.configure(engine, &std::rc::Rc::new(order.clone())));
        if self.now < sending.due {
            return Ok(false);
        }
        let to = self.approach(host, order, passage)?;
        let ends = here.zip(self.engine(to, id));
        if !passage.cold && ends.is_none() {
            return Err("an end's guest has ended".into());
        }
        if std::mem::replace(&mut sending.is_whole, true) {
            if passage.cold && self.now > self.agent(host).last_contact + 2 * SECOND {
                return Err("the fleet manager was away when the copy was ready".into());
            }
            return self.hand_over(host, id, passage).map(|()| true);
        }
        if passage.mirror {
            self.copy_volume(host, to, id)?;
        }
        ends.into_iter().for_each(|(here, there)| self.freeze_and_copy(here, there));
        Ok(false)
    }

    pub(super) fn stay_departed(&mut self, host: usize, slot: &mut Slot, passage: &Passage) {
        let order = slot.order.clone();
        self.kill(host, &order.instance);
        self.agent(host).ledger.release(&order.instance);
        self.stand(host, slot, Standing::Departed, None);
        if order.intent != Intent::Stop
            && let Ok(to) = self.approach(host, &order, passage)
        {
            self.promote_spare(to, &order.instance, passage.epoch, order.has_data).ok();
        }
    }
}
