//! `tidepool simulate`.

mod arguments;
pub mod generate;
mod progress;

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
pub use arguments::Arguments;
use serde::Deserialize;
use tidepool_model::Bytes;
use tidepool_model::settings::Layers;
use tidepool_simulator::{Capture, Setup, Workload, simulate, simulated_defaults, what_if};

use self::progress::Progress;
use crate::client::output;

const LARGEST_SNAPSHOT: Bytes = Bytes::gib(2);

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let source = arguments.trace.as_ref().or(arguments.snapshot.as_ref()).context("give --trace or --snapshot")?;
    let outputs: Vec<_> = arguments.events.iter().chain(&arguments.html).collect();
    let place = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    ensure!(outputs.iter().all(|it| place(it) != place(source)), "{} would be overwritten", source.display());
    ensure!(outputs.len() < 2 || place(outputs[0]) != place(outputs[1]), "--events and --html name the same file");
    arguments.shape()?.check()?;

    let (workload, setup) =
        if arguments.trace.is_some() { from_trace(arguments, source)? } else { from_snapshot(arguments, source)? };
    setup.check_times(&workload)?;
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    // No earlier result is emptied until both files are known to be writable.
    for path in outputs {
        File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    }
    let create = |path: &Path| File::create(path).with_context(|| cannot_write(path));
    let mut events = arguments.events.as_deref().map(create).transpose()?.map(BufWriter::new);
    let page = arguments.html.as_deref().map(create).transpose()?;

    let mut progress = Progress::of("simulating", "steps", Some(workload.steps()));
    let events = events.as_mut().map(|events| events as &mut dyn Write);
    let outcome = simulate(&workload, &setup, events, |steps| progress.reach(steps))?;
    drop(progress);
    if let Some(mut page) = page {
        let name = source.file_name().unwrap_or(source.as_os_str()).to_string_lossy();
        let html = outcome.html(&name, &setup).map_err(|error| anyhow!(error))?;
        page.write_all(html.as_bytes()).context("cannot write the page")?;
    }
    if json { output::json(&outcome.summary) } else { output::fields(outcome.summary.lines()) }
}

/// Everything else is checked before the trace is read, which takes a while.
fn from_trace(arguments: &Arguments, path: &Path) -> Result<(Workload, Setup)> {
    let settings = arguments.settings(simulated_defaults()?)?;
    let mut setup = Setup::new(arguments.hosts.context("give --hosts")?, &arguments.host_sizes(&settings)?, &settings)?;
    arguments.adjust(&mut setup)?;
    let mut progress = Progress::of("reading", "files", None);
    let trace = tidepool_traces::read(path, &arguments.reading(&settings)?, |files| progress.reach(files))?;
    Ok((Workload::new(trace, arguments.shape()?, &settings)?, setup))
}

fn from_snapshot(arguments: &Arguments, path: &Path) -> Result<(Workload, Setup)> {
    let capture = read_snapshot(path).with_context(|| format!("cannot read the snapshot {}", path.display()))?;
    let settings = arguments.settings(Layers::following(&capture.rules))?;
    capture.rules.acu.check_unchanged(settings.acu).map_err(|cause| anyhow!(cause))?;
    let (workload, mut setup) = what_if(capture, arguments.replay.map(|it| *it), arguments.shape()?, &settings)?;
    arguments.adjust(&mut setup)?;
    Ok((workload, setup))
}

fn read_snapshot(path: &Path) -> Result<Capture> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() <= LARGEST_SNAPSHOT.0 {
        std::io::copy(&mut std::io::Read::take(BufReader::new(&file), LARGEST_SNAPSHOT.0 + 1), &mut bytes)?;
    }
    let length = file.metadata()?.len().max(bytes.len() as u64);
    ensure!(length <= LARGEST_SNAPSHOT.0, "it is past the limit of {LARGEST_SNAPSHOT}");
    // A shell on Windows redirects output as UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let Versioned { format } = serde_json::from_str(&text).context("it is not the output of `tidepool snapshot`")?;
    ensure!(format <= Capture::FORMAT, "it has format {format}, and was written by a newer Tidepool");
    Ok(serde_json::from_str(&text)?)
}
