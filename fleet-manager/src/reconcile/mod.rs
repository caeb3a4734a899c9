//! Brings the fleet's intents forward as hosts answer them, and runs the fleet policy.
//!
//! Each step works only from the intents and the latest reports. So a step is safe to repeat, and recovery from a crash
//! is the ordinary path.

mod cluster;
mod deletion;
pub mod failures;
pub mod membership;
pub mod migration;
mod notices;
mod phases;
mod placement;
pub mod planner;
pub mod promotion;
pub mod recovery;
pub mod snapshot;
pub mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::protocol::host::{Intent, Standing};
use tidepool_model::{ClusterId, InstanceId};
use tidepool_policy::MOVES_REMEMBERED;

use self::cluster::Watches;
use self::notices::Notices;
use crate::control::{Control, demand, orders};
use crate::state::{Change, Member, Record};
use crate::store::instances::Instance;

/// Clusters in one piece of work. Nothing else is served meanwhile.
const AT_A_TIME: usize = 64;
/// Instances that each round looks at unasked. That finds whatever has become due with time alone.
const SWEPT: usize = 1000;
const TIDY_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Agenda {
    due: BTreeSet<ClusterId>,
    /// Each round looks at these again.
    unsettled: BTreeSet<ClusterId>,
    /// A host has changed, and may take those that none would.
    pub retries_pending: bool,
    /// The seq of the last instance that was swept.
    swept: i64,
    next_round: Duration,
    next_tidying: Duration,
    /// Why each host was asked that has yet to reserve, for the event when it has.
    reasons: BTreeMap<InstanceId, String>,
    watches: Watches,
    notices: Notices,
}

impl Agenda {
    pub fn add(&mut self, cluster: &ClusterId) {
        self.due.insert(cluster.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && !self.retries_pending
    }
}

/// Does a little of what is due. Gives the time until there is more, unless something changes meanwhile.
pub fn work(control: &mut Control) -> Duration {
    control.settle();
    if planner::catch_up_a_little(control) {
        return Duration::ZERO;
    }
    if !control.is_warm() {
        return Duration::from_millis(20);
    }
    if control.observed.clock >= control.agenda.next_round {
        control.agenda.next_round = control.observed.clock + *control.settings.fleet.interval;
        round(control);
        return Duration::ZERO;
    }
    if control.state.hosts.are_recounting() {
        return control.agenda.next_round - control.observed.clock;
    }
    if std::mem::take(&mut control.agenda.retries_pending) {
        let pending = control.verdicts.pending.keys().filter_map(|id| control.state.clusters.member(id));
        pending.for_each(|member| control.agenda.add(&member.cluster.id));
    }
    let due: Vec<_> = std::iter::from_fn(|| control.agenda.due.pop_first()).take(AT_A_TIME).collect();
    due.iter().for_each(|cluster| attend_to(control, cluster));
    control.settle();
    if control.agenda.is_empty() { control.agenda.next_round - control.observed.clock } else { Duration::ZERO }
}

/// One of the fleet loop.
fn round(control: &mut Control) {
    metrics::counter!("tidepool_fleet_rounds_total").increment(1);
    notices::of_silence(control);
    recovery::round(control);
    if control.state.hosts.are_recounting() {
        return;
    }
    upgrade::round(control);
    for (instance, sample) in control.sampler.take_due(control.state.now, *control.settings.fleet.interval) {
        let seq = control.state.next_number();
        control.state.record(Record::Demand { seq, instance, sample });
    }
    if control.observed.clock >= control.agenda.next_tidying {
        control.agenda.next_tidying = control.observed.clock + TIDY_EVERY;
        tidy(control);
    }
    let round = planner::fleet(control).round();
    notices::of_heat(control, &round);
    round.moves.iter().for_each(|planned| _ = migration::begin(&mut control.state, planned));
    control.verdicts.stuck = round.stuck;
    control.revise(|verdicts| &mut verdicts.ration, round.ration);

    let Control { state, observed, agenda, bells, planner, failures, .. } = control;
    planner.stale_hosts.extend(failures.expire_hosts(state.now));
    for domain in state.clusters.purging_domains() {
        bells.hosts.extend(orders::purgers(state, observed, domain).cloned());
    }
    agenda.due.append(&mut agenda.unsettled);
    let swept: Vec<_> = state.clusters.members_after(agenda.swept).take(SWEPT).cloned().collect();
    agenda.swept = swept.last().filter(|_| swept.len() == SWEPT).map_or(0, |last| last.instance.seq);
    swept.iter().for_each(|member| agenda.add(&member.cluster.id));
    // No report comes when an instance has merely been unused for longer.
    swept.iter().for_each(|member| demand::look_at(control, member));
}

/// Forgets what is kept in memory for a while only.
fn tidy(Control { state, failures, settings, agenda, .. }: &mut Control) {
    let now = state.now;
    agenda.reasons.retain(|id, _| state.clusters.member(id).is_some_and(|it| it.is_live() && it.home().is_none()));
    state.clusters.forget_moves_before(now - MOVES_REMEMBERED);
    failures.forget_old(now);
    state
        .machines
        .retain(|_, it| !it.shown.phase.has_ended() || now.since(it.shown.phase_since) < *settings.retention.events);
    let expired =
        state.access.tokens.values().filter(|it| it.joined.is_none() && it.expires_at.is_some_and(|end| end <= now));
    for id in expired.map(|token| token.id.clone()).collect::<Vec<_>>() {
        state.put(Change::NoToken(id));
    }
}

fn members(control: &Control, cluster: &ClusterId) -> Vec<Arc<Member>> {
    control.state.clusters.members_of(cluster).cloned().collect()
}

/// Whatever changes the cluster puts it on the agenda again, so each stage may rely on those before it having nothing to do.
fn attend_to(control: &mut Control, id: &ClusterId) {
    let (mark, members) = (control.state.mark(), members(control, id));
    // What the policy is told of each also changes with time.
    control.planner.stale.extend(members.iter().map(|member| member.instance.id.clone()));
    members.iter().for_each(|member| advance(control, member));
    if control.state.mark() == mark {
        cluster::advance(control, id, &members);
    }
    if control.state.mark() == mark {
        members.iter().for_each(|member| placement::find_host(control, member));
    }
    if !members.iter().all(|member| is_settled(control, member)) {
        control.agenda.unsettled.insert(id.clone());
    }
}

/// Whether only a change or a report can give it more to do soon.
fn is_settled(control: &Control, member: &Member) -> bool {
    match member.placements.as_slice() {
        _ if member.migration.is_some() || member.promotion.is_some() => false,
        [] => !member.is_live() && member.is_kept(),
        [home] if member.is_live() && member.cluster.readers == 0 && home.intent == Intent::Run => {
            let standing = control.observed.answer(home).map(|answer| answer.standing);
            !matches!(standing, Some(Standing::Refused | Standing::Restarting))
                && !control.state.hosts.is_fenced(&home.host)
        }
        _ => false,
    }
}

/// Takes one instance a step towards what its cluster should be.
fn advance(control: &mut Control, member: &Member) {
    let mut reports = member.placements.iter().filter_map(|placement| control.observed.last_report(placement));
    if !member.instance.has_data && reports.any(|report| report.has_data) {
        return control.state.put_instance(Instance { has_data: true, ..member.instance.clone() });
    }
    let intent = if member.must_stop() { Intent::Stop } else { Intent::Run };
    match (&member.migration, member.home()) {
        (Some(moving), _) => migration::advance(control, member, moving),
        (None, _) if !member.is_live() => deletion::advance(control, member),
        (None, None) => placement::advance(control, member),
        // It is being fenced, or no longer is, or was restored before it had stopped.
        (None, Some(home)) if home.intent != intent => control.state.intend(&home.instance, &home.host, intent),
        (None, Some(home)) => migration::release_old_copy(control, member, home),
    }
}
