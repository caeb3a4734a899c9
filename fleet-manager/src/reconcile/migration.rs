//! Moves an instance: enters each phase that `phases` decides on, with the orders that it implies.

use std::sync::Arc;

use tidepool_model::Acu;
use tidepool_model::api::Phase;
use tidepool_model::protocol::host::{Intent, Standing};
use tidepool_policy::{Move, Way};

use super::phases::{End, Situation, next_phase};
use super::placement::take_ownership;
use super::recovery;
use crate::control::Control;
use crate::state::{Change, Member, State};
use crate::store::events::About;
use crate::store::instances::Instance;
use crate::store::migrations::Migration;
use crate::store::placements::Placement;

/// Enters a planned move, which reserves its destination before anything else.
pub fn begin(state: &mut State, Move { instance: id, from, to }: &Move) -> Option<Arc<Migration>> {
    let member = state.clusters.member(id)?.clone();
    let mut epoch = member.instance.epoch;
    // A volume that is on no host is first given to the one that will send it.
    if member.instance.host.is_none() {
        epoch += 1;
        state.put_instance(Instance { host: Some(from.clone()), epoch, ..member.instance.clone() });
        state.reserve(id, from, Acu::ZERO);
        state.intend(id, from, Intent::Stop);
    }
    state.reserve(id, &to.host, to.reserve);
    let how = match to.way {
        Way::Restart => "",
        Way::Copy { .. } => " its volume, with the engine stopped,",
        Way::Live { mirror: false, .. } => " live",
        Way::Live { mirror: true, .. } => " live, with its volume,",
    };
    let message = format!("Moving{how} from {from} to {}. {}", to.host, to.reason);
    state.event(About::Instance(&member.cluster, &member.instance.id, from), "migration_started", &message);
    let migration = Arc::new(Migration {
        seq: state.next_number(),
        instance: id.clone(),
        from: from.clone(),
        to: to.host.clone(),
        way: to.way,
        epoch: epoch + 1,
        phase: Phase::Reserving,
        reason: to.reason.clone(),
        decision: Some(Arc::new(to.decision.clone())),
        started_at: state.now,
        phase_since: state.now,
        error: None,
    });
    state.put(Change::Migration(migration.clone()));
    Some(migration)
}

pub(super) fn advance(control: &mut Control, member: &Member, moving: &Migration) {
    let Migration { instance, from, to, .. } = moving;
    let Some(there) = member.placement_on(to) else { return };
    let end = |host| match member.placement_on(host).and_then(|placement| control.observed.answer(placement)) {
        _ if control.state.hosts.is_fenced(host) => End::Fenced,
        Some(answer) => End::At(answer.standing, answer.problem.clone()),
        None if control.observed.is_silent(host) => End::Silent,
        None => End::Unanswered,
    };
    // A deleted cluster's volume is copied all the same, and its engine is never started.
    let is_retained = !member.is_live() && moving.way.is_copy();
    let afterwards = if is_retained { Intent::Stop } else { Intent::Run };
    let situation = Situation {
        phase: moving.phase,
        has_passage: moving.way != Way::Restart,
        takes_volume: moving.way.takes_volume(),
        waited: control.waited_since(moving.phase_since),
        source: end(from),
        destination: end(to),
        deleted: !member.is_live() && !is_retained,
        arrives_stopped: there.intent == Intent::Stop,
        must_stay_paused: there.start == Acu::ZERO
            && control.state.hosts.get(from).is_some_and(|host| host.facts.hypervisor.is_some()),
    };
    let state = &mut control.state;
    // Its volume may have no record yet, and without one a source answers no order until the move has ended.
    let is_premature = moving.phase == Phase::Reserving && moving.way.is_live() && !member.instance.has_data;
    let premature = is_premature.then(|| (Phase::Cancelled, Some("the instance has yet to start".to_owned())));
    let Some((phase, error)) = premature.or_else(|| next_phase(&situation, &control.settings.moves)) else {
        if situation.is_abandoned() {
            state.intend(instance, to, Intent::Stop);
        }
        return;
    };
    // It is called off in one phase, and known to be in the next.
    let error = error.or(moving.error.clone().filter(|_| phase == Phase::Cancelled));
    match phase {
        Phase::Reserving => {}
        Phase::Copying => state.intend(instance, from, Intent::Send),
        Phase::Cancelling => state.intend(instance, from, afterwards),
        Phase::Stopping => state.intend(instance, from, Intent::Stop),
        Phase::Starting => {
            state.intend(instance, from, Intent::Stop);
            take_ownership(state, member, there, afterwards);
            let reason = format!("It moved here from {from}. {}", moving.reason);
            state.set_host_reason(instance, reason, moving.decision.clone().unwrap_or_default());
        }
        Phase::Failed if moving.way.takes_volume() => {}
        Phase::Completed | Phase::Failed => state.remove_placement(instance, from),
        // Either end may have had it last, so neither goes on with what it has in memory.
        Phase::Cancelled if situation.is_abandoned() => recovery::release(control, member, moving.epoch),
        Phase::Cancelled => {
            state.remove_placement(instance, to);
            if member.is_live() {
                state.intend(instance, from, Intent::Run);
            }
        }
    }
    let state = &mut control.state;
    if phase.has_ended() {
        let message = match &error {
            None => format!("Moved from {from} to {to}."),
            Some(why) => format!("The move from {from} to {to} ended as {phase}: {why}."),
        };
        state.event(About::Instance(&member.cluster, instance, to), &format!("migration_{phase}"), &message);
        metrics::counter!("tidepool_migrations_total", "outcome" => phase.as_str()).increment(1);
    }
    if matches!(phase, Phase::Cancelled | Phase::Failed) {
        control.failures.note_on_arrival(instance, to, state.now);
        control.planner.stale_hosts.insert(to.clone());
    }
    state.put(Change::Migration(Arc::new(Migration { phase, error, phase_since: state.now, ..moving.clone() })));
}

/// After a failed move between storage domains, the source keeps its copy until the destination has run the instance.
pub(super) fn release_old_copy(control: &mut Control, member: &Member, home: &Placement) {
    let has_run =
        control.observed.answer(home).is_some_and(|it| matches!(it.standing, Standing::Running | Standing::Paused));
    if let Some(old) = member.placements.iter().find(|it| has_run && it.host != home.host) {
        control.state.remove_placement(&old.instance, &old.host);
    }
}
