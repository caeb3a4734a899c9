//! Records an event when a host's condition changes, and not again while it lasts.

use std::collections::BTreeMap;

use tidepool_model::HostId;
use tidepool_policy::{Fleet, Round};

use super::Pass;
use crate::store::events::{self, About};
use crate::store::{Db, Result};

#[derive(Clone, Copy, Default, PartialEq)]
struct Condition {
    silent: bool,
    hot: bool,
    stuck: bool,
}

#[derive(Default)]
pub(super) struct Notices(BTreeMap<HostId, Condition>);

impl Notices {
    pub async fn record(&mut self, pass: &Pass<'_>, db: &mut Db, fleet: &Fleet, round: &Round) -> Result<bool> {
        let mut recorded = false;
        self.0.retain(|id, _| pass.hosts.binary_search_by(|host| host.id.cmp(id)).is_ok());
        for id in pass.hosts.iter().map(|host| &host.id) {
            let heat = fleet.heat(id).map_or(0.0, |heat| heat.share);
            let stuck = round.stuck.get(id);
            let now = Condition {
                silent: pass.observed.host(id).is_none(),
                hot: heat > pass.manager.settings.fleet.hot_threshold,
                stuck: stuck.is_some(),
            };
            let before = self.0.insert(id.clone(), now).unwrap_or_default();
            let percent = heat * 100.0;
            let changes = [
                (now.silent && !before.silent, "host_silent", format!("{id} is silent. Its instances may still run.")),
                (before.silent && !now.silent, "host_back", format!("{id} reports again.")),
                (now.hot && !before.hot, "host_hot", format!("{id} is hot, at {percent:.0}%.")),
                (before.hot && !now.hot, "host_cool", format!("{id} is cool again, at {percent:.0}%.")),
                (now.stuck && !before.stuck, "host_stuck", stuck.map(|stuck| stuck.reason.clone()).unwrap_or_default()),
            ];
            for (_, kind, message) in changes.into_iter().filter(|(changed, ..)| *changed) {
                events::record(db, pass.now, About::Host(id), kind, &message).await?;
                recorded = true;
            }
        }
        Ok(recorded)
    }
}
