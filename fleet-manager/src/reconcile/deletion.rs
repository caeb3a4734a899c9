//! Stops an instance that is retired or whose cluster is deleted, keeps its volume for a while, and then has it removed.

use std::sync::Arc;

use tidepool_model::Timestamp;
use tidepool_model::protocol::host::{Intent, Standing};

use super::recovery;
use crate::control::{Control, orders};
use crate::state::Member;
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::events::About;
use crate::store::instances::Instance;

pub(super) fn advance(control: &mut Control, member: &Member) {
    let Member { cluster, instance, .. } = member;
    if let Some(placement) = member.foremost() {
        let stopped = control.observed.answer(placement).is_some_and(|answer| answer.standing == Standing::Stopped);
        return match placement.intent {
            Intent::Run | Intent::Send => control.state.intend(&instance.id, &placement.host, Intent::Stop),
            // Until its host says so, the engine may be running, and a restore must go back to that host.
            Intent::Stop if !stopped && !control.state.hosts.is_fenced(&placement.host) => {}
            Intent::Stop | Intent::Reserve => {
                recovery::release(
                    control,
                    &Member { placements: vec![placement.clone()], ..member.clone() },
                    instance.epoch,
                );
            }
        };
    }
    match member.lifecycle() {
        Lifecycle::Deleted if is_over(control, instance.purge_after) => {
            control.state.put_instance(Instance { lifecycle: Lifecycle::Purging, ..instance.clone() });
        }
        Lifecycle::Purging if is_purged(control, instance) => {
            let state = &mut control.state;
            state.put_instance(Instance { user_slot: None, ..instance.clone() });
            if state.clusters.members_of(&cluster.id).next().is_none() {
                let message = "Its volumes were removed, and it can no longer be restored.";
                state.event(About::Cluster(cluster, None), "cluster_purged", message);
                state.put_cluster(&mut Cluster { lifecycle: Lifecycle::Purged, ..Cluster::clone(cluster) });
            }
        }
        _ => {}
    }
}

/// Ends the time in which a deleted cluster can be restored, once its instances have stopped.
pub(super) fn expire(control: &mut Control, cluster: &Cluster, members: &[Arc<Member>]) {
    let have_stopped = members.iter().all(|member| member.placements.is_empty() || member.instance.is_retired());
    if cluster.lifecycle == Lifecycle::Deleted && is_over(control, cluster.purge_after) && have_stopped {
        control.state.put_cluster(&mut Cluster { lifecycle: Lifecycle::Purging, ..cluster.clone() });
    }
}

fn is_over(control: &Control, retention: Option<Timestamp>) -> bool {
    retention.is_some_and(|end| end <= control.now())
}

/// The hosts that were asked all say so, or the volume has gone with the last host of its storage domain.
fn is_purged(Control { state, observed, .. }: &Control, instance: &Instance) -> bool {
    let Some(domain) = &instance.storage_domain else { return true };
    let mut asked = orders::purgers(state, observed, domain).filter_map(|host| observed.host(host)).peekable();
    (asked.peek().is_some() || state.hosts.of_domain(domain).next().is_none())
        && asked.all(|host| host.purged.contains(&instance.id))
}
