//! Records an event when a host's condition changes, and not again while it lasts.

use std::collections::{BTreeMap, BTreeSet};

use tidepool_model::HostId;
use tidepool_policy::Round;

use super::recovery;
use crate::control::Control;
use crate::store::events::About;

/// Only the hosts that are so.
#[derive(Default)]
pub(super) struct Notices {
    /// Each with whether it is lost.
    silent: BTreeMap<HostId, bool>,
    hot: BTreeSet<HostId>,
}

pub(super) fn of_silence(control: &mut Control) {
    let silent = control.state.hosts.iter().filter(|host| control.observed.is_silent(&host.id));
    let silent: BTreeMap<_, _> = silent.map(|host| (host.id.clone(), recovery::is_lost(control, &host.id))).collect();
    let before = std::mem::replace(&mut control.agenda.notices.silent, silent.clone());
    for id in before.keys().filter(|id| !silent.contains_key(*id)) {
        if control.state.hosts.get(id).is_some() {
            control.state.event(About::Host(id), "host_back", &format!("{id} reports again."));
        }
    }
    for (id, is_lost) in silent.into_iter().filter(|(id, is_lost)| before.get(id) != Some(is_lost)) {
        let (kind, message) = match is_lost {
            false => ("host_suspect", format!("{id} is silent. Its instances may still run.")),
            true => ("host_lost", format!("{id} is lost. Its instances start elsewhere only once it is fenced.")),
        };
        if !control.state.hosts.is_fenced(&id) {
            control.state.event(About::Host(&id), kind, &message);
        }
        control.review_host(id);
    }
}

pub(super) fn of_heat(Control { state, planner, agenda, verdicts, settings, .. }: &mut Control, round: &Round) {
    let heat = |id| planner.heat(id).map_or(0.0, |heat| heat.share);
    let hot = state.hosts.iter().map(|host| &host.id).filter(|id| heat(id) > settings.fleet.hot_threshold);
    let hot: BTreeSet<_> = hot.cloned().collect();
    for id in hot.symmetric_difference(&agenda.notices.hot) {
        let (kind, words) = if hot.contains(id) { ("host_hot", "hot") } else { ("host_cool", "cool again") };
        if let Some(heat) = planner.heat(id) {
            state.event(About::Host(id), kind, &format!("{id} is {words}, at {:.0}%.", heat.share * 100.0));
        }
    }
    agenda.notices.hot = hot;
    for (id, stuck) in round.stuck.iter().filter(|(id, _)| !verdicts.stuck.contains_key(*id)) {
        state.event(About::Host(id), "host_stuck", &stuck.reason);
    }
}
