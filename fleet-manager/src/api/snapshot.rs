use axum::Json;
use tidepool_platform::now;
use tidepool_policy::{Capture, Captured, Peaks};

use super::auth::Observer;
use super::{Answer, Shared};
use crate::reconcile::snapshot;
use crate::term;

/// Capture the fleet for the simulator
///
/// Its hosts, instances and settings, and each instance's last week. Only `format` is public: the rest is for
/// `tidepool simulate --snapshot`, which reads every earlier format.
#[utoipa::path(get, path = "/v1/snapshot", tag = "fleet",
    responses((status = OK, description = "The snapshot", body = Object)))]
pub async fn get_snapshot(manager: Shared, _: Observer) -> Answer<Capture> {
    let (taken_at, mut instances) = (now(), Vec::new());
    let visiting = manager.each_member(|control, member| {
        let (min, peaks) = (member.cluster.range.min, Peaks::default());
        instances.extend(snapshot::instance(control, member).map(|instance| Captured { min, peaks, instance }));
        true
    });
    visiting.await;
    let (rules, hosts) = {
        let control = manager.control();
        (control.rules(), control.state.hosts.iter().map(|host| snapshot::host(&control, host)).collect())
    };
    manager.all_stored().await?;
    let mut peaks = term::peaks_before(&manager, taken_at).await?;
    instances.iter_mut().for_each(|it| it.peaks = peaks.remove(&it.instance.id).unwrap_or_default());
    Ok(Json(Capture { format: Capture::FORMAT, taken_at, rules, hosts, instances }))
}
