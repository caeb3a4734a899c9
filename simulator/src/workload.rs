//! The instances of a simulation, and their demand at each step.

use std::sync::Arc;
use std::time::Duration;

use tidepool_forecast::{HOUR, History};
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, AcuRange, Span, Timestamp};
use tidepool_traces::{Reading, Series, Trace};

use crate::curve::{Curve, Moment};
use crate::{Error, ensure, whole};

const WEEK: f64 = 7.0 * 86_400.0;
const MOST_INSTANCES: usize = 1_000_000;
const LONGEST: Span = Span::days(400);
const MOST_STEPS: usize = 10_000_000;
const SAMPLES_AN_HOUR: usize = 12;
const SAMPLE_EVERY: f64 = 300.0;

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

/// One instance: a copy of a series.
#[derive(Clone)]
struct Member {
    curve: Arc<Curve>,
    copy: usize,
    /// In seconds.
    shift: f64,
}

#[derive(Clone)]
pub struct Workload {
    members: Vec<Member>,
    pub(crate) shape: Shape,
    pub(crate) steps: usize,
    /// The trace begins again after this many seconds.
    pub(crate) wrap: f64,
    /// When the trace began, and the seconds that it covers before it would begin again.
    recorded: (Timestamp, f64),
    pub(crate) settings: Settings,
    pub reading: Reading,
}

fn check_count(instances: usize) -> Result<(), Error> {
    ensure(instances <= MOST_INSTANCES, || format!("{instances} instances are past the limit of {MOST_INSTANCES}"))
}

impl Workload {
    pub fn new(Trace { series, reading }: Trace, shape: Shape, settings: &Settings) -> Result<Self, Error> {
        shape.check()?;
        check_count(series.len() * shape.copies)?;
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
        let copies = |series: Series| {
            let origin = origin(&series);
            let curve = Arc::new(Curve::new(series, origin, recorded, shape.scale));
            let shift = shape.shift.as_secs_f64();
            (0..shape.copies).map(move |copy| Member { curve: curve.clone(), copy, shift: shift * copy as f64 })
        };
        Ok(Self {
            members: series.into_iter().flat_map(copies).collect(),
            shape,
            steps,
            wrap,
            recorded: (Timestamp(0) + Duration::try_from_secs_f64(earliest).unwrap_or_default(), covered.min(wrap)),
            settings: settings.clone(),
            reading,
        })
    }

    /// With `growth` times as many more instances. They are twins of the present ones, taken evenly from the smallest to
    /// the largest, so the fleet's load keeps its shape.
    pub(crate) fn grown(mut self, growth: f64) -> Result<Self, Error> {
        let (present, mut by_size) = (self.instances(), self.members.clone());
        let more = whole((present as f64 * growth - 1e-9).ceil());
        check_count(present + more)?;
        by_size.sort_by_cached_key(|member| member.curve.mean_demand());
        let twin = |number: usize| by_size[whole((number as f64 + 0.5) * present as f64 / more as f64)].clone();
        self.members.extend((0..more).map(twin));
        Ok(self)
    }

    /// With instances that hold one size throughout.
    pub(crate) fn with_steady(mut self, instances: usize, size: Acu) -> Result<Self, Error> {
        check_count(self.instances() + instances)?;
        let curve = Arc::new(Curve::steady(size));
        self.members.extend((0..instances).map(|copy| Member { curve: curve.clone(), copy, shift: 0.0 }));
        Ok(self)
    }

    pub fn instances(&self) -> usize {
        self.members.len()
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The peak of summed demand in each whole hour of the trace, however much of it is simulated.
    pub fn history(&self) -> History {
        let ((start, length), mut history) = (self.recorded, History::default());
        let first = History::hour_of(start + (HOUR - Duration::from_millis(1)));
        let offset = first.since(start).as_secs_f64();
        let hours = whole((length.min(LONGEST.as_secs_f64()) - offset + SAMPLE_EVERY / 2.0) / HOUR.as_secs_f64());
        let mut sums = vec![0.0; hours * SAMPLES_AN_HOUR];
        for instance in 0..self.instances() {
            let (curve, mut point) = (self.curve(instance), None);
            for (sample, sum) in sums.iter_mut().enumerate() {
                let at = self.position_at(instance, offset + SAMPLE_EVERY * sample as f64);
                point = curve.locate_from(point, at);
                *sum += point.map_or(0.0, |index| curve.between(index, at).rounded().as_f64());
            }
        }
        for (sums, hour) in sums.chunks(SAMPLES_AN_HOUR).zip(0..) {
            history.record(first + HOUR * hour, sums.iter().copied().fold(0.0, f64::max));
        }
        history
    }

    /// Of any instance, anywhere in the trace.
    pub(crate) fn largest_demand(&self) -> Acu {
        let points = self.members.iter().filter(|member| member.copy == 0).flat_map(|member| &member.curve.points);
        Acu::from_f64(points.map(|point| point.demand).fold(0.0, f32::max).into()).step_up()
    }

    pub(crate) fn curve(&self, instance: usize) -> &Curve {
        &self.members[instance].curve
    }

    pub(crate) fn name(&self, instance: usize) -> String {
        format!("{}#{}", self.curve(instance).name, self.members[instance].copy)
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
        self.position_at(instance, self.shape.step.as_secs_f64() * step as f64)
    }

    fn position_at(&self, instance: usize, seconds: f64) -> f64 {
        let unwrapped = self.members[instance].shift + seconds;
        if unwrapped < self.wrap { unwrapped } else { unwrapped % self.wrap }
    }

    pub(crate) fn moment(&self, instance: usize, step: usize) -> Option<Moment> {
        let (curve, at) = (self.curve(instance), self.position(instance, step));
        curve.locate(at).map(|index| curve.between(index, at))
    }
}
