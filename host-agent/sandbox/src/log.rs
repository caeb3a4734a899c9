//! Keeps the end of what a task prints. It is the task's only way to the host's disk, so its rate is bounded too.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

/// A log grows to twice this, and is then cut back to it.
const KEPT: usize = 512 << 10;
const LEAST_BETWEEN_CUTS: Duration = Duration::from_millis(500);

/// Returns once nobody can write any more. `log` is open for reading and appending.
pub fn keep(mut output: impl Read, mut log: &File) {
    let (mut chunk, mut cut_at) = (vec![0; 16 << 10], Instant::now());
    while let Ok(count @ 1..) = output.read(&mut chunk) {
        // On a full disk the task goes on without its log.
        log.write_all(&chunk[..count]).ok();
        let length = log.metadata().map_or(0, |file| file.len());
        if length > 2 * KEPT as u64 {
            cut(log, length).ok();
            thread::sleep(LEAST_BETWEEN_CUTS.saturating_sub(cut_at.elapsed()));
            cut_at = Instant::now();
        }
    }
}

fn cut(mut log: &File, length: u64) -> io::Result<()> {
    let mut end = vec![0; KEPT];
    log.read_exact_at(&mut end, length - KEPT as u64)?;
    log.set_len(0)?;
    log.write_all(&end)
}
