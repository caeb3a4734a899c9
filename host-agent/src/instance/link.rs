//! The agent's end of the socket to an instance manager.

use std::io;
use std::time::Duration;

use tidepool_model::protocol::manager::{ToAgent, ToManager};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const LONGEST_LINE: usize = 64 << 10;
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

pub struct Link {
    stream: BufReader<UnixStream>,
    /// Kept between calls, so that `receive` can be cancelled without losing half a line.
    line: Vec<u8>,
    /// The host's time has been sent on it.
    pub has_clock: bool,
}

impl Link {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream: BufReader::new(UnixStream::from_std(stream)?), line: Vec::new(), has_clock: false })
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
