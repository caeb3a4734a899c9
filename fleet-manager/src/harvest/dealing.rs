//! Tells the allocation what hosts lend and who wants it, and carries out what it decides.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_harvest::allocation::{self, Account, Bidder, Demand, Holder, Holding, Lender, Outcome, Queued, Tenant};
use tidepool_model::HostId;
use tidepool_model::harvest::PerBand;

use super::{Offer, allowance, bar, quota, tasks};
use crate::control::Control;
use crate::ids;
use crate::state::{JobEntry, State, TaskKey};
use crate::store::hosts::{Host, Schedule};
use crate::store::jobs::{Framework, Stage};

/// So that the others get their turn at what a framework has let expire.
const SHUNNED_AFTER_EXPIRY: Duration = Duration::from_secs(5);

/// Says whether there is more to deal.
pub(super) fn deal(control: &mut Control) -> bool {
    control.market.end_shunning_due(control.observed.clock);
    withdraw_offers(control);
    let (demand, mut reasons) = demand(control);
    let is_wanted = !demand.queued.is_empty() || !demand.bidders.is_empty();
    let outcome = is_wanted.then(|| allocation::allocate(lenders(control), demand));
    let Outcome { placed, offered, preempted, reasons: unplaced, is_cut_short } = outcome.unwrap_or_default();
    reasons.extend(unplaced);

    let Control { state, market, observed, settings, .. } = control;
    market.reasons = reasons;
    for (job, host) in placed {
        let next = state.jobs.get(job).and_then(|entry| due(state, entry).next());
        next.inspect(|key| tasks::place(state, *key, &host));
    }
    let mut runs = BTreeMap::new();
    if !preempted.is_empty() {
        let all = state.jobs.iter().flat_map(JobEntry::each_task);
        runs.extend(all.filter_map(|(key, task)| Some((task.place()?.0, key))));
    }
    for holder in preempted {
        match holder {
            Holder::Run(run) => tasks::stop(state, runs[&run], "a higher priority needs its room"),
            Holder::Offer(number) => market.rescind(number, "a higher priority needs it"),
            Holder::NewTask | Holder::NewOffer => {}
        }
    }
    for ((framework, host), size) in offered {
        let (id, life) = (ids::new("of", state.now, &mut state.random), *settings.harvest.offer_life);
        let offer = Offer { id, framework, host, size, expires_at: state.now + life, expires: observed.clock + life };
        market.offers.insert(state.next_number(), offer);
    }
    is_cut_short
}

fn wants_offers(control: &Control, framework: &Framework) -> bool {
    let may_have = || bar(control, framework.tenant, framework.rank.band).is_none();
    framework.wants_offers && control.market.is_subscribed(framework.seq) && may_have()
}

fn withdraw_offers(control: &mut Control) {
    let (now, offers, mut void) = (control.observed.clock, offers_by_host(control), Vec::new());
    for (number, offer) in &control.market.offers {
        let framework = control.state.jobs.frameworks.get(&offer.framework).filter(|it| wants_offers(control, it));
        let host = control.state.hosts.get(&offer.host).map(|host| lender(control, host, &offers[&offer.host]));
        let reason = match (framework, host.filter(|host| host.closed.is_none())) {
            _ if now >= offer.expires => "it has expired",
            (None, _) => "the framework takes no offers now",
            (_, None) => "its host takes no more work",
            (Some(framework), Some(host)) if host.is_overdrawn(framework.rank.band) => "its host lends less now",
            _ => continue,
        };
        void.push((*number, offer.clone(), reason));
    }
    for (number, offer, reason) in void {
        control.market.rescind(number, reason);
        if now >= offer.expires {
            control.market.shun(offer.framework, offer.host, now + SHUNNED_AFTER_EXPIRY);
        }
    }
}

/// Its queued tasks that are not waiting out a failure.
fn due<'a>(state: &'a State, entry: &'a JobEntry) -> impl Iterator<Item = TaskKey> {
    let queued = entry.each_task().filter(|(_, task)| task.stage == Stage::Queued && !entry.job.is_deleted);
    queued.filter(|(_, task)| tasks::backs_off_until(task, state.now).is_none()).map(|(key, _)| key)
}

/// With the reasons of the jobs that may not ask.
fn demand(control: &Control) -> (Demand<'_>, BTreeMap<i64, String>) {
    let (Control { state, market, .. }, mut demand, mut reasons) = (control, Demand::default(), BTreeMap::new());
    for entry in state.jobs.iter() {
        let (job, tasks) = (&*entry.job, due(state, entry).count());
        if tasks == 0 {
            continue;
        }
        if let Some(bar) = bar(control, job.tenant, job.rank.band) {
            reasons.insert(job.seq, format!("It cannot run: {bar}."));
            continue;
        }
        let mut shunned = market.shunned_by(job.seq);
        let hosts = entry.tasks.iter().filter_map(|task| Some(task.place()?.1.clone()));
        shunned.extend(hosts.filter(|_| job.constraints.distinct_hosts));
        let (tenant, rank, size, constraints) = (job.tenant, job.rank, job.work.size, &job.constraints);
        demand.queued.push(Queued { job: job.seq, tenant, rank, size, tasks, constraints, shunned });
    }
    for framework in state.jobs.frameworks.values().filter(|it| wants_offers(control, it)) {
        let &Framework { seq, tenant, rank, weight, least, ref hosts, .. } = &**framework;
        let (declined, open_offers) = (market.shunned_by(seq), market.offers_to(seq).count());
        demand.bidders.push(Bidder { framework: seq, tenant, rank, weight, least, hosts, declined, open_offers });
    }
    let terms = |tenant| {
        let allowance = allowance(state, tenant)?;
        let quota = PerBand::from_fn(|band| quota(allowance)[band].unwrap_or_default());
        Some((tenant, Tenant { weight: allowance.weight, quota }))
    };
    let asking = demand.queued.iter().map(|it| it.tenant).chain(demand.bidders.iter().map(|it| it.tenant));
    demand.tenants = asking.filter_map(terms).collect();
    (demand, reasons)
}

fn offers_by_host(control: &Control) -> BTreeMap<&HostId, Vec<(i64, &Offer)>> {
    let mut offers = BTreeMap::<_, Vec<_>>::new();
    control.market.offers.iter().for_each(|(number, it)| offers.entry(&it.host).or_default().push((*number, it)));
    offers
}

fn lenders(control: &Control) -> Vec<Lender> {
    let offers = offers_by_host(control);
    control
        .state
        .hosts
        .iter()
        .map(|host| lender(control, host, offers.get(&host.id).map_or(&[], Vec::as_slice)))
        .collect()
}

fn lender(Control { state, observed, .. }: &Control, host: &Host, offers: &[(i64, &Offer)]) -> Lender {
    let report = observed.harvest(&host.id);
    let closed = match report {
        _ if observed.host(&host.id).is_none() => Some("are silent"),
        _ if host.schedule != Schedule::Open => Some("are cordoned or draining"),
        Some(report) if !report.room.is_empty() => None,
        Some(report) if report.problem.is_none() => Some("have a database under pressure"),
        _ => Some("lend nothing, and say why in their warnings"),
    };
    let (lendable, nodes) =
        report.filter(|_| closed.is_none()).map(|it| (it.lendable, it.room.clone())).unwrap_or_default();
    let mut lender = Lender::new(host.id.clone(), host.facts.failure_domain.clone(), lendable, nodes);
    lender.closed = closed;
    for (run, _, job, task) in state.jobs.on_host(&host.id) {
        let account = Account { tenant: job.tenant, framework: job.framework.as_ref().map(|(seq, _)| *seq) };
        let node = report.and_then(|report| report.run(run)?.node);
        let is_leaving = matches!(task.stage, Stage::Placed { stop: Some(_), .. });
        lender.hold(Holding {
            holder: Holder::Run(run),
            account,
            rank: job.rank,
            size: job.work.size,
            node,
            is_leaving,
        });
    }
    for &(number, offer) in offers {
        let Some(framework) = state.jobs.frameworks.get(&offer.framework) else { continue };
        let (holder, account) =
            (Holder::Offer(number), Account { tenant: framework.tenant, framework: Some(framework.seq) });
        lender.hold(Holding { holder, account, rank: framework.rank, size: offer.size, node: None, is_leaving: false });
    }
    lender
}
