//! Joins what was asked for, what is intended and what was observed into the documents that users read.

use tidepool_model::EngineKind;
use tidepool_model::api::{Cluster, ClusterStatus, Endpoint, Instance, InstanceState, PromotionKind};
use tidepool_model::protocol::charter::Storage;
use tidepool_model::protocol::gateway::Service;
use tidepool_model::protocol::host::{InstanceReport, Standing};

use super::pending;
use crate::endpoints;
use crate::manager::Manager;
use crate::store::clusters::{self, Lifecycle};
use crate::store::members::{self, Member};
use crate::store::promotions::{self, Promotion};
use crate::store::{Db, Result, certificates, hosts};

/// One instance, in all three ways.
pub struct Seen {
    pub member: Member,
    pub report: Option<InstanceReport>,
    pub view: Instance,
}

impl Seen {
    fn storage(&self) -> Option<Storage> {
        self.report.as_ref()?.condition.as_ref()?.storage
    }
}

pub async fn cluster(manager: &Manager, db: &mut Db, cluster: &clusters::Cluster) -> Result<Cluster> {
    let mut seen = Vec::new();
    for member in members::of_cluster(db, cluster).await? {
        seen.push(Seen { report: report(manager, &member), view: instance(manager, db, &member).await?, member });
    }
    let (writer, readers) = seen.split_first().ok_or(sqlx::Error::RowNotFound)?;
    let gateway = manager.observed().gateway(&cluster.gateway_group).cloned();
    let host = endpoints::host(&manager.settings, cluster);
    let endpoint = |port| Endpoint { host: host.to_owned(), port };
    Ok(Cluster {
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
        storage_used_bytes: writer.storage().map(|storage| storage.used),
        backup_interval_seconds: cluster.backup_interval_seconds,
        backups_kept: cluster.backups_kept,
        deletion_protection: cluster.deletion_protection,
        allow_disruptive_moves: cluster.allow_disruptive_moves,
        status: status(writer, gateway.as_ref().map(|gateway| gateway.listening.contains(&cluster.port))),
        database: cluster.account.database.clone(),
        username: cluster.account.username.clone(),
        pending_changes: pending::changes(writer, readers, gateway.as_ref()),
        endpoint: endpoint(cluster.port),
        reader_endpoint: cluster.open_reader_port().map(endpoint),
        url: url(cluster, host, cluster.port),
        reader_url: cluster.open_reader_port().map(|port| url(cluster, host, port)),
        ca_certificate: certificates::get(db, &cluster.id).await?.authority,
        instances: seen.into_iter().map(|seen| seen.view).collect(),
        promotion: promotions::latest(db, &cluster.id).await?.map(Promotion::describe),
        created_at: cluster.created_at,
        restorable_until: cluster.purge_after.filter(|_| cluster.lifecycle == Lifecycle::Deleted),
        credentials: None,
    })
}

fn url(cluster: &clusters::Cluster, host: &str, port: u16) -> String {
    let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let place = format!("{}@{address}/{}", cluster.account.username, cluster.account.database);
    match cluster.engine {
        EngineKind::MariaDb => format!("mysql://{place}"),
        EngineKind::Postgres => format!("postgresql://{place}?sslmode=verify-full"),
    }
}

/// `is_listening` is unknown if the gateway is silent.
fn status(writer @ Seen { member, report, view }: &Seen, is_listening: Option<bool>) -> ClusterStatus {
    let Member { cluster, instance, promotion, .. } = member;
    // Pausing, waking and switching over hold a connection for a moment, and then serve it.
    let waking = cluster.auto_pause_seconds.is_some() && instance.has_data && view.reason.is_none();
    let switching = promotion.as_ref().map(|promotion| promotion.kind == PromotionKind::Switchover);
    let serving = match view.state {
        InstanceState::Running | InstanceState::Migrating | InstanceState::Paused => true,
        InstanceState::Starting | InstanceState::Stopping => waking || switching == Some(true),
        _ => false,
    };
    let is_full = report.as_ref().is_some_and(|report| matches!(report.reach.service, Service::Full(_)))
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
    let follows = !member.is_writer() && matches!(state, InstanceState::Running | InstanceState::Migrating);
    let lag = report.as_ref().filter(|_| follows).and_then(|report| report.condition.as_ref()?.lag);
    Ok(Instance {
        id: instance.id.clone(),
        cluster: cluster.id.clone(),
        cluster_name: cluster.name.clone(),
        role: member.role(),
        promotion_tier: instance.tier,
        lag_seconds: lag.map(|lag| lag.as_secs_f64()),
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
        if !member.is_live() {
            return (InstanceState::Stopped, None);
        }
        let refusal = member.placements.first().and_then(|asked| manager.observed().answer(asked)?.problem.clone());
        let reason =
            refusal.or_else(|| manager.verdicts().pending.get(&member.instance.id).map(|it| it.reason.clone()));
        let usual = if member.is_writer() { "it is being placed" } else { "it is placed once the writer has its data" };
        return (InstanceState::Pending, reason.or(Some(usual.into())));
    };
    let problem = report.and_then(|report| report.problem.clone());
    match report.map(|report| report.standing) {
        _ if manager.observed().host(host).is_none() => {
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
