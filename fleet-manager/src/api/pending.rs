//! What a cluster has been asked for that is not yet in force, and why.

use tidepool_model::Acu;
use tidepool_model::api::{InstanceState, PendingChange};
use tidepool_model::protocol::charter::Condition;
use tidepool_model::protocol::gateway::GatewayReport;

use super::views::Seen;
use crate::store::clusters::{Cluster, Synchrony};

const SILENT: &str = "its host has not been heard from";

pub fn changes(writer: &Seen, readers: &[Seen], gateways: &[&GatewayReport]) -> Vec<PendingChange> {
    let cluster = &writer.member.cluster;
    if !cluster.is_live() {
        return Vec::new();
    }
    let any = |reason: &dyn Fn(&Seen) -> Option<String>| [writer].into_iter().chain(readers).find_map(reason);
    let failure =
        |port| Some(gateways.iter().flat_map(|it| &it.failed).find(|it| Some(it.port) == port)?.error.clone());
    let changes = [
        ("min_acu", any(&below_minimum)),
        ("max_acu", any(&above_maximum)),
        ("readers", readers.iter().find_map(not_yet_reading)),
        ("synchronous", not_yet_synchronous(cluster)),
        ("storage_limit_bytes", beyond_disk(writer)),
        ("password", not_yet_under(writer, cluster.password_revision)),
        ("restart", any(&|seen| not_yet_under(seen, cluster.restart_revision))),
        ("endpoint", failure(Some(cluster.port))),
        ("reader_endpoint", failure(cluster.open_reader_port())),
    ];
    let pending = |field: &str, reason: Option<String>, needs_restart| {
        Some(PendingChange { field: field.into(), reason: reason?, needs_restart })
    };
    let under_way = changes.into_iter().filter_map(|(field, reason)| pending(field, reason, false));
    under_way.chain(pending("max_acu", any(&needs_restart), true)).collect()
}

fn name(seen: &Seen) -> String {
    if seen.member.is_writer() { "the writer".to_owned() } else { format!("the reader {}", seen.view.id) }
}

fn silence(seen: &Seen) -> Option<&'static str> {
    (seen.view.state == InstanceState::Unknown).then_some(SILENT)
}

fn condition<'a>(seen: &Seen<'a>) -> Option<&'a Condition> {
    seen.report?.condition.as_ref()
}

fn below_minimum(seen: &Seen) -> Option<String> {
    let capacity = seen.view.capacity_acu;
    let why = silence(seen).or(seen.report?.held_back.as_deref()).unwrap_or("it is growing");
    let is_below = capacity > Acu::ZERO && capacity < seen.member.cluster.range.min;
    is_below.then(|| format!("{} has {capacity} ACU so far: {why}", name(seen)))
}

fn above_maximum(seen: &Seen) -> Option<String> {
    let (capacity, max) = (seen.view.capacity_acu, seen.member.cluster.range.max);
    let why = silence(seen).unwrap_or("memory is given back only once the cache and the sessions have freed it");
    (capacity > max).then(|| format!("{} still has {capacity} ACU, billed as {max}: {why}", name(seen)))
}

fn needs_restart(seen: &Seen) -> Option<String> {
    // A wake is a restart, except for a guest.
    let is_guest = seen.report?.guest.is_some();
    let awake = condition(seen).filter(|_| is_guest || seen.view.state != InstanceState::Paused)?;
    let setting = awake.progress.pending_restart.as_ref()?;
    Some(format!("a restart is pending, for {}'s {setting}", name(seen)))
}

fn beyond_disk(writer: &Seen) -> Option<String> {
    let cluster = &writer.member.cluster;
    let limit = condition(writer).filter(|it| it.revision >= cluster.revision)?.storage?.limit;
    (limit < cluster.storage_limit).then(|| format!("the writer's disk allows only {limit}"))
}

fn not_yet_reading(reader: &Seen) -> Option<String> {
    let why = match reader.view.state {
        InstanceState::Running if reader.view.lag_seconds.is_none() => "it is catching up",
        _ if reader.member.instance.has_data => return None,
        _ => reader.view.reason.as_deref().unwrap_or("it is being seeded"),
    };
    Some(format!("{} does not serve yet: {why}", name(reader)))
}

fn not_yet_synchronous(cluster: &Cluster) -> Option<String> {
    let why = match cluster.synchrony {
        _ if !cluster.synchronous => return None,
        Synchrony::Proven => return None,
        _ if cluster.readers == 0 => "the cluster has no readers",
        Synchrony::Off => "no reader keeps up, so commits do not wait for one",
        Synchrony::Asked { .. } => "the writer has yet to wait for its readers, or a removed one has yet to stop",
        Synchrony::Waiting { .. } => "commits wait, but no reader is yet known to have all the earlier ones",
    };
    Some(format!("no failover would be automatic: {why}"))
}

fn not_yet_under(seen: &Seen, revision: i64) -> Option<String> {
    let is_behind = match condition(seen) {
        Some(condition) => condition.revision < revision,
        None => revision > 0 && silence(seen).is_some(),
    };
    is_behind.then(|| format!("{} has yet to apply it: {}", name(seen), silence(seen).unwrap_or("it is being told")))
}
