//! A paused guest's memory, kept in its volume.
//!
//! Old memory over a newer disk corrupts the disk. So the memory counts only while its record exists: the record is
//! written after QEMU has gone, and [`invalidate`] comes before any guest runs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidepool_model::{Acu, Bytes};
use tidepool_platform::stored::{self, Stored};

use crate::launcher::VOLUME_DIR;
use crate::migration::{self, Course};
use crate::vm::POLL_EVERY;
use crate::{DISK_FILE, Machine, Monitor, RunState, Vm};

const MEMORY_FILE: &str = "memory";
const RECORD_FILE: &str = "memory.json";
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Record {
    machine: Machine,
    /// Shows a disk that someone has repaired, or put back from a copy.
    disk_modified: (i64, i64),
}

impl Stored for Record {
    const FORMAT: u32 = 1;
}

fn disk_modified(volume: &Path) -> io::Result<(i64, i64)> {
    let disk = File::open(volume.join(DISK_FILE))?.metadata()?;
    Ok((disk.mtime(), disk.mtime_nsec()))
}

/// Ends the guest. After a failure it may be left frozen.
pub fn save(vm: &Vm) -> io::Result<()> {
    let launch = vm.launch()?;
    let file = launch.volume.join(MEMORY_FILE);
    let mut monitor = vm.migration_monitor()?;
    if monitor.plugged()? > launch.machine.plugged_for(Acu::STEP) {
        return Err(io::Error::other("it holds more memory than a wake reserves"));
    }
    stored::write_private(&file, &[])?;
    chown(&file, Some(launch.uid), Some(launch.uid))?;
    let written = monitor.ask("stop").and_then(|_| {
        migration::configure(&mut monitor, &[], json!({"tls-creds": "", "max-bandwidth": Bytes::gib(64).0}))?;
        monitor.call("migrate", json!({"uri": format!("file:{VOLUME_DIR}/{MEMORY_FILE}")}))?;
        wait(|| Ok(migration::course(&monitor.ask("query-migrate")?)? == Course::Completed))?;
        File::open(&file)?.sync_all()
    });
    written.inspect_err(|_| drop(stored::remove(&file)))?;
    vm.kill()?;
    File::open(launch.volume.join(DISK_FILE))?.sync_all()?;
    Record { machine: launch.machine, disk_modified: disk_modified(&launch.volume)? }
        .save(&launch.volume.join(RECORD_FILE))
}

/// The machine whose memory the volume holds. An error says why that memory cannot be used.
pub fn find(volume: &Path) -> io::Result<Option<Machine>> {
    let Some(record) = Record::load(&volume.join(RECORD_FILE))? else { return Ok(None) };
    if record.disk_modified != disk_modified(volume)? {
        return Err(io::Error::other("its disk has been changed since"));
    }
    Ok(Some(record.machine))
}

/// Into a QEMU that waits for its memory. The guest is left frozen.
pub fn restore(vm: &Vm, monitor: &mut Monitor) -> io::Result<()> {
    let launch = vm.launch()?;
    chown(launch.volume.join(MEMORY_FILE), Some(launch.uid), Some(launch.uid))?;
    monitor.call("migrate-incoming", json!({"uri": format!("file:{VOLUME_DIR}/{MEMORY_FILE}")}))?;
    wait(|| Ok(monitor.run_state()? == RunState::Frozen))
}

/// Durable once it returns, even if an earlier call was cut short.
pub fn invalidate(volume: &Path) -> io::Result<()> {
    let (record, memory) = (volume.join(RECORD_FILE), volume.join(MEMORY_FILE));
    if !fs::exists(&record)? && !fs::exists(&memory)? {
        return Ok(());
    }
    stored::remove(&record)?;
    stored::sync_parent(&record)?;
    // Last, because its absence is what lets the next call skip the sync. Held open, so that freeing it can wait.
    let held = File::open(&memory);
    stored::remove(&memory)?;
    std::thread::Builder::new().spawn(move || drop(held)).map(drop)
}

fn wait(mut done: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let began = Instant::now();
    while !done()? {
        if began.elapsed() > DEADLINE {
            return Err(io::Error::other(format!("its memory was not copied within {} s", DEADLINE.as_secs())));
        }
        std::thread::sleep(POLL_EVERY);
    }
    Ok(())
}
