//! The agent's end of the socket to an instance manager.

use std::io;
use std::time::Duration;

use tidepool_model::protocol::manager::{ToAgent, ToManager};
use tidepool_platform::now;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const LONGEST_LINE: usize = 64 << 10;
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

pub struct Link {
    stream: BufReader<UnixStream>,
    /// Kept between calls, so that `receive` can be cancelled without losing half a line.
    line: Vec<u8>,
    /// A guest's stands still while it is frozen.
    doubts_clock: bool,
    held_ready: Option<ToAgent>,
}

impl Link {
    pub fn new(stream: std::os::unix::net::UnixStream, is_guest: bool) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let stream = BufReader::new(UnixStream::from_std(stream)?);
        Ok(Self { stream, line: Vec::new(), doubts_clock: is_guest, held_ready: None })
    }

    /// Holds back `Ready` until a guest has the host's time. The first client of a wake would see the time of the pause.
    pub async fn once_clock_is_set(&mut self, message: ToAgent) -> io::Result<Option<ToAgent>> {
        match message {
            // Each asks again, since an answer can be dropped.
            ToAgent::Ready(_) if self.doubts_clock => {
                self.held_ready = Some(message);
                self.send(&ToManager::Clock { now: now() }).await.map(|()| None)
            }
            ToAgent::ClockSet => Ok(self.held_ready.take().inspect(|_| self.doubts_clock = false)),
            ToAgent::Preparing { .. } => {
                self.held_ready = None;
                Ok(Some(message))
            }
            _ => Ok(Some(message)),
        }
    }

    pub async fn send(&mut self, message: &ToManager) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        tokio::time::timeout(WRITE_DEADLINE, self.stream.write_all(line.as_bytes())).await?
    }

    pub async fn receive(&mut self) -> io::Result<ToAgent> {
        loop {
            let room = (LONGEST_LINE - self.line.len()) as u64;
            (&mut self.stream).take(room).read_until(b'\n', &mut self.line).await?;
            if !self.line.ends_with(b"\n") {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            match serde_json::from_slice(&std::mem::take(&mut self.line)) {
                Ok(message) => return Ok(message),
                Err(error) => tracing::warn!(%error, "ignoring a message from the instance manager"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use tidepool_model::protocol::charter::{Condition, Duty, Progress};

    use super::*;

    /// What is passed on after each of these, and how often the time was sent.
    async fn heard(is_guest: bool, messages: &[&ToAgent]) -> (Vec<Option<ToAgent>>, usize) {
        let (ours, mut theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let (mut link, mut passed, mut sent) = (Link::new(ours, is_guest).unwrap(), Vec::new(), String::new());
        for &message in messages {
            passed.push(link.once_clock_is_set(message.clone()).await.unwrap());
        }
        drop(link);
        theirs.read_to_string(&mut sent).unwrap();
        (passed, sent.matches("clock").count())
    }

    #[tokio::test]
    async fn a_guest_is_ready_only_once_it_has_the_time() {
        let ready = ToAgent::Ready(Condition {
            engine_port: 1,
            manager_port: 2,
            revision: 1,
            duty: Duty::Write,
            is_switching: false,
            progress: Progress::default(),
            lag: None,
            current_at: None,
            is_intact: true,
            storage: None,
        });
        let (set, passed) = (ToAgent::ClockSet, Some(ready.clone()));
        let expected = vec![None, None, None, passed.clone(), None, passed.clone()];
        assert_eq!(heard(true, &[&set, &ready, &ready, &set, &set, &ready]).await, (expected, 2));

        let preparing = ToAgent::Preparing { work: "a restart".into() };
        assert_eq!(heard(true, &[&ready, &preparing, &set]).await, (vec![None, Some(preparing), None], 1));
        assert_eq!(heard(false, &[&ready]).await, (vec![passed], 0));
    }
}
