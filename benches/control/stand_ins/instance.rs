//! What a host would report of an instance, with nothing behind it.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use tidepool_model::protocol::charter::{Condition, Progress, Storage};
use tidepool_model::protocol::gateway::{Addresses, Reach, Service};
use tidepool_model::protocol::host::{Assignment, InstanceReport, Intent, Standing};
use tidepool_model::protocol::manager::Sizing;
use tidepool_model::{Acu, AcuSize, Bytes, PerResource, Span};

/// These have new measurements at every report. The others have no clients.
pub const BUSY_SHARE: f64 = 0.1;
const START_TAKES: Duration = Duration::from_secs(1);
pub const VOLUME: Bytes = Bytes::mib(900);

pub struct Instance {
    pub report: InstanceReport,
    /// While it is starting.
    pub ready_at: Option<Instant>,
    pub floor: Acu,
    /// What it will report once it serves.
    condition: Condition,
    host: IpAddr,
    is_busy: bool,
    since: Instant,
}

impl Instance {
    /// It holds nothing until it follows its assignment.
    pub fn new(assignment: &Assignment, host: IpAddr) -> Self {
        let Assignment { instance, charter, .. } = assignment;
        let engine_port = rand::random_range(32_768..60_000);
        let report = InstanceReport {
            instance: instance.clone(),
            generation: 0,
            epoch: 0,
            standing: Standing::Refused,
            problem: None,
            preparing: None,
            reach: Reach::default(),
            condition: None,
            unused_for: Span::default(),
            capacity: Acu::ZERO,
            reserved: Acu::ZERO,
            held_back: None,
            awake_because: None,
            has_data: assignment.has_data,
            sizing: None,
            guest: None,
        };
        let condition = Condition {
            engine_port,
            manager_port: engine_port + 1,
            revision: charter.revision,
            duty: charter.duty,
            is_switching: false,
            progress: Progress::default(),
            lag: None,
            current_at: None,
            is_intact: true,
            storage: Some(Storage { used: VOLUME, limit: charter.storage_limit }),
        };
        let (floor, is_busy) = (assignment.range.floor(), rand::random_bool(BUSY_SHARE));
        Self { report, ready_at: None, floor, condition, host, is_busy, since: Instant::now() }
    }

    pub fn runs(&self) -> bool {
        matches!(self.report.standing, Standing::Starting | Standing::Running)
    }

    /// `room` is what its host has not reserved.
    pub fn follow(&mut self, assignment: &Assignment, room: Acu) {
        let (runs, report, start) = (self.runs(), &mut self.report, assignment.start.max(self.floor));
        (report.generation, report.epoch, report.problem) = (assignment.generation, assignment.epoch, None);
        (self.condition.revision, self.condition.duty) = (assignment.charter.revision, assignment.charter.duty);
        if report.reserved == Acu::ZERO && start <= room {
            report.reserved = start;
        }
        match assignment.intent {
            Intent::Stop => self.stand(Standing::Stopped),
            _ if report.reserved == Acu::ZERO => {
                report.problem = Some(format!("the host has room for only {room} ACU"));
                self.stand(Standing::Refused);
            }
            Intent::Reserve => self.stand(Standing::Reserved),
            Intent::Send => report.problem = Some("a stand-in has no volume to send".into()),
            Intent::Run if runs => report.condition = report.condition.take().map(|_| self.condition.clone()),
            Intent::Run => {
                self.stand(Standing::Starting);
                (self.report.capacity, self.ready_at) = (self.report.reserved, Some(Instant::now() + START_TAKES));
            }
        }
    }

    /// With no engine that serves.
    fn stand(&mut self, standing: Standing) {
        let report = &mut self.report;
        (report.standing, report.capacity, report.reach) = (standing, Acu::ZERO, Reach::default());
        (report.condition, report.sizing, self.ready_at) = (None, None, None);
    }

    pub fn resize(&mut self, capacity: Acu) {
        (self.report.capacity, self.report.reserved) = (capacity, capacity);
        self.measure();
    }

    pub fn present_report(&mut self, now: Instant) -> InstanceReport {
        if self.ready_at.take_if(|ready_at| *ready_at <= now).is_some() {
            let [engine, manager] =
                [self.condition.engine_port, self.condition.manager_port].map(|port| SocketAddr::new(self.host, port));
            self.report.reach = Reach { addresses: Some(Addresses { engine, manager }), service: Service::Writes };
            (self.report.standing, self.report.has_data) = (Standing::Running, true);
            self.measure();
        } else if self.is_busy && self.report.standing == Standing::Running {
            self.measure();
        }
        let unused_for = if self.is_busy { Span::default() } else { Span(now.saturating_duration_since(self.since)) };
        InstanceReport { unused_for, ..self.report.clone() }
    }

    fn measure(&mut self) {
        let capacity = self.report.capacity;
        let load = if self.is_busy { rand::random_range(0.5..0.8) } else { 0.01 };
        let [cpu, memory, network, disk] = [load, 0.6, load / 8.0, load / 4.0].map(|share| capacity.times(share));
        let used = PerResource { cpu, memory, network, disk };
        let demand = PerResource::from_fn(|resource| used[resource].times(1.25));
        let why = if capacity > self.floor {
            let ago = rand::random_range(1..60);
            format!("CPU needed {capacity} ACU {ago} s ago; it shrinks in {} s if demand stays lower", 60 - ago)
        } else {
            "demand fits in min_acu".to_owned()
        };
        let cache = AcuSize::default().memory_of(capacity).times(0.7);
        let connections = if self.is_busy { rand::random_range(1..50) } else { 0 };
        self.condition.progress.position += u64::from(connections) * 100;
        self.report.condition = Some(self.condition.clone());
        self.report.sizing = Some(Sizing {
            capacity,
            target: capacity,
            demand,
            used,
            cache,
            working_set: cache.times(load),
            connections,
            unused: !self.is_busy,
            needed_because: None,
            reason: format!("At {capacity} ACU: {why}."),
        });
    }
}
