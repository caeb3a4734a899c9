//! A writer's port for its readers and its backups.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use tidepool_model::protocol::switchboard::{self, Knock, Pulse, Want};
use tidepool_platform::switchboard::{receive, send};
use tidepool_platform::{Doing, lock, secret};

use crate::board::Board;
use crate::control::Event;
use crate::engine_thread::Request;
use crate::snapshot;

/// Each of 15 readers may have a pulse that it has given up on, another, and a copy.
const MOST_CALLERS: usize = 48;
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
    super::serve("service", listener, MOST_CALLERS, move |stream| service.answer(&stream)).map(|()| port)
}

impl Service {
    fn answer(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(snapshot::PATIENCE))?;
        let (request, charter): (switchboard::Request, _) = (receive(stream)?, self.board.charter());
        if secret::hash(&request.secret) != secret::hash(&charter.secret) || request.instance != charter.instance {
            return Err(io::Error::other("the caller wants another instance"));
        }
        match request.want {
            Want::Pulses => self.pulse(stream),
            Want::Snapshot => self.copy(stream).inspect_err(|error| tracing::warn!(%error, "a copy has failed")),
            Want::Engine | Want::Backup => Err(io::Error::other("the caller wants another service")),
        }
    }

    fn pulse(&self, stream: &TcpStream) -> io::Result<()> {
        loop {
            let Knock { is_in_use, position } = receive(stream)?;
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
            send(stream, &Pulse { position, capacity: self.board.terms().capacity })?;
        }
    }

    fn copy(&self, stream: &TcpStream) -> io::Result<()> {
        let began = Instant::now();
        lock(&self.board.live).copies += 1;
        // So that the engine keeps more of its log from now on.
        self.requests.try_send(Request::Attend).ok();
        let outcome = snapshot::send(&self.board, stream);
        lock(&self.board.live).copy_ended(began.elapsed());
        outcome
    }
}
