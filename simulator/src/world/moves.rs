//! A move reserves its destination first and frees its source last.

use std::time::Duration;

use tidepool_model::Acu;
use tidepool_policy::{MOVES_REMEMBERED, Way};

use super::World;
use crate::transfer::{Transfer, transfer};

#[derive(Clone, Copy)]
pub(crate) struct Moving {
    pub to: usize,
    pub reserve: Acu,
    began: Duration,
    ends: Duration,
    completes: bool,
}

impl World {
    /// Says whether the destination had the room.
    pub fn begin_move(&mut self, instance: usize, to: usize, way: Way) -> bool {
        self.news.relocated.push(instance);
        let (database, travels) = (&mut self.databases[instance], &mut self.travels[instance]);
        let Some(from) = database.host else { return false };
        let reserve = if way.is_live() { database.reserved } else { database.capacity };
        if self.machines[to].ledger.admit(instance, reserve, self.now).is_err() {
            travels.failed_at = Some(self.now);
            return false;
        }
        // What it was still waiting for would otherwise be granted meanwhile.
        self.machines[from].ledger.hold(&instance);
        let Transfer { takes, completes } = transfer(way, reserve, database.used, travels.volume, &self.settings);
        database.is_moving = true;
        travels.moving = Some(Moving { to, reserve, began: self.now, ends: self.now + takes, completes });
        self.moves_by_end.insert((self.now + takes, instance));
        [from, to].into_iter().for_each(|host| self.machines[host].moves_in_flight += 1);
        if way.is_live() {
            self.totals.moved_bytes += self.settings.acu.memory_of(reserve).as_f64();
        }
        true
    }

    pub(super) fn end_moves_due(&mut self) {
        while let Some(&(_, instance)) = self.moves_by_end.first().filter(|(ends, _)| *ends <= self.now) {
            self.end_move(instance, true);
        }
    }

    pub fn next_move_end(&self) -> Option<Duration> {
        self.moves_by_end.first().map(|(ends, _)| *ends)
    }

    pub(super) fn cancel_moves_to(&mut self, host: usize) {
        let is_arriving = |instance: &usize| self.travels[*instance].moving.is_some_and(|moving| moving.to == host);
        let arriving: Vec<_> = self.moves_by_end.iter().map(|(_, instance)| *instance).filter(is_arriving).collect();
        arriving.into_iter().for_each(|instance| self.end_move(instance, false));
    }

    pub(super) fn end_move(&mut self, instance: usize, may_complete: bool) {
        let (database, travels) = (&mut self.databases[instance], &mut self.travels[instance]);
        let Some((Moving { to, began, ends, completes, .. }, from)) = travels.moving.take().zip(database.host) else {
            return;
        };
        database.is_moving = false;
        self.moves_by_end.remove(&(ends, instance));
        [from, to].into_iter().for_each(|host| self.machines[host].moves_in_flight -= 1);
        self.news.relocated.push(instance);
        self.totals.moving_seconds += (ends.min(self.now) - began).as_secs_f64();
        if may_complete && completes {
            travels.completed_at.retain(|at| self.now - *at < MOVES_REMEMBERED);
            travels.completed_at.push(self.now);
            self.totals.migrations += 1;
            self.move_out(instance);
            self.move_in(instance, to);
        } else {
            travels.failed_at = Some(self.now);
            self.totals.cancelled += 1;
            self.machines[to].ledger.release(&instance);
            self.claim(instance);
        }
    }
}
