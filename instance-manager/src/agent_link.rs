//! The socket on which the host agent connects. A restarted agent connects again, and replaces the old link.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use tidepool_model::protocol::manager::ToAgent;
use tidepool_platform::{Doing, stored};

use crate::RunDir;
use crate::control::Event;

/// A stopped agent must not stop the sizing.
const WRITE_DEADLINE: Duration = Duration::from_millis(20);

pub(crate) fn listen(dir: &RunDir, events: SyncSender<Event>) -> io::Result<()> {
    let listener = dir.with_socket(|path| stored::remove(path).and_then(|()| UnixListener::bind(path)));
    let listener = listener.doing("listen for the host agent")?;
    thread::Builder::new().name("agent".into()).spawn(move || {
        for stream in listener.incoming() {
            if let Err(error) = stream.and_then(|stream| relay(stream, &events)) {
                tracing::debug!(%error, "the link to the host agent broke");
            }
        }
    })?;
    Ok(())
}

fn relay(stream: UnixStream, events: &SyncSender<Event>) -> io::Result<()> {
    let tell = |event| events.send(event).map_err(|_| io::Error::other("the instance manager is ending"));
    stream.set_write_timeout(Some(WRITE_DEADLINE))?;
    tell(Event::AgentConnected(AgentLink(Some(stream.try_clone()?))))?;
    for line in BufReader::new(stream).lines() {
        match serde_json::from_str(&line?) {
            Ok(message) => tell(Event::Agent(message))?,
            Err(error) => tracing::warn!(%error, "ignoring a message from the host agent"),
        }
    }
    Ok(())
}

#[derive(Default)]
pub(crate) struct AgentLink(Option<UnixStream>);

impl AgentLink {
    /// A message that cannot be sent is dropped: the agent is told the whole state when it connects again.
    pub fn send(&mut self, message: &ToAgent) {
        let Some(stream) = &mut self.0 else { return };
        let line = serde_json::to_string(message).map_err(io::Error::from);
        if line.and_then(|line| stream.write_all(format!("{line}\n").as_bytes())).is_err() {
            stream.shutdown(Shutdown::Both).ok();
            self.0 = None;
        }
    }
}
