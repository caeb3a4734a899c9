//! Joins what was asked for, what is intended and what was observed into the documents that users read.

use tidepool_model::Acu;
use tidepool_model::api::{Cluster, ClusterStatus, Endpoint, Instance, InstanceState, PendingChange};
use tidepool_model::protocol::host::{InstanceReport, Standing};

use crate::manager::Manager;
use crate::store::clusters::{self, Lifecycle};
use crate::store::members::{self, Member};
use crate::store::{Db, Result, hosts};

pub async fn cluster(manager: &Manager, db: &mut Db, cluster: &clusters::Cluster) -> Result<Cluster> {
    let members = members::of_cluster(db, cluster).await?;
    let mut instances = Vec::new();
    for member in &members {
        instances.push(instance(manager, db, member).await?);
    }
    let (writer, writer_view) = members.first().zip(instances.first()).ok_or(sqlx::Error::RowNotFound)?;
    let gateway = manager.observed().gateway(&cluster.gateway_group).map(|gateway| {
        let failure = gateway.failed.iter().find(|failure| failure.port == cluster.port);
        (gateway.listening.contains(&cluster.port), failure.map(|failure| failure.error.clone()))
    });
    // Pausing and waking hold a connection for a moment, and then serve it.
    let waking = cluster.auto_pause_seconds.is_some() && writer.instance.has_data && writer_view.reason.is_none();
    let serving = match writer_view.state {
        InstanceState::Running | InstanceState::Migrating | InstanceState::Paused => true,
        InstanceState::Starting | InstanceState::Stopping => waking,
        _ => false,
    };
    let status = match (writer_view.state, &gateway) {
        _ if !cluster.is_live() => ClusterStatus::Deleted,
        (_, Some((true, _))) if serving => ClusterStatus::Available,
        (_, None) if serving => ClusterStatus::Unknown,
        (InstanceState::Unknown, _) => ClusterStatus::Unknown,
        (InstanceState::Pending | InstanceState::Starting, _) if !writer.instance.has_data => ClusterStatus::Creating,
        _ => ClusterStatus::Unavailable,
    };
    let mut pending_changes = pending_changes(cluster, writer_view, report(manager, writer).as_ref());
    pending_changes.extend(gateway.and_then(|(_, error)| error).map(|error| pending("endpoint", error)));
    let group = manager.settings.endpoints.get(&cluster.gateway_group);
    Ok(Cluster {
        id: cluster.id.clone(),
        name: cluster.name.clone(),
        engine: cluster.engine,
        min_acu: cluster.range.min,
        max_acu: cluster.range.max,
        auto_pause_seconds: cluster.auto_pause_seconds,
        readers: 0,
        deletion_protection: cluster.deletion_protection,
        allow_disruptive_moves: cluster.allow_disruptive_moves,
        status,
        database: cluster.account.database.clone(),
        username: cluster.account.username.clone(),
        pending_changes,
        endpoint: Endpoint { host: group.map(|group| group.host.clone()).unwrap_or_default(), port: cluster.port },
        reader_endpoint: None,
        instances,
        created_at: cluster.created_at,
        restorable_until: cluster.purge_after.filter(|_| cluster.lifecycle == Lifecycle::Deleted),
        credentials: None,
    })
}

fn pending(field: &str, reason: String) -> PendingChange {
    PendingChange { field: field.into(), reason }
}

fn pending_changes(
    cluster: &clusters::Cluster,
    writer: &Instance,
    report: Option<&InstanceReport>,
) -> Vec<PendingChange> {
    let (range, capacity) = (cluster.range, writer.capacity_acu);
    let mut changes = Vec::new();
    if !cluster.is_live() || capacity == Acu::ZERO {
        return changes;
    }
    let silent = (writer.state == InstanceState::Unknown).then_some("its host has not been heard from");
    if capacity < range.min {
        let why = silent.or(report.and_then(|report| report.held_back.as_deref())).unwrap_or("it is growing");
        changes.push(pending("min_acu", format!("the instance has {capacity} ACU so far: {why}")));
    }
    if capacity > range.max {
        let why = silent.unwrap_or("memory is given back only once the cache and the sessions have freed it");
        changes
            .push(pending("max_acu", format!("the instance still has {capacity} ACU, billed as {}: {why}", range.max)));
    }
    changes
}

/// The latest word from the host that owns it.
pub fn report(manager: &Manager, member: &Member) -> Option<InstanceReport> {
    manager.observed().last_report(member.home()?).cloned()
}

pub async fn instance(manager: &Manager, db: &mut Db, member: &Member) -> Result<Instance> {
    let Member { cluster, instance, .. } = member;
    let host = match &instance.host {
        Some(host) => hosts::find(db, host).await?,
        None => None,
    };
    let report = report(manager, member);
    let sizing = report.as_ref().and_then(|report| report.sizing.as_ref());
    let (state, reason) = state(manager, member, report.as_ref());
    Ok(Instance {
        id: instance.id.clone(),
        cluster: cluster.id.clone(),
        cluster_name: cluster.name.clone(),
        role: instance.role,
        state,
        reason,
        host: instance.host.clone(),
        capacity_acu: report.as_ref().map(|report| report.capacity).unwrap_or_default(),
        reserved_acu: report.as_ref().map(|report| report.reserved).unwrap_or_default(),
        utilization: sizing.map_or(0.0, |sizing| (sizing.utilization() * 1000.0).round() / 1000.0),
        connections: sizing.map_or(0, |sizing| sizing.connections),
        bounds_enforced: host.map(|host| host.facts.unenforced.is_none()),
    })
}

fn state(manager: &Manager, member: &Member, report: Option<&InstanceReport>) -> (InstanceState, Option<String>) {
    let Some(host) = &member.instance.host else {
        if !member.cluster.is_live() {
            return (InstanceState::Stopped, None);
        }
        let refusal = member.placements.first().and_then(|asked| manager.observed().answer(asked)?.problem.clone());
        let reason =
            refusal.or_else(|| manager.verdicts().pending.get(&member.instance.id).map(|it| it.reason.clone()));
        return (InstanceState::Pending, reason.or(Some("it is being placed".into())));
    };
    let problem = report.and_then(|report| report.problem.clone());
    match report.map(|report| report.standing) {
        _ if manager.observed().host(host).is_none() => {
            (InstanceState::Unknown, Some(format!("{host} has not been heard from; the instance may still be running")))
        }
        _ if !member.cluster.is_live() => (InstanceState::Stopping, None),
        Some(Standing::Restarting) => (InstanceState::Restarting, problem),
        _ if member.migration.is_some() => (InstanceState::Migrating, None),
        Some(Standing::Running) => (InstanceState::Running, None),
        Some(Standing::Paused) => (InstanceState::Paused, None),
        Some(Standing::Stopping) => (InstanceState::Stopping, None),
        Some(Standing::Refused) => (InstanceState::Pending, problem),
        _ => (InstanceState::Starting, problem),
    }
}
