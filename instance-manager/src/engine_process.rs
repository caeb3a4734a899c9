//! Starts an engine's process, or takes over the one that is running.

use std::io;
use std::net::TcpListener;
use std::process::Child;

use serde::{Deserialize, Serialize};
use tidepool_model::Bytes;
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::stored::Stored;
use tidepool_platform::{Doing, logs};

use crate::board::{Board, Terms};
use crate::engine::Engine;
use crate::{RunDir, launcher};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningEngine {
    pub process: ProcessIdentity,
    pub port: u16,
}

impl Stored for RunningEngine {
    const FORMAT: u32 = 1;
}

impl RunningEngine {
    pub fn find(dir: &RunDir) -> Option<Self> {
        // The record is not synced, so a power cut can leave it broken; no engine outlives that.
        Self::load(&dir.running_engine()).ok().flatten().filter(|engine| engine.process.is_alive())
    }
}

pub(crate) struct EngineProcess {
    pub running: RunningEngine,
    /// Absent if it was adopted.
    child: Option<Child>,
    /// Where this run begins in the engine's log.
    log_offset: u64,
}

impl EngineProcess {
    pub fn adopt(dir: &RunDir) -> io::Result<Self> {
        let running = RunningEngine::find(dir).ok_or_else(|| io::Error::other("the engine has ended"))?;
        Ok(Self { running, child: None, log_offset: logs::length(&dir.engine_log()) })
    }

    pub fn start(engine: &dyn Engine, board: &Board, terms: &Terms, cache: Bytes) -> io::Result<Self> {
        let Board { plan, dir, .. } = board;
        // Should another program take the port first, the engine fails and its next start picks again.
        let port = TcpListener::bind((plan.address, 0)).and_then(|free| free.local_addr());
        let port = port.doing(format!("find a free port on {}", plan.address))?.port();
        let log_offset = logs::length(&dir.engine_log());
        let mut command = launcher::command(dir, Some(port), &plan.installation.server)?;
        let child = command.args(engine.before_start(terms, port, cache)?).spawn().doing("start the engine")?;
        let process = child.id().try_into().ok().and_then(ProcessIdentity::of);
        let process = process.ok_or_else(|| io::Error::other(complaint(dir, log_offset).unwrap_or_default()))?;
        Ok(Self { running: RunningEngine { process, port }, child: Some(child), log_offset })
    }

    pub fn was_killed(&mut self) -> bool {
        self.child.as_mut().and_then(|child| child.try_wait().ok()?).is_some_and(|status| status.code().is_none())
    }

    pub fn log(&self, dir: &RunDir) -> String {
        logs::tail(&dir.engine_log(), self.log_offset)
    }

    /// How it ended, once it has.
    pub fn ending(&mut self, dir: &RunDir) -> Option<String> {
        let how = match &mut self.child {
            Some(child) => format!("the engine ended ({})", child.try_wait().ok()??),
            None if self.running.process.is_alive() => return None,
            None => "the engine ended".to_owned(),
        };
        Some(complaint(dir, self.log_offset).map_or(how.clone(), |line| format!("{how}: {line}")))
    }
}

/// The first error near the end of the log. Those after it are usually its consequences.
fn complaint(dir: &RunDir, offset: u64) -> Option<String> {
    first_complaint(&logs::tail(&dir.engine_log(), offset)).map(shortened)
}

/// Of a tool that has failed. Some of its errors are known only by the name that they begin with.
pub(crate) fn last_words(dir: &RunDir, offset: u64, tool: &str) -> Option<String> {
    let log = logs::tail(&dir.engine_log(), offset);
    first_complaint(&log)
        .or_else(|| log.lines().find_map(|line| line.strip_prefix(tool)?.strip_prefix(':')))
        .map(shortened)
}

fn shortened(line: &str) -> String {
    line.trim().chars().take(300).collect()
}

fn first_complaint(log: &str) -> Option<&str> {
    const SIGNS: [&str; 4] = ["error", "fatal:", "panic:", "was terminated by"];
    /// A client's or a writer's trouble is not the engine's, and a file may have any name.
    const BESIDE_THE_POINT: [&str; 7] =
        ["client backend", "not initialized", "walreceiver", "[note]", "slave i/o", "from server", " streaming "];
    log.lines().find(|line| {
        let line = line.to_ascii_lowercase();
        SIGNS.iter().any(|it| line.contains(it)) && !BESIDE_THE_POINT.iter().any(|it| line.contains(it))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_complaint_is_the_engines_own() {
        let log = "[01] Streaming ./sys/statements_with_errors.frm to <STDOUT>
                   5 [ERROR] Slave I/O: error reconnecting to master
                   client backend FATAL:  password authentication failed
                   checkpointer PANIC:  no space left on device
                   startup FATAL:  could not write";
        assert_eq!(first_complaint(log).map(str::trim), Some("checkpointer PANIC:  no space left on device"));
    }
}
