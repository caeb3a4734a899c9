//! Creates a cluster in two steps, so that its keys and its password are made while others are served.

use tidepool_model::api::{self, CreateCluster, Credentials};

use super::problem::ApiError;
use super::{backups, cluster_rules, views};
use crate::control::Control;
use crate::manager::Manager;
use crate::reconcile::membership;
use crate::state::Record;
use crate::store::certificates::Certificates;
use crate::store::clusters::Cluster;
use crate::{certificates, endpoints};

pub struct Draft {
    cluster: Cluster,
    credentials: Credentials,
    certificates: Certificates,
}

/// Checks it against the fleet as it now is, and gives it ports that are free now.
fn fit(Control { state, settings, .. }: &Control, cluster: &mut Cluster) -> Result<(), ApiError> {
    cluster_rules::check_name_is_free(state, cluster.tenant, &cluster.name)?;
    cluster_rules::check_quota(state, cluster.tenant, cluster.maximums())?;
    cluster_rules::check_fleet_has_room(state, cluster.readers as usize + 1)?;
    let taken = state.clusters.ports().get(&cluster.gateway_group);
    if cluster.port == 0 || cluster.open_ports().any(|port| taken.is_some_and(|taken| taken.contains(&port))) {
        let no_port = "every gateway group is out of ports; an operator can add one under `endpoints`";
        let allocated = endpoints::allocate(state, settings, if cluster.readers == 0 { 1 } else { 2 });
        let (group, ports) = allocated.ok_or_else(|| ApiError::conflict("no_free_port", no_port))?;
        (cluster.gateway_group, cluster.port, cluster.reader_port) = (group, ports[0], ports.get(1).copied());
    }
    Ok(())
}

fn certify(manager: &Manager, cluster: &Cluster) -> Result<Certificates, ApiError> {
    Ok(certificates::create(&manager.replica.sealer, &cluster.id, endpoints::host(&manager.settings, cluster))?)
}

pub fn prepare(manager: &Manager, tenant: i64, request: CreateCluster) -> Result<Draft, ApiError> {
    let (account, credentials) = cluster_rules::new_account(request.engine);
    let cluster = {
        let mut control = manager.control();
        let mut cluster = cluster_rules::draft(&mut control.state, &manager.settings, tenant, account, request)?;
        if cluster.backup_interval_seconds.is_some() {
            backups::check_store(manager)?;
        }
        fit(&control, &mut cluster).map(|()| cluster)?
    };
    Ok(Draft { certificates: certify(manager, &cluster)?, cluster, credentials })
}

pub fn complete(manager: &Manager, control: &mut Control, draft: Draft) -> Result<(Cluster, api::Cluster), ApiError> {
    let Draft { mut cluster, credentials, mut certificates } = draft;
    fit(control, &mut cluster)?;
    // Its group may have filled meanwhile.
    if certificates.host != endpoints::host(&manager.settings, &cluster) {
        certificates = certify(manager, &cluster)?;
    }
    membership::found(&mut control.state, &mut cluster);
    let (credentials, ca_certificate) = (Some(credentials), certificates.authority.clone());
    control.state.record(Record::Certificates(certificates));
    let answer = api::Cluster { credentials, ca_certificate, ..views::cluster(control, &cluster) };
    Ok((cluster, answer))
}
