//! The time and memory of the commands themselves, reading included.

use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use procfs::process::Process;

use crate::print_table;
use crate::support::tidepool;

struct Measured {
    answer: serde_json::Value,
    seconds: f64,
    peak_mib: u64,
}

fn run(words: &str, trace: &Path) -> Result<Measured> {
    let began = Instant::now();
    let child = tidepool(words).arg("--trace").arg(trace).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let process = Process::new(child.id().try_into()?)?;
    thread::scope(|scope| {
        let ended = scope.spawn(|| child.wait_with_output().map(|output| (output, began.elapsed().as_secs_f64())));
        let peak_mib = peak_mib_until_exit(&process);
        let (output, seconds) = ended.join().expect("waiting does not panic")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Measured { answer: serde_json::from_slice(&output.stdout)?, seconds, peak_mib })
    })
}

/// `getrusage` would give the largest of all children so far, and count the memory that they were forked with.
fn peak_mib_until_exit(process: &Process) -> u64 {
    let mut peak_kib = 0;
    while let Some(so_far) = process.status().ok().and_then(|status| status.vmhwm) {
        peak_kib = so_far;
        thread::sleep(Duration::from_millis(10));
    }
    peak_kib / 1024
}

pub fn measure(trace: &Path) -> Result<()> {
    let (mut rows, mut first) = (Vec::new(), None);
    for times in [1, 10] {
        let flags = format!("simulate --json --days 7 --shift 3d --copies {} --hosts {}", 8 * times, 49 * times);
        let Measured { answer, seconds, peak_mib } = run(&flags, trace)?;
        rows.push(vec![
            format!("{} on {}", answer["instances"], answer["hosts"]),
            format!("{seconds:.1} s"),
            format!("{peak_mib} MiB"),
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
        let Measured { answer, seconds, peak_mib } =
            run(&format!("{words} --json --days 7 --copies 8 --shift 3d"), trace)?;
        let serving = answer["options"].as_array().into_iter().flatten().map(|it| it["serving_hosts"].to_string());
        let ratio = format!("{:.1}x", seconds / *first.get_or_insert(seconds));
        rows.push(vec![
            name.into(),
            format!("{seconds:.0} s"),
            ratio,
            format!("{peak_mib} MiB"),
            serving.collect::<Vec<_>>().join(" "),
        ]);
    }
    print_table(&["command", "time", "over the first", "memory", "serving hosts"], rows);
    Ok(())
}
