//! `tidepool simulate`, and the commands that are built on it.

mod arguments;
pub mod generate;
pub mod plan;
mod progress;
mod results;
mod trace_flags;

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
use self::trace_flags::TraceFlags;
use crate::client::output;

const LARGEST_SNAPSHOT: Bytes = Bytes::gib(2);

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let source = arguments.trace.as_ref().or(arguments.snapshot.as_ref()).context("give --trace or --snapshot")?;
    results::check_apart(Some(source), [("--events", &arguments.events), ("--html", &arguments.html)])?;
    arguments.shape()?;

    let (workload, setup) =
        if arguments.trace.is_some() { from_trace(arguments, source)? } else { from_snapshot(arguments, source)? };
    setup.check_times(&workload)?;
    results::check_writable(arguments.events.iter().chain(&arguments.html))?;
    let mut events = arguments.events.as_deref().map(results::create).transpose()?.map(BufWriter::new);

    let mut progress = Progress::of("simulating", "steps", Some(workload.steps()));
    let events = events.as_mut().map(|events| events as &mut dyn Write);
    let outcome = simulate(&workload, &setup, events, |steps| progress.reach(steps))?;
    drop(progress);
    if let Some(path) = &arguments.html {
        results::write(path, &outcome.html(&results::name_of(source), &setup).map_err(|error| anyhow!(error))?)?;
    }
    if json { output::json(&outcome.summary) } else { output::fields(outcome.summary.lines()) }
}

/// Everything else is checked before the trace is read, which takes a while.
fn from_trace(arguments: &Arguments, path: &Path) -> Result<(Workload, Setup)> {
    let settings = arguments.settings(simulated_defaults()?)?;
    let mut setup = Setup::new(arguments.hosts.context("give --hosts")?, &arguments.host_sizes(&settings)?, &settings)?;
    arguments.adjust(&mut setup)?;
    Ok((arguments.load.workload(path, arguments.days, &settings)?, setup))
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
