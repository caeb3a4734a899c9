//! What an owner task shows to the fleet manager and to gateways.

use tidepool_model::protocol::charter::{Condition, Duty};
use tidepool_model::protocol::gateway::{Reach, Service};
use tidepool_model::protocol::host::{Assignment, InstanceReport, Intent, Standing};
use tidepool_model::{Acu, Span};

use super::Owner;
use super::service::service;
use crate::host::Status;

const NOT_PLUGGED: &str =
    "its guest has not taken the memory, and never takes more than the host that it booted on has";

impl Owner {
    pub(super) fn stand(&mut self, standing: Standing, problem: Option<String>) {
        (self.standing, self.problem) = (standing, problem);
        self.publish();
    }

    fn reach(&self) -> Reach {
        let Some(Assignment { charter, intent, has_data, .. }) = &self.order.assignment else {
            return Reach::default();
        };
        // A guest that has departed keeps its address, and gateways may not yet know its new host.
        let addresses = self.addresses.filter(|_| matches!(self.standing, Standing::Running | Standing::Departed));
        let is_quick = self.preparing.is_none() && (*has_data || charter.duty == Duty::Write);
        let service = match (addresses.and(self.condition.as_ref()), self.standing) {
            _ if self.paused.is_some() => Service::Paused,
            (Some(condition), _) => service(charter, condition, self.least_revision),
            (None, Standing::Starting) if is_quick => Service::Soon,
            // It is about to pause, unless a call has come.
            (None, Standing::Stopping) if *intent == Intent::Run && !self.order.shutting_down => Service::Soon,
            (None, _) => Service::Nothing,
        };
        Reach { addresses: addresses.filter(|_| self.paused.is_none()), service }
    }

    pub(super) fn publish(&self) {
        let used_at = self.calls.borrow().client_at.map_or(self.used_at, |called_at| called_at.max(self.used_at));
        let plugging = self.resize.filter(|resize| resize.held.is_some_and(|held| held < resize.bounds.reserved));
        let books = self.host.books();
        let report = InstanceReport {
            instance: self.id.clone(),
            generation: self.order.assignment.as_ref().map_or(0, |assignment| assignment.generation),
            epoch: self.ordered_epoch,
            standing: self.standing,
            problem: self.problem.clone().or_else(|| self.why_not_departed()),
            preparing: self.preparing.clone().filter(|_| self.standing == Standing::Starting),
            reach: self.reach(),
            condition: self.condition.clone(),
            unused_for: Span::default(),
            capacity: books.ledger.capacity(&self.id).min(plugging.and_then(|it| it.held).unwrap_or(Acu::LARGEST)),
            reserved: books.ledger.reserved(&self.id).unwrap_or_default(),
            held_back: books
                .ledger
                .held_back(&self.id)
                .map(|why| why.to_string())
                .or(plugging.map(|_| NOT_PLUGGED.to_owned())),
            awake_because: self.awake_because(),
            has_data: self.has_data,
            sizing: self.sizing.clone(),
            guest: self.guest,
        };
        drop(books);

        // Measurements can wait for the next heartbeat.
        let headline = |report: &InstanceReport| {
            let sized = report.sizing.as_ref().map(|sizing| (sizing.capacity, sizing.target, sizing.connections > 0));
            let serves = (report.reach.clone(), report.condition.as_ref().map(Condition::headline));
            (
                report.generation,
                report.standing,
                report.capacity,
                report.reserved,
                report.problem.is_some(),
                sized,
                serves,
            )
        };
        let latest = headline(&report);
        let status = Status { report: Some(report), stopped_at: self.stopped_at, used_at: Some(used_at) };
        let before = self.status.send_replace(status);
        if before.report.as_ref().map(headline) != Some(latest) {
            self.host.news.notify_one();
        }
    }
}
