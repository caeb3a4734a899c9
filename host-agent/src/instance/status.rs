//! What an owner task shows to the fleet manager and to gateways.

use tidepool_model::Acu;
use tidepool_model::protocol::host::{InstanceReport, Standing};

use super::Owner;
use crate::host::Status;

const NOT_PLUGGED: &str =
    "its guest has not taken the memory, and never takes more than the host that it booted on has";

impl Owner {
    pub(super) fn stand(&mut self, standing: Standing, problem: Option<String>) {
        (self.standing, self.problem) = (standing, problem);
        self.publish();
    }

    pub(super) fn publish(&self) {
        // A guest that has departed keeps its address, and gateways may not yet know its new host.
        let address = self.address.filter(|_| matches!(self.standing, Standing::Running | Standing::Departed));
        let plugging = self.resize.filter(|resize| resize.held.is_some_and(|held| held < resize.bounds.reserved));
        let books = self.host.books();
        let report = InstanceReport {
            instance: self.id.clone(),
            generation: self.order.assignment.as_ref().map_or(0, |assignment| assignment.generation),
            standing: self.standing,
            problem: self.problem.clone().or_else(|| self.why_not_departed()),
            address,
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
            (report.generation, report.standing, report.capacity, report.reserved, report.problem.is_some(), sized)
        };
        let latest = headline(&report);
        let before = self.status.send_replace(Status { report: Some(report), stopped_at: self.stopped_at });
        if before.report.as_ref().map(headline) != Some(latest) {
            self.host.news.notify_one();
        }
    }
}
