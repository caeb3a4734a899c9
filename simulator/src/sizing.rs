//! Runs each instance's sizing over its demand. What an instance asks for does not depend on where it is.

use std::ops::Range;
use std::time::Duration;

use tidepool_model::{Acu, PerResource, Resource};
use tidepool_sizing::Targeting;

use crate::curve::{Curve, Moment, differs};
use crate::{Workload, whole};

/// Each instance is taken through this many steps at a time, while its state is in the processor's cache.
const STEPS_IN_A_PERIOD: usize = 120;

/// An instance has arrived, left, changed its claim, or changed its use notably.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Change {
    pub instance: u32,
    /// Zero once it has left.
    pub target: Acu,
    pub used: PerResource,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Step {
    pub changes: Vec<Change>,
    /// Of the sum of the instances' demand, each rounded up to a step, in milli-ACU.
    pub demand_rise: i64,
    pub scale_ups: u32,
}

/// Some consecutive steps.
pub struct Period {
    pub(crate) steps: Vec<Step>,
    /// In ACU, summed over the instances and the steps.
    pub(crate) demand: f64,
}

impl Period {
    pub fn scale_ups(&self) -> u64 {
        self.steps.iter().map(|step| u64::from(step.scale_ups)).sum()
    }
}

struct Sizer {
    targeting: Targeting,
    rounded: Acu,
    told: Change,
    /// Where in its curve it was, which saves a search.
    point: usize,
}

/// The periods of a workload, in order.
pub struct Sizing<'a> {
    workload: &'a Workload,
    sizers: Vec<Option<Sizer>>,
    next_step: usize,
    pub(crate) skips_calm: bool,
}

impl<'a> Sizing<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let sizers = (0..workload.instances()).map(|_| None).collect();
        Self { workload, sizers, next_step: 0, skips_calm: true }
    }

    fn follow(&mut self, instance: usize, steps: Range<usize>, period: &mut Period) {
        let (workload, slot) = (self.workload, &mut self.sizers[instance]);
        let (curve, settings) = (workload.curve(instance), &workload.settings);
        let number = u32::try_from(instance).unwrap_or(u32::MAX);
        let (mut step, mut point) = (steps.start, slot.as_ref().map(|sizer| sizer.point));
        while step < steps.end {
            let (at, record) = (workload.position(instance, step), &mut period.steps[step - steps.start]);
            point = curve.locate_from(point, at);
            let Some(index) = point else {
                if let Some(left) = slot.take() {
                    record.demand_rise -= i64::from(left.rounded.milli());
                    record.changes.push(Change { instance: number, target: Acu::ZERO, used: PerResource::default() });
                }
                step += 1;
                continue;
            };
            let (now, moment) = (workload.time_of(step), curve.between(index, at));
            let (rounded, need) = (moment.rounded(), curve.need(moment, settings));
            let sizer = slot.get_or_insert_with(|| Sizer {
                targeting: Targeting::new(now, curve.range.floor()),
                rounded: Acu::ZERO,
                told: Change { instance: number, target: Acu::ZERO, used: moment.used },
                point: index,
            });
            record.scale_ups += u32::from(rounded > sizer.rounded && sizer.rounded > Acu::ZERO);
            record.demand_rise += i64::from(rounded.milli()) - i64::from(sizer.rounded.milli());
            (sizer.rounded, sizer.point) = (rounded, index);
            let target = sizer.targeting.decide_for(now, workload.shape.step, need, curve.range, &settings.scaling);
            if target != sizer.told.target || differs(moment.used, sizer.told.used) {
                sizer.told = Change { instance: number, target, used: moment.used };
                record.changes.push(sizer.told);
            }
            period.demand += f64::from(moment.demand);
            step += 1;

            if self.skips_calm {
                let from = Position { index, at, moment, need, told: sizer.told.used };
                let (skipped, demand) = from.skip(workload, curve, &sizer.targeting, now, steps.end - step);
                (step, period.demand) = (step + skipped, period.demand + demand);
            }
        }
    }
}

/// An instance at the step last decided on.
struct Position {
    index: usize,
    at: f64,
    moment: Moment,
    need: PerResource,
    /// The use that the policy last heard of.
    told: PerResource,
}

impl Position {
    /// How many of the next steps would change nothing and can be passed over, and their demand. The last such step is
    /// not among them, since the wait before a shrink counts from it.
    fn skip(
        &self,
        workload: &Workload,
        curve: &Curve,
        targeting: &Targeting,
        now: Duration,
        most: usize,
    ) -> (usize, f64) {
        let (settings, step) = (&workload.settings, workload.shape.step.as_secs_f64());
        let steady_until = |then| targeting.steady_until(self.need, then, curve.range, &settings.scaling);
        let until = steady_until(self.need);
        if until <= now {
            return (0, 0.0);
        }
        let steps_before = |moment: f64| whole((moment - self.at) / step - 1e-9).min(most);
        let limit = steps_before(workload.wrap.min(self.at + (until - now).as_secs_f64()));

        // Demand is straight between two points, so what holds at both ends of a stretch holds all along it.
        let (mut calm, mut demand, mut from) = (0, 0.0, self.moment.demand);
        let (mut index, mut last) = (self.index, 0.0);
        while let Some(next) = curve.points.get(index + 1).filter(|_| calm < limit) {
            let at = |steps: usize| self.at + step * steps as f64;
            let holds = |steps: usize| {
                let moment = curve.between(index, at(steps));
                let need = curve.need(moment, settings);
                (self.is_like(moment, need) && steady_until(need) == until).then_some(moment.demand)
            };
            let end = steps_before(next.at).min(limit);
            let mut reach = end;
            if index != self.index && reach > calm {
                let Some(first) = holds(calm + 1) else { break };
                (calm, demand, from, last) = (calm + 1, demand + f64::from(first), first, f64::from(first));
            }
            while reach > calm {
                if let Some(to) = holds(reach) {
                    let count = (reach - calm) as f64;
                    demand += count * f64::from(from) + f64::from(to - from) * (count + 1.0) / 2.0;
                    (calm, last) = (reach, f64::from(to));
                } else {
                    reach = calm + (reach - calm) / 2;
                }
            }
            if calm < end {
                break;
            }
            index += 1;
        }
        (calm.saturating_sub(1), demand - last)
    }

    fn is_like(&self, moment: Moment, need: PerResource) -> bool {
        // Where one resource takes over from another, the need dips on the way.
        let outline = |(resource, need): (Resource, Acu)| (need.step_up(), (need > Acu::STEP).then_some(resource));
        let leader = |it: Moment| (it.rounded() > Acu::STEP).then_some(it.used.cpu >= it.used.memory);
        (moment.rounded(), leader(moment)) == (self.moment.rounded(), leader(self.moment))
            && outline(need.largest()) == outline(self.need.largest())
            && !differs(moment.used, self.told)
    }
}

impl Iterator for Sizing<'_> {
    type Item = Period;

    fn next(&mut self) -> Option<Period> {
        let steps = self.next_step..self.workload.steps.min(self.next_step + STEPS_IN_A_PERIOD);
        self.next_step = steps.end;
        let mut period = Period { steps: vec![Step::default(); steps.len()], demand: 0.0 };
        (0..self.sizers.len()).for_each(|instance| self.follow(instance, steps.clone(), &mut period));
        (!steps.is_empty()).then_some(period)
    }
}
