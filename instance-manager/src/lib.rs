//! The instance manager: a process beside one engine, which it starts, sizes and stops.
//!
//! ```text
//! host agent <-- agent_link --> control <--> engine_thread <-- SQL --> engine
//!                               |   |                                    ^
//!                          sizing   confinement ------- cgroup ----------+
//! ```
//!
//! Only the engine thread ever waits for the engine, so a stalled engine cannot delay the raising of a bound.

mod agent_link;
mod confinement;
mod control;
pub mod engine;
mod engine_process;
mod engine_thread;
pub mod guest;
pub mod launcher;
mod plan;

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};

pub use engine_process::RunningEngine;
pub use plan::{Plan, RunDir};
use tidepool_platform::process::{ProcessIdentity, raise_open_file_limit};
use tidepool_platform::state_dir::try_lock;
use tidepool_platform::stored::Stored;

/// Manages the instance planned in `dir` until its engine ends. Standard input is the volume's lock.
pub fn run(dir: &Path) -> io::Result<()> {
    let dir = RunDir::new(dir);
    let plan = Plan::load(&dir.plan())?.ok_or_else(|| {
        io::Error::other(format!("{} is missing; a host agent starts instance managers", dir.plan().display()))
    })?;
    let _only_manager = try_lock(&dir.manager_lock())?
        .ok_or_else(|| io::Error::other("another instance manager is already running for this instance"))?;
    ProcessIdentity::myself()?.save_unsynced(&dir.running_manager())?;
    raise_open_file_limit();

    let plan = Arc::new(plan);
    let (events, inbox) = mpsc::sync_channel(control::INBOX_SIZE);
    let confinement = confinement::Confinement::new(plan.clone())?;
    agent_link::listen(&dir, events.clone())?;
    let engine = engine_thread::spawn(plan.clone(), dir.clone(), events)?;
    control::Control::new(plan, dir, confinement, engine).run(&inbox)
}
