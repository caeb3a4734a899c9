//! What an engine's process and its children use, by the kernel's account of each.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::time::Duration;

use procfs::process::Process;
use tidepool_model::Bytes;

/// An engine may have a process for each of thousands of sessions. They are then read in turn.
const READ_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub cpu: Duration,
    pub held: Bytes,
    pub disk: Bytes,
}

#[derive(Default)]
pub(crate) struct Family {
    children: HashMap<u32, Usage>,
    due: VecDeque<u32>,
    latest: Usage,
}

impl Family {
    /// Without `in_full`, only `disk` is read.
    pub fn measure(&mut self, pid: i32, in_full: bool) -> io::Result<Usage> {
        let parent = Process::new(pid).map_err(io::Error::other)?;
        // First, since it takes over the counts of a child that ends, and the child must not count twice.
        let mut total = read(&parent, in_full, true).ok_or_else(|| io::Error::other("the engine is ending"))?;
        let present = parent.task_main_thread().and_then(|thread| thread.children()).unwrap_or_default();
        self.children = present.iter().map(|pid| (*pid, self.children.get(pid).copied().unwrap_or_default())).collect();
        if self.due.is_empty() {
            self.due = present.into();
        }
        for pid in self.due.drain(..self.due.len().min(READ_AT_ONCE)) {
            let child = pid.try_into().ok().and_then(|pid| Process::new(pid).ok());
            if let (Some(usage), Some(known)) =
                (child.and_then(|it| read(&it, in_full, false)), self.children.get_mut(&pid))
            {
                *known = usage;
            }
        }
        for child in self.children.values() {
            total = Usage { cpu: total.cpu + child.cpu, held: total.held + child.held, disk: total.disk + child.disk };
        }
        self.latest = Usage { cpu: total.cpu.max(self.latest.cpu), disk: total.disk.max(self.latest.disk), ..total };
        Ok(self.latest)
    }
}

fn read(process: &Process, in_full: bool, with_shared: bool) -> Option<Usage> {
    // Some containers forbid reading another user's I/O counters. Sizing by the other three still works.
    let disk = process.io().map_or(Bytes::ZERO, |io| Bytes(io.read_bytes + io.write_bytes));
    if !in_full {
        return Some(Usage { disk, ..Usage::default() });
    }
    let (stat, status) = (process.stat().ok()?, process.status().ok()?);
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
    let held = status.rssanon? + status.rssshmem.filter(|_| with_shared).unwrap_or(0);
    Some(Usage { cpu: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()), held: Bytes(held << 10), disk })
}
