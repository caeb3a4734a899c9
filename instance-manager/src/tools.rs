//! Runs one of an engine's own tools as the instance: under its user, in its cgroup, and in its volume.

use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tidepool_platform::{Doing, logs};

use crate::board::Board;
use crate::engine_process::last_words;
use crate::launcher;

const PIECE: usize = 256 << 10;

const SILENT_MINUTES: u32 = 5;

/// A tool can wait for a tenant's lock for ever, and would keep every other copy waiting.
struct Watched(ChildStdout);

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let patience = PollTimeout::try_from(SILENT_MINUTES * 60_000).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], patience)? == 0 {
            return Err(io::Error::other(format!("the engine's tool has sent nothing for {SILENT_MINUTES} minutes")));
        }
        self.0.read(buffer)
    }
}

pub(crate) struct Tool<'a> {
    pub command: Command,
    board: &'a Board,
    name: String,
    log_offset: u64,
}

impl<'a> Tool<'a> {
    pub fn new(board: &'a Board, program: &Path) -> io::Result<Self> {
        let name = program.file_name().unwrap_or_default().display().to_string();
        let log_offset = logs::length(&board.dir.engine_log());
        Ok(Self { command: launcher::command(&board.dir, None, program)?, board, name, log_offset })
    }

    /// It runs in this directory of the volume.
    pub fn within(board: &'a Board, dir: &str, program: &Path) -> io::Result<Self> {
        let mut command = launcher::command(&board.dir, None, Path::new("env"))?;
        command.args(["--chdir", dir]).arg(program);
        Ok(Self { command, ..Self::new(board, program)? })
    }

    pub fn run(mut self) -> io::Result<()> {
        let child = self.spawn()?;
        self.finish(child, Ok(()))
    }

    pub fn write_to(mut self, out: &mut dyn Write) -> io::Result<()> {
        self.command.stdout(Stdio::piped());
        let mut child = self.spawn()?;
        let copy = |pipe| io::copy(&mut BufReader::with_capacity(PIECE, Watched(pipe)), out);
        let copied = child.stdout.take().map_or(Ok(0), copy);
        self.finish(child, copied.map(drop))
    }

    /// Succeeds only if `source` was read to its end.
    pub fn read_from(mut self, source: &mut dyn Read) -> io::Result<()> {
        self.command.stdin(Stdio::piped());
        let mut child = self.spawn()?;
        let mut source = BufReader::with_capacity(PIECE, source);
        let copied = match child.stdin.take().map_or(Ok(0), |mut pipe| io::copy(&mut source, &mut pipe)) {
            // Either it has failed, and says why, or it has no use for an archive's padding.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return self.finish(child, Ok(())).and_then(|()| io::copy(&mut source, &mut io::sink()).map(drop));
            }
            other => other.map(drop),
        };
        self.finish(child, copied)
    }

    fn spawn(&mut self) -> io::Result<Child> {
        self.command.spawn().doing(format!("run {}", self.name))
    }

    fn finish(&self, mut child: Child, copied: io::Result<()>) -> io::Result<()> {
        if copied.is_err() {
            child.kill().ok();
        }
        let status = child.wait()?;
        copied?;
        if status.success() {
            return Ok(());
        }
        let cause = last_words(&self.board.dir, self.log_offset, &self.name).unwrap_or_else(|| status.to_string());
        Err(io::Error::other(format!("{} failed: {cause}", self.name)))
    }
}
