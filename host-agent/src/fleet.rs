//! The agent's dealings with the fleet manager. Nothing else in the agent waits for it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tidepool_model::HostId;
use tidepool_model::protocol::host::{HostReport, Orders, Receipt};
use tidepool_platform::fleet_link::{FleetLink, HEARTBEAT, LinkError, RETRY_AFTER};
use tidepool_platform::stored::Stored;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::journal::Journal;
use crate::parcel;
use crate::resumption::Resumption;
use crate::state::HostState;

/// Changes that come closer together than this share a report.
const BETWEEN_REPORTS: Duration = Duration::from_millis(25);
const RETRY_EVERY: Duration = Duration::from_secs(5);

pub async fn follow_orders(host: &Arc<Host>, link: &FleetLink, id: &HostId, state_dir: &Path) {
    loop {
        let known = host.orders.borrow().clone();
        let orders = link.next_orders::<Orders>(&known.fleet_id, &known.version).await;
        let state = HostState { host: id.clone(), driver: host.facts.driver, port: host.facts.address.port(), orders };
        // Acting on orders that were not stored is safe: the volume's epoch stops a stale start.
        let stored = block_in_place(|| state.save(&HostState::path(state_dir)));
        let stored = stored.inspect_err(|error| tracing::error!(%error, "cannot store the fleet's orders"));
        host.orders_stored.store(stored.is_ok(), Ordering::Relaxed);
        host.follow(state.orders);
    }
}

pub async fn keep_reporting(host: &Arc<Host>, link: &FleetLink) {
    // A report that left out an adopted instance would show it as down.
    let statuses: Vec<_> = host.books().slots.values().map(|slot| slot.status.clone()).collect();
    let adopted = async {
        for mut status in statuses {
            status.wait_for(|status| status.report.is_some()).await.ok();
        }
    };
    timeout(HEARTBEAT, adopted).await.ok();
    let mut resumption = Resumption::new();
    loop {
        let outcome = report(host, link).await;
        resumption.after_report(host, &outcome).await;
        let delivered = outcome.is_ok_and(|complete| complete);
        sleep(if delivered { BETWEEN_REPORTS } else { RETRY_AFTER }).await;
        if delivered && host.books().journal.backlog() == 0 {
            timeout(HEARTBEAT, host.news.notified()).await.ok();
        }
    }
}

/// Says whether the journal could be sent too.
pub async fn report(host: &Host, link: &FleetLink) -> Result<bool, LinkError> {
    // Statuses first, so that the journal holds at least all that they show.
    let instances = host.books().slots.values().filter_map(|slot| slot.status.borrow().present_report()).collect();
    let durable = block_in_place(|| {
        let (batch, file) = host.in_journal(Journal::batch)?;
        file.sync_data().map(|()| batch)
    });
    let synced = durable.is_ok();
    // An entry that was sent and then lost would have its number used twice.
    let journal = durable.unwrap_or_else(|error| {
        tracing::error!(%error, "cannot sync the journal");
        host.books().journal.empty_batch()
    });
    let fleet_id = host.orders.borrow().fleet_id.clone();
    let purged = host.books().purged.iter().cloned().collect();
    let free_disk = block_in_place(|| host.volumes.free_space());
    let is_asked = host.orders.borrow().content.survey;
    let volumes = is_asked.then(|| block_in_place(|| host.volumes.list()).ok()).flatten().map(|volumes| {
        let sizes = &host.books().volume_sizes;
        volumes.into_iter().map(|volume| (volume.clone(), sizes.get(&volume).copied())).collect()
    });
    let report = HostReport { fleet_id, facts: host.facts.clone(), free_disk, instances, purged, volumes, journal };
    let receipt: Receipt = link.report(&report).await?;
    host.report_taken.notify_waiters();
    host.books().journal.acknowledge(receipt.acknowledged);
    Ok(synced)
}

pub async fn measure_volumes(host: &Host) {
    loop {
        host.orders.subscribe().wait_for(|orders| orders.content.survey).await.ok();
        let (volumes, began) = (host.volumes.clone(), Instant::now());
        let measure = move || {
            let size = |volume| parcel::size(&volumes.path(&volume)).ok().map(|size| (volume, size));
            volumes.list().unwrap_or_default().into_iter().filter_map(size).collect()
        };
        let sizes = tokio::task::spawn_blocking(measure).await.unwrap_or_default();
        host.books().volume_sizes = sizes;
        // A fiftieth of a core at most, however many files there are.
        sleep((began.elapsed() * 50).max(HEARTBEAT)).await;
    }
}

pub async fn reach_gateways(host: &Host) {
    let Some(live) = host.driver.live() else { return };
    let mut orders = host.orders.subscribe();
    loop {
        let gateways = orders.borrow_and_update().content.gateways.clone();
        if let Err(error) = block_in_place(|| live.reach(&gateways)) {
            tracing::warn!(%error, "cannot open a tunnel to a gateway");
        }
        timeout(RETRY_EVERY, orders.changed()).await.ok();
    }
}

pub async fn purge_expired_volumes(host: &Host) {
    let mut orders = host.orders.subscribe();
    loop {
        let due = orders.borrow_and_update().content.purge.clone();
        host.books().purged.retain(|instance| due.contains(instance));
        for instance in due {
            let volumes = host.volumes.clone();
            let target = instance.clone();
            match tokio::task::spawn_blocking(move || volumes.purge(&target)).await {
                Ok(Ok(())) => {
                    host.books().purged.insert(instance);
                    host.news.notify_one();
                }
                Ok(Err(error)) => tracing::warn!(%instance, %error, "cannot remove an expired volume yet"),
                Err(error) => tracing::error!(%instance, %error, "removing a volume failed"),
            }
        }
        timeout(RETRY_EVERY, orders.changed()).await.ok();
    }
}
