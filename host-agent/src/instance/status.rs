//! What an owner task shows to the fleet manager and to gateways.

use std::net::SocketAddr;

use tidepool_model::protocol::host::{InstanceReport, Standing};

use super::Owner;
use crate::host::Status;

impl Owner {
    pub(super) fn stand(&mut self, standing: Standing, problem: Option<String>) {
        (self.standing, self.problem) = (standing, problem);
        self.publish();
    }

    pub(super) fn publish(&self) {
        let port = self.port.filter(|_| self.standing == Standing::Running);
        let books = self.host.books();
        let report = InstanceReport {
            instance: self.id.clone(),
            generation: self.order.assignment.as_ref().map_or(0, |assignment| assignment.generation),
            standing: self.standing,
            problem: self.problem.clone(),
            address: port.map(|port| SocketAddr::new(self.host.facts.address.ip(), port)),
            capacity: books.ledger.capacity(&self.id),
            reserved: books.ledger.reserved(&self.id).unwrap_or_default(),
            held_back: books.ledger.held_back(&self.id).map(|why| why.to_string()),
            awake_because: self.awake_because(),
            has_data: self.has_data,
            sizing: self.sizing.clone(),
        };
        drop(books);

        // Measurements can wait for the next heartbeat.
        let headline = |report: &InstanceReport| {
            let sized = report.sizing.as_ref().map(|sizing| (sizing.capacity, sizing.target, sizing.connections > 0));
            (report.generation, report.standing, report.capacity, report.reserved, sized)
        };
        let latest = headline(&report);
        let before = self.status.send_replace(Status { report: Some(report), stopped_at: self.stopped_at });
        if before.report.as_ref().map(headline) != Some(latest) {
            self.host.news.notify_one();
        }
    }
}
