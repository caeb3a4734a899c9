//! Joins the pieces of each series, and mends repeats, gaps and missing values. The order of rows changes nothing.

use std::collections::BTreeMap;

use crate::error::{Problem, quoted};
use crate::sources::File;
use crate::units::{CPU, narrow};
use crate::{Options, Reading, Sample, Series, Trace};

pub(crate) const MOST_SAMPLES: usize = 50_000_000;
pub(crate) const MOST_SERIES: usize = 100_000;
const LONGEST_NAME: usize = 256;
const SKIPPED_SHOWN: usize = 10;
/// Times the series' median interval.
const GAP: f64 = 1.5;

/// What one file says of one series. A resource that a sample says nothing of is NaN.
#[derive(Debug, Default)]
pub(crate) struct Piece {
    /// With no name, it is named by its file.
    pub series: Series,
    /// Its CPU is yet to be scaled to its peak.
    pub relative: bool,
    pub empty_values: usize,
}

pub(crate) fn too_many(limit: usize, what: &str) -> String {
    format!("the trace is past the limit of {limit} {what}")
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    match name.len() {
        0 => Err("the instance has no name".into()),
        1..=LONGEST_NAME => Ok(()),
        _ => Err(format!("the name {} is past the limit of {LONGEST_NAME} bytes", quoted(name))),
    }
}

/// A file that gave its name to a series.
struct Namesake {
    file: String,
    from: f64,
    to: f64,
}

#[derive(Default)]
pub(crate) struct Assembly {
    pieces: BTreeMap<String, (Piece, Vec<Namesake>)>,
    rows: usize,
    reading: Reading,
}

impl Assembly {
    pub fn skip(&mut self, what: String) {
        if self.reading.skipped.len() < SKIPPED_SHOWN && !self.reading.skipped.contains(&what) {
            self.reading.skipped.push(what);
        }
    }

    pub fn add(&mut self, file: &File, pieces: Vec<Piece>) -> Result<(), Problem> {
        self.reading.files += 1;
        if pieces.iter().all(|piece| piece.series.samples.is_empty()) {
            return Err(Problem::new("it has no samples"));
        }
        for Piece { series, relative, empty_values } in pieces {
            self.rows += series.samples.len();
            self.reading.empty_values += empty_values;
            if series.samples.is_empty() {
                continue;
            }
            let name = if series.name.is_empty() { file.stem() } else { &series.name };
            let (whole, namesakes) = self.pieces.entry(name.to_owned()).or_default();
            if series.name.is_empty() {
                note_namesake(namesakes, file, &series.samples)?;
            }
            if !whole.series.samples.is_empty() && whole.series.sized != series.sized {
                return Err(Problem::new(format!("{} is given both in ACU and by its use of resources", quoted(name))));
            }
            (whole.series.sized, whole.relative) = (series.sized, relative);
            whole.series.min = larger(whole.series.min, series.min);
            whole.series.max = larger(whole.series.max, series.max);
            whole.series.samples.extend(series.samples);
            if self.rows > MOST_SAMPLES {
                return Err(Problem::new(too_many(MOST_SAMPLES, "samples")));
            }
            if self.pieces.len() > MOST_SERIES {
                return Err(Problem::new(too_many(MOST_SERIES, "series")));
            }
        }
        Ok(())
    }

    pub fn finish(mut self, options: &Options) -> Result<Trace, Problem> {
        if self.pieces.is_empty() {
            return Err(Problem::new("it has no .csv, .tsv, .txt or .json file"));
        }
        let mut all = Vec::new();
        for (name, (Piece { mut series, relative, .. }, _)) in self.pieces {
            if let Some((min, max)) = series.min.zip(series.max).filter(|(min, max)| min > max) {
                return Err(Problem::new(format!(
                    "{} has a min_acu of {min}, above its maximum of {max}",
                    quoted(&name)
                )));
            }
            self.reading.repeats += merge_repeats(&mut series.samples);
            self.reading.gaps += count_gaps(&series);
            self.reading.samples += series.samples.len();
            (0..4).for_each(|resource| fill(&mut series.samples, resource));
            if let Some(size) = options.size.filter(|_| relative) {
                let peak = series.samples.iter().map(|sample| sample.used[CPU]).fold(f32::MIN_POSITIVE, f32::max);
                series.samples.iter_mut().for_each(|sample| sample.used[CPU] = sample.used[CPU] / peak * narrow(size));
            }
            all.push(Series { name, ..series });
        }
        self.reading.series = all.len();
        Ok(Trace { series: all, reading: self.reading })
    }
}

pub(crate) fn larger(a: Option<f32>, b: Option<f32>) -> Option<f32> {
    a.into_iter().chain(b).reduce(f32::max)
}

/// Files of one name in several folders are one instance's months. If they cover the same time they are not.
fn note_namesake(namesakes: &mut Vec<Namesake>, file: &File, samples: &[Sample]) -> Result<(), Problem> {
    let times = || samples.iter().map(|sample| sample.at);
    let (from, to) = (times().fold(f64::MAX, f64::min), times().fold(f64::MIN, f64::max));
    let overlaps = |other: &&Namesake| {
        other.file != file.name
            && other.to.min(to) - other.from.max(from) >= (other.to - other.from).min(to - from) / 2.0
    };
    if let Some(other) = namesakes.iter().find(overlaps) {
        return Err(Problem::new(format!("{:?} has the same name and covers the same time; rename one", other.file)));
    }
    namesakes.push(Namesake { file: file.name.clone(), from, to });
    Ok(())
}

fn merge_repeats(samples: &mut Vec<Sample>) -> usize {
    samples.sort_by(|a, b| a.at.total_cmp(&b.at));
    let mut repeats = 0;
    samples.dedup_by(|next, kept| {
        if next.at == kept.at {
            // Two metrics of one instance share their times, and repeat nothing.
            repeats += usize::from(kept.used.iter().zip(next.used).any(|(a, b)| !a.is_nan() && !b.is_nan()));
            kept.used = std::array::from_fn(|resource| kept.used[resource].max(next.used[resource]));
        }
        next.at == kept.at
    });
    samples.shrink_to_fit();
    repeats
}

fn count_gaps(series: &Series) -> usize {
    let usual = series.usual_interval();
    series.intervals().filter(|interval| *interval > usual * GAP).count()
}

/// A missing value lies on the line between its neighbours, or equals the only one. With none it is zero.
fn fill(samples: &mut [Sample], resource: usize) {
    let mut index = 0;
    while let Some(first) = (index..samples.len()).find(|&at| samples[at].used[resource].is_nan()) {
        index = (first..samples.len()).find(|&at| !samples[at].used[resource].is_nan()).unwrap_or(samples.len());
        let (before, after) = (first.checked_sub(1).map(|at| samples[at]), samples.get(index).copied());
        for sample in &mut samples[first..index] {
            sample.used[resource] = match (before, after) {
                (Some(a), Some(b)) => {
                    a.used[resource]
                        + (b.used[resource] - a.used[resource]) * narrow((sample.at - a.at) / (b.at - a.at))
                }
                (Some(only), None) | (None, Some(only)) => only.used[resource],
                (None, None) => 0.0,
            };
        }
    }
}
