//! Gets a part's orders ready to send: only what it lacks, with the secrets, and only once all that is stored.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::Serialize;
use tidepool_model::protocol::gateway::{Route, RouteChanges};
use tidepool_model::protocol::host::{Assignment, Orders};
use tidepool_model::protocol::{Known, Versioned};
use tidepool_model::{EngineKind, HostId};
use tidepool_platform::secret;

use crate::certificates;
use crate::control::{Control, orders, routes};
use crate::manager::Manager;
use crate::store::Result;
use crate::store::rows::json;

/// 80 bits, in hex.
const DIGEST_LENGTH: usize = 20;
const ROUTES_AT_A_TIME: usize = 500;

fn digest(content: &impl Serialize) -> String {
    let mut digest = secret::hash(json(content));
    digest.truncate(DIGEST_LENGTH);
    digest
}

fn versioned<T>(manager: &Manager, version: String, metrics_tokens: Vec<String>, content: T) -> Versioned<T> {
    Versioned { fleet_id: manager.replica.identity.id.clone(), term: manager.term, version, metrics_tokens, content }
}

/// A version has a digest of each assignment, so any leader of this build can tell what a host lacks. The secrets need none, since
/// they change only with the charter's revision.
pub fn cut_down(orders: &mut Orders, metrics_tokens: &[String], known: &str) -> String {
    let (known, assignments): (BTreeSet<_>, _) = (known.split('.').collect(), std::mem::take(&mut orders.assignments));
    let mut version = digest(&(&*orders, metrics_tokens));
    for assignment in assignments {
        // Every poll hashes all of its host's, so this does without JSON.
        let digest = format!("{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(&assignment));
        version.extend([".", &digest]);
        if known.contains(digest.as_str()) {
            orders.unchanged.push(assignment.instance);
        } else {
            orders.assignments.push(assignment);
        }
    }
    version
}

/// After a restore of the state, what a part has may be newer than what it would be given.
pub fn is_withheld(control: &Control, known: &Known) -> bool {
    control.state.hosts.are_recounting() && !known.version.is_empty()
}

/// `None` if the host has them, unless they are wanted `regardless`.
pub async fn for_host(
    manager: &Manager,
    id: &HostId,
    known: &Known,
    regardless: bool,
) -> Result<Option<Versioned<Orders>>> {
    let (mut orders, tokens, mark) = {
        let control = manager.control();
        if is_withheld(&control, known) {
            return Ok(None);
        }
        (orders::for_host(&control, id), orders::metrics_tokens(&control.state), control.state.mark())
    };
    let version = cut_down(&mut orders, &tokens, &known.version);
    if version == known.version && known.term == manager.term && !regardless {
        return Ok(None);
    }
    manager.stored(mark).await?;
    let clusters: Vec<_> = orders.assignments.iter().map(|it| &it.charter.cluster).collect();
    let issued = certificates::of(manager, &clusters).await?;
    for Assignment { charter, .. } in &mut orders.assignments {
        charter.identity = certificates::identity(&manager.replica.sealer, &issued[&charter.cluster])?;
        charter.secret = manager.cluster_secret(&charter.cluster);
    }
    Ok(Some(versioned(manager, version, tokens, orders)))
}

/// Likewise. What changes while these are gathered is sent again with the next.
pub async fn for_gateway(
    manager: &Manager,
    group: &str,
    known: &Known,
    regardless: bool,
) -> Result<Option<Versioned<RouteChanges>>> {
    let (known_routes, known_tokens) = known.version.split_once('/').unwrap_or_default();
    let (behind, tokens) = {
        let control = manager.control();
        if is_withheld(&control, known) {
            return Ok(None);
        }
        (routes::since(&control, group, known_routes), orders::metrics_tokens(&control.state))
    };
    if behind.version == known_routes && digest(&tokens) == known_tokens && !regardless {
        return Ok(None);
    }
    let mut changes = RouteChanges { is_whole: behind.is_whole, ..RouteChanges::default() };
    for some in behind.clusters.chunks(ROUTES_AT_A_TIME) {
        let (found, mark) = {
            let control = manager.control();
            (some.iter().map(|id| routes::route(&control, id)).collect::<Vec<_>>(), control.state.mark())
        };
        manager.stored(mark).await?;
        let with_tls = found.iter().flatten().filter(|route| route.engine == EngineKind::Postgres);
        let issued = certificates::of(manager, &with_tls.map(|route| &route.cluster).collect::<Vec<_>>()).await?;
        for (id, route) in some.iter().zip(found) {
            let identity = issued.get(id).map(|it| certificates::identity(&manager.replica.sealer, it)).transpose()?;
            match route {
                Some(it) => changes.changed.push(Route {
                    secret_hash: secret::hash(manager.cluster_secret(id)),
                    identity,
                    ..it
                }),
                None => changes.removed.extend((!behind.is_whole).then(|| id.clone())),
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(Some(versioned(manager, format!("{}/{}", behind.version, digest(&tokens)), tokens, changes)))
}
