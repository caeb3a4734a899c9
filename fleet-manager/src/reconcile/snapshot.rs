//! Gathers what the policy is told.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_model::api::Phase;
use tidepool_model::protocol::host::{InstanceReport, Standing};
use tidepool_model::{Acu, Bytes, HostId, PerResource, Timestamp};
use tidepool_platform::now;
use tidepool_policy as policy;

use crate::domains::Domains;
use crate::manager::Manager;
use crate::observed::Observed;
use crate::store::hosts::{Host, Schedule};
use crate::store::members::Member;
use crate::store::migrations::{self, Migration};
use crate::store::{Db, Result};

const FAILURES_REMEMBERED: Duration = Duration::from_secs(300);

pub async fn take(manager: &Manager, db: &mut Db, members: &[Member], hosts: &[Host]) -> Result<policy::Snapshot> {
    let now = now();
    let mut history = BTreeMap::<_, Vec<_>>::new();
    let mut failed_at = manager.verdicts().refused_at.clone();
    for past in migrations::recent(db, now - policy::MOVES_REMEMBERED).await? {
        if matches!(past.phase, Phase::Cancelled | Phase::Failed) {
            let latest = failed_at.entry(past.to.clone()).or_default();
            *latest = past.phase_since.max(*latest);
        }
        history.entry(past.instance.clone()).or_default().push(past);
    }
    let (observed, domains) = (manager.observed(), Domains::of(hosts));
    let hosts = hosts.iter().map(|it| {
        let failed_lately = failed_at.get(&it.id).is_some_and(|at| now.since(*at) < FAILURES_REMEMBERED);
        host(manager, &observed, it, failed_lately)
    });
    let describe = |member: &Member| {
        let mut described = instance(&observed, member, history.get(&member.instance.id).map_or(&[], Vec::as_slice));
        if let Some(domain) = domains.stranding(member) {
            let keepers = domains.hosts(domain);
            let keeper = keepers.iter().find(|host| observed.host(&host.id).is_some()).or(keepers.first())?;
            described = at_rest(described, &keeper.id);
        } else if !member.is_live() && member.placements.is_empty() {
            return None;
        }
        Some(with_volume(described, member, &observed, &domains))
    };
    Ok(policy::Snapshot { now, hosts: hosts.collect(), instances: members.iter().filter_map(describe).collect() })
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
    mut instance: policy::Instance,
    member: &Member,
    observed: &Observed,
    domains: &Domains<'_>,
) -> policy::Instance {
    let seen = instance.host.as_ref().and_then(|host| observed.host(host)?.volumes.as_ref());
    let size = seen.and_then(|volumes| *volumes.get(&instance.id)?);
    let is_awake_guest = instance.activity == policy::Activity::Awake && instance.volume > Bytes::ZERO;
    if !is_awake_guest && instance.storage_domain.as_ref().is_some_and(|domain| domains.is_given_up(domain)) {
        instance.can_converge &= size.is_some() || !member.instance.has_data;
    }
    instance.volume = instance.volume.max(size.unwrap_or_default());
    instance
}

fn host(manager: &Manager, observed: &Observed, Host { id, facts, schedule, .. }: &Host, failed: bool) -> policy::Host {
    let (acu, seen) = (manager.identity.acu, observed.host(id));
    policy::Host {
        id: id.clone(),
        size: facts.size,
        limits: acu.host_limits(facts.size, facts.network, facts.disk),
        alive: seen.is_some(),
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
        failed_lately: failed,
    }
}

fn instance(observed: &Observed, member: &Member, history: &[Migration]) -> policy::Instance {
    let Member { cluster, instance, migration, .. } = member;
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
    }
}
