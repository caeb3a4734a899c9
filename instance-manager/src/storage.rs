//! Measures what the tenant keeps on the volume, in a thread of its own since a database can have many files.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tidepool_model::Bytes;
use tidepool_model::protocol::charter::{Duty, Storage};
use tidepool_platform::{disk, lock};
use walkdir::WalkDir;

use crate::RunningEngine;
use crate::board::Board;
use crate::control::Event;
use crate::engine::{self, DATA_DIR, SCRATCH_DIR};

/// The next look comes before a database that grows this much a second could reach its limit.
const FASTEST_GROWTH: Bytes = Bytes::mib(512);
const SOONEST: Duration = Duration::from_millis(200);
const LATEST: Duration = Duration::from_secs(30);
/// Measuring takes at most one part in this many of the time.
const REST: u32 = 20;
/// The rest of a disk is for the engine's logs.
const DISK_SHARE: f64 = 0.8;
/// A reader's files are not quite its writer's, and it should not be full first.
const READERS_SLACK: f64 = 1.25;
/// After a restart that was asked for, so that a tenant whose limit cannot be raised can still drop something.
const GRACE: f64 = 1.1;
const GRACE_LASTS: Duration = Duration::from_mins(15);
const BLOCK_BYTES: u64 = 512;

/// Gives a way to have it look at once.
pub(crate) fn spawn(board: Arc<Board>, events: SyncSender<Event>) -> io::Result<SyncSender<()>> {
    let (poke, poked) = mpsc::sync_channel(1);
    thread::Builder::new().name("storage".into()).spawn(move || {
        let mut wait = LATEST;
        while poked.recv_timeout(wait) != Err(RecvTimeoutError::Disconnected) {
            let began = Instant::now();
            let storage = Storage { used: used(&board), limit: limit(&board) };
            let until_full = Duration::from_secs_f64((storage.limit - storage.used).as_f64() / FASTEST_GROWTH.as_f64());
            wait = until_full.clamp(SOONEST, LATEST).max(began.elapsed() * REST);
            events.send(Event::Measured(storage)).ok();
        }
    })?;
    Ok(poke)
}

fn limit(board: &Board) -> Bytes {
    let charter = board.charter();
    let disk = disk::space(&board.plan.volume).ok().filter(|disk| disk.size > Bytes::ZERO);
    let room = disk.map(|disk| disk.size.times(DISK_SHARE));
    let limit =
        if charter.duty == Duty::Follow { charter.storage_limit.times(READERS_SLACK) } else { charter.storage_limit };
    let is_spared = lock(&board.live).restarted_at.is_some_and(|at| at.elapsed() < GRACE_LASTS);
    room.map_or(limit, |room| limit.min(room)).times(if is_spared { GRACE } else { 1.0 })
}

pub(crate) fn used(board: &Board) -> Bytes {
    let (engine, volume) = (engine::of(board), &board.plan.volume);
    let is_log = |entry: &walkdir::DirEntry| entry.depth() == 1 && engine.is_log(&entry.file_name().to_string_lossy());
    let walks = [DATA_DIR, SCRATCH_DIR].map(|dir| WalkDir::new(volume.join(dir)).into_iter());
    let named = walks.into_iter().flat_map(|walk| walk.filter_entry(|entry| !is_log(entry)));
    let named = named.filter_map(|entry| fs::symlink_metadata(entry.ok()?.path()).ok());
    // Temporary files may be removed as soon as they are opened.
    let open = RunningEngine::find(&board.dir).and_then(|it| fs::read_dir(format!("/proc/{}/fd", it.process.pid)).ok());
    let open = open.into_iter().flatten().filter_map(|entry| fs::metadata(entry.ok()?.path()).ok());
    let nameless = open.filter(|file| file.is_file() && file.nlink() == 0);
    Bytes(named.chain(nameless).map(|file| file.blocks() * BLOCK_BYTES).sum())
}
