use axum::Json;
use tidepool_policy::{Capture, Captured, Snapshot};

use super::auth::Operator;
use super::{Answer, Shared};
use crate::reconcile::{planner, snapshot};
use crate::store::{hosts, members};

/// Capture the fleet for the simulator
///
/// Its hosts, instances and settings, and each instance's last week. Only `format` is public: the rest is for
/// `tidepool simulate --snapshot`, which reads every earlier format.
#[utoipa::path(get, path = "/v1/snapshot", tag = "fleet",
    responses((status = OK, description = "The snapshot", body = Object)))]
pub async fn get_snapshot(manager: Shared, _: Operator) -> Answer<Capture> {
    let mut db = manager.store.snapshot().await?;
    let (members, hosts) = (members::all(&mut db).await?, hosts::all(&mut db).await?);
    let Snapshot { now, hosts, instances } = snapshot::take(&manager, &mut db, &members, &hosts).await?;
    drop(db);
    let mut peaks = planner::peaks_before(&manager, now).await?;
    let minimums: std::collections::BTreeMap<_, _> =
        members.iter().map(|it| (&it.instance.id, it.cluster.range.min)).collect();
    let captured = |instance: tidepool_policy::Instance| Captured {
        min: minimums.get(&instance.id).copied().unwrap_or_default(),
        peaks: peaks.remove(&instance.id).unwrap_or_default(),
        instance,
    };
    let instances = instances.into_iter().map(captured).collect();
    Ok(Json(Capture { format: Capture::FORMAT, taken_at: now, rules: manager.rules(), hosts, instances }))
}
