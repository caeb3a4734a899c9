//! Asks the policy about the fleet's size, and stores what is to be done about it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidepool_forecast::{HOUR, History};
use tidepool_model::api::{self, MachinePhase, SizeAdvice};
use tidepool_model::settings::SizingMode;
use tidepool_model::{Acu, Bytes, HostId, Timestamp};
use tidepool_platform::secret;
use tidepool_policy::{Advice, Sizer, Supply};

use super::supplier::Stock;
use super::{enter, phases};
use crate::control::Control;
use crate::reconcile::planner;
use crate::state::{Record, State};
use crate::store::events::About;
use crate::store::hosts::{Host, Schedule};
use crate::store::machines::Machine;

#[derive(Default)]
pub(super) struct Adviser {
    pub sizer: Sizer,
    /// For its last round.
    pub took: Duration,
    /// The last difference between the hosts and those wanted that there was an event for, and when.
    announced: Option<(i64, Timestamp)>,
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}

/// The sizes of the volumes that no instance runs on, for each host that has the only copy of some.
fn retained(Control { state, observed, .. }: &Control) -> BTreeMap<HostId, Vec<Bytes>> {
    let sizes = |host: &Host| {
        let domain = &host.facts.storage_domain;
        let size = |id| observed.host(&host.id).and_then(|seen| *seen.volumes.as_ref()?.get(id)?).unwrap_or_default();
        let is_alone = || state.hosts.of_domain(domain).nth(1).is_none();
        let mut volumes = state.clusters.kept_in(domain).chain(state.clusters.purging_in(domain)).peekable();
        (volumes.peek().is_some() && is_alone()).then(|| (host.id.clone(), volumes.map(size).collect()))
    };
    state.hosts.iter().filter_map(|host| sizes(host)).collect()
}

impl Adviser {
    pub fn advise(&mut self, control: &mut Control, stock: Option<&Stock>, warnings: &mut Vec<String>) {
        let (now, settings) = (control.now(), control.settings.clone());
        let (limits, offer) = (&settings.fleet_size, stock.and_then(|stock| stock.offer.as_ref()));
        let commonest = || control.state.hosts.commonest().map(|host| host.facts.size);
        let Some(host_size) = offer.map(|offer| offer.size).or_else(commonest) else { return };
        let is_recent =
            |it: &&Machine| !it.shown.phase.has_ended() || now.since(it.shown.phase_since) < HOUR.max(*limits.boot);
        let machines: Vec<_> = control.state.machines.values().filter(is_recent).cloned().collect();
        let in_phase = |phase| machines.iter().filter(move |machine| machine.shown.phase == phase);
        let is_ours = |machine: &&Machine| stock.is_some_and(|stock| stock.listed(&machine.shown).is_some());
        let returnable = in_phase(MachinePhase::Serving).filter(|it| it.spared_until.is_none_or(|until| until <= now));
        let returnable: BTreeSet<_> = returnable.filter(is_ours).map(|it| &it.shown.host).collect();
        let emptying: Vec<_> = in_phase(MachinePhase::Emptying).map(|it| it.shown.host.clone()).collect();
        let launched = machines.iter().filter(|it| it.shown.phase != MachinePhase::Unavailable);
        let acts = limits.mode == SizingMode::Act;
        let (retained, unplaceable) =
            (retained(control), BTreeSet::from_iter(control.verdicts.pending.keys().cloned()));
        let supply = Supply {
            host_size,
            booting: count(machines.iter().filter(|it| it.shown.phase.is_coming())),
            returning: count(in_phase(MachinePhase::Returning)),
            emptying: &emptying,
            retained: &retained,
            // Advice alone is of use on any host.
            may_return: &|host| !acts || returnable.contains(host),
            is_unplaceable: &|instance| unplaceable.contains(instance),
            added: count(launched.filter(|it| now.since(it.shown.launched_at) < HOUR)),
            emptied: count(machines.iter().filter(|it| it.emptied_at.is_some_and(|at| now.since(at) < HOUR))),
        };
        let advice = self.sizer.advise(planner::fleet(control), &supply);
        let state = &mut control.state;
        state.record(Record::Peak { hour: History::hour_of(now), reserved: Acu::from_f64(advice.load) });

        if acts {
            empty_and_keep(state, &advice);
            let zones = offer.map_or(&[][..], |offer| &offer.zones);
            // A refusal passes, so it is remembered only for as long as a boot takes.
            let is_short = |it: &&Machine| {
                it.shown.phase == MachinePhase::Unavailable && now.since(it.shown.phase_since) < *limits.boot
            };
            let short: Vec<_> = machines.iter().filter(is_short).collect();
            warnings.extend(
                short.iter().map(|it| format!("{} is passed over for now. {}", it.shown.zone, it.shown.reason)),
            );
            let zones = zones.iter().filter(|zone| short.iter().all(|it| it.shown.zone != **zone));
            add(state, &advice, zones, &machines);
        } else {
            self.announce(state, &advice);
        }
        let Advice { hosts, wanted_hosts, add, empty, reason, choice, .. } = advice;
        control.verdicts.advice =
            Some(SizeAdvice { time: now, hosts, wanted_hosts, host_acu: host_size, add, empty, reason, choice });
    }

    /// When the advice changes. While it only wavers, once an hour.
    fn announce(&mut self, state: &mut State, advice: &Advice) {
        let (now, difference) = (state.now, i64::from(advice.wanted_hosts) - i64::from(advice.hosts));
        let is_news =
            |(before, at): (i64, Timestamp)| difference > before || (difference != before && now.since(at) >= HOUR);
        if difference != 0 && self.announced.is_none_or(is_news) {
            state.event(About::Fleet, "fleet_size_advised", &advice.reason);
            self.announced = Some((difference, now));
        } else if difference == 0 {
            self.announced.take_if(|(_, at)| now.since(*at) >= HOUR);
        }
    }
}

fn empty_and_keep(state: &mut State, advice: &Advice) {
    for id in &advice.keep {
        if let Some(machine) = state.machines.get(id).cloned() {
            phases::reopen(state, id);
            enter(state, machine, MachinePhase::Serving, advice.reason.clone());
        }
    }
    let emptied =
        advice.empty.as_ref().and_then(|id| state.machines.get(id).cloned().zip(state.hosts.get(id).cloned()));
    if let Some((machine, host)) = emptied {
        state.put_host(Host { schedule: Schedule::Draining, ..Host::clone(&host) });
        enter(state, Machine { emptied_at: Some(state.now), ..machine }, MachinePhase::Emptying, advice.reason.clone());
    }
}

/// Each goes to the zone that has the fewest.
fn add<'a>(state: &mut State, advice: &Advice, zones: impl Iterator<Item = &'a String>, machines: &[Machine]) {
    let in_zone =
        |zone: &String| machines.iter().filter(|it| it.shown.zone == *zone && !it.shown.phase.is_out()).count();
    let mut counts: BTreeMap<_, _> = zones.map(|zone| (zone, in_zone(zone))).collect();
    for _ in 0..advice.add {
        let Some((zone, count)) = counts.iter_mut().min_by_key(|(_, count)| **count) else { break };
        *count += 1;
        let Ok(host) = format!("auto-{}", secret::random_text(10)).parse() else { break };
        let (phase, zone, reason, now) = (MachinePhase::Launching, (*zone).clone(), String::new(), state.now);
        let shown = api::Machine { host, provider_id: None, zone, phase, reason, launched_at: now, phase_since: now };
        enter(state, Machine { shown, emptied_at: None, spared_until: None }, phase, advice.reason.clone());
    }
}
