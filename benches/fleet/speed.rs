//! The time and memory of the command itself, reading included.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};

use crate::print_table;
use crate::support::tidepool;

pub fn measure(trace: &Path) -> Result<()> {
    let (mut rows, mut first) = (Vec::new(), None);
    // The smaller first, since the peak is that of any child so far.
    for times in [1, 10] {
        let flags = format!("simulate --json --days 7 --shift 3d --copies {} --hosts {}", 8 * times, 49 * times);
        let began = Instant::now();
        let output = tidepool(&flags).arg("--trace").arg(trace).output()?;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let summary: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        rows.push(vec![
            format!("{} on {}", summary["instances"], summary["hosts"]),
            format!("{seconds:.1} s"),
            format!("{} MiB", getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() / 1024),
            format!("{:.1}x", seconds / *first.get_or_insert(seconds)),
        ]);
    }
    print_table(&["instances on hosts", "time", "memory", "time over the first"], rows);
    Ok(())
}
