//! Brings each machine forward by what the store, its host and its provider show.

use std::collections::BTreeSet;

use tidepool_model::api::MachinePhase::{self, Booting, Emptying, Launching, Returned, Returning, Serving};
use tidepool_model::api::{FencedBy, Phase};
use tidepool_model::settings::SizingMode;
use tidepool_model::{HostId, Timestamp};

use super::supplier::Stock;
use super::{enter, holdings, present};
use crate::control::Control;
use crate::reconcile::recovery;
use crate::state::State;
use crate::store::hosts::{Host, Schedule};
use crate::store::machines::Machine;
use crate::store::migrations::Migration;

struct Step<'a> {
    control: &'a Control,
    stock: Option<&'a Stock>,
    surveyors: &'a mut BTreeSet<HostId>,
    warnings: &'a mut Vec<String>,
}

pub(super) fn advance(control: &mut Control, stock: Option<&Stock>, warnings: &mut Vec<String>) {
    let mut surveyors = BTreeSet::new();
    for mut machine in present(&control.state) {
        let host = control.state.hosts.get(&machine.shown.host).cloned();
        let is_terminated = stock.and_then(|stock| stock.listed(&machine.shown)).is_some_and(|it| it.is_terminated);
        if let Some(host) = &host
            && is_terminated
            && host.fenced_by().is_none()
            && control.observed.host(&host.id).is_none()
        {
            recovery::fence(&mut control.state, host, FencedBy::Provider);
        }
        let mut step = Step { control, stock, surveyors: &mut surveyors, warnings };
        let Some((phase, reason)) = step.next(&mut machine, host.as_deref()) else { continue };
        match (&host, machine.shown.phase, phase) {
            (Some(host), _, Returning) => recovery::forget(control, host),
            (Some(host), Emptying, Serving) => reopen(&mut control.state, &host.id),
            _ => {}
        }
        enter(&mut control.state, machine, phase, reason);
    }
    control.revise(|verdicts| &mut verdicts.surveyors, surveyors);
}

/// An operator's cordon stands.
pub(super) fn reopen(state: &mut State, id: &HostId) {
    if let Some(host) = state.hosts.get(id).filter(|host| host.schedule == Schedule::Draining) {
        state.put_host(Host { schedule: Schedule::Open, ..Host::clone(host) });
    }
}

impl Step<'_> {
    fn next(&mut self, machine: &mut Machine, host: Option<&Host>) -> Option<(MachinePhase, String)> {
        let (control, limits) = (self.control, &self.control.settings.fleet_size);
        let listed = self.stock.and_then(|stock| stock.listed(&machine.shown));
        let has_ended = listed.is_some_and(|listed| listed.has_ended);
        let is_gone = self.stock.is_some_and(|stock| stock.is_gone(&machine.shown));
        let shown = &mut machine.shown;
        match (shown.phase, host) {
            (Launching, _) if let Some(listed) = listed => {
                shown.provider_id = Some(listed.id.clone());
                Some((Booting, format!("The provider has it as {}.", listed.id)))
            }
            (Launching | Booting, Some(_)) => Some((Serving, "It has joined the fleet.".into())),
            (Booting, None) if has_ended => Some((Returned, "The provider ended it before it had joined.".into())),
            (Launching | Booting, None) if control.waited_since(shown.phase_since) >= *limits.join_deadline => {
                Some((Returning, format!("It did not join within {}.", limits.join_deadline)))
            }
            (Serving | Emptying, Some(host)) if is_gone && control.observed.host(&host.id).is_none() => {
                let Some(held) = holdings::by_intent(&control.state, host) else {
                    return Some((Returning, "It is silent and gone from the provider, and held nothing.".into()));
                };
                self.warnings.push(format!("{} is silent and gone from the provider, and {held}", host.id));
                None
            }
            (Emptying, Some(host)) => {
                let is_late = control.waited_since(shown.phase_since) >= *limits.empty_deadline;
                let given_up = match self.what_it_holds(host) {
                    _ if host.schedule != Schedule::Draining => "An operator ended its drain.".into(),
                    _ if limits.mode != SizingMode::Act => "fleet_size.mode is no longer act.".into(),
                    None => return Some((Returning, "It holds no instance, and no only copy of a volume.".into())),
                    Some(_) if let Some(cause) = self.obstacle(host, shown.phase_since) => cause,
                    Some(held) if is_late => format!("After {}, {held}.", limits.empty_deadline),
                    Some(held) => {
                        self.warnings.push(format!("{} is not yet returned: {held}", host.id));
                        return None;
                    }
                };
                machine.spared_until = Some(control.now() + *limits.empty_deadline);
                Some((Serving, given_up))
            }
            _ => None,
        }
    }

    /// What makes it better to keep the host than to go on.
    fn obstacle(&self, host: &Host, since: Timestamp) -> Option<String> {
        let state = &self.control.state;
        let is_failed_copy = |it: &&Migration| {
            it.from == host.id && it.way.is_copy() && it.phase == Phase::Cancelled && it.phase_since >= since
        };
        if let Some(failed) = state.clusters.all_past_moves().find(is_failed_copy) {
            return Some(format!(
                "A copy failed, and each stops a database: {}.",
                failed.error.as_deref().unwrap_or("?")
            ));
        }
        let mut kept = state.clusters.kept_in(&host.facts.storage_domain).filter_map(|id| state.clusters.member(id));
        kept.any(|it| it.is_live() && state.stranding(it).is_some())
            .then(|| "A cluster whose volume is on it has been restored.".into())
    }

    fn what_it_holds(&mut self, host: &Host) -> Option<String> {
        holdings::by_intent(&self.control.state, host).or_else(|| {
            let witness = holdings::witness(self.control, host);
            self.surveyors.extend(witness.into_iter().chain([host]).map(|host| host.id.clone()));
            holdings::by_report(self.control, host)
        })
    }
}
