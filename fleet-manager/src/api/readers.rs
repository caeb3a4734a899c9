//! Adds and removes readers, to the number that a cluster asks for.

use tidepool_platform::now;

use super::problem::ApiError;
use super::promotions;
use crate::endpoints;
use crate::manager::Manager;
use crate::reconcile::membership::{self, DEFAULT_TIER};
use crate::replication::{State, fitness, synchrony};
use crate::store::Db;
use crate::store::clusters::Cluster;

/// The caller stores the cluster.
pub(super) async fn bring_in_line(manager: &Manager, db: &mut Db, cluster: &mut Cluster) -> Result<(), ApiError> {
    let peers = promotions::peers(manager, db, cluster).await?;
    let (present, wanted) = (peers.readers.len(), cluster.readers as usize);
    if present == wanted {
        return Ok(());
    }
    promotions::check_none_under_way(db, cluster).await?;
    let is_lost = matches!(peers.writer.state, State::Silent | State::Down);
    if is_lost && wanted < present && peers.readers.iter().any(|reader| reader.has_data) {
        let detail = "readers: the writer does not serve, so a reader may be all that is left; promote one first";
        return Err(ApiError::conflict("writer_unavailable", detail));
    }
    if cluster.reader_port.is_none() {
        let group = &cluster.gateway_group;
        let detail = format!("readers: the gateway group {group} has no port left for a reader endpoint");
        let port = endpoints::free_ports(db, &manager.settings, group, 1).await?.pop();
        cluster.reader_port = Some(port.ok_or_else(|| ApiError::conflict("no_free_port", detail))?);
    }
    for _ in present..wanted {
        membership::add_reader(db, cluster, DEFAULT_TIER, now()).await?;
    }
    for reader in &fitness::by_least_use(&peers)[..present.saturating_sub(wanted)] {
        membership::remove_reader(db, cluster, &reader.id, now()).await?;
    }
    cluster.synchrony = synchrony::after_change(cluster.synchrony, wanted > 0, cluster.next_revision());
    Ok(())
}
