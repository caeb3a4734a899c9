//! The fleet policy's view, which outlasts a pass so that it can learn how each instance behaves.

use std::collections::BTreeMap;

use tidepool_model::api::UsageSpan;
use tidepool_model::settings::Settings;
use tidepool_model::{InstanceId, Timestamp};
use tidepool_platform::now;
use tidepool_policy::{Fleet, Peaks, Snapshot};

use crate::manager::Manager;
use crate::store::{Result, usage};

pub struct Planner {
    fleet: Fleet,
    /// From before this process started, for the next snapshot's instances.
    recalled: Option<(Timestamp, BTreeMap<InstanceId, Peaks>)>,
}

impl Planner {
    pub fn new(settings: &Settings) -> Self {
        let empty = Snapshot { now: now(), hosts: Vec::new(), instances: Vec::new() };
        Self { fleet: Fleet::new(empty, settings), recalled: None }
    }

    pub fn at(&mut self, snapshot: Snapshot) -> &mut Fleet {
        self.fleet.refresh(snapshot);
        if let Some((before, all)) = self.recalled.take() {
            for (instance, peaks) in all {
                self.fleet.key(&instance).inspect(|key| self.fleet.recall(*key, before, &peaks));
            }
        }
        &mut self.fleet
    }
}

/// The metering has every instance's history, so the policy stores none of its own.
pub(super) async fn recall(manager: &Manager) -> Result<()> {
    let before = now();
    let peaks = peaks_before(manager, before).await?;
    manager.planner.lock().await.recalled = Some((before, peaks));
    Ok(())
}

pub async fn peaks_before(manager: &Manager, moment: Timestamp) -> Result<BTreeMap<InstanceId, Peaks>> {
    let mut peaks = BTreeMap::<_, Peaks>::new();
    let record = |span: UsageSpan| {
        peaks.entry(span.instance).or_default().record(
            moment.since(span.from),
            moment.since(span.to),
            span.capacity_acu,
        );
    };
    usage::each_since(&manager.store, moment - Peaks::LONGEST, record).await?;
    Ok(peaks)
}
