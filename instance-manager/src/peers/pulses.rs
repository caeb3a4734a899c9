//! A reader asks its writer, again and again, where its log ends and what capacity it has.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread::{self, Thread};
use std::time::Duration;

use tidepool_model::protocol::charter::{Charter, Duty};
use tidepool_model::protocol::switchboard::{Knock, Pulse, Want};
use tidepool_model::{InstanceId, Timestamp};
use tidepool_platform::switchboard::{self, Line};
use tidepool_platform::{lock, now};

use crate::board::Board;
use crate::control::Event;

const EVERY: Duration = Duration::from_millis(250);
const WHILE_SWITCHING: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Heard {
    pub writer: InstanceId,
    pub asked_at: Timestamp,
    /// `None` if the writer is paused.
    pub pulse: Option<Pulse>,
}

/// The thread is to be unparked when the charter changes.
pub(crate) fn spawn(board: Arc<Board>, events: SyncSender<Event>) -> io::Result<Thread> {
    let listen = move || {
        let mut line = None;
        loop {
            let (charter, asked_at) = (board.charter(), now());
            let writer = charter.writer.clone();
            line.take_if(|(to, _)| *to != writer);
            if charter.duty != Duty::Follow {
                line = None;
                thread::park();
                continue;
            }
            match knock(&board, &charter, &mut line) {
                Ok(pulse) => drop(events.try_send(Event::Heard(Heard { writer, asked_at, pulse }))),
                Err(error) => tracing::debug!(%error, "the writer does not answer"),
            }
            thread::park_timeout(if charter.successor.is_some() { WHILE_SWITCHING } else { EVERY });
        }
    };
    Ok(thread::Builder::new().name("pulses".into()).spawn(listen)?.thread().clone())
}

fn knock(board: &Board, charter: &Charter, line: &mut Option<(InstanceId, Line)>) -> io::Result<Option<Pulse>> {
    let stream = match line.take() {
        Some((_, stream)) => Some(stream),
        None => super::dial_writer(charter, Want::Pulses, PATIENCE)?,
    };
    let Some(stream) = stream else { return Ok(None) };
    let live = lock(&board.live);
    let knock = Knock { is_in_use: live.has_clients, position: live.position };
    drop(live);
    switchboard::send(&stream, &knock)?;
    let pulse = switchboard::receive(&stream)?;
    *line = Some((charter.writer.clone(), stream));
    Ok(Some(pulse))
}
