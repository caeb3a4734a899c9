//! Starts an engine's process, or takes over the one that is running.

use std::io;
use std::net::TcpListener;
use std::process::Child;

use serde::{Deserialize, Serialize};
use tidepool_model::Bytes;
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::stored::Stored;
use tidepool_platform::{Doing, logs};

use crate::engine::Engine;
use crate::{Plan, RunDir, launcher};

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

    pub fn start(engine: &dyn Engine, plan: &Plan, dir: &RunDir, cache: Bytes) -> io::Result<Self> {
        engine.prepare_volume(dir)?;
        // Should another program take the port first, the engine fails and its next start picks again.
        let port = TcpListener::bind((plan.address, 0)).and_then(|free| free.local_addr());
        let port = port.doing(format!("find a free port on {}", plan.address))?.port();
        let log_offset = logs::length(&dir.engine_log());
        let mut command = launcher::command(dir, Some(port), &plan.server)?;
        let child = command.args(engine.server_arguments(port, cache)).spawn().doing("start the engine")?;
        let process = child.id().try_into().ok().and_then(ProcessIdentity::of);
        let process = process.ok_or_else(|| io::Error::other(complaint(dir, log_offset).unwrap_or_default()))?;
        Ok(Self { running: RunningEngine { process, port }, child: Some(child), log_offset })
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
pub(crate) fn complaint(dir: &RunDir, offset: u64) -> Option<String> {
    let log = logs::tail(&dir.engine_log(), offset);
    let line = log.lines().find(|line| line.to_ascii_lowercase().contains("error"))?;
    Some(line.trim().chars().take(300).collect())
}
