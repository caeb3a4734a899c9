//! Founds a cluster, adds instances to it, and retires them from it.

use std::time::Duration;

use tidepool_model::InstanceId;

use crate::ids;
use crate::state::State;
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::events::About;
use crate::store::instances::Instance;

pub const DEFAULT_TIER: u8 = 1;

/// It has its ports, and nothing else has its name.
pub fn found(state: &mut State, cluster: &mut Cluster) {
    (cluster.seq, cluster.created_at) = (state.next_number(), state.now);
    state.put_cluster(cluster);
    state.add_instance(cluster.writer.clone(), &cluster.id, DEFAULT_TIER);
    state.set_maximum(cluster);
    let origin = cluster.restored_from.as_ref().map(|id| format!(", from the backup {id}")).unwrap_or_default();
    let message = format!("Created with {} to {} ACU{origin}.", cluster.range.min, cluster.range.max);
    state.event(About::Cluster(cluster, None), "cluster_created", &message);
    (0..cluster.readers).for_each(|_| add_reader(state, cluster, DEFAULT_TIER));
}

pub fn add_reader(state: &mut State, cluster: &Cluster, tier: u8) {
    let id: InstanceId = ids::new("in", state.now, &mut state.random);
    let message = format!("{id} was added as a reader, in promotion tier {tier}.");
    state.add_instance(id, &cluster.id, tier);
    state.event(About::Cluster(cluster, None), "reader_added", &message);
}

/// Its volume is only a copy, and goes once its engine has stopped.
pub fn remove_reader(state: &mut State, cluster: &Cluster, id: &InstanceId) {
    let Some(reader) = state.clusters.member(id).map(|member| member.instance.clone()) else { return };
    let about = About::Cluster(cluster, reader.host.as_ref());
    state.event(about, "reader_removed", &format!("The reader {id} was removed."));
    state.put_instance(Instance { lifecycle: Lifecycle::Purging, purge_after: Some(state.now), ..reader });
}

/// Its volume is kept, since it may have commits that no other has.
pub fn replace_lost(state: &mut State, cluster: &Cluster, id: &InstanceId, kept_for: Duration) {
    let Some(lost) = state.clusters.member(id).map(|member| member.instance.clone()) else { return };
    let (kept_until, tier) = (state.now + kept_for, lost.tier);
    let message = format!("{id} is retired, and a new reader takes its place. Its volume is kept until {kept_until}.");
    state.event(About::Cluster(cluster, lost.host.as_ref()), "instance_retired", &message);
    state.put_instance(Instance { lifecycle: Lifecycle::Deleted, lost: true, purge_after: Some(kept_until), ..lost });
    add_reader(state, cluster, tier);
}
