//! Follows a group's routes, and says that it serves them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use serde::de::IgnoredAny;
use tidepool_model::protocol::gateway::{GatewayReport, RouteChanges, Switchboard};
use tidepool_model::protocol::{VERSION, Versioned};
use tidepool_platform::fleet_link::{HEARTBEAT, RETRY_AFTER};
use tidepool_platform::lock;
use tidepool_platform::trust::Membership;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Tally;

pub async fn run(group: String, membership: Membership, first: Versioned<RouteChanges>, tally: Arc<Mutex<Tally>>) {
    let (link, (served, mut unreported)) = (&membership.link, watch::channel((None, 0)));
    let follow = async {
        let (fleet_id, mut changes, mut routes) = (first.fleet_id.clone(), first, BTreeMap::new());
        loop {
            let known = changes.known();
            changes.content.apply_to(&mut routes);
            lock(&tally).routes.insert(group.clone(), routes.len());
            served.send_replace((Some(known.version.clone()), routes.len()));
            changes = link.next_orders(&fleet_id, &known).await;
        }
    };
    let report = async {
        // Nothing connects to these.
        let address = |port| SocketAddr::from((Ipv4Addr::new(127, 2, 0, 1), port));
        loop {
            let (routes, listening) = unreported.borrow_and_update().clone();
            let report = GatewayReport {
                address: address(7402),
                guests_via: None,
                switchboard: Switchboard { address: address(7403), for_guests: None },
                version: VERSION.into(),
                routes,
                listening,
                failed: Vec::new(),
            };
            if let Err(error) = link.report::<IgnoredAny>(&report).await {
                lock(&tally).note_failure(&group, &error);
                sleep(RETRY_AFTER).await;
            } else {
                timeout(HEARTBEAT, unreported.changed()).await.ok();
            }
        }
    };
    tokio::select! {
        never = follow => never,
        never = report => never,
        never = membership.keep_renewing() => match never {},
    }
}
