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
/// A history is sampled as finely as this allows, from every ten seconds to every five minutes.
const MOST_HISTORY_SAMPLES: usize = 40_000_000;
/// Samples that are further apart, in seconds, say nothing of the hours between.
const LONGEST_INTERVAL: f64 = 25.0 * 3600.0;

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
    /// When the trace began, and the seconds that it covers.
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
            recorded: (Timestamp(0) + Duration::try_from_secs_f64(earliest).unwrap_or_default(), covered),
            settings: settings.clone(),
            reading,
        })
    }

    /// With `growth` times as much more demand, in twins of the present instances. They are taken evenly from the largest
    /// to the smallest, so the load keeps its shape. Where a large one is too large, a smaller twin makes up the rest.
    pub(crate) fn grown(mut self, growth: f64) -> Result<Self, Error> {
        check_count(whole(self.instances() as f64 * (1.0 + growth)))?;
        let mut by_size: Vec<_> = self.members.iter().map(|it| (it.curve.mean_demand().as_f64(), it.clone())).collect();
        by_size.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut due, mut owed) = (0.0, 0.0);
        for (size, member) in &by_size {
            due += growth;
            let twins = whole(due + 1e-9);
            self.members.extend(std::iter::repeat_n(member.clone(), twins));
            (due, owed) = (due - twins as f64, owed + (growth - twins as f64) * size);
        }
        if let Some((size, largest)) = by_size.first().filter(|_| owed > 1e-6) {
            self.members.push(Member { curve: Arc::new(largest.curve.times(owed / size)), ..largest.clone() });
        }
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

    /// The peak of summed demand in each whole hour of the trace, however much of it is simulated. The hours of a long
    /// gap are left out.
    pub fn history(&self) -> History {
        let ((start, length), mut history) = (self.recorded, History::default());
        let first = History::hour_of(start + (HOUR - Duration::from_millis(1)));
        let (offset, hour) = (first.since(start).as_secs_f64(), HOUR.as_secs_f64());
        let hours = whole((length.min(self.wrap).min(LONGEST.as_secs_f64()) - offset + 150.0) / hour);
        let is_affordable = |samples: &usize| self.instances() * hours * samples <= MOST_HISTORY_SAMPLES;
        let an_hour = [360, 120, 60].into_iter().find(is_affordable).unwrap_or(12);
        let (mut sums, mut is_known) = (vec![0.0; hours * an_hour], vec![false; hours]);
        for (instance, Member { curve, copy, .. }) in self.members.iter().enumerate() {
            let mut point = None;
            for (sample, sum) in sums.iter_mut().enumerate() {
                let at = self.position_at(instance, offset + hour * sample as f64 / an_hour as f64);
                point = curve.locate_from(point, at);
                *sum += point.map_or(0.0, |index| curve.between(index, at).rounded().as_f64());
            }
            for [from, to] in
                curve.points.array_windows().filter(|[from, to]| *copy == 0 && to.at - from.at <= LONGEST_INTERVAL)
            {
                let [from, to] = [from, to].map(|point| whole((point.at - offset) / hour));
                is_known.iter_mut().take(to + 1).skip(from).for_each(|is_known| *is_known = true);
            }
        }
        for ((sums, number), _) in sums.chunks(an_hour).zip(0..).zip(is_known).filter(|(_, is_known)| *is_known) {
            history.record(first + HOUR * number, sums.iter().copied().fold(0.0, f64::max));
        }
        history
    }

    /// If the trace is made to begin again: after how long, and how much of its end is never reached.
    pub(crate) fn wrapping(&self) -> Option<(Duration, Duration)> {
        let wrap = Duration::try_from_secs_f64(self.wrap).ok()?;
        Some((wrap, Duration::try_from_secs_f64(self.recorded.1 - self.wrap).unwrap_or_default()))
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
