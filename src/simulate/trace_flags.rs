//! How a trace is read, and what is made of it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tidepool_model::Span;
use tidepool_model::settings::Settings;
use tidepool_simulator::{Shape, Workload};
use tidepool_traces::{DateOrder, Decimal, Options, Unit};

use super::Progress;

const READING: &str = "Reading the trace";

#[derive(clap::Args)]
pub struct TraceFlags {
    /// Run each series this many times.
    #[arg(long, value_name = "K", default_value_t = 1)]
    copies: usize,
    /// Each copy starts this much further into the trace.
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    shift: Span,
    /// Multiply each maximum, and the demand above each minimum.
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    scale: f64,
    /// The simulation's step, 10s at most.
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    resolution: Span,

    /// For percentages: the ACU that 100% is.
    #[arg(long, value_name = "ACU", help_heading = READING)]
    size: Option<f64>,
    /// For values with no times: the time between two.
    #[arg(long, value_name = "DURATION", help_heading = READING)]
    step: Option<Span>,
    /// For values with no unit: percent, peak, acu, cores, cpu-seconds or bytes.
    #[arg(long, help_heading = READING)]
    unit: Option<Unit>,
    /// point or comma, where a file does not show which.
    #[arg(long, value_name = "MARK", help_heading = READING)]
    decimal: Option<Decimal>,
    /// day-first or month-first, where a file does not show which.
    #[arg(long, value_name = "ORDER", help_heading = READING)]
    dates: Option<DateOrder>,
    /// Start every series at the same time.
    #[arg(long, help_heading = READING)]
    align: bool,
}

impl TraceFlags {
    pub fn shape(&self, days: Option<f64>) -> Result<Shape> {
        let length = days.map(|days| Duration::try_from_secs_f64(days * 86_400.0)).transpose();
        let shape = Shape {
            length: length.map_err(|_| anyhow!("--days must be above 0, and at most 400"))?,
            copies: self.copies,
            shift: *self.shift,
            scale: self.scale,
            align: self.align,
            step: *self.resolution,
        };
        shape.check()?;
        Ok(shape)
    }

    fn reading(&self, settings: &Settings) -> Result<Options> {
        ensure!(self.size.is_none_or(|size| (0.5..=256.0).contains(&size)), "--size must be 0.5 to 256 ACU");
        let steps = Span(Duration::from_millis(100))..=Span::days(7);
        ensure!(self.step.is_none_or(|step| steps.contains(&step)), "--step must be 100ms to 7d");
        let (size, unit, decimal, dates) = (self.size, self.unit, self.decimal, self.dates);
        Ok(Options { acu: settings.acu, size, step: self.step.map(|step| *step), unit, decimal, dates })
    }

    pub fn workload(&self, path: &Path, days: Option<f64>, settings: &Settings) -> Result<Workload> {
        let (shape, mut progress) = (self.shape(days)?, Progress::of("reading", "files", None));
        let trace = tidepool_traces::read(path, &self.reading(settings)?, |files| progress.reach(files))?;
        Ok(Workload::new(trace, shape, settings)?)
    }
}
