//! Reads workload traces as people have them. docs/traces.md has the formats, the rules and the limits.
//!
//! `sources` finds the files, `table` and `json` turn each into pieces of series, and `assemble` joins and mends those.

mod assemble;
mod error;
mod json;
mod sources;
mod table;
mod times;
mod units;

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

pub use error::TraceError;
use serde::Serialize;
pub use table::Decimal;
use tidepool_model::AcuSize;
pub use times::DateOrder;
pub use units::Unit;

use self::assemble::Assembly;
use self::error::Problem;
use self::sources::File;

/// What a file may leave unsaid.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub acu: AcuSize,
    /// In ACU: what 100% is.
    pub size: Option<f64>,
    /// The time between values that have none of their own.
    pub step: Option<Duration>,
    pub unit: Option<Unit>,
    pub decimal: Option<Decimal>,
    pub dates: Option<DateOrder>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// In the order of their names.
    pub series: Vec<Series>,
    pub reading: Reading,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub name: String,
    /// In time order, and never empty.
    pub samples: Vec<Sample>,
    /// In ACU, where the trace gives them.
    pub min: Option<f32>,
    pub max: Option<f32>,
    /// Its figures are the ACU that it needs, and not the use of a resource.
    pub sized: bool,
}

impl Series {
    /// The median time between two samples, or zero if it has only one.
    pub fn usual_interval(&self) -> f64 {
        let mut intervals: Vec<_> = self.intervals().collect();
        intervals.len().checked_sub(1).map_or(0.0, |last| *intervals.select_nth_unstable_by(last / 2, f64::total_cmp).1)
    }

    fn intervals(&self) -> impl Iterator<Item = f64> {
        self.samples.windows(2).map(|pair| pair[1].at - pair[0].at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// In seconds.
    pub at: f64,
    /// CPU, memory, network and disk I/O, each as the ACU that would supply it.
    pub used: [f32; 4],
}

/// What was read, and what had to be mended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reading {
    pub files: usize,
    pub series: usize,
    pub samples: usize,
    /// Rows with the time of an earlier one. The largest value stands.
    pub repeats: usize,
    /// Intervals over one and a half times the usual one. Demand is linear across them.
    pub gaps: usize,
    /// Cells with no value, which are filled in likewise.
    pub empty_values: usize,
    /// The first few files and metrics that are no part of a trace.
    pub skipped: Vec<String>,
}

/// Reads a file, a folder or an archive. `progress` hears how many files have been read.
pub fn read(path: &Path, options: &Options, mut progress: impl FnMut(usize)) -> Result<Trace, TraceError> {
    let mut assembly = Assembly::default();
    // Unpacking takes as long as parsing, so it has a thread of its own.
    let (found, files) = mpsc::sync_channel(0);
    let skipped = std::thread::scope(|scope| {
        let finder = scope.spawn(move || sources::find(path, &mut |file| found.send(file).is_ok()));
        for (number, file) in files.into_iter().enumerate() {
            parse(&file, options, &mut assembly).map_err(|problem| problem.in_file(&file.name))?;
            progress(number + 1);
        }
        finder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    skipped.into_iter().for_each(|name| assembly.skip(name));
    assembly.finish(options).map_err(|problem| problem.in_file(&path.display().to_string()))
}

fn parse(file: &File, options: &Options, assembly: &mut Assembly) -> Result<(), Problem> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&file.bytes);
    let flaw = if malformed { text.find(char::REPLACEMENT_CHARACTER) } else { text.find('\0') };
    if let Some(offset) = flaw {
        return Err(Problem::new("this is not UTF-8 text; save the file as CSV or JSON in UTF-8").at(&text, offset));
    }
    let is_json = text.trim_start().starts_with('{') || file.name.to_ascii_lowercase().ends_with(".json");
    let pieces = if is_json { json::read(&text, options, assembly)? } else { table::read(&text, options, assembly)? };
    assembly.add(file, pieces)
}

#[cfg(test)]
mod tests;
