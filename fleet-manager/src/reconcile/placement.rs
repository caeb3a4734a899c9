//! Gives an instance a host. The host has the last word, so it owns the volume only once it has reserved.

use std::sync::Arc;
use std::time::Duration;

use tidepool_model::api::Stuck;
use tidepool_model::protocol::host::{Intent, Standing};

use super::{migration, planner, recovery};
use crate::control::Control;
use crate::state::{Member, State};
use crate::store::events::About;
use crate::store::instances::Instance;
use crate::store::placements::Placement;

/// A refusal stands this long, so that an instance with only one possible host does not spin.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);
/// An engine that is down counts as another failure after this long.
const DOWN_COUNTS_AGAIN: Duration = Duration::from_secs(10);
const STRANDED: &str = "its volume is on a host that is draining, and must first be copied to another";

/// For one that has none, or cannot start on the one that it has.
pub(super) fn find_host(control: &mut Control, member: &Member) {
    if member.is_live() && member.placements.is_empty() && control.state.clusters.is_founded(member) {
        return place(control, member);
    }
    control.verdicts.pending.remove(&member.instance.id);
    let is_free = member.is_live() && member.migration.is_none() && member.promotion.is_none();
    let (Some(home), [_]) = (member.home().filter(|_| is_free), member.placements.as_slice()) else { return };
    match control.state.hosts.get(&home.host).filter(|host| host.fenced_by().is_some()).cloned() {
        Some(fenced) => recovery::recover(control, member, &fenced),
        None => start_elsewhere(control, home),
    }
}

fn place(control: &mut Control, member: &Member) {
    let Member { cluster, instance, .. } = member;
    let chosen = match control.state.stranding(member) {
        Some(_) => Err(Stuck { reason: STRANDED.into(), decision: Box::default() }),
        None => planner::fleet(control).place(&instance.id),
    };
    let Control { state, verdicts, agenda, bells, .. } = control;
    match chosen {
        Ok(chosen) => {
            verdicts.pending.remove(&instance.id);
            agenda.reasons.insert(instance.id.clone(), chosen.reason.clone());
            state.reserve(&instance.id, &chosen.host, chosen.reserve);
            state.set_host_reason(&instance.id, chosen.reason, Arc::new(chosen.decision));
        }
        Err(stuck) => {
            let message = format!("The {} is pending: {}.", member.role(), stuck.reason);
            if verdicts.pending.insert(instance.id.clone(), stuck).is_none() {
                state.event(About::Cluster(cluster, None), "instance_pending", &message);
                bells.sizing = true;
            }
        }
    }
}

/// A client is usually waiting for these, so they do not wait for the next round.
fn start_elsewhere(control: &mut Control, home @ Placement { instance, host, .. }: &Placement) {
    let now = control.now();
    let must_leave = match control.observed.answer(home).map(|answer| answer.standing) {
        Some(Standing::Refused) => true,
        Some(Standing::Restarting) => {
            if control.failures.last(instance, host).is_none_or(|last| now.since(last) >= DOWN_COUNTS_AGAIN) {
                control.failures.note(instance, host, now);
                control.planner.stale.insert(instance.clone());
            }
            control.failures.shunned(instance, now).contains(host)
        }
        _ => false,
    };
    if must_leave && let Some(planned) = planner::fleet(control).start_elsewhere(instance) {
        migration::begin(&mut control.state, &planned);
    }
}

pub(super) fn advance(control: &mut Control, member: &Member) {
    let Some(asked @ Placement { instance, host, .. }) = member.placements.first() else { return };
    let patience = match control.observed.answer(asked).map(|answer| answer.standing) {
        _ if control.state.hosts.is_fenced(host) => Duration::ZERO,
        Some(Standing::Reserved) => {
            take_ownership(&mut control.state, member, asked, Intent::Run);
            let reason = control.agenda.reasons.remove(instance).unwrap_or_else(|| format!("It was placed on {host}."));
            return control.state.event(About::Cluster(&member.cluster, Some(host)), "instance_placed", &reason);
        }
        Some(Standing::Refused) => REFUSAL_STANDS,
        _ => *control.settings.moves.reserve_deadline,
    };
    if control.waited_since(asked.since) >= patience {
        control.state.remove_placement(instance, host);
        control.failures.note_on_arrival(instance, host, control.state.now);
        control.planner.stale_hosts.insert(host.clone());
    }
}

/// Begins a new epoch, in which only this placement's host may open the volume.
pub(super) fn take_ownership(state: &mut State, member: &Member, owner: &Placement, intent: Intent) {
    let storage_domain = state.hosts.get(&owner.host).map(|host| host.facts.storage_domain.clone());
    let (host, epoch) = (Some(owner.host.clone()), member.instance.epoch + 1);
    state.put_instance(Instance { host, storage_domain, epoch, ..member.instance.clone() });
    state.intend(&owner.instance, &owner.host, intent);
}
