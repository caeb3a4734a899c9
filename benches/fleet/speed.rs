//! The time and memory of the commands themselves, reading included.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};

use crate::print_table;
use crate::support::tidepool;

/// What it prints, and the seconds that it takes.
fn timed(words: &str, trace: &Path) -> Result<(serde_json::Value, f64)> {
    let began = Instant::now();
    let output = tidepool(words).arg("--trace").arg(trace).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((serde_json::from_slice(&output.stdout)?, began.elapsed().as_secs_f64()))
}

fn peak_memory() -> Result<String> {
    Ok(format!("{} MiB", getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() / 1024))
}

pub fn measure(trace: &Path) -> Result<()> {
    let (mut rows, mut first) = (Vec::new(), None);
    // The smaller first, since the peak is that of any child so far.
    for times in [1, 10] {
        let flags = format!("simulate --json --days 7 --shift 3d --copies {} --hosts {}", 8 * times, 49 * times);
        let (summary, seconds) = timed(&flags, trace)?;
        rows.push(vec![
            format!("{} on {}", summary["instances"], summary["hosts"]),
            format!("{seconds:.1} s"),
            peak_memory()?,
            format!("{:.1}x", seconds / *first.get_or_insert(seconds)),
        ]);
    }
    print_table(&["instances on hosts", "time", "memory", "time over the first"], rows);
    Ok(())
}

/// The small scenario, asked plainly and with everything, beside one simulation of it.
pub fn measure_plans(trace: &Path) -> Result<()> {
    let everything = "plan --shape s=128@2.1 --shape m=256@4.2 --shape l=512@8.4 --failure-domains 3 \
                      --growth 30% --new-tenant 20x64 --threshold 0.95";
    let (mut rows, mut first) = (Vec::new(), None);
    for (name, words) in
        [("simulate", "simulate --hosts 49"), ("plan", "plan"), ("three shapes, four what-ifs", everything)]
    {
        let (answer, seconds) = timed(&format!("{words} --json --days 7 --copies 8 --shift 3d"), trace)?;
        let serving = answer["options"].as_array().into_iter().flatten().map(|it| it["serving_hosts"].to_string());
        let ratio = format!("{:.1}x", seconds / *first.get_or_insert(seconds));
        rows.push(vec![
            name.into(),
            format!("{seconds:.0} s"),
            ratio,
            peak_memory()?,
            serving.collect::<Vec<_>>().join(" "),
        ]);
    }
    print_table(&["command", "time", "over the first", "memory", "serving hosts"], rows);
    Ok(())
}
