//! A writer's port for its readers and its backups. Only a gateway that has been shown the cluster's secret gets in.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use tidepool_model::protocol::switchboard::{self, Answer, Knock, Pulse, Want};
use tidepool_platform::switchboard::{Key, Line, receive, send};
use tidepool_platform::{Doing, lock};

use crate::board::Board;
use crate::control::Event;
use crate::engine_thread::Request;
use crate::snapshot;

/// Each of 15 readers may have a pulse and a way to the engine that it has given up on, another of each, and a copy.
const MOST_CALLERS: usize = 80;
const PATIENCE: Duration = Duration::from_secs(5);

struct Service {
    board: Arc<Board>,
    events: SyncSender<Event>,
    requests: SyncSender<Request>,
}

/// Gives the port.
pub(crate) fn listen(board: Arc<Board>, events: SyncSender<Event>, requests: SyncSender<Request>) -> io::Result<u16> {
    let listener = TcpListener::bind((board.plan.address, 0)).doing("listen for the cluster's readers")?;
    let (port, service) = (listener.local_addr()?.port(), Service { board, events, requests });
    super::serve("service", listener, MOST_CALLERS, move |stream| service.answer(stream)).map(|()| port)
}

impl Service {
    fn answer(&self, stream: TcpStream) -> io::Result<()> {
        let charter = self.board.charter();
        let line = Line::accept(stream, &Key::of_manager(&charter.secret)?, PATIENCE)?;
        line.set_patience(Some(PATIENCE), snapshot::PATIENCE)?;
        let request: switchboard::Request = receive(&line)?;
        let accept = || send(&line, &Answer::Connected);
        let refuse = |cause: String| send(&line, &Answer::Refused(cause));
        match request.want {
            _ if request.instance != charter.instance => refuse("its port is now another instance's".into()),
            Want::Engine => match self.engine() {
                Ok(engine) => accept().and_then(|()| super::join(&engine, &line, snapshot::PATIENCE)),
                Err(error) => refuse(error.to_string()),
            },
            Want::Pulses => accept().and_then(|()| self.pulse(&line)),
            Want::Snapshot => accept()
                .and_then(|()| self.copy(&line))
                .inspect_err(|error| tracing::warn!(%error, "a copy has failed")),
            Want::Backup => refuse("an instance has no backups".into()),
        }
    }

    /// The engine listens on this manager's own address, so nothing leaves the machine or the guest.
    fn engine(&self) -> io::Result<TcpStream> {
        let port = lock(&self.board.live).port.ok_or_else(|| io::Error::other("its engine is restarting"))?;
        TcpStream::connect_timeout(&(self.board.plan.address, port).into(), PATIENCE).doing("connect to its engine")
    }

    fn pulse(&self, line: &Line) -> io::Result<()> {
        loop {
            let Knock { is_in_use, position } = receive(line)?;
            let mut live = lock(&self.board.live);
            live.readers_position = live.readers_position.max(position);
            drop(live);
            if is_in_use {
                self.events.try_send(Event::ReaderInUse).ok();
            }
            // Read after the knock, so that a reader that has reached it has every commit from before.
            let (answer, position) = mpsc::sync_channel(1);
            let is_asked =
                lock(&self.board.live).port.is_some() && self.requests.try_send(Request::Position(answer)).is_ok();
            let position = is_asked.then(|| position.recv_timeout(PATIENCE).ok()).flatten();
            let position = position.ok_or_else(|| io::Error::other("the engine does not answer"))?;
            send(line, &Pulse { position, capacity: self.board.capacity() })?;
        }
    }

    fn copy(&self, line: &Line) -> io::Result<()> {
        let began = Instant::now();
        lock(&self.board.live).copies += 1;
        // So that the engine keeps more of its log from now on.
        self.requests.try_send(Request::Attend).ok();
        let outcome = snapshot::send(&self.board, line);
        lock(&self.board.live).copy_ended(began.elapsed());
        outcome
    }
}
