//! Keeps every history bounded.

use tidepool_platform::now;

use crate::manager::Manager;
use crate::store::{Result, clusters, events, idempotency, instances, machines, migrations, peaks, promotions, usage};

pub(super) async fn forget_expired(manager: &Manager) -> Result<()> {
    let (now, retention) = (now(), &manager.settings.retention);
    let mut db = manager.store.write().await?;
    idempotency::forget_expired(&mut db, now).await?;
    events::forget_before(&mut db, now - *retention.events).await?;
    migrations::forget_before(&mut db, now - *retention.events).await?;
    promotions::forget_before(&mut db, now - *retention.events).await?;
    instances::forget_retired(&mut db, now - *retention.events).await?;
    machines::forget_before(&mut db, now - *retention.events).await?;
    peaks::forget_before(&mut db, now - *retention.usage).await?;
    usage::forget_before(&mut db, now - *retention.usage).await?;
    clusters::forget_purged(&mut db, now - *retention.usage.max(retention.events)).await?;
    db.commit().await
}
