//! Joins what was asked for, what is intended and what was observed into the documents that users read.

use std::sync::Arc;

use axum::Json;
use tidepool_model::EngineKind;
use tidepool_model::api::{Cluster, ClusterStatus, Endpoint, Instance, InstanceState, PromotionKind};
use tidepool_model::protocol::charter::Storage;
use tidepool_model::protocol::gateway::{GatewayReport, Service};
use tidepool_model::protocol::host::{InstanceReport, Standing};

use super::{Answer, pending};
use crate::control::{Control, routes};
use crate::manager::Manager;
use crate::state::Member;
use crate::store::Result;
use crate::store::clusters::{self, Lifecycle};
use crate::store::load::Purged;
use crate::store::promotions::Promotion;
use crate::{certificates, endpoints};

/// One instance, in all three ways.
pub struct Seen<'a> {
    pub member: &'a Member,
    pub report: Option<&'a InstanceReport>,
    pub view: Instance,
}

impl Seen<'_> {
    fn storage(&self) -> Option<Storage> {
        self.report?.condition.as_ref()?.storage
    }
}

/// Still without its `ca_certificate`, which is only in the store.
pub fn cluster(control: &Control, cluster: &clusters::Cluster) -> Cluster {
    let clusters = &control.state.clusters;
    let promotion = clusters.latest_promotion(&cluster.id).map(|promotion| &**promotion);
    assemble(control, cluster, clusters.members_of(&cluster.id).map(|member| &**member), promotion)
}

pub fn purged(control: &Control, Purged { cluster, instances, promotion }: Purged) -> Cluster {
    let cluster = Arc::new(cluster);
    let members: Vec<_> = instances.into_iter().map(|instance| Member::unplaced(cluster.clone(), instance)).collect();
    assemble(control, &cluster, members.iter(), promotion.as_ref())
}

pub async fn fill_in_authorities(manager: &Manager, clusters: &mut [Cluster]) -> Result<()> {
    let mut issued = certificates::of(manager, &clusters.iter().map(|cluster| &cluster.id).collect::<Vec<_>>()).await?;
    for cluster in clusters {
        cluster.ca_certificate = issued.remove(&cluster.id).map(|issued| issued.authority).unwrap_or_default();
    }
    Ok(())
}

pub async fn with_authority(manager: &Manager, mut cluster: Cluster) -> Answer<Cluster> {
    fill_in_authorities(manager, std::slice::from_mut(&mut cluster)).await?;
    Ok(Json(cluster))
}

fn assemble<'a>(
    control: &'a Control,
    cluster: &clusters::Cluster,
    members: impl Iterator<Item = &'a Member>,
    promotion: Option<&Promotion>,
) -> Cluster {
    let see = |member| Seen { member, report: report(control, member), view: instance(control, member) };
    let mut seen: Vec<_> = members.filter(|member| !member.instance.is_retired()).map(see).collect();
    seen.sort_by_key(|seen| !seen.member.is_writer());
    let gateways: Vec<_> = routes::reports(control, &cluster.gateway_group).collect();
    let listens = |it: &&GatewayReport| {
        routes::has_ports(control, it, cluster) && it.failed.iter().all(|failure| failure.port != cluster.port)
    };
    let is_listening = (!gateways.is_empty()).then(|| gateways.iter().any(listens));
    let writer = seen.first();
    let host = endpoints::host(&control.settings, cluster);
    let endpoint = |port| Endpoint { host: host.to_owned(), port };
    Cluster {
        id: cluster.id.clone(),
        name: cluster.name.clone(),
        engine: cluster.engine,
        engine_version: cluster.engine_version.clone(),
        min_acu: cluster.range.min,
        max_acu: cluster.range.max,
        auto_pause_seconds: cluster.auto_pause_seconds,
        readers: cluster.readers,
        synchronous: cluster.synchronous,
        max_reader_lag_seconds: cluster.max_reader_lag_seconds,
        storage_limit_bytes: cluster.storage_limit,
        storage_used_bytes: writer.and_then(Seen::storage).map(|storage| storage.used),
        backup_interval_seconds: cluster.backup_interval_seconds,
        backups_kept: cluster.backups_kept,
        deletion_protection: cluster.deletion_protection,
        allow_disruptive_moves: cluster.allow_disruptive_moves,
        status: writer.map_or(ClusterStatus::Deleted, |writer| status(writer, is_listening)),
        database: cluster.account.database.clone(),
        username: cluster.account.username.clone(),
        pending_changes: writer.map(|writer| pending::changes(writer, &seen[1..], &gateways)).unwrap_or_default(),
        endpoint: endpoint(cluster.port),
        reader_endpoint: cluster.open_reader_port().map(endpoint),
        url: url(cluster, host, cluster.port),
        reader_url: cluster.open_reader_port().map(|port| url(cluster, host, port)),
        ca_certificate: String::new(),
        instances: seen.into_iter().map(|seen| seen.view).collect(),
        promotion: promotion.map(Promotion::describe),
        created_at: cluster.created_at,
        restorable_until: cluster.purge_after.filter(|_| cluster.lifecycle == Lifecycle::Deleted),
        credentials: None,
    }
}

fn url(cluster: &clusters::Cluster, host: &str, port: u16) -> String {
    let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let place = format!("{}@{address}/{}", cluster.account.username, cluster.account.database);
    match cluster.engine {
        EngineKind::MariaDb => format!("mysql://{place}"),
        EngineKind::Postgres => format!("postgresql://{place}?sslmode=verify-full"),
    }
}

/// `is_listening` is unknown if every gateway is silent.
fn status(writer @ Seen { member, report, view }: &Seen<'_>, is_listening: Option<bool>) -> ClusterStatus {
    let Member { cluster, instance, promotion, .. } = member;
    // Pausing, waking and switching over hold a connection for a moment, and then serve it.
    let waking = cluster.auto_pause_seconds.is_some() && instance.has_data && view.reason.is_none();
    let switching = promotion.as_ref().map(|promotion| promotion.kind == PromotionKind::Switchover);
    let serving = match view.state {
        InstanceState::Running | InstanceState::Migrating | InstanceState::Paused => true,
        InstanceState::Starting | InstanceState::Stopping => waking || switching == Some(true),
        _ => false,
    };
    let is_full = report.is_some_and(|report| matches!(report.reach.service, Service::Full(_)))
        || (view.state == InstanceState::Paused && writer.storage().is_some_and(Storage::is_full));
    match (view.state, is_listening) {
        _ if !cluster.is_live() => ClusterStatus::Deleted,
        _ if switching == Some(false) => ClusterStatus::Unavailable,
        _ if serving && is_full => ClusterStatus::StorageFull,
        (_, Some(true)) if serving => ClusterStatus::Available,
        (_, None) if serving => ClusterStatus::Unknown,
        (InstanceState::Unknown, _) => ClusterStatus::Unknown,
        (InstanceState::Pending | InstanceState::Starting, _) if !instance.has_data => ClusterStatus::Creating,
        _ => ClusterStatus::Unavailable,
    }
}

/// The latest word from the host that owns it.
pub fn report<'a>(control: &'a Control, member: &Member) -> Option<&'a InstanceReport> {
    control.observed.last_report(member.home()?)
}

pub fn instance(control: &Control, member: &Member) -> Instance {
    let Member { cluster, instance, .. } = member;
    let host = instance.host.as_ref().and_then(|host| control.state.hosts.get(host));
    let report = report(control, member);
    let sizing = report.and_then(|report| report.sizing.as_ref());
    let (state, reason) = state(control, member, report);
    let follows = !member.is_writer() && matches!(state, InstanceState::Running | InstanceState::Migrating);
    let lag = report.filter(|_| follows).and_then(|report| report.condition.as_ref()?.lag);
    Instance {
        id: instance.id.clone(),
        cluster: cluster.id.clone(),
        cluster_name: cluster.name.clone(),
        role: member.role(),
        promotion_tier: instance.tier,
        lag_seconds: lag.map(|lag| lag.as_secs_f64()),
        state,
        reason,
        host: instance.host.clone(),
        capacity_acu: report.map(|report| report.capacity).unwrap_or_default(),
        reserved_acu: report.map(|report| report.reserved).unwrap_or_default(),
        utilization: sizing.map_or(0.0, |sizing| (sizing.utilization() * 1000.0).round() / 1000.0),
        connections: sizing.map_or(0, |sizing| sizing.connections),
        bounds_enforced: host.map(|host| host.facts.unenforced.is_none()),
    }
}

fn state(control: &Control, member: &Member, report: Option<&InstanceReport>) -> (InstanceState, Option<String>) {
    let Some(host) = &member.instance.host else {
        if !member.is_live() {
            return (InstanceState::Stopped, None);
        }
        let refusal = member.placements.first().and_then(|asked| control.observed.answer(asked)?.problem.clone());
        let reason = refusal.or_else(|| control.verdicts.pending.get(&member.instance.id).map(|it| it.reason.clone()));
        let is_founded = control.state.clusters.is_founded(member);
        let usual = if is_founded { "it is being placed" } else { "it is placed once the writer has its data" };
        return (InstanceState::Pending, reason.or(Some(usual.into())));
    };
    let problem = report.and_then(|report| report.problem.clone());
    match report.map(|report| report.standing) {
        _ if control.state.hosts.is_fenced(host) => {
            let reason =
                format!("{host} is fenced; the instance waits for its turn, and for a host that sees its volume");
            (InstanceState::Pending, Some(reason))
        }
        _ if control.observed.host(host).is_none() => {
            (InstanceState::Unknown, Some(format!("{host} has not been heard from; the instance may still be running")))
        }
        _ if !member.is_live() => (InstanceState::Stopping, None),
        Some(Standing::Restarting) => (InstanceState::Restarting, problem),
        _ if member.migration.is_some() => (InstanceState::Migrating, None),
        Some(Standing::Running) => (InstanceState::Running, None),
        Some(Standing::Paused) => (InstanceState::Paused, None),
        Some(Standing::Stopping) => (InstanceState::Stopping, None),
        Some(Standing::Refused) => (InstanceState::Pending, problem),
        _ => (InstanceState::Starting, report.and_then(|report| report.preparing.clone()).or(problem)),
    }
}
