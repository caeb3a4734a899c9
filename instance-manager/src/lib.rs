//! The instance manager: a process beside one engine, which it starts, sizes and stops.
//!
//! ```text
//! host agent <-- agent_link --> control <--> engine_thread <-- SQL --> engine
//!                             |  |  |                                    ^
//!                        sizing  |  confinement ------- cgroup ----------+
//!                                membership <--> peers <-- gateway --> the cluster's other instances
//! ```
//!
//! Only the engine thread ever waits for the engine, so a stalled engine cannot delay the raising of a bound.

mod agent_link;
mod board;
mod confinement;
mod control;
pub mod engine;
mod engine_process;
mod engine_thread;
mod family;
pub mod guest;
pub mod launcher;
mod membership;
mod peers;
mod plan;
mod snapshot;
mod storage;
mod tools;
mod volume;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

pub use engine_process::RunningEngine;
pub use plan::{Plan, RunDir};
use tidepool_platform::process::{ProcessIdentity, raise_open_file_limit};
use tidepool_platform::state_dir::try_lock;
use tidepool_platform::stored::Stored;
use tidepool_platform::{Doing, lock};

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

    let kept = volume::kept_charter(&plan)?;
    let charter = kept.as_ref().filter(|kept| kept.revision > plan.charter.revision).unwrap_or(&plan.charter).clone();
    let relay = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("listen for the engine's replication")?;
    let confinement = confinement::Confinement::new(plan.clone())?;
    let board = Arc::new(board::Board::new(plan, dir, charter, relay.local_addr()?.port()));
    // One that is asked for during a pause.
    let is_restart = kept.as_ref().is_some_and(|kept| kept.restarts != board.charter().restarts);
    lock(&board.live).restarted_at = is_restart.then(Instant::now);

    let (events, inbox) = mpsc::sync_channel(control::INBOX_SIZE);
    agent_link::listen(&board.dir, events.clone())?;
    let engine = engine_thread::spawn(board.clone(), kept, events.clone())?;
    let membership = membership::Membership::start(board.clone(), relay, &events, engine.clone())?;
    control::Control::new(board, membership, confinement, engine).run(&inbox)
}
