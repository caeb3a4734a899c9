//! The shell around `Control`, as `manager`, `term`, `delivery` and `fencing` are.
//!
//! It never looks at its lease, since safety must not rest on that.

use std::collections::{BTreeMap, BTreeSet};

use tidepool_model::HostId;
use tidepool_model::protocol::host::Orders;
use tidepool_model::protocol::{Known, Versioned};

use super::network::{Letter, Message};
use super::{FLEET, SECOND, STEP, Tick, World};
use crate::control::{Control, intake, orders};
use crate::state::Unstored;
use crate::store::identity::Identity;
use crate::{delivery, reconcile};

const LEASE: Tick = SECOND;
const MOST_WORK_IN_A_STEP: usize = 200;

pub struct Leader {
    pub control: Control,
    pub skew: i64,
    pub stalled_until: Tick,
    pub inbox: Vec<Letter>,
    began: Tick,
    next_work: Tick,
    /// The mark that it knows the store to have reached.
    pub stored: u64,
    /// With when it reaches the store.
    writing: Option<(Tick, Unstored)>,
    /// Each waits for its mark to be stored.
    outbox: Vec<(u64, Letter)>,
    polls: BTreeMap<usize, (u64, Known)>,
    /// Each host's orders and their version when they were last looked at, and whose bell has rung since.
    shown: BTreeMap<usize, (Orders, String)>,
    rung: BTreeSet<HostId>,
}

impl World {
    pub(super) fn elect(&mut self) {
        if self.now < self.store.held_until {
            return;
        }
        (self.store.term, self.store.held_until) = (self.store.term + 1, self.now + LEASE);
        let skew = if self.mishap(30) { self.skew() } else { 0 };
        let state = self.store.load(self.clock(skew), self.dice.roll());
        let identity = Identity { id: FLEET.into(), acu: self.settings.acu, first_uid: 0 };
        self.note(format!("term {} begins, with a clock {skew} ms ahead", self.store.term));
        self.leaders.push(Leader {
            control: Control::new(self.settings.clone(), identity, self.store.term, state),
            skew,
            stalled_until: 0,
            inbox: Vec::new(),
            began: self.now,
            next_work: 0,
            stored: 0,
            writing: None,
            outbox: Vec::new(),
            polls: BTreeMap::new(),
            shown: BTreeMap::new(),
            rung: BTreeSet::new(),
        });
    }

    pub(super) fn run_leaders(&mut self) {
        for mut leader in std::mem::take(&mut self.leaders) {
            if leader.stalled_until > self.now || self.lead(&mut leader) {
                self.leaders.push(leader);
            } else {
                self.note(format!("term {} ends", leader.control.term));
            }
        }
    }

    /// A batch that was on its way may arrive all the same.
    pub(super) fn crash_leader(&mut self) {
        if let Some(Leader { writing: Some((_, batch)), control, .. }) = self.leaders.pop()
            && self.dice.chance(50)
        {
            self.commit(control.term, batch);
        }
    }

    /// Says whether its term goes on.
    fn lead(&mut self, leader: &mut Leader) -> bool {
        leader.control.tick(self.clock(leader.skew), STEP * (self.now - leader.began));
        let mut polled = BTreeSet::new();
        for letter in std::mem::take(&mut leader.inbox) {
            let (control, id) = (&mut leader.control, &self.hosts[letter.host].id);
            match letter.message {
                Message::Report(report) => {
                    let receipt = intake::take_report(control, id, *report).expect("no report is refused");
                    let mark = if receipt.acknowledged > 0 { control.state.mark() } else { 0 };
                    leader.outbox.push((mark, Letter { message: Message::Receipt(receipt), ..letter }));
                }
                Message::Poll(known) if known.term <= control.term => {
                    leader.polls.insert(letter.host, (letter.call, known));
                    polled.insert(letter.host);
                }
                _ => {}
            }
            control.settle();
        }
        self.reconcile(leader);
        self.start_commands(leader);
        self.answer_polls(leader, &polled);
        let goes_on = self.store_changes(leader);
        let stored = leader.stored;
        for (_, letter) in leader.outbox.extract_if(.., |(mark, _)| *mark <= stored) {
            self.post(letter);
        }
        goes_on
    }

    /// Only when it would be woken.
    fn reconcile(&mut self, leader: &mut Leader) {
        let control = &mut leader.control;
        if self.now >= leader.next_work || (control.is_warm() && !control.agenda.is_empty()) {
            let mut waits = (0..MOST_WORK_IN_A_STEP).map(|_| reconcile::work(control));
            let wait = waits.find(|wait| !wait.is_zero()).expect("the reconcilers come to rest");
            leader.next_work = self.now + if wait > STEP { 2 } else { 1 };
        }
    }

    fn answer_polls(&mut self, leader: &mut Leader, polled: &BTreeSet<usize>) {
        let Leader { control, polls, shown, rung, outbox, .. } = leader;
        control.settle();
        let bells = std::mem::take(&mut control.bells);
        rung.extend(bells.hosts);
        rung.extend(self.hosts.iter().filter(|_| bells.every_part).map(|host| host.id.clone()));
        polls.retain(|&host, (call, known)| {
            let id = &self.hosts[host].id;
            if !(polled.contains(&host) || rung.contains(id)) || delivery::is_withheld(control, known) {
                return true;
            }
            let (mut orders, has_rung) = (orders::for_host(control, id), rung.remove(id));
            let is_current = |version: &str| version == known.version && known.term == control.term;
            match shown.get(&host) {
                Some((before, version)) if *before == orders && is_current(version) => return true,
                // One that has just fallen silent stops being a purger before the next round notices.
                Some((before, _)) if *before != orders && control.observed.host(id).is_some() => {
                    assert!(has_rung, "no bell rang for {id}, whose orders went from {before:?} to {orders:?}");
                }
                _ => {}
            }
            let whole = orders.clone();
            let version = delivery::cut_down(&mut orders, &[], &known.version);
            shown.insert(host, (whole, version.clone()));
            if is_current(&version) {
                return true;
            }
            let (term, fleet_id) = (control.term, FLEET.into());
            let orders = Versioned { fleet_id, term, version, metrics_tokens: Vec::new(), content: orders };
            let letter = Letter { due: 0, host, term, call: *call, message: Message::Orders(Box::new(orders)) };
            outbox.push((control.state.mark(), letter));
            false
        });
    }

    /// Says whether its term goes on. Each transaction renews the lease.
    fn store_changes(&mut self, leader: &mut Leader) -> bool {
        if leader.writing.is_none() {
            let delay = if self.mishap(4) { self.dice.within(1..LEASE + 2) } else { 0 };
            leader.writing = Some((self.now + delay, leader.control.state.take_unstored()));
        }
        let Some((_, batch)) = leader.writing.take_if(|(due, _)| *due <= self.now) else { return true };
        let mark = batch.mark;
        if !self.commit(leader.control.term, batch) {
            return false;
        }
        self.store.held_until = self.now + LEASE;
        // The answer to the commit is lost.
        if self.mishap(1) && self.dice.chance(20) {
            return false;
        }
        leader.stored = mark;
        true
    }

    /// The store is slow for long enough that another leader begins beside this one.
    pub(super) fn part_leader_from_store(&mut self, until: Tick) {
        if let Some(leader) = self.leaders.last_mut() {
            leader.writing.get_or_insert_with(|| (until, leader.control.state.take_unstored())).0 = until;
        }
    }
}
