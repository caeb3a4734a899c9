//! The agent follows the fleet's orders. Each duty has a task of its own, since any may wait for storage.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tidepool_model::protocol::Known;
use tidepool_model::protocol::host::Orders;
use tidepool_platform::fleet_link::{FleetLink, HEARTBEAT, RETRY_AFTER};
use tidepool_platform::stored::Stored;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::parcel;
use crate::state::HostState;

const RETRY_EVERY: Duration = Duration::from_secs(5);
const STORE_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub async fn follow_orders(host: Arc<Host>, link: FleetLink, mut state: HostState, path: PathBuf) {
    let store = |state: &HostState| {
        let stored = block_in_place(|| state.save(&path));
        match (host.orders_stored.swap(stored.is_ok(), Ordering::Relaxed), stored) {
            (true, Err(error)) => tracing::error!(%error, "cannot store the fleet's orders, and will keep trying"),
            (false, Ok(())) => tracing::info!("the fleet's orders are stored again"),
            _ => {}
        }
    };
    let mut known = state.orders.known();
    loop {
        let keep_storing = async {
            while !host.orders_stored.load(Ordering::Relaxed) {
                sleep(STORE_AGAIN_AFTER).await;
                store(&state);
            }
            std::future::pending().await
        };
        let changes = tokio::select! {
            changes = link.next_orders::<Orders>(&state.orders.fleet_id, &known) => changes,
            never = keep_storing => never,
        };
        let listed = changes.content.assignments.len() + changes.content.unchanged.len();
        let orders = changes.map(|changes| changes.completed_from(&state.orders.content));
        // What is left out would be killed.
        if orders.content.assignments.len() < listed {
            tracing::warn!("the orders build on others than this host has; asking for all of them");
            known = Known { term: orders.term, version: Known::NOTHING.into() };
            sleep(RETRY_AFTER).await;
            continue;
        }
        (known, state.orders) = (orders.known(), orders);
        // Acting on orders that were not stored is safe: the volume's epoch stops a stale start.
        store(&state);
        block_in_place(|| host.follow(state.orders.clone()));
    }
}

pub async fn measure_volumes(host: Arc<Host>) {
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

pub async fn reach_gateways(host: Arc<Host>) {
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

pub async fn purge_expired_volumes(host: Arc<Host>) {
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
