//! Cuts a host's reports down to what the fleet manager does not know yet.

use std::collections::BTreeMap;
use std::time::Duration;

use super::charter::{Condition, Duty, Storage};
use super::harvest::HarvestReport;
use super::host::{HostReport, InstanceReport, Pace, Receipt};
use crate::{Bytes, InstanceId, Span};

/// Two clocks never agree exactly on how long an instance has been unused.
const CLOCK_SLACK: Duration = Duration::from_millis(250);

type Volumes = Option<BTreeMap<InstanceId, Option<Bytes>>>;

/// What the fleet manager has, each with when it was sent.
#[derive(Default)]
struct Told {
    instances: BTreeMap<InstanceId, (Duration, InstanceReport)>,
    volumes: (Duration, Volumes),
    harvest: Option<(Duration, HarvestReport)>,
}

#[derive(Default)]
pub struct Reporter {
    number: u64,
    told: Option<Told>,
    pub pace: Pace,
}

impl Reporter {
    /// Numbers a whole report, and leaves out what it can. `uptime` is by a clock that never steps.
    pub fn compose(&mut self, mut report: HostReport, uptime: Duration) -> HostReport {
        self.number += 1;
        report.number = self.number;
        report.facts.take_if(|_| self.told.is_some());
        let (told, figures) = (self.told.get_or_insert_default(), *self.pace.figures);
        let mut before = std::mem::take(&mut told.instances);
        report.instances.retain(|present| {
            let stands = |(at, old): &(Duration, InstanceReport)| {
                let age = uptime.saturating_sub(*at);
                !is_news(old, present) && (age < figures || is_same(old, present, age))
            };
            let standing = before.remove(&present.instance).filter(stands);
            let is_sent = standing.is_none();
            told.instances.insert(present.instance.clone(), standing.unwrap_or_else(|| (uptime, present.clone())));
            is_sent
        });
        report.gone = before.into_keys().collect();

        let (at, old) = &told.volumes;
        report.has_same_volumes = old.as_ref().zip(report.volumes.as_ref()).is_some_and(|(old, present)| {
            let measured = |(id, size): (&InstanceId, &Option<Bytes>)| (id.clone(), size.is_some());
            let has_same_names = old.iter().map(measured).eq(present.iter().map(measured));
            old == present || (has_same_names && uptime.saturating_sub(*at) < figures)
        });
        if report.has_same_volumes {
            report.volumes = None;
        } else {
            told.volumes = (uptime, report.volumes.clone());
        }

        report.harvest.take_if(|present| {
            told.harvest.as_ref().is_some_and(|(at, old)| {
                old == present || (old.runs == present.runs && uptime.saturating_sub(*at) < figures)
            })
        });
        if let Some(sent) = &report.harvest {
            told.harvest = Some((uptime, sent.clone()));
        }
        report
    }

    /// After each report. Without a receipt it may or may not have arrived, so the next is whole.
    pub fn settle(&mut self, receipt: Option<&Receipt>) {
        self.told.take_if(|_| receipt.is_none_or(|receipt| receipt.wants_whole));
        self.pace = receipt.map_or(self.pace, |receipt| receipt.pace);
    }
}

/// The fleet manager adds a report's age to `unused_for` itself.
fn is_same(old: &InstanceReport, present: &InstanceReport, age: Duration) -> bool {
    let was_used = *present.unused_for + CLOCK_SLACK < *old.unused_for + age;
    let timeless = |report: &InstanceReport| InstanceReport { unused_for: Span::default(), ..report.clone() };
    !was_used && timeless(old) == timeless(present)
}

/// Whether more than its measurements has changed. How far a reader is behind decides promotions, and so is news.
fn is_news(old: &InstanceReport, present: &InstanceReport) -> bool {
    let place = |it: &InstanceReport| (it.generation, it.epoch, it.standing, it.has_data);
    let size = |it: &InstanceReport| {
        (it.capacity, it.reserved, it.held_back.is_some(), it.sizing.as_ref().map(|sizing| sizing.target))
    };
    let writing = |it: &Condition| (it.headline(), it.duty, it.storage.map(Storage::is_full));
    let condition_differs = match (&old.condition, &present.condition) {
        (Some(old), Some(present)) if present.duty == Duty::Write => {
            writing(old) != writing(present) || old.progress.pending_restart != present.progress.pending_restart
        }
        (old, present) => old != present,
    };
    condition_differs
        || place(old) != place(present)
        || size(old) != size(present)
        || (&old.problem, &old.preparing, &old.reach) != (&present.problem, &present.preparing, &present.reach)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each instance is a name, its capacity, its connections, and the seconds for which it has been unused.
    fn whole(instances: &[(&str, f64, u32, u64)]) -> HostReport {
        let instance = |&(id, capacity, connections, unused): &(&str, f64, u32, u64)| {
            json!({
                "instance": id, "generation": 1, "epoch": 1, "standing": "running", "reach": {"service": "writes"},
                "unused_for": Span::seconds(unused), "capacity": capacity, "reserved": capacity, "has_data": true,
                "sizing": {"connections": connections},
            })
        };
        let facts = json!({
            "address": "127.0.0.1:1", "size": 16, "network": "1GiB", "disk": "1GiB", "move_bandwidth": "1GiB",
            "driver": "process", "storage_domain": "shared", "failure_domain": "rack", "engines": [],
        });
        let report = json!({
            "fleet_id": "fleet", "run": 1, "number": 0, "facts": facts, "free_disk": "1TiB", "gone": [], "purged": [],
            "instances": instances.iter().map(instance).collect::<Vec<_>>(), "has_same_volumes": false,
            "journal": {"journal_id": "only", "entries": [], "complete_until": "2026-01-01T00:00:00Z"},
        });
        serde_json::from_value(report).unwrap()
    }

    #[test]
    fn news_goes_at_once_measurements_at_the_fleets_pace_and_everything_after_a_doubt() {
        let pace = Pace { figures: Span::seconds(10), ..Pace::default() };
        let (mut reporter, receipt) = (Reporter::default(), Receipt { acknowledged: 0, wants_whole: false, pace });
        let mut send = |second, instances: &[_], receipt| {
            let report = reporter.compose(whole(instances), Duration::from_secs(second));
            reporter.settle(receipt);
            let sent = report.instances.iter().map(|it| it.instance.to_string());
            let gone = report.gone.iter().map(|id| format!("-{id}"));
            report.facts.map(|_| "whole".to_owned()).into_iter().chain(sent).chain(gone).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(send(0, &[("a", 1.0, 0, 0), ("b", 1.0, 0, 0)], Some(&receipt)), "whole a b");
        assert_eq!(send(1, &[("a", 2.0, 0, 1), ("b", 1.0, 5, 1)], Some(&receipt)), "a");
        assert_eq!(send(20, &[("a", 2.0, 0, 20), ("b", 1.0, 5, 20)], Some(&receipt)), "b");
        assert_eq!(send(40, &[("a", 2.0, 0, 3)], Some(&receipt)), "a -b");
        assert_eq!(send(60, &[("a", 2.0, 0, 23)], None), "");
        let refusal = Receipt { wants_whole: true, ..receipt };
        assert_eq!(send(61, &[("a", 2.0, 0, 24)], Some(&refusal)), "whole a");
        assert_eq!(send(62, &[("a", 2.0, 0, 25)], Some(&receipt)), "whole a");
    }
}
