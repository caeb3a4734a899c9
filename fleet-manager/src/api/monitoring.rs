use axum::Json;
use axum::response::Response;
use tidepool_model::api::{Host, Leader};
use tidepool_model::protocol::VERSION;
use tidepool_model::protocol::host::{InstanceReport, Standing};
use tidepool_model::{Bytes, HostId};
use tidepool_platform::part_server::{gauge, metrics_page};

use super::auth::Observer;
use super::problem::ApiError;
use super::{Shared, hosts, views};
use crate::manager::Manager;
use crate::state::Member;
use crate::store::gateways::Gateway;

/// Show which fleet manager leads
#[utoipa::path(get, path = "/v1/leader", tag = "monitoring",
    responses((status = OK, description = "The leader", body = Leader)))]
pub async fn get_leader(manager: Shared, _: Observer) -> Json<Leader> {
    let address = manager.replica.me.address.clone();
    Json(Leader { address, term: manager.term, since: manager.began_at, version: VERSION.into() })
}

/// Prometheus metrics
///
/// They are the leader's, whichever fleet manager is asked.
#[utoipa::path(get, path = "/metrics", tag = "monitoring",
    responses((status = OK, description = "Prometheus text", body = String, content_type = "text/plain")))]
pub async fn get_metrics(manager: Shared, _: Observer) -> Result<Response, ApiError> {
    let (hosts, mut instances, mut shown) = (hosts::describe_all(&manager, |host| host).await, Vec::new(), 0);
    let visiting = manager.each_member(|control, member| {
        let is_shown = member.is_live() && shown < manager.settings.api.instance_series;
        shown += usize::from(is_shown);
        instances.extend(views::report(control, member).filter(|_| is_shown).map(|it| (member.clone(), it.clone())));
        shown < manager.settings.api.instance_series
    });
    visiting.await;
    let fleet = FleetFigures::of(&manager, shown);
    let record = move || {
        fleet.record();
        hosts.iter().for_each(host_metrics);
        instances.into_iter().for_each(|(member, report)| instance_metrics(&member, report));
    };
    tokio::task::spawn_blocking(|| metrics_page(record)).await.map_err(ApiError::internal)
}

/// Taken while the state is locked, and written out once it is not.
struct FleetFigures {
    /// A name, its help and its value.
    gauges: Vec<(&'static str, &'static str, f64)>,
    /// With whether it is ready.
    gateways: Vec<(Gateway, bool)>,
    /// Of the hosts that report.
    free_disks: Vec<(HostId, Bytes)>,
}

impl FleetFigures {
    fn of(manager: &Manager, instances_shown: usize) -> Self {
        let (control, fleet) = (manager.control(), &manager.settings.fleet);
        let (census, is_stopped) = (control.state.clusters.census, control.recovery.is_stopped);
        let unshown = census.live.saturating_sub(instances_shown);
        let mut gauges = vec![
            ("tidepool_leader_term", "It rises with each change of leader", manager.term as f64),
            ("tidepool_instances", "Instances of live clusters", census.live as f64),
            ("tidepool_pending_instances", "Those without a host", census.without_host as f64),
            ("tidepool_migrations_in_flight", "Those that are moving", census.moving as f64),
            ("tidepool_instances_without_series", "Those beyond api.instance_series", unshown as f64),
            ("tidepool_recovery_stopped", "1 while too many hosts are silent for recovery", is_stopped.into()),
            ("tidepool_hot_threshold", "The heat above which a host paces growth", fleet.hot_threshold),
            ("tidepool_critical_threshold", "The heat above which it rations growth", fleet.critical_threshold),
        ];
        if let Some(advice) = &control.verdicts.advice {
            gauges.extend([
                ("tidepool_wanted_hosts", "The hosts that the sizing loop advises", advice.wanted_hosts.into()),
                ("tidepool_usable_hosts", "Those that take instances, or are booting", advice.hosts.into()),
            ]);
        }
        let is_ready = |id| control.observed.gateway(id).is_some_and(|report| report.routes.is_some());
        let gateways = control.state.gateways.values().map(|it| (it.clone(), is_ready(&it.id))).collect();
        let hosts = control.state.hosts.after(None);
        let free_disks =
            hosts.filter_map(|it| Some((it.id.clone(), control.observed.host(&it.id)?.free_disk))).collect();
        Self { gauges, gateways, free_disks }
    }

    fn record(self) {
        self.gauges.into_iter().for_each(|(name, help, value)| gauge(name, help, &[], value));
        for (gateway, is_ready) in self.gateways {
            let labels = [("gateway", gateway.id.to_string()), ("group", gateway.group)];
            gauge("tidepool_gateway_up", "1 if the gateway reports, and has its routes", &labels, is_ready.into());
        }
        for (host, free) in self.free_disks {
            let labels = [("host", host.to_string())];
            gauge("tidepool_host_free_disk_bytes", "What is free for volumes", &labels, free.as_f64());
        }
    }
}

fn host_metrics(host: &Host) {
    let labels = [("host", host.id.to_string())];
    gauge("tidepool_host_up", "1 if the host reports", &labels, f64::from(!host.state.is_silent()));
    let with_state = [labels[0].clone(), ("state", host.state.to_string())];
    gauge("tidepool_host_state", "1, for the state that it is in", &with_state, 1.0);
    gauge("tidepool_host_instances", "The instances that it holds", &labels, host.instances as f64);
    gauge("tidepool_host_capacity_acu", "What instances may reserve", &labels, host.capacity_acu.as_f64());
    gauge("tidepool_host_reserved_acu", "What they have reserved", &labels, host.reserved_acu.as_f64());
    gauge("tidepool_host_heat", "Its fullest resource, as a share", &labels, host.heat);
    if host.stuck.is_some() {
        gauge("tidepool_host_stuck", "1 while something should leave it, and nothing can", &labels, 1.0);
    }
    if let Some(lending) = &host.lending {
        let lent = lending.lent.batch + lending.lent.best_effort;
        gauge("tidepool_host_lent_cores", "What its tasks have asked for", &labels, lent.cpu.into());
        gauge("tidepool_host_lent_bytes", "Likewise", &labels, lent.memory.as_f64());
    }
}

fn instance_metrics(member: &Member, report: InstanceReport) {
    let Member { cluster, instance, .. } = member;
    // Prometheus keeps the label `instance` for the target that it scrapes.
    let labels = [
        ("instance_id", instance.id.to_string()),
        ("cluster_id", cluster.id.to_string()),
        ("cluster", cluster.name.clone()),
    ];
    let utilization = report.sizing.as_ref().map_or(0.0, |sizing| sizing.utilization());
    gauge("tidepool_instance_capacity_acu", "What the instance has now", &labels, report.capacity.as_f64());
    gauge("tidepool_instance_reserved_acu", "What its host has promised it", &labels, report.reserved.as_f64());
    gauge("tidepool_instance_max_acu", "The most that it may have", &labels, cluster.range.max.as_f64());
    gauge("tidepool_instance_acu_utilization", "Use of its busiest resource over its capacity", &labels, utilization);
    let Some(condition) = report.condition else { return };
    // A paused reader's last lag would stand for as long as it sleeps.
    if let Some(lag) = condition.lag.filter(|_| !member.is_writer() && report.standing != Standing::Paused) {
        let most = cluster.max_reader_lag_seconds as f64;
        gauge("tidepool_reader_max_lag_seconds", "The lag above which it gets no connections", &labels, most);
        gauge("tidepool_reader_lag_seconds", "How far it is behind its writer", &labels, lag.as_secs_f64());
    }
    if let Some(storage) = condition.storage {
        gauge("tidepool_instance_storage_used_bytes", "Its data and temporary files", &labels, storage.used.as_f64());
        gauge("tidepool_instance_storage_limit_bytes", "The most that those may take", &labels, storage.limit.as_f64());
    }
}
