//! A connection to one of QEMU's monitors. Each serves one client at a time.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};

const ANSWER_DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_LINE: usize = 1 << 20;
const MOST_EVENTS: usize = 256;

pub struct Monitor {
    stream: BufReader<UnixStream>,
    /// Kept between reads, so that a deadline loses no half of a line.
    line: Vec<u8>,
    events: VecDeque<Value>,
    last_id: u64,
    /// How long QEMU gets to answer.
    pub patience: Duration,
}

impl Monitor {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(ANSWER_DEADLINE))?;
        let (line, events) = (Vec::new(), VecDeque::new());
        let mut monitor = Self { stream: BufReader::new(stream), line, events, last_id: 0, patience: ANSWER_DEADLINE };
        let deadline = Instant::now() + ANSWER_DEADLINE;
        while monitor.read(deadline)?.ok_or_else(|| silent("the connection"))?.get("QMP").is_none() {}
        monitor.call("qmp_capabilities", json!({"enable": ["oob"]}))?;
        Ok(monitor)
    }

    pub fn call(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        self.exchange("execute", command, arguments)
    }

    pub fn ask(&mut self, command: &str) -> io::Result<Value> {
        self.call(command, json!({}))
    }

    /// QEMU gets a copy of `file`, and knows it by `name` until it is used.
    pub(crate) fn pass(&mut self, name: &str, file: BorrowedFd) -> io::Result<()> {
        // It keeps the file that came with any byte for the next command.
        let (blank, rights) = ([IoSlice::new(b" ")], [file.as_raw_fd()]);
        let socket = self.stream.get_ref().as_raw_fd();
        sendmsg::<()>(socket, &blank, &[ControlMessage::ScmRights(&rights)], MsgFlags::MSG_NOSIGNAL, None)?;
        self.call("getfd", json!({"fdname": name})).map(drop)
    }

    /// Answered even while QEMU's main thread is stuck, as it is when a link fails under it.
    pub(crate) fn call_out_of_band(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        self.exchange("exec-oob", command, arguments)
    }

    /// `None` if there is none in time.
    pub fn next_event(&mut self, within: Duration) -> io::Result<Option<Value>> {
        let deadline = Instant::now() + within;
        while self.events.is_empty() {
            let Some(message) = self.read(deadline)? else { break };
            self.keep_if_event(message);
        }
        Ok(self.events.pop_front())
    }

    fn exchange(&mut self, verb: &str, command: &str, arguments: Value) -> io::Result<Value> {
        self.last_id += 1;
        let request = json!({verb: command, "arguments": arguments, "id": self.last_id});
        self.stream.get_mut().write_all(format!("{request}\n").as_bytes()).map_err(|_| ended())?;
        let deadline = Instant::now() + self.patience;
        loop {
            let mut message = self.read(deadline)?.ok_or_else(|| silent(command))?;
            if message["id"] != self.last_id {
                self.keep_if_event(message);
            } else if let Some(cause) = message["error"]["desc"].as_str() {
                return Err(io::Error::other(format!("QEMU refused {command}: {cause}")));
            } else {
                return Ok(message.get_mut("return").map(Value::take).unwrap_or_default());
            }
        }
    }

    fn keep_if_event(&mut self, message: Value) {
        if message.get("event").is_some() {
            self.events.drain(..(self.events.len() + 1).saturating_sub(MOST_EVENTS));
            self.events.push_back(message);
        }
    }

    fn read(&mut self, deadline: Instant) -> io::Result<Option<Value>> {
        // Never zero: after a stop of this process, what has arrived meanwhile still counts.
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        self.stream.get_ref().set_read_timeout(Some(left))?;
        let room = (LONGEST_LINE - self.line.len()) as u64;
        match (&mut self.stream).take(room).read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Ok(_) if self.line.ends_with(b"\n") => Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?)),
            _ => Err(ended()),
        }
    }
}

fn silent(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("QEMU did not answer {what}"))
}

fn ended() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "QEMU has ended")
}
