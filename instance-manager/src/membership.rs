//! The instance's part in its cluster, as the instance loop sees it: its charter, its lag, and who needs it awake.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread::Thread;
use std::time::{Duration, Instant};

use tidepool_model::protocol::charter::{Charter, Condition, Duty, Storage};
use tidepool_model::protocol::manager::Sizing;
use tidepool_model::{Acu, Span};
use tidepool_platform::{lock, now};

use crate::board::Board;
use crate::control::Event;
use crate::engine_thread::{Attended, Request};
use crate::peers::lag::Lag;
use crate::peers::pulses::{self, Heard};
use crate::peers::relay::Relay;
use crate::peers::service;
use crate::storage;

const WHILE_SWITCHING: Duration = Duration::from_millis(10);
const WHILE_UNSETTLED: Duration = Duration::from_millis(100);
const WITH_READERS: Duration = Duration::from_secs(1);
const ALONE: Duration = Duration::from_secs(5);
/// Reloading settings costs each of an engine's processes CPU, which in the middle of a resize would pass for demand.
const SETTLES_AFTER: Duration = Duration::from_secs(1);
const READERS_USE_LASTS: Duration = Duration::from_secs(2);

pub(crate) struct Membership {
    board: Arc<Board>,
    requests: SyncSender<Request>,
    relay: Relay,
    pulses: Thread,
    measure: SyncSender<()>,
    manager_port: u16,
    attended: Option<Attended>,
    /// Absent if the terms have changed since.
    asked_at: Option<Instant>,
    is_in_flight: bool,
    resized_at: Option<Instant>,
    storage: Option<Storage>,
    lag: Lag,
    /// What the writer last said: its capacity, or zero while it is paused.
    writers_capacity: Option<Acu>,
    reader_used_at: Option<Instant>,
}

impl Membership {
    pub fn start(
        board: Arc<Board>,
        relay: TcpListener,
        events: &SyncSender<Event>,
        requests: SyncSender<Request>,
    ) -> io::Result<Self> {
        Ok(Self {
            relay: Relay::listen(board.clone(), relay)?,
            pulses: pulses::spawn(board.clone(), events.clone())?,
            measure: storage::spawn(board.clone(), events.clone())?,
            manager_port: service::listen(board.clone(), events.clone(), requests.clone())?,
            attended: None,
            asked_at: None,
            is_in_flight: false,
            resized_at: None,
            storage: None,
            lag: Lag::default(),
            writers_capacity: None,
            reader_used_at: None,
            board,
            requests,
        })
    }

    pub fn accept(&mut self, charter: Charter) {
        let present = self.board.charter();
        if charter.revision < present.revision || charter == *present {
            return;
        }
        if charter.restarts != present.restarts {
            lock(&self.board.live).restarted_at = Some(Instant::now());
        }
        let has_new_writer = charter.writer != present.writer;
        self.board.amend(|terms| &mut terms.charter, Arc::new(charter));
        if has_new_writer {
            self.relay.cut();
            self.lag.forget_marks();
            self.writers_capacity = None;
        }
        self.pulses.unpark();
        self.measure.try_send(()).ok();
        self.asked_at = None;
    }

    pub fn follow_size(&mut self, capacity: Acu, max: Acu, has_clients: bool) {
        lock(&self.board.live).has_clients = has_clients;
        if self.board.amend(|terms| &mut terms.capacity, capacity) {
            self.resized_at = Some(Instant::now());
        }
        let has_settled = self.resized_at.take_if(|at| at.elapsed() >= SETTLES_AFTER).is_some();
        if self.board.amend(|terms| &mut terms.max, max) || has_settled {
            self.asked_at = None;
        }
    }

    pub fn attended(&mut self, attended: Option<Attended>) {
        self.is_in_flight = false;
        let Some(attended) = attended else { return };
        lock(&self.board.live).position = if attended.progress.is_streaming { attended.progress.position } else { 0 };
        match attended.charter.duty {
            Duty::Write => self.lag = Lag::default(),
            _ if attended.progress.is_streaming => self.lag.reach(attended.progress.position),
            _ => {}
        }
        if self.attended.replace(attended).is_none() {
            self.measure.try_send(()).ok();
        }
    }

    pub fn heard(&mut self, Heard { writer, asked_at, pulse }: Heard) {
        if writer != self.board.charter().writer {
            return;
        }
        self.writers_capacity = Some(pulse.map_or(Acu::ZERO, |pulse| pulse.capacity));
        self.lag.hear(asked_at, pulse.map(|pulse| pulse.position));
        if let Some(attended) = self.attended.as_ref().filter(|it| it.progress.is_streaming) {
            self.lag.reach(attended.progress.position);
        }
    }

    pub fn measured(&mut self, storage: Storage) {
        self.storage = Some(storage);
        if self.board.amend(|terms| &mut terms.is_full, storage.is_full()) {
            self.asked_at = None;
        }
    }

    pub fn reader_in_use(&mut self) {
        self.reader_used_at = Some(Instant::now());
    }

    /// Also after a guest is thawed.
    pub fn agent_connected(&mut self) {
        self.lag.doubt();
        self.writers_capacity = None;
    }

    pub fn engine_stopping(&mut self) {
        (self.attended, self.lag) = (None, Lag::default());
    }

    pub fn is_serving(&self) -> bool {
        self.attended.is_some()
    }

    /// Has the engine attended to if that is due. Gives how long it is until the next time.
    pub fn attend(&mut self) -> Duration {
        let Some(Attended { charter, progress }) = self.attended.as_ref().filter(|_| !self.is_in_flight) else {
            return ALONE;
        };
        let is_unsettled = match charter.duty {
            Duty::Write => self.storage.is_some_and(Storage::is_full),
            Duty::Follow => self.lag.is_behind(),
            Duty::Detach => !progress.is_at_rest,
        };
        let every = match charter.successor {
            Some(_) => WHILE_SWITCHING,
            None if is_unsettled => WHILE_UNSETTLED,
            None if charter.kept_log.0 > 0 => WITH_READERS,
            None => ALONE,
        };
        if let Some(left) = self.asked_at.and_then(|at| every.checked_sub(at.elapsed())) {
            return left;
        }
        self.asked_at = Some(Instant::now());
        self.is_in_flight = self.requests.try_send(Request::Attend).is_ok();
        every
    }

    /// The least capacity that its promotion tier gives it.
    pub fn floor(&self) -> Acu {
        let charter = self.board.charter();
        self.writers_capacity.filter(|_| charter.matches_writer && charter.duty == Duty::Follow).unwrap_or_default()
    }

    pub fn condition(&self, engine_port: u16) -> Option<Condition> {
        let Attended { charter, progress } = self.attended.as_ref()?;
        Some(Condition {
            engine_port,
            manager_port: self.manager_port,
            revision: charter.revision,
            duty: charter.duty,
            is_switching: charter.successor.is_some(),
            progress: progress.clone(),
            lag: self.lag.at(now()).map(Span),
            current_at: self.lag.current_at,
            // A restart or a new copy can lose what it had acknowledged, until it has caught up again.
            is_intact: charter.duty == Duty::Write || self.lag.current_at.is_some(),
            storage: self.storage,
        })
    }

    /// Adds what keeps it awake besides its own clients.
    pub fn complete(&self, sizing: Sizing) -> Sizing {
        let charter = self.board.charter();
        let is_reader = charter.duty == Duty::Follow;
        let is_bound = is_reader && charter.pauses_with_writer && self.writers_capacity != Some(Acu::ZERO);
        let is_streaming = self.attended.as_ref().is_some_and(|it| it.progress.is_streaming);
        let needs = [
            (lock(&self.board.live).copies > 0, "a copy of its data is being made"),
            (self.reader_used_at.is_some_and(|at| at.elapsed() < READERS_USE_LASTS), "one of its readers is in use"),
            (is_bound, "it pauses only with its writer, which is awake"),
            (is_streaming && self.lag.at(now()).is_none_or(|lag| lag > *charter.max_lag), "it is catching up"),
        ];
        let needed_because = needs.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why.to_owned());
        Sizing { unused: sizing.unused && !is_bound, needed_because, ..sizing }
    }
}
