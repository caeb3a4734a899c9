//! One series' demand over time: clamped at each sample, and linear between them.

use tidepool_model::settings::Settings;
use tidepool_model::{Acu, AcuRange, PerResource, Resource};
use tidepool_sizing::steady_demand;
use tidepool_traces::Series;

/// Times its usual interval. A series that begins or ends this near to the trace's ends is there throughout.
const NEAR_THE_ENDS: f64 = 1.5;

#[derive(Clone, Copy)]
pub(crate) struct Point {
    /// Seconds into the trace.
    pub at: f64,
    pub demand: f32,
    used: [f32; 4],
}

pub(crate) struct Curve {
    pub name: String,
    pub range: AcuRange,
    pub points: Vec<Point>,
    sized: bool,
}

/// An instance at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    /// The larger of CPU and memory, within its range.
    pub demand: f32,
    pub used: PerResource,
}

impl Moment {
    pub fn rounded(self) -> Acu {
        covering(self.demand).step_up()
    }
}

/// Not less than `acu`, but for the error of its seven digits.
fn covering(acu: f32) -> Acu {
    Acu::from_f64(f64::from(acu) + 0.000_49)
}

/// Whether a policy should hear of the change.
pub(crate) fn differs(a: PerResource, b: PerResource) -> bool {
    let differs = |a: u32, b: u32| a.abs_diff(b) > Acu::STEP.milli().max(a.max(b) / 8);
    Resource::ALL.into_iter().any(|resource| differs(a[resource].milli(), b[resource].milli()))
}

impl Curve {
    /// The trace begins at `origin`, and lasts `length`.
    #[expect(clippy::cast_possible_truncation, reason = "seven digits are enough, in half the memory")]
    pub fn new(series: Series, origin: f64, length: f64, scale: f64) -> Self {
        let near = series.usual_interval() * NEAR_THE_ENDS;
        let Series { name, samples, min, max, sized } = series;
        let min = covering(min.unwrap_or_default()).step_up().max(Acu::STEP);
        let peak = || samples.iter().map(|sample| sample.used[0].max(sample.used[1])).fold(0.0, f32::max);
        let max = max.map_or_else(|| covering(peak()), covering).step_up().max(Acu::whole(1)).max(min);
        let max = max.min(Acu::LARGEST).times(scale).step_up().max(Acu::whole(1)).max(min).min(Acu::LARGEST);
        let (least, most) = (min.as_f64() as f32, max.as_f64() as f32);
        let point = |sample: &tidepool_traces::Sample| {
            let scaled = |acu: f32| (acu + (acu - least).max(0.0) * (scale as f32 - 1.0)).min(most);
            let used = sample.used.map(scaled);
            Point { at: sample.at - origin, demand: used[0].max(used[1]).max(least), used }
        };
        let mut points: Vec<_> = Vec::with_capacity(samples.len() + 2);
        let (first, last) = (point(&samples[0]), point(&samples[samples.len() - 1]));
        points.extend((first.at > 0.0 && first.at <= near).then_some(Point { at: 0.0, ..first }));
        points.extend(samples.iter().map(point));
        points.extend((last.at >= length - near).then_some(Point { at: f64::MAX, ..last }));
        Self { name, range: AcuRange { min, max }, points, sized }
    }

    #[expect(clippy::cast_possible_truncation, reason = "seven digits are enough")]
    pub fn steady(size: Acu) -> Self {
        let demand = size.as_f64() as f32;
        let points = [0.0, f64::MAX].map(|at| Point { at, demand, used: [demand, demand, 0.0, 0.0] }).into();
        Self { name: "new".into(), range: AcuRange { min: size, max: size }, points, sized: true }
    }

    /// With the same shape, and `factor` of the size. That is at most 1.
    #[expect(clippy::cast_possible_truncation, reason = "seven digits are enough")]
    pub fn times(&self, factor: f64) -> Self {
        let [min, max] = [self.range.min, self.range.max].map(|acu| acu.times(factor).step_up().max(Acu::STEP));
        let (scaled, least) = (|acu: f32| acu * factor as f32, min.as_f64() as f32);
        let point = |it: &Point| Point { at: it.at, demand: scaled(it.demand).max(least), used: it.used.map(scaled) };
        let (name, points) = (self.name.clone(), self.points.iter().map(point).collect());
        Self { name, range: AcuRange { min, max }, points, sized: self.sized }
    }

    /// Of its samples.
    pub fn mean_demand(&self) -> Acu {
        Acu::from_f64(self.points.iter().map(|point| f64::from(point.demand)).sum::<f64>() / self.points.len() as f64)
    }

    /// Like `locate`, but quick if the answer is at or soon after `near`.
    pub fn locate_from(&self, near: Option<usize>, at: f64) -> Option<usize> {
        let holds =
            |index: &usize| self.points[*index].at <= at && self.points.get(index + 1).is_some_and(|next| at < next.at);
        near.and_then(|index| (index..self.points.len()).take(8).find(holds)).or_else(|| self.locate(at))
    }

    /// The last point at or before this time, if the instance exists then.
    pub fn locate(&self, at: f64) -> Option<usize> {
        let index = self.points.partition_point(|point| point.at <= at).checked_sub(1)?;
        (index + 1 < self.points.len() || self.points[index].at == at).then_some(index)
    }

    #[expect(clippy::cast_possible_truncation, reason = "seven digits are enough")]
    pub fn between(&self, index: usize, at: f64) -> Moment {
        let from = &self.points[index];
        let to = self.points.get(index + 1).unwrap_or(from);
        let along = if at > from.at { ((at - from.at) / (to.at - from.at)) as f32 } else { 0.0 };
        let line = |from: f32, to: f32| from + (to - from) * along;
        let demand = line(from.demand, to.demand);
        let [cpu, memory, network, disk] = std::array::from_fn(|it| covering(line(from.used[it], to.used[it])));
        let mut used = PerResource { cpu, memory, network, disk };
        // The line between two clamped samples can lie above those of both resources.
        if covering(demand) > self.range.min {
            *(if cpu >= memory { &mut used.cpu } else { &mut used.memory }) = covering(demand);
        }
        Moment { demand, used }
    }

    pub fn need(&self, Moment { used, .. }: Moment, settings: &Settings) -> PerResource {
        if self.sized {
            PerResource { cpu: used.cpu.max(Acu::STEP), ..PerResource::default() }
        } else {
            steady_demand(used, settings.acu, &settings.scaling)
        }
    }
}
