//! Turns what the fleet intends into a host's orders.

use tidepool_model::api::TokenRole;
use tidepool_model::protocol::host::{Assignment, Intent, Orders, Passage};
use tidepool_model::{HostId, Span};

use super::observed::Observed;
use super::{Control, charters};
use crate::harvest;
use crate::state::{Member, State};
use crate::store::hosts::Host;

/// Several, since one that cannot see a volume would say at once that it is gone.
const MOST_PURGERS: usize = 8;

/// The hosts that remove a storage domain's expired volumes.
pub fn purgers<'a>(state: &'a State, observed: &'a Observed, domain: &'a str) -> impl Iterator<Item = &'a HostId> {
    let hosts = state.hosts.of_domain(domain).map(|host| &host.id);
    hosts.filter(|id| observed.host(id).is_some()).take(MOST_PURGERS)
}

/// All of them. The charters are without their secrets.
pub fn for_host(control: &Control, id: &HostId) -> Orders {
    let Control { state, observed, verdicts, .. } = control;
    let host = state.hosts.get(id);
    let purge = host.map(|host| &host.facts.storage_domain).and_then(|domain| {
        let mut due = state.clusters.purging_in(domain).peekable();
        (due.peek().is_some() && purgers(state, observed, domain).any(|it| it == id)).then(|| due.cloned().collect())
    });
    let has_only_copy = host.is_some_and(|host| state.hosts.staying_beside(host).next().is_none());
    Orders {
        rules: control.rules(),
        ration: verdicts.ration.contains(id),
        assignments: state.clusters.residents(id).filter_map(|member| assignment(control, member, host?)).collect(),
        unchanged: Vec::new(),
        purge: purge.unwrap_or_default(),
        survey: has_only_copy || verdicts.surveyors.contains(id),
        gateways: observed.gateways_via(),
        upgrade: host.and_then(|host| host.upgrade).map(|upgrade| upgrade.run),
        harvest: harvest::orders(control, id),
    }
}

/// Hashes of the tokens that may read a part's metrics.
pub fn metrics_tokens(state: &State) -> Vec<String> {
    let tokens = state.access.tokens_of(None).filter(|it| it.role != TokenRole::Tenant && it.is_valid(state.now));
    tokens.map(|token| token.hash.clone()).collect()
}

fn passage(state: &State, member: &Member) -> Option<Passage> {
    let moving = member.migration.as_ref()?;
    Some(Passage {
        number: moving.seq,
        from: moving.from.clone(),
        to: moving.to.clone(),
        agent: state.hosts.get(&moving.to)?.facts.address,
        epoch: moving.epoch,
        bandwidth: moving.way.bandwidth()?,
        mirror: moving.way.takes_volume(),
        cold: moving.way.is_copy(),
    })
}

fn assignment(control: &Control, member: &Member, host: &Host) -> Option<Assignment> {
    let Member { cluster, instance, .. } = member;
    let placement = member.placement_on(&host.id)?;
    let owns = instance.host.as_ref() == Some(&host.id);
    Some(Assignment {
        instance: instance.id.clone(),
        intent: placement.intent,
        generation: placement.generation,
        resumable: owns
            && matches!(placement.intent, Intent::Stop | Intent::Send)
            && member.is_live()
            && !member.must_stop(),
        // Only the owner is told an epoch that the volume would accept.
        epoch: if owns { instance.epoch } else { 0 },
        start: placement.start,
        engine: cluster.engine,
        version: cluster.engine_version.clone(),
        range: cluster.range,
        pause_after: cluster.auto_pause_seconds.map(|seconds| Span::seconds(seconds.unsigned_abs())),
        charter: charters::of(control, member, host.facts.hypervisor.is_some()),
        user_slot: instance.user_slot?,
        has_data: instance.has_data,
        passage: passage(&control.state, member),
    })
}
