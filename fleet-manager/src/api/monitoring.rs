use axum::http::StatusCode;
use axum::response::Response;
use tidepool_model::api::{Host, HostState};
use tidepool_platform::part_server::{gauge, metrics_page};

use super::auth::Operator;
use super::problem::ApiError;
use super::{Shared, hosts, views};
use crate::manager::Manager;
use crate::store::members::{self, Member};

/// Whether the fleet manager is running
#[utoipa::path(get, path = "/healthz", tag = "monitoring", security(()),
    responses((status = OK, description = "It is", body = String, content_type = "text/plain")))]
pub async fn get_health() -> &'static str {
    "ok\n"
}

/// Whether its store answers, and the hosts have had time to report
#[utoipa::path(get, path = "/readyz", tag = "monitoring", security(()),
    responses((status = OK, description = "They have", body = String, content_type = "text/plain")))]
pub async fn get_readiness(manager: Shared) -> Result<&'static str, ApiError> {
    sqlx::query("SELECT id FROM fleet").fetch_one(&mut *manager.store.read().await?).await?;
    if !manager.is_warm() {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", "waiting for the hosts to report"));
    }
    Ok("ok\n")
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "monitoring",
    responses((status = OK, description = "Prometheus text", body = String, content_type = "text/plain")))]
pub async fn get_metrics(manager: Shared, _: Operator) -> Result<Response, ApiError> {
    let mut db = manager.store.snapshot().await?;
    let hosts = hosts::describe_all(&manager, &mut db).await?;
    let members = members::all(&mut db).await?;
    Ok(metrics_page(|| {
        let live = || members.iter().filter(|member| member.is_live());
        let pending = live().filter(|member| member.instance.host.is_none()).count();
        let moving = live().filter(|member| member.migration.is_some()).count();
        gauge("tidepool_instances", "Instances of live clusters", &[], live().count() as f64);
        gauge("tidepool_pending_instances", "Those without a host", &[], pending as f64);
        gauge("tidepool_migrations_in_flight", "Those that are moving", &[], moving as f64);
        if let Some(wanted) = manager.verdicts().advice.as_ref().map(|advice| advice.wanted_hosts) {
            gauge("tidepool_wanted_hosts", "The hosts that the sizing loop advises", &[], wanted.into());
        }
        hosts.iter().for_each(host_metrics);
        live().for_each(|member| instance_metrics(&manager, member));
    }))
}

fn host_metrics(host: &Host) {
    let labels = [("host", host.id.to_string())];
    gauge("tidepool_host_up", "1 if the host reports", &labels, f64::from(host.state != HostState::Silent));
    gauge("tidepool_host_capacity_acu", "What instances may reserve", &labels, host.capacity_acu.as_f64());
    gauge("tidepool_host_reserved_acu", "What they have reserved", &labels, host.reserved_acu.as_f64());
    gauge("tidepool_host_heat", "Its fullest resource, as a share", &labels, host.heat);
}

fn instance_metrics(manager: &Manager, member: &Member) {
    let Some(report) = views::report(manager, member) else { return };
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
    if let Some(lag) = condition.lag.filter(|_| !member.is_writer()) {
        gauge("tidepool_reader_lag_seconds", "How far it is behind its writer", &labels, lag.as_secs_f64());
    }
    if let Some(storage) = condition.storage {
        gauge("tidepool_instance_storage_used_bytes", "Its data and temporary files", &labels, storage.used.as_f64());
        gauge("tidepool_instance_storage_limit_bytes", "The most that those may take", &labels, storage.limit.as_f64());
    }
}
