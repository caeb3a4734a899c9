//! The instances of a simulation, and their demand at each step.

use std::time::Duration;

use tidepool_model::settings::Settings;
use tidepool_model::{AcuRange, Span};
use tidepool_traces::{Reading, Series, Trace};

use crate::curve::{Curve, Moment};
use crate::{Error, ensure, whole};

const WEEK: f64 = 7.0 * 86_400.0;
const MOST_INSTANCES: usize = 1_000_000;
const LONGEST: Span = Span::days(400);
const MOST_STEPS: usize = 10_000_000;

/// What to make of a trace.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The trace's own, if absent.
    pub length: Option<Duration>,
    pub copies: usize,
    pub shift: Duration,
    pub scale: f64,
    /// Every series begins with the first.
    pub align: bool,
    pub step: Duration,
}

impl Default for Shape {
    fn default() -> Self {
        let (shift, step) = (Duration::ZERO, Duration::from_secs(10));
        Self { length: None, copies: 1, shift, scale: 1.0, align: false, step }
    }
}

impl Shape {
    /// What can be checked before the trace is read.
    pub fn check(&self) -> Result<(), Error> {
        let steps = Duration::from_millis(100)..=Duration::from_secs(10);
        ensure(steps.contains(&self.step), || "--resolution must be 100ms to 10s".into())?;
        ensure((0.01..=256.0).contains(&self.scale), || format!("--scale must be 0.01 to 256, not {}", self.scale))?;
        ensure((1..=MOST_INSTANCES).contains(&self.copies), || format!("--copies must be 1 to {MOST_INSTANCES}"))?;
        let length = self.length.unwrap_or(self.step);
        ensure(!length.is_zero() && length <= *LONGEST, || "--days must be above 0, and at most 400".into())
    }
}

pub struct Workload {
    pub(crate) curves: Vec<Curve>,
    pub(crate) shape: Shape,
    pub(crate) steps: usize,
    /// The trace begins again after this many seconds.
    pub(crate) wrap: f64,
    pub(crate) settings: Settings,
    pub reading: Reading,
}

impl Workload {
    pub fn new(Trace { series, reading }: Trace, shape: Shape, settings: &Settings) -> Result<Self, Error> {
        shape.check()?;
        let instances = series.len() * shape.copies;
        ensure(instances <= MOST_INSTANCES, || {
            format!("{instances} instances are past the limit of {MOST_INSTANCES}")
        })?;
        let earliest = series.iter().map(|series| series.samples[0].at).fold(f64::MAX, f64::min);
        let origin = |series: &Series| if shape.align { series.samples[0].at } else { earliest };
        let end = |series: &Series| series.samples[series.samples.len() - 1].at - origin(series);
        let last = series.iter().max_by(|a, b| end(a).total_cmp(&end(b)));
        let (recorded, interval) = last.map_or((0.0, 0.0), |last| (end(last), last.usual_interval()));
        let length = shape.length.map_or(recorded, |length| length.as_secs_f64());
        ensure(length > 0.0, || "the trace has only one moment; give --days to hold it for that long".into())?;
        ensure(length <= LONGEST.as_secs_f64(), || {
            format!("the trace spans {:.0} days, past the limit of 400; give --days or --align", length / 86_400.0)
        })?;
        let steps = whole((length / shape.step.as_secs_f64()).ceil());
        ensure(steps <= MOST_STEPS, || {
            format!("{steps} steps are past the limit of {MOST_STEPS}; raise --resolution")
        })?;

        // The last sample stands for its interval too.
        let covered = recorded + interval;
        let is_replayed = (shape.copies > 1 && !shape.shift.is_zero()) || length > covered;
        let wrap = match (covered / WEEK).floor() {
            _ if !is_replayed || covered == 0.0 => f64::MAX,
            0.0 => covered,
            weeks => weeks * WEEK,
        };
        let curve = |series: Series| {
            let origin = origin(&series);
            Curve::new(series, origin, recorded, shape.scale)
        };
        Ok(Self {
            curves: series.into_iter().map(curve).collect(),
            shape,
            steps,
            wrap,
            settings: settings.clone(),
            reading,
        })
    }

    pub fn instances(&self) -> usize {
        self.curves.len() * self.shape.copies
    }

    pub fn milli_acu_at_maximum(&self) -> u64 {
        (0..self.instances()).map(|instance| u64::from(self.range(instance).max.milli())).sum()
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    pub(crate) fn curve(&self, instance: usize) -> &Curve {
        &self.curves[instance / self.shape.copies]
    }

    pub(crate) fn name(&self, instance: usize) -> String {
        format!("{}#{}", self.curve(instance).name, instance % self.shape.copies)
    }

    pub(crate) fn range(&self, instance: usize) -> AcuRange {
        self.curve(instance).range
    }

    /// From the start of the simulation.
    pub(crate) fn time_of(&self, step: usize) -> Duration {
        self.shape.step * u32::try_from(step).unwrap_or(u32::MAX)
    }

    /// How many seconds into the trace an instance is.
    pub(crate) fn position(&self, instance: usize, step: usize) -> f64 {
        let shift = self.shape.shift.as_secs_f64() * (instance % self.shape.copies) as f64;
        let unwrapped = shift + self.shape.step.as_secs_f64() * step as f64;
        if unwrapped < self.wrap { unwrapped } else { unwrapped % self.wrap }
    }

    pub(crate) fn moment(&self, instance: usize, step: usize) -> Option<Moment> {
        let (curve, at) = (self.curve(instance), self.position(instance, step));
        curve.locate(at).map(|index| curve.between(index, at))
    }
}
