//! The safety rules, which hold at every step, and what must come about once the faults stop.

use std::collections::{BTreeMap, BTreeSet};

use tidepool_model::api::{Phase, PromotionKind, PromotionPhase};
use tidepool_model::protocol::charter::Duty;
use tidepool_model::protocol::host::{Intent, Receipt, Standing};
use tidepool_model::{Acu, ClusterId, HostId, InstanceId};
use tidepool_policy::{Fleet, Snapshot};

use super::agent::USAGE;
use super::{SECOND, Tick, World};
use crate::reconcile::{planner, snapshot};
use crate::state::{Change, Member, Record};
use crate::store::clusters::Synchrony;
use crate::store::hosts::Schedule;

/// A pairing may be shunned for minutes.
const CONVERGES_WITHIN: Tick = 300 * SECOND;
const LONGEST_QUEUE: usize = 500;

/// What has truly happened, which no part knows.
#[derive(Default)]
pub struct Witness {
    commits: u32,
    /// Each cluster's latest commit that was acknowledged: its place in the log, from 1, and its number.
    pub acknowledged: BTreeMap<ClusterId, (usize, u32)>,
    /// The latest epoch in which each instance has run.
    epochs: BTreeMap<InstanceId, i64>,
    /// The epoch that each source gave an instance away in.
    departures: BTreeMap<(InstanceId, HostId), i64>,
    /// Those that a forced promotion has retired. The operator has vouched that no client reaches them.
    written_off: BTreeSet<InstanceId>,
    /// The last entry of each host's journal that is in the store.
    usage: BTreeMap<HostId, i64>,
    has_usage_gaps: bool,
    follows_capacity: bool,
}

impl Witness {
    pub fn next_commit(&mut self) -> u32 {
        self.commits += 1;
        self.commits
    }

    pub fn is_written_off(&self, id: &InstanceId) -> bool {
        self.written_off.contains(id)
    }

    pub fn pass_point_of_no_return(&mut self, id: &InstanceId, source: &HostId, epoch: i64) {
        self.departures.insert((id.clone(), source.clone()), epoch);
    }

    pub fn check_start(&mut self, id: &InstanceId, host: &HostId, epoch: i64) {
        let departure = self.departures.get(&(id.clone(), host.clone()));
        assert!(departure.is_none_or(|it| epoch > *it), "{id} resumed on {host} after the point of no return");
        let latest = self.epochs.insert(id.clone(), epoch).unwrap_or_default();
        assert!(epoch >= latest, "{id} started on {host} in an old epoch: {epoch}, after {latest}");
    }

    pub fn check_receipt(&self, host: &HostId, receipt: &Receipt) {
        let stored = self.usage.get(host).copied().unwrap_or_default();
        assert!(receipt.acknowledged <= stored, "usage of {host} was acknowledged before it was stored");
    }

    /// What was taken in after a backup is lost with a restore.
    pub fn forget_usage(&mut self) {
        self.has_usage_gaps = true;
    }

    fn take_record(&mut self, record: &Record) {
        let follows_capacity = std::mem::replace(&mut self.follows_capacity, matches!(record, Record::Capacity { .. }));
        if let Record::Event(entry) = record
            && entry.shown.kind == USAGE
            && let Some(host) = &entry.shown.host
        {
            let seq: i64 = entry.shown.message.rsplit(' ').next().unwrap().parse().unwrap();
            let before = self.usage.insert(host.clone(), seq).unwrap_or_default();
            let is_next = seq == before + 2 || self.has_usage_gaps;
            assert!(follows_capacity && is_next, "usage entry {seq} of {host} was stored after {before}");
        }
    }
}

impl World {
    /// For each change as it is committed.
    pub(super) fn witness_change(&mut self, change: &Change) {
        let Self { witness, store, volumes, .. } = self;
        match change {
            Change::Record(record) => witness.take_record(record),
            Change::Migration(it) if it.phase == Phase::Starting => {
                witness.pass_point_of_no_return(&it.instance, &it.from, it.epoch);
            }
            // The one exception to the first rule.
            Change::Promotion(it) if (it.kind, it.phase) == (PromotionKind::Forced, PromotionPhase::Promoting) => {
                let lost = store.rows.instances.values().filter(|other| other.cluster == it.cluster && other.lost);
                witness.written_off.extend(lost.map(|instance| instance.id.clone()));
                let logs = volumes.iter().filter_map(|domain| domain.get(&it.to)?.log.as_ref());
                let log = logs.max_by_key(|log| log.len()).expect("a successor has a database");
                let before = witness.acknowledged.remove(&it.cluster).map_or(0, |(length, _)| length.min(log.len()));
                witness.acknowledged.extend(log[..before].last().map(|last| (it.cluster.clone(), (before, *last))));
            }
            _ => {}
        }
    }

    /// For the last of these engines, which can all acknowledge commits now.
    pub(super) fn check_writers(&self, writers: &[usize]) {
        let Some((&last, others)) = writers.split_last() else { return };
        let (id, cluster) = (&self.engines[last].id, &self.engines[last].order.charter.cluster);
        for other in others.iter().map(|other| &self.engines[*other]) {
            assert!(other.order.charter.cluster != *cluster, "{cluster} has two writers: {id} and {}", other.id);
        }
        if let Some((length, number)) = self.witness.acknowledged.get(cluster) {
            let kept = self.log(last).and_then(|log| log.get(length - 1));
            assert!(kept == Some(number), "an acknowledged commit of {cluster} is lost: its writer {id} lacks it");
        }
    }

    pub(super) fn check_safety(&self) {
        let mut memory = vec![Acu::ZERO; self.hosts.len()];
        for (index, engine) in self.engines.iter().enumerate() {
            let (id, host) = (&engine.id, &self.hosts[engine.host]);
            for other in self.engines[..index].iter().filter(|other| other.id == *id) {
                assert!(!(self.can_write(engine) && self.can_write(other)), "two engines write to the volume of {id}");
            }
            memory[engine.host] += engine.memory;
            let is_reserved = host.agent.as_ref().is_none_or(|it| it.ledger.reserved(id) >= Some(engine.memory));
            assert!(is_reserved, "{id} runs on {} with more than its agent has reserved", host.id);
        }
        for (host, memory) in self.hosts.iter().zip(memory) {
            let reserved = host.agent.as_ref().map_or(memory, |agent| agent.ledger.total_reserved());
            assert!(reserved.max(memory) <= host.facts.size, "the reservations of {} exceed its size", host.id);
            assert!(host.journal.len() <= LONGEST_QUEUE, "the journal of {} grows without bound", host.id);
        }
        for leader in &self.leaders {
            assert!(leader.control.state.backlog() <= LONGEST_QUEUE, "a leader's changes grow without bound");
        }
    }

    /// Ends every fault, and waits until all is well.
    pub(super) fn converge(&mut self) {
        self.is_stormy = false;
        self.note("the faults stop".into());
        let (deadline, mut calm) = (self.now + CONVERGES_WITHIN, 0);
        // Twice in a row, so that a round has passed.
        while calm < 2 {
            self.mend();
            self.pass(SECOND);
            match self.what_is_amiss() {
                Some(fault) if self.now >= deadline => panic!("it does not converge: {fault}"),
                Some(_) => calm = 0,
                None => calm += 1,
            }
        }
        self.check_memory();
    }

    pub(super) fn what_is_amiss(&self) -> Option<String> {
        let [leader] = &self.leaders[..] else { return Some("there is not one leader".into()) };
        let (state, mut placed) = (&leader.control.state, 0);
        for member in state.clusters.members_after(0) {
            placed += member.placements.len();
            if let Some(fault) = self.what_is_amiss_with(member) {
                return Some(format!("{} {fault}: {member:?}", member.instance.id));
            }
        }
        let mut accounts = 0;
        for host in &self.hosts {
            let is_open =
                state.hosts.get(&host.id).is_some_and(|it| it.fence.is_none() && it.schedule == Schedule::Open);
            let is_billed = self.witness.usage.get(&host.id).copied().unwrap_or_default() == host.journal_seq;
            let Some(agent) = host.agent.as_ref().filter(|_| is_open && is_billed && host.journal.is_empty()) else {
                return Some(format!("{} is not back, or has usage that is not stored", host.id));
            };
            let held: Acu = state.clusters.resident_ids(&host.id).filter_map(|id| agent.ledger.reserved(id)).sum();
            if held != agent.ledger.total_reserved() {
                return Some(format!("{} has leaked a reservation", host.id));
            }
            accounts += agent.slots.len();
        }
        for (domain, volumes) in self.volumes.iter().enumerate() {
            let home = Some(format!("domain-{domain}"));
            let is_known = |id| state.clusters.member(id).is_some_and(|it| it.instance.storage_domain == home);
            if let Some(id) = volumes.keys().find(|id| !is_known(*id)) {
                return Some(format!("the volume of {id} is leaked in domain {domain}"));
            }
        }
        let is_idle = self.commands.is_empty() && !leader.control.recovery.is_stopped;
        (!is_idle || [accounts, self.engines.len()] != [placed; 2]).then(|| "something is left running".into())
    }

    fn what_is_amiss_with(&self, member: &Member) -> Option<&'static str> {
        let Member { cluster, instance, placements, migration, promotion } = member;
        let home = match (member.home(), placements.len()) {
            _ if !member.is_live() => return Some("is not purged"),
            _ if migration.is_some() || promotion.is_some() => return Some("has something in flight"),
            (Some(home), 1) if home.intent == Intent::Run => home,
            _ => return Some("has not one host"),
        };
        let answer = self.leaders[0].control.observed.answer(home).map(|answer| answer.standing);
        let engine = self.engine(self.number_of(&home.host), &instance.id).map(|engine| &self.engines[engine]);
        let Some(engine) = engine.filter(|it| it.is_ready && self.can_write(it) && answer == Some(Standing::Running))
        else {
            return Some("does not run");
        };
        let (charter, is_synchronous) = (&engine.order.charter, cluster.synchronous && cluster.readers > 0);
        let serves = if member.is_writer() { charter.duty == Duty::Write } else { engine.is_streaming };
        let synchrony = if is_synchronous { Synchrony::Proven } else { Synchrony::Off };
        let is_current = charter.revision == cluster.revision && cluster.synchrony == synchrony;
        (!serves || !is_current).then_some("does not serve as its cluster says")
    }

    /// What the leader has kept up by changes is what it would build afresh.
    fn check_memory(&mut self) {
        let control = &mut self.leaders[0].control;
        let loaded = self.store.load(control.now(), 0);
        assert_eq!((&control.state.hosts, &control.state.clusters), (&loaded.hosts, &loaded.clusters));

        let hosts: Vec<_> = loaded.hosts.iter().map(|host| snapshot::host(control, host)).collect();
        let instances: Vec<_> =
            loaded.clusters.members_after(0).filter_map(|it| snapshot::instance(control, it)).collect();
        let afresh = Snapshot { now: control.now(), hosts: hosts.clone(), instances: instances.clone() };
        let (afresh, kept) = (Fleet::new(afresh, &self.settings), planner::fleet(control));
        for host in &hosts {
            assert_eq!(kept.host(&host.id), Some(host), "the policy was not told");
            let [kept, afresh] = [&*kept, &afresh].map(|fleet| fleet.heat(&host.id).map(|heat| heat.share));
            assert_eq!(kept, afresh, "the policy has miscounted the heat of {}", host.id);
        }
        for row in self.store.rows.instances.values() {
            assert_eq!(kept.instance(&row.id), instances.iter().find(|it| it.id == row.id), "the policy was not told");
        }
    }
}
