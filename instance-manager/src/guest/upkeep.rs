//! Chores that may be slow, and so have a thread: vCPUs, giving memory back, and the engine's log.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use procfs::{Current, Meminfo};
use tidepool_model::{Acu, AcuSize, Bytes, EngineKind};
use tidepool_platform::logs;

use crate::{Plan, RunDir};

const LOG_EVERY: Duration = Duration::from_secs(1);
const RECLAIM_EVERY: Duration = Duration::from_secs(30);
/// A shrink comes in steps, and is tidied up after once.
const RECLAIM_AFTER_SHRINK: Duration = Duration::from_secs(1);
/// Compacting changes pages, which a live move must send again.
const WORTH_RECLAIMING: Bytes = Bytes::mib(8);
/// The agent repeats its grant, so one that does not fit is not missed for long.
const QUEUE_SIZE: usize = 256;

pub(super) struct Upkeep {
    grants: SyncSender<Acu>,
    thread: JoinHandle<()>,
}

impl Upkeep {
    pub fn start(dir: &RunDir, plan: &Plan) -> io::Result<Self> {
        let (grants, inbox) = mpsc::sync_channel(QUEUE_SIZE);
        let (acu, mut reserved, log) = (plan.acu, plan.start, dir.engine_log());
        let keeps_page_cache = plan.installation.engine.engine == EngineKind::Postgres;
        let thread = thread::Builder::new().name("upkeep".into()).spawn(move || {
            let (mut copied, mut reclaim_at, mut shrank) = (0, Instant::now() + RECLAIM_EVERY, false);
            fit_cpus(acu, reserved);
            loop {
                let grant = inbox.recv_timeout(LOG_EVERY);
                copied = copy_to_console(&log, copied);
                match grant.map(|first| inbox.try_iter().last().unwrap_or(first)) {
                    Ok(granted) if granted != reserved => {
                        if granted < reserved {
                            (reclaim_at, shrank) = (Instant::now() + RECLAIM_AFTER_SHRINK, true);
                        }
                        reserved = granted;
                        fit_cpus(acu, reserved);
                    }
                    Err(RecvTimeoutError::Disconnected) => return,
                    _ => {}
                }
                if Instant::now() >= reclaim_at {
                    if let Err(error) = give_back_memory(std::mem::take(&mut shrank), keeps_page_cache) {
                        tracing::warn!(%error, "cannot give memory back");
                    }
                    reclaim_at = Instant::now() + RECLAIM_EVERY;
                }
            }
        })?;
        Ok(Self { grants, thread })
    }

    pub fn follow(&self, reserved: Acu) {
        self.grants.try_send(reserved).ok();
    }

    /// Waits for the end of the engine's log to reach the host.
    pub fn finish(self) {
        drop(self.grants);
        self.thread.join().ok();
        nix::sys::termios::tcdrain(io::stderr()).ok();
    }
}

/// Enough are on line to use the reservation. More would only wait for each other at the host's bound.
fn fit_cpus(acu: AcuSize, reserved: Acu) {
    // The first has no switch.
    let switch = |cpu| PathBuf::from(format!("/sys/devices/system/cpu/cpu{cpu}/online"));
    for cpu in (1..u32::MAX).take_while(|cpu| switch(*cpu).exists()) {
        let (wanted, word) = if f64::from(cpu) < acu.cores_of(reserved) { ("1", "on") } else { ("0", "off") };
        if fs::read_to_string(switch(cpu)).is_ok_and(|state| state.trim() != wanted) {
            match fs::write(switch(cpu), wanted) {
                Ok(()) => tracing::info!("vCPU {cpu} is {word} line"),
                Err(error) => tracing::warn!(%error, "cannot take vCPU {cpu} {word} line"),
            }
        }
    }
}

/// The kernel reports free memory to the host only in runs of 2 MiB, which compacting makes.
fn give_back_memory(shrank: bool, keeps_page_cache: bool) -> io::Result<()> {
    let memory = Meminfo::current().map_err(io::Error::other)?;
    // Programs' code is on the inactive list too, and would only be read again.
    let cold = Bytes(memory.inactive_file.filter(|_| !keeps_page_cache).unwrap_or(0)) - Bytes(memory.mapped);
    if cold < WORTH_RECLAIMING && !shrank {
        return Ok(());
    }
    // It fails if some of the pages turn out to be in use, and those should stay.
    fs::write("/sys/fs/cgroup/memory.reclaim", cold.0.to_string()).ok();
    fs::write("/proc/sys/vm/compact_memory", "1")
}

/// Gives how much of the log has been copied.
fn copy_to_console(log: &Path, copied: u64) -> u64 {
    let length = logs::length(log);
    if length > copied {
        eprintln!("{}", logs::tail(log, copied));
    }
    length
}
