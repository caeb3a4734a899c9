//! The serial port to the host agent. It never blocks, whether or not an agent is there.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use tidepool_platform::Doing;

use super::Preamble;
use crate::Plan;

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(20);
const APPEARS_WITHIN: Duration = Duration::from_secs(30);

/// Gathers whole lines from a source that does not block.
#[derive(Default)]
pub(super) struct Lines(Vec<u8>);

impl Lines {
    /// Also says whether the other end is still there.
    pub fn read(&mut self, mut source: impl Read) -> (Vec<String>, bool) {
        let open = source.read_to_end(&mut self.0).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        let whole = self.0.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let text: Vec<_> = self.0.drain(..whole).collect();
        (String::from_utf8_lossy(&text).lines().map(str::to_owned).collect(), open)
    }
}

pub(super) struct Port {
    pub file: File,
    /// Without an agent the port is always readable, and must not be waited on.
    pub connected: bool,
    lines: Lines,
    /// What came with the plan.
    early: Vec<String>,
}

impl Port {
    pub fn open() -> io::Result<Self> {
        let began = Instant::now();
        loop {
            let device = std::fs::read_dir("/sys/class/virtio-ports")?.flatten().next();
            let device = device.map(|port| std::path::Path::new("/dev").join(port.file_name())).unwrap_or_default();
            match OpenOptions::new().read(true).write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(device) {
                Ok(file) => return Ok(Self { file, connected: false, lines: Lines::default(), early: Vec::new() }),
                Err(_) if began.elapsed() < APPEARS_WITHIN => std::thread::sleep(LOOK_EVERY),
                Err(error) => return Err(error).doing("open the port to the host"),
            }
        }
    }

    pub fn wait_for_plan(&mut self) -> io::Result<Plan> {
        loop {
            let mut lines = self.receive().into_iter();
            while let Some(line) = lines.next() {
                if let Ok(Preamble::Greeting { plan }) = serde_json::from_str(&line) {
                    self.early = lines.collect();
                    return plan.map(|plan| *plan).ok_or_else(|| io::Error::other("the host has no plan for it"));
                }
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }

    pub fn receive(&mut self) -> Vec<String> {
        let (lines, connected) = self.lines.read(&self.file);
        self.connected = connected;
        self.early.drain(..).chain(lines).collect()
    }

    /// Dropped if no agent reads. The next one is told the whole state.
    pub fn send(&mut self, line: &str) {
        self.file.write_all(format!("{line}\n").as_bytes()).ok();
    }
}
