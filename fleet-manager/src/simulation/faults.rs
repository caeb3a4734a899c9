//! Crashes, partitions, stalls and clock steps, the fencing command, and the mending of it all.

use std::collections::BTreeMap;

use tidepool_model::HostId;
use tidepool_model::api::{FencedBy, Phase, PromotionPhase};
use tidepool_model::protocol::host::Intent;

use super::leader::Leader;
use super::{Flaw, SECOND, Tick, World};
use crate::reconcile::recovery;
use crate::store::clusters::Lifecycle;
use crate::store::hosts::{Fence, Schedule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    Leader,
    Agent,
    Host,
    Engine,
}

pub const VICTIMS: [Victim; 4] = [Victim::Leader, Victim::Agent, Victim::Host, Victim::Engine];
pub const PHASES: [&str; 15] = [
    "move: reserving",
    "move: stopping",
    "move: copying",
    "move: cancelling",
    "move: starting",
    "promotion: preparing",
    "promotion: fencing",
    "promotion: promoting",
    "placement: reserving",
    "placement: starting",
    "deletion: stopping",
    "deletion: purging",
    "recovery: fencing",
    "recovery: fenced",
    "recovery: reserving",
];

/// A run of the fencing command. It goes on when its leader is gone.
pub struct Command {
    term: i64,
    host: usize,
    /// It begins once this is stored.
    mark: Option<u64>,
    /// By the clock of `Observed`.
    began: std::time::Duration,
    /// Absent if it fails, or has acted.
    acts_at: Option<Tick>,
    ends_at: Tick,
    succeeds: bool,
}

impl World {
    /// In milliseconds.
    pub(super) fn skew(&mut self) -> i64 {
        i64::from(self.dice.within(0..20_000)) - 10_000
    }

    /// The hosts that have a part in each phase that the store shows.
    fn phases(&self) -> BTreeMap<&'static str, Vec<usize>> {
        let (rows, mut phases) = (&self.store.rows, BTreeMap::<_, Vec<_>>::new());
        let mut add = |phase, host: &HostId| phases.entry(phase).or_default().push(self.number_of(host));
        for moving in rows.migrations.values() {
            let phase = match moving.phase {
                Phase::Reserving => "move: reserving",
                Phase::Stopping => "move: stopping",
                Phase::Copying => "move: copying",
                Phase::Cancelling => "move: cancelling",
                Phase::Starting => "move: starting",
                Phase::Completed | Phase::Cancelled | Phase::Failed => continue,
            };
            [&moving.from, &moving.to].into_iter().for_each(|host| add(phase, host));
        }
        for promotion in rows.promotions.values() {
            let phase = match promotion.phase {
                PromotionPhase::Preparing => "promotion: preparing",
                PromotionPhase::Fencing => "promotion: fencing",
                PromotionPhase::Promoting => "promotion: promoting",
                PromotionPhase::Completed | PromotionPhase::Cancelled | PromotionPhase::Failed => continue,
            };
            let ends = rows.placements.keys().filter(|(id, _)| [&promotion.from, &promotion.to].contains(&id));
            ends.for_each(|(_, host)| add(phase, host));
        }
        for instance in rows.instances.values().filter(|instance| instance.user_slot.is_some()) {
            let cluster = rows.clusters.values().find(|cluster| cluster.id == instance.cluster);
            let lifecycle = cluster.map_or(instance.lifecycle, |cluster| cluster.lifecycle.max(instance.lifecycle));
            let Some(placement) = rows.placements.values().find(|placement| placement.instance == instance.id) else {
                let purgers =
                    rows.hosts.values().filter(|it| Some(&it.facts.storage_domain) == instance.storage_domain.as_ref());
                purgers.filter(|_| lifecycle == Lifecycle::Purging).for_each(|it| add("deletion: purging", &it.id));
                continue;
            };
            let phase = match rows.hosts.get(&placement.host).and_then(|host| host.fence) {
                _ if lifecycle != Lifecycle::Live => "deletion: stopping",
                Some(Fence::Asked) => "recovery: fencing",
                Some(Fence::Done(_)) => "recovery: fenced",
                None if instance.host.is_none() && instance.epoch > 0 => "recovery: reserving",
                None if instance.host.is_none() => "placement: reserving",
                None if placement.intent == Intent::Run && !instance.has_data => "placement: starting",
                None => continue,
            };
            add(phase, &placement.host);
        }
        phases
    }

    /// With a chance of `fury` in a hundred. Most faults are aimed at a phase, since those are short.
    pub(super) fn strike(&mut self, fury: u32) {
        let phases = self.phases();
        // The rarest target of all is a fenced host that still runs.
        let fenced = phases.get("recovery: fenced").into_iter().flatten().copied();
        let zombie = fenced.filter(|host| self.engines.iter().any(|engine| engine.host == *host)).min();
        let zombie = zombie.filter(|_| self.dice.chance(20));
        if zombie.is_none() && !self.dice.chance(fury) {
            return;
        }
        let aimed = self.dice.pick(phases.values()).filter(|_| self.dice.chance(80));
        let host = zombie.or_else(|| self.dice.pick(aimed?.iter().copied()));
        let host = host.unwrap_or_else(|| self.dice.index(self.hosts.len()));
        let length =
            if self.dice.chance(50) { self.dice.within(1..2 * SECOND) } else { self.dice.within(4..14) * SECOND };
        let (id, until, skew) = (self.hosts[host].id.clone(), self.now + length, self.skew());
        let fault = match self.dice.within(0..13) {
            kind @ 0..8 => {
                let victim = VICTIMS[kind as usize % VICTIMS.len()];
                let struck = phases.iter().filter(|(_, hosts)| victim == Victim::Leader || hosts.contains(&host));
                let has_crashed = self.crash(victim, host, until);
                self.crashes.extend(struck.filter(|_| has_crashed).map(|(phase, _)| (*phase, victim)));
                format!("a crash of {victim:?}, aimed at {id}")
            }
            8 | 9 => {
                let is_isolated = self.dice.chance(50);
                self.part(host, until, is_isolated);
                format!("{id} is parted from {}", if is_isolated { "all" } else { "the leaders" })
            }
            10 => {
                self.hosts[host].stalled_until = until;
                format!("the agent of {id} stalls")
            }
            11 if self.dice.chance(50) => {
                self.leaders.last_mut().into_iter().for_each(|leader| leader.stalled_until = until);
                "the leader stalls".into()
            }
            11 => {
                self.part_leader_from_store(until);
                "the leader is parted from the store".into()
            }
            _ => {
                self.leaders.last_mut().into_iter().for_each(|leader| leader.skew = -skew);
                self.hosts[host].skew = skew;
                format!("the clock of {id} is set {skew} ms ahead, and the leader's as far behind")
            }
        };
        self.note(format!("FAULT, for {length} steps: {fault}"));
    }

    /// Says whether there was anything to crash.
    pub(super) fn crash(&mut self, victim: Victim, host: usize, until: Tick) -> bool {
        let engines: Vec<_> = (0..self.engines.len()).filter(|engine| self.engines[*engine].host == host).collect();
        match victim {
            Victim::Leader => {
                let was_there = !self.leaders.is_empty();
                self.crash_leader();
                was_there
            }
            Victim::Engine => self.dice.pick(engines).map(|engine| self.engines.remove(engine)).is_some(),
            Victim::Agent | Victim::Host => {
                self.engines.retain(|engine| victim == Victim::Agent || engine.host != host);
                let it = &mut self.hosts[host];
                (it.starts_at, it.stalled_until) = (until.max(it.starts_at), 0);
                it.agent.take().is_some() || (victim == Victim::Host && !engines.is_empty())
            }
        }
    }

    /// An isolated host loses its locks and writes on, as on NFS. A host that has come back from a fence keeps them:
    /// until it hears its orders, nothing else holds it off a volume that has yet to be claimed in a new epoch.
    pub(super) fn part(&mut self, host: usize, until: Tick, is_isolated: bool) {
        (self.hosts[host].parted_until, self.hosts[host].is_isolated) = (until, is_isolated);
        if is_isolated && !self.hosts[host].was_fenced {
            self.engines.iter_mut().filter(|it| it.host == host).for_each(|engine| engine.has_lock = false);
        }
    }

    /// By its power, or by its storage.
    pub(super) fn cut_off(&mut self, host: usize) {
        let by_power = self.dice.chance(50);
        self.note(format!(
            "{} is cut off from its {}",
            self.hosts[host].id,
            if by_power { "power" } else { "storage" }
        ));
        self.hosts[host].was_fenced = true;
        if by_power {
            let until = self.now + self.dice.within(1..8 * SECOND);
            self.crash(Victim::Host, host, until);
        } else {
            self.hosts[host].is_cut_off = true;
            self.engines.iter_mut().filter(|it| it.host == host).for_each(|engine| engine.has_lock = false);
        }
    }

    /// It takes a reboot.
    pub(super) fn give_storage_back(&mut self, host: usize) {
        if std::mem::take(&mut self.hosts[host].is_cut_off) {
            self.note(format!("{} gets its storage back", self.hosts[host].id));
            self.crash(Victim::Host, host, self.now);
        }
    }

    pub(super) fn start_commands(&mut self, leader: &Leader) {
        let (control, term) = (&leader.control, leader.control.term);
        for host in recovery::to_fence(control) {
            let host = self.number_of(&host.id);
            if !self.commands.iter().any(|it| (it.term, it.host) == (term, host)) {
                let longest = if self.mishap(25) { 5 * SECOND } else { 2 };
                let acts_at = self.now + self.dice.within(1..longest);
                let (ends_at, succeeds) = (acts_at + self.dice.within(0..longest), !self.mishap(25));
                // One that fails may have done its work all the same.
                let acts_at = (succeeds || self.dice.chance(30)).then_some(acts_at);
                let (mark, began) = (Some(control.state.mark()), control.observed.clock);
                self.commands.push(Command { term, host, mark, began, acts_at, ends_at, succeeds });
            }
        }
    }

    pub(super) fn run_commands(&mut self) {
        for mut command in std::mem::take(&mut self.commands) {
            let (now, host) = (self.now, command.host);
            let leader = self.leaders.iter().position(|leader| leader.control.term == command.term);
            command.mark.take_if(|mark| leader.is_some_and(|leader| self.leaders[leader].stored >= *mark));
            if command.mark.is_some() {
                self.commands.extend(leader.map(|_| command));
                continue;
            }
            if command.acts_at.take_if(|at| *at <= now).is_some() && self.flaw != Some(Flaw::HollowFence) {
                self.cut_off(host);
            }
            if now < command.ends_at {
                self.commands.push(command);
            } else if let Some(leader) = leader.filter(|_| command.succeeds) {
                let (control, id) = (&mut self.leaders[leader].control, &self.hosts[host].id);
                let has_stayed_silent = control.observed.silence(id) >= control.observed.clock - command.began;
                let asked =
                    control.state.hosts.get(id).filter(|it| it.fence == Some(Fence::Asked) && has_stayed_silent);
                asked.cloned().inspect(|host| recovery::fence(&mut control.state, host, FencedBy::Command));
                control.settle();
            }
        }
    }

    /// Does what operators do after faults. It may have to be repeated, since a fencing command may still be running.
    pub(super) fn mend(&mut self) {
        for leader in &mut self.leaders {
            (leader.skew, leader.stalled_until) = (0, 0);
        }
        for host in 0..self.hosts.len() {
            self.give_storage_back(host);
            let it = &mut self.hosts[host];
            (it.starts_at, it.stalled_until, it.parted_until, it.skew) = (0, 0, 0, 0);
            self.set_schedule(host, Schedule::Open);
        }
    }
}
