use axum::Json;
use axum::response::Response;
use tidepool_model::api::Leader;
use tidepool_model::protocol::VERSION;
use tidepool_model::protocol::host::{InstanceReport, Standing};
use tidepool_platform::part_server::Gauges;

use super::auth::Observer;
use super::{Shared, hosts, job_views, views};
use crate::control::Control;
use crate::state::Member;
use crate::store::gateways::Gateway;
use crate::store::hosts::Host;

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
pub async fn get_metrics(manager: Shared, _: Observer) -> Response {
    let (mut gauges, mut shown, most) = (Gauges::default(), 0, manager.settings.api.instance_series);
    hosts::each(&manager, |control, host| host_metrics(&mut gauges, control, host)).await;
    let visiting = manager.each_member(|control, member| {
        if member.is_live() && shown < most {
            shown += 1;
            views::report(control, member).inspect(|report| instance_metrics(&mut gauges, member, report));
        }
        shown < most
    });
    visiting.await;
    fleet_metrics(&mut gauges, &manager.control(), shown);
    gauges.into_page()
}

fn fleet_metrics(gauges: &mut Gauges, control: &Control, instances_shown: usize) {
    let (census, is_stopped, fleet) =
        (control.state.clusters.census, control.recovery.is_stopped, &control.settings.fleet);
    let unshown = census.live.saturating_sub(instances_shown);
    let mut add = |name, help, value| gauges.add(name, help, &[], value);
    add("tidepool_leader_term", "It rises with each change of leader", control.term as f64);
    add("tidepool_instances", "Instances of live clusters", census.live as f64);
    add("tidepool_pending_instances", "Those without a host", census.without_host as f64);
    add("tidepool_migrations_in_flight", "Those that are moving", census.moving as f64);
    add("tidepool_instances_without_series", "Those beyond api.instance_series", unshown as f64);
    add("tidepool_recovery_stopped", "1 while too many hosts are silent for recovery", is_stopped.into());
    add("tidepool_hot_threshold", "The heat above which a host paces growth", fleet.hot_threshold);
    add("tidepool_critical_threshold", "The heat above which it rations growth", fleet.critical_threshold);
    if let Some(advice) = &control.verdicts.advice {
        add("tidepool_wanted_hosts", "The hosts that the sizing loop advises", advice.wanted_hosts.into());
        add("tidepool_usable_hosts", "Those that take instances, or are booting", advice.hosts.into());
    }
    for Gateway { id, group, .. } in control.state.gateways.values() {
        let is_ready = control.observed.gateway(id).is_some_and(|report| report.routes.is_some());
        let labels = [("gateway", id.as_str()), ("group", group)];
        gauges.add("tidepool_gateway_up", "1 if the gateway reports, and has its routes", &labels, is_ready.into());
    }
}

fn host_metrics(gauges: &mut Gauges, control: &Control, host: &Host) {
    let host = hosts::brief(control, host);
    let labels = [("host", host.id.as_str())];
    gauges.add("tidepool_host_up", "1 if the host reports", &labels, f64::from(!host.state.is_silent()));
    let with_state = [labels[0], ("state", host.state.as_str())];
    gauges.add("tidepool_host_state", "1, for the state that it is in", &with_state, 1.0);
    gauges.add("tidepool_host_instances", "The instances that it holds", &labels, host.instances as f64);
    gauges.add("tidepool_host_capacity_acu", "What instances may reserve", &labels, host.capacity_acu.as_f64());
    gauges.add("tidepool_host_reserved_acu", "What they have reserved", &labels, host.reserved_acu.as_f64());
    gauges.add("tidepool_host_heat", "Its fullest resource, as a share", &labels, host.heat);
    if let Some(seen) = control.observed.host(&host.id) {
        gauges.add("tidepool_host_free_disk_bytes", "What is free for volumes", &labels, seen.free_disk.as_f64());
    }
    if control.verdicts.stuck.contains_key(&host.id) {
        gauges.add("tidepool_host_stuck", "1 while something should leave it, and nothing can", &labels, 1.0);
    }
    if let Some(lending) = job_views::lending(control, &host.id) {
        let lent = lending.lent.batch + lending.lent.best_effort;
        gauges.add("tidepool_host_lent_cores", "What its tasks have asked for", &labels, lent.cpu.into());
        gauges.add("tidepool_host_lent_bytes", "Likewise", &labels, lent.memory.as_f64());
    }
}

fn instance_metrics(gauges: &mut Gauges, member: &Member, report: &InstanceReport) {
    let Member { cluster, instance, .. } = member;
    // Prometheus keeps the label `instance` for the target that it scrapes.
    let labels =
        [("instance_id", instance.id.as_str()), ("cluster_id", cluster.id.as_str()), ("cluster", &cluster.name)];
    let utilization = report.sizing.as_ref().map_or(0.0, |sizing| sizing.utilization());
    gauges.add("tidepool_instance_capacity_acu", "What the instance has now", &labels, report.capacity.as_f64());
    gauges.add("tidepool_instance_reserved_acu", "What its host has promised it", &labels, report.reserved.as_f64());
    gauges.add("tidepool_instance_max_acu", "The most that it may have", &labels, cluster.range.max.as_f64());
    gauges.add(
        "tidepool_instance_acu_utilization",
        "Use of its busiest resource over its capacity",
        &labels,
        utilization,
    );
    let Some(condition) = &report.condition else { return };
    // A paused reader's last lag would stand for as long as it sleeps.
    if let Some(lag) = condition.lag.filter(|_| !member.is_writer() && report.standing != Standing::Paused) {
        let most = cluster.max_reader_lag_seconds as f64;
        gauges.add("tidepool_reader_max_lag_seconds", "The lag above which it gets no connections", &labels, most);
        gauges.add("tidepool_reader_lag_seconds", "How far it is behind its writer", &labels, lag.as_secs_f64());
    }
    if let Some(storage) = condition.storage {
        gauges.add(
            "tidepool_instance_storage_used_bytes",
            "Its data and temporary files",
            &labels,
            storage.used.as_f64(),
        );
        gauges.add(
            "tidepool_instance_storage_limit_bytes",
            "The most that those may take",
            &labels,
            storage.limit.as_f64(),
        );
    }
}
