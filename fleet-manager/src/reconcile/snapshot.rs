//! Gathers what the policy is told.

use tidepool_model::api::Phase;
use tidepool_model::protocol::host::{InstanceReport, Standing};
use tidepool_model::{Acu, Bytes, HostId, PerResource, Timestamp};
use tidepool_policy as policy;

use crate::control::Control;
use crate::state::Member;
use crate::store::hosts::{Host, Schedule};

/// `None` for one that the policy has nothing to do with.
pub fn instance(control: &Control, member: &Member) -> Option<policy::Instance> {
    let mut described = as_reported(control, member);
    if let Some(domain) = control.state.stranding(member) {
        let keepers = || control.state.hosts.of_domain(domain);
        let keeper = keepers().find(|host| control.observed.host(&host.id).is_some()).or(keepers().next())?;
        described = at_rest(described, &keeper.id);
    } else if !member.is_live() && member.placements.is_empty() {
        return None;
    }
    Some(with_volume(control, described, member))
}

/// To the policy, a volume that must be copied is a stopped instance of a host that can reach it. It needs room only if
/// its cluster has been restored.
fn at_rest(instance: policy::Instance, keeper: &HostId) -> policy::Instance {
    let room = if instance.departing { Acu::ZERO } else { instance.reserved };
    policy::Instance {
        host: Some(keeper.clone()),
        departing: false,
        reserved: room,
        capacity: room,
        wanted: room,
        activity: policy::Activity::Down,
        opted_out: false,
        can_converge: true,
        ..instance
    }
}

/// A volume is not copied until its host has seen and measured it.
fn with_volume(
    Control { state, observed, .. }: &Control,
    mut instance: policy::Instance,
    member: &Member,
) -> policy::Instance {
    let seen = instance.host.as_ref().and_then(|host| observed.host(host)?.volumes.as_ref());
    let size = seen.and_then(|volumes| *volumes.get(&instance.id)?);
    let is_awake_guest = instance.activity == policy::Activity::Awake && instance.volume > Bytes::ZERO;
    if !is_awake_guest && instance.storage_domain.as_ref().is_some_and(|domain| state.hosts.is_given_up(domain)) {
        instance.can_converge &= size.is_some() || !member.instance.has_data;
    }
    instance.volume = instance.volume.max(size.unwrap_or_default());
    instance
}

pub fn host(control: &Control, Host { id, facts, schedule, fence, .. }: &Host) -> policy::Host {
    let (acu, seen) = (control.identity.acu, control.observed.host(id));
    policy::Host {
        id: id.clone(),
        size: facts.size,
        limits: acu.host_limits(facts.size, facts.network, facts.disk),
        alive: seen.is_some() && fence.is_none(),
        schedule: match schedule {
            Schedule::Open => policy::Schedule::Open,
            Schedule::Cordoned => policy::Schedule::Cordoned,
            Schedule::Draining => policy::Schedule::Draining,
        },
        storage_domain: facts.storage_domain.clone(),
        failure_domain: facts.failure_domain.clone(),
        engines: facts.engines.iter().map(|installed| installed.engine).collect(),
        versions: facts.engines.clone(),
        free_disk: seen.map(|seen| seen.free_disk).unwrap_or_default(),
        hypervisor: facts.hypervisor.clone(),
        move_bandwidth: facts.move_bandwidth,
        failed_lately: control.failures.has_failed_lately(id),
    }
}

fn as_reported(Control { state, observed, failures, .. }: &Control, member: &Member) -> policy::Instance {
    let Member { cluster, instance, migration, .. } = member;
    let history = state.clusters.past_moves(&instance.id);
    // To the policy an instance stays on its source until the move has ended, because its room there does.
    let here = migration.as_ref().map_or(member.foremost(), |moving| member.placement_on(&moving.from));
    let there = migration.as_ref().and_then(|moving| member.placement_on(&moving.to));
    let report = here.and_then(|here| observed.last_report(here));
    let sizing = report.and_then(|report| report.sizing.as_ref());
    let guest = report.and_then(|report| report.guest).unwrap_or_default();
    let held = |placement| observed.last_report(placement).map(|report| report.reserved).unwrap_or_default();
    let last = |phases: &[Phase]| -> Option<Timestamp> {
        history.iter().rev().find(|past| phases.contains(&past.phase)).map(|past| past.phase_since)
    };
    let answer = member.home().and_then(|home| observed.answer(home));
    let least = |report: &InstanceReport| if report.standing == Standing::Paused { Acu::ZERO } else { Acu::STEP };
    let expected = here.map_or(cluster.range.floor(), |here| here.start.min(cluster.range.floor()));
    let capacity = report.map_or(expected, |report| report.capacity.max(least(report)));
    policy::Instance {
        id: instance.id.clone(),
        cluster: cluster.id.clone(),
        engine: cluster.engine,
        version: cluster.engine_version.clone(),
        storage_domain: instance.storage_domain.clone(),
        host: here.map(|here| here.host.clone()),
        moving_to: there.map(|there| (there.host.clone(), there.start.max(held(there)))),
        departing: !member.is_live(),
        reserved: report.map_or(expected, |report| report.reserved.max(least(report))),
        capacity,
        // A guest's own figures are not trusted without bound.
        wanted: sizing.map_or(capacity, |sizing| sizing.target.min(cluster.range.max).max(capacity)),
        max: cluster.range.max,
        used: PerResource::from_fn(|resource| sizing.map_or(Acu::ZERO, |it| it.used[resource].min(Acu::LARGEST))),
        connections: sizing.map_or(0, |sizing| sizing.connections),
        activity: match answer.map(|answer| answer.standing) {
            Some(Standing::Paused) => policy::Activity::Paused,
            Some(Standing::Restarting | Standing::Refused) => policy::Activity::Down,
            _ => policy::Activity::Awake,
        },
        dirtied: guest.dirtied_bytes,
        volume: guest.volume_bytes,
        reader: !member.is_writer(),
        opted_out: !cluster.allow_disruptive_moves,
        can_converge: answer.filter(|_| member.promotion.is_none()).is_some_and(|answer| {
            matches!(answer.standing, Standing::Running | Standing::Paused | Standing::Restarting | Standing::Refused)
        }),
        moves: history.iter().filter(|past| past.phase == Phase::Completed).count().try_into().unwrap_or(u32::MAX),
        moved_at: last(&[Phase::Completed, Phase::Failed]),
        move_failed_at: last(&[Phase::Cancelled, Phase::Failed]),
        shunned: failures.shunned(&instance.id, state.now),
    }
}
