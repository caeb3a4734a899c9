//! Takes in a host's report: its facts, how its instances stand, and each journal entry exactly once.

use std::sync::Arc;
use std::time::Duration;

use tidepool_model::protocol::host::{Fact, HostFacts, HostReport, JournalEntry, Receipt};
use tidepool_model::{HostId, Timestamp};

use super::observed::{News, Sequence};
use super::{Control, demand, recount};
use crate::reconcile::{recovery, upgrade};
use crate::state::{Record, State};
use crate::store::events::About;
use crate::store::hosts::{Host, Schedule};

/// A report that brings only a later time is stored at most this often, and a large fleet's less often still.
const METER_EVERY: Duration = Duration::from_millis(500);
const METER_EVERY_FOR_EACH_HOST: Duration = Duration::from_millis(4);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this host's state belongs to another fleet; give it a new state directory")]
    OtherFleet,
    #[error("another agent is already reporting as host {0}; each host needs an id of its own")]
    IdInUse(HostId),
    #[error("host {0} has been returned to its provider")]
    Returned(HostId),
}

/// The receipt may be sent once the changes have been stored.
pub fn take_report(control: &mut Control, id: &HostId, report: HostReport) -> Result<Receipt, Refusal> {
    if report.fleet_id != control.identity.id {
        return Err(Refusal::OtherFleet);
    }
    let before = control.state.hosts.get(id).cloned();
    let known = before.as_deref().filter(|host| host.journal_id == report.journal.journal_id);
    let (mut host, sequence) = match (known, &report.facts) {
        (Some(host), _) => (host.clone(), control.observed.sequence(id, &report)),
        (None, Some(facts)) => (join(control, id, facts, &report.journal.journal_id)?, Sequence::Next),
        (None, None) => return Ok(Receipt { acknowledged: 0, wants_whole: true, pace: control.observed.pace }),
    };
    if sequence == Sequence::Next {
        if let Some(facts) = report.facts.as_ref().filter(|facts| **facts != *host.facts) {
            host.facts = Arc::new(facts.clone());
        }
        recovery::hear_from(&mut control.state, &mut host);
        upgrade::hear_from(&mut control.state, &mut host, &report);
        if std::mem::take(&mut host.recounts) {
            recount::take_newer(control, &host, &report.instances);
        }
    }
    let journal = &report.journal;
    for entry in &journal.entries {
        if entry.seq > host.journal_seq {
            take_entry(&mut control.state, id, entry);
            (host.journal_seq, host.metered_until) = (entry.seq, entry.at);
        }
    }
    // Nothing that it has not just sent is acknowledged, so that a heartbeat need not wait for the store.
    let acknowledged = journal.entries.last().map_or(0, |last| last.seq.min(host.journal_seq));
    let every = METER_EVERY_FOR_EACH_HOST.mul_f64(control.state.hosts.count() as f64).max(METER_EVERY);
    // It goes back only with the entries that mark a step of the host's clock.
    let until =
        if sequence == Sequence::Late { host.metered_until } else { journal.complete_until.max(host.metered_until) };
    control.metered.insert(id.clone(), until);
    if before.as_deref() != Some(&host) || until.since(host.metered_until) >= every {
        control.state.put_host(Host { metered_until: until, ..host });
    }
    if sequence == Sequence::Next {
        observe(control, id, report);
    }
    Ok(Receipt { acknowledged, wants_whole: sequence != Sequence::Next, pace: control.observed.pace })
}

/// For a new host, and for one that has lost its state.
fn join(control: &mut Control, id: &HostId, facts: &HostFacts, journal_id: &str) -> Result<Host, Refusal> {
    let (journal_id, journal_seq, metered_until) = (journal_id.to_owned(), 0, Timestamp::default());
    if let Some(before) = control.state.hosts.get(id).cloned() {
        // Two agents under one id report in turn.
        if control.observed.is_reporting(id) {
            return Err(Refusal::IdInUse(id.clone()));
        }
        end_usage(control, &before);
        control.observed.forget_host(id);
        let message = format!("{id} joined again without its state. What it had not reported is not billed.");
        control.state.event(About::Host(id), "host_joined", &message);
        return Ok(Host { journal_id, journal_seq, metered_until, ..(*before).clone() });
    }
    if control.state.machines.get(id).is_some_and(|machine| machine.shown.phase.is_out()) {
        return Err(Refusal::Returned(id.clone()));
    }
    control.state.event(About::Host(id), "host_joined", &format!("{id} joined with {} ACU.", facts.size));
    let (id, facts, schedule) = (id.clone(), Arc::new(facts.clone()), Schedule::Open);
    Ok(Host {
        id,
        facts,
        schedule,
        journal_id,
        journal_seq,
        metered_until,
        fence: None,
        upgrade: None,
        recounts: false,
    })
}

/// Up to when its usage is known.
pub fn metered_until(control: &Control, host: &Host) -> Timestamp {
    control.metered.get(&host.id).copied().unwrap_or(host.metered_until)
}

pub fn end_usage(control: &mut Control, host: &Host) {
    let at = metered_until(control, host);
    control.state.record(Record::NoUsage { host: host.id.clone(), at });
}

fn observe(control: &mut Control, id: &HostId, report: HostReport) {
    control.bells.harvest |= report.harvest.is_some();
    match control.observed.host(id) {
        None => control.review_host(id.clone()),
        Some(seen) if seen.free_disk != report.free_disk => _ = control.planner.stale_hosts.insert(id.clone()),
        Some(_) => {}
    }
    for (instance, news) in control.observed.record_host(id, report) {
        let Some(member) = control.state.clusters.member(&instance).cloned() else { continue };
        let cluster = &member.cluster.id;
        demand::look_at(control, &member);
        control.planner.stale.insert(instance);
        if news >= News::Progress {
            control.agenda.add(cluster);
        }
        if news == News::Reach {
            control.reroute(cluster);
        }
    }
}

/// A host bills only for what it has been given, and tells a tenant only of that.
fn take_entry(state: &mut State, host: &HostId, JournalEntry { at, instance, fact, .. }: &JournalEntry) {
    let member = state.clusters.member(instance).cloned();
    match fact {
        Fact::Capacity(capacity) => {
            let member = member.filter(|member| member.placement_on(host).is_some());
            let next = member.map(|member| (state.next_number(), member.cluster.id.clone(), *capacity));
            state.record(Record::Capacity { instance: instance.clone(), host: host.clone(), at: *at, next });
        }
        Fact::Event { kind, message } => {
            let has_left = state.clusters.past_moves(instance).iter().any(|it| [&it.from, &it.to].contains(&host));
            match member.filter(|member| member.placement_on(host).is_some() || has_left) {
                Some(member) => state.event_at(*at, About::Instance(&member.cluster, instance, host), kind, message),
                None => state.event_at(*at, About::Host(host), kind, &format!("{instance}: {message}")),
            }
        }
    }
}
