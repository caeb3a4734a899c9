use axum::Json;
use tidepool_model::api::{Explanation, Instance, InstanceState, SizingFigures};
use tidepool_model::protocol::host::InstanceReport;

use super::auth::Caller;
use super::request::Named;
use super::{Answer, Shared, views};
use crate::control::charters;
use crate::state::{Hosts, Member};
use crate::store::hosts::Host;
use crate::store::instances;

/// Explain an instance
///
/// Why it has this size, why it is not paused, why it is pending, and why it is on this host.
#[utoipa::path(get, path = "/v1/instances/{id}/explain", tag = "instances", params(("id" = String, Path)),
    responses((status = OK, description = "The explanation", body = Explanation)))]
pub async fn explain_instance(manager: Shared, caller: Caller, Named(id): Named) -> Answer<Explanation> {
    let mut explanation = {
        let control = manager.control();
        let member = super::instances::find(&control.state, &caller, &id)?;
        let (instance, report) = (views::instance(&control, &member), views::report(&control, &member));
        let kin: Vec<_> = control.state.clusters.members_of(&member.cluster.id).map(|it| &**it).collect();
        Explanation {
            why_this_size: why_this_size(&instance, report),
            why_not_paused: why_not_paused(&member, &instance, report),
            why_pending: instance.reason.clone().filter(|_| instance.state == InstanceState::Pending),
            why_this_host: None,
            notes: [notes(&member, &control.state.hosts), notes_on_kin(&member, &kin)].concat(),
            sizing: report.and_then(|report| report.sizing.as_ref()).map(|sizing| SizingFigures {
                target_acu: sizing.target,
                demand_acu: sizing.demand,
                used_acu: sizing.used,
                cache_bytes: sizing.cache,
                working_set_bytes: sizing.working_set,
            }),
            guest: report.and_then(|report| report.guest),
            decision: control.verdicts.pending.get(&instance.id).map(|stuck| (*stuck.decision).clone()),
            instance,
        }
    };
    if explanation.instance.host.is_some() {
        (explanation.why_this_host, explanation.decision) =
            instances::host_reason(&mut *manager.read().await?, &explanation.instance.id).await?;
    }
    // It names other tenants' instances.
    explanation.decision.take_if(|_| !caller.sees_everything());
    Ok(Json(explanation))
}

fn why_this_size(instance: &Instance, report: Option<&InstanceReport>) -> String {
    let sizing = report.and_then(|report| report.sizing.as_ref()).filter(|_| instance.state != InstanceState::Unknown);
    match (sizing, report.and_then(|report| report.held_back.as_ref()), &instance.reason) {
        (Some(sizing), Some(held_back), _) => format!("{} It waits because {held_back}.", sizing.reason),
        (Some(sizing), None, _) => sizing.reason.clone(),
        (None, _, Some(reason)) => format!("It is {}: {reason}.", instance.state),
        (None, _, None) if instance.state == InstanceState::Paused => "It is paused, and holds nothing.".to_owned(),
        (None, _, None) => format!("It is {}, and has not been measured yet.", instance.state),
    }
}

fn why_not_paused(Member { cluster, .. }: &Member, instance: &Instance, report: Option<&InstanceReport>) -> String {
    match report.and_then(|report| report.awake_because.as_ref()) {
        _ if cluster.auto_pause_seconds.is_none() => {
            format!("min_acu is {}, and only a minimum of 0 turns on pausing.", cluster.range.min)
        }
        Some(cause) if instance.state == InstanceState::Running => format!("{cause}."),
        _ => format!("It is {}.", instance.state),
    }
}

fn notes(Member { cluster, instance, migration, .. }: &Member, hosts: &Hosts) -> Vec<String> {
    let max = cluster.range.max;
    let home = instance.host.as_ref().and_then(|host| hosts.get(host));
    let is_guest = home.is_some_and(|home| home.facts.hypervisor.is_some());
    let reachable = || {
        let in_domain =
            |host: &Host| instance.storage_domain.as_ref().is_none_or(|it| *it == host.facts.storage_domain);
        hosts.iter().filter(move |host| (is_guest && host.facts.hypervisor.is_some()) || in_domain(host))
    };
    let has_enough = home.into_iter().chain(reachable()).any(|host| host.facts.size >= max);
    let largest = (!has_enough).then(|| reachable().map(|host| host.facts.size).max()).flatten();
    let notes = [
        largest.map(|size| {
            format!("max_acu is {max}, but no host holds more than {size} ACU, so it cannot grow past that.")
        }),
        home.and_then(|host| Some(format!("On {}, {}.", host.id, host.facts.unenforced.as_ref()?))),
        migration.as_ref().map(|it| format!("It is moving from {} to {} ({}).", it.from, it.to, it.phase)),
        (!cluster.allow_disruptive_moves && !is_guest).then(|| {
            "allow_disruptive_moves is false, so it stays even when its host is too full for it to grow.".into()
        }),
    ];
    notes.into_iter().flatten().collect()
}

fn notes_on_kin(member @ Member { instance, promotion, .. }: &Member, kin: &[&Member]) -> Vec<String> {
    if instance.is_retired() {
        return vec!["It is no longer part of its cluster.".to_owned()];
    }
    let (tier, host) = (instance.tier, instance.host.as_ref());
    let neighbour = kin
        .iter()
        .find(|it| it.instance.id != instance.id && !it.instance.is_retired() && it.instance.host.as_ref() == host);
    let notes = [
        (!member.is_writer()).then(|| match (charters::matches_writer(member), charters::pauses_with_writer(member)) {
            (true, _) => format!("In promotion tier {tier} it has at least the writer's capacity, and pauses with it."),
            (_, true) => {
                format!("In promotion tier {tier} it scales alone. Being synchronous, it pauses with the writer.")
            }
            _ => format!("In promotion tier {tier} it scales and pauses alone."),
        }),
        neighbour.zip(host).map(|(other, host)| {
            format!("It shares {host} with {} of the same cluster, so both would be lost with it.", other.instance.id)
        }),
        promotion.as_ref().map(|it| format!("{} is being promoted in place of {} ({}).", it.to, it.from, it.phase)),
    ];
    notes.into_iter().flatten().collect()
}
