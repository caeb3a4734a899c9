//! Adds and removes readers, to the number that a cluster asks for.

use super::problem::ApiError;
use super::{cluster_rules, promotions};
use crate::control::Control;
use crate::endpoints;
use crate::reconcile::membership::{self, DEFAULT_TIER};
use crate::replication::{State, fitness, synchrony};
use crate::store::clusters::Cluster;

/// It changes nothing if it fails. Otherwise the caller must put the cluster.
pub fn bring_in_line(control: &mut Control, cluster: &mut Cluster) -> Result<(), ApiError> {
    let (peers, state) = (promotions::peers(control, cluster)?, &mut control.state);
    let (present, wanted) = (peers.readers.len(), cluster.readers as usize);
    if present == wanted {
        return Ok(());
    }
    promotions::check_none_under_way(state, cluster)?;
    cluster_rules::check_fleet_has_room(state, wanted.saturating_sub(present))?;
    let is_lost = matches!(peers.writer.state, State::Silent | State::Down);
    if is_lost && wanted < present && peers.readers.iter().any(|reader| reader.has_data) {
        let detail = "readers: the writer does not serve, so a reader may be all that is left; promote one first";
        return Err(ApiError::conflict("writer_unavailable", detail));
    }
    if cluster.reader_port.is_none() {
        let group = &cluster.gateway_group;
        let detail = format!("readers: the gateway group {group} has no port left for a reader endpoint");
        let port = endpoints::free_ports(state, &control.settings, group, 1).and_then(|mut ports| ports.pop());
        cluster.reader_port = Some(port.ok_or_else(|| ApiError::conflict("no_free_port", detail))?);
    }
    for _ in present..wanted {
        membership::add_reader(state, cluster, DEFAULT_TIER);
    }
    for reader in &fitness::by_least_use(&peers)[..present.saturating_sub(wanted)] {
        membership::remove_reader(state, cluster, &reader.id);
    }
    cluster.synchrony = synchrony::after_change(cluster.synchrony, wanted > 0, cluster.next_revision());
    Ok(())
}
