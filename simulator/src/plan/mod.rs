//! The capacity planner: by replay, the fewest hosts of each shape that meet a service level, and how long they last.

mod assumptions;
mod runway;
mod search;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use tidepool_forecast::History;
use tidepool_model::api::{NewTenant, Plan, PlanOption, PlanRequest, WhatIf};
use tidepool_model::{Acu, Span};

use self::search::Search;
use crate::{Error, Replay, Shape, Workload, ensure, in_parallel, whole};

const CHART_POINTS: usize = 336;
/// Each takes its own memory.
const LOADS_AT_ONCE: usize = 2;
/// Of the work for one load, roughly: its sizing beside the search for one shape.
const SIZING_WORK: f64 = 1.0;

/// What is planned for.
pub struct Subject {
    pub source: String,
    pub workload: Workload,
    pub history: History,
    /// The sizes of a live fleet's hosts. Empty for a trace.
    pub present: Vec<Acu>,
    /// What else a reader should know about the load.
    pub assumptions: Vec<String>,
}

impl Subject {
    pub fn of_trace(source: String, workload: Workload) -> Self {
        let Shape { copies, shift, scale, .. } = workload.shape;
        let assumptions = [
            Some("Demand is linear between the trace's samples, so a burst between two is not seen.".to_owned()),
            (copies > 1)
                .then(|| format!("Each series runs {copies} times, each copy {} further into the trace.", Span(shift))),
            (scale != 1.0)
                .then(|| format!("Each maximum, and the demand above each minimum, is multiplied by {scale}.")),
            (!workload.reading.skipped.is_empty())
                .then(|| format!("Left out of the trace: {}.", workload.reading.skipped.join(", "))),
        ];
        Self {
            source,
            history: workload.history(),
            workload,
            present: Vec::new(),
            assumptions: assumptions.into_iter().flatten().collect(),
        }
    }
}

/// Shared with whoever waits for the plan.
#[derive(Debug, Default)]
pub struct Watch {
    millionths: AtomicU32,
    cancelled: AtomicBool,
}

impl Watch {
    pub fn progress(&self) -> f64 {
        (f64::from(self.millionths.load(Ordering::Relaxed) / 1000) / 1000.0).min(1.0)
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Gives what hears how much of one part is done. The part is `share` of the whole.
    fn part(&self, share: f64) -> impl FnMut(f64) -> Result<(), Error> {
        let mut counted = 0;
        move |done| {
            let due = u32::try_from(whole(done.min(1.0) * share * 1e6)).unwrap_or_default().max(counted);
            self.millionths.fetch_add(due - std::mem::replace(&mut counted, due), Ordering::Relaxed);
            ensure(!self.cancelled.load(Ordering::Relaxed), || "it was cancelled".into())
        }
    }
}

/// The request must have a shape.
pub fn plan(subject: Subject, request: &PlanRequest, threads: usize, watch: &Watch) -> Result<Plan, Error> {
    request.check().map_err(|error| Error::Invalid(error.to_string()))?;
    ensure(!request.shapes.is_empty(), || "there is no host to take a shape from; give one".into())?;
    let changes_load = |what_if: &&WhatIf| what_if.growth.is_some() || what_if.new_tenant.is_some();
    let sizings = 1 + request.what_ifs.iter().filter(changes_load).count();
    let unit = 1.0 / (SIZING_WORK * sizings as f64 + (request.shapes.len() * (1 + request.what_ifs.len())) as f64);
    let prepare = |workload| Replay::new(workload, watch.part(SIZING_WORK * unit));
    let search = |replay: &Replay, what_if: WhatIf| {
        in_parallel(threads, &request.shapes, |shape| Search { replay, request, shape, what_if }.run(watch.part(unit)))
    };

    let as_it_is = prepare(subject.workload.clone())?;
    let loads: Vec<_> = [WhatIf::default()].into_iter().chain(request.what_ifs.iter().copied()).collect();
    let options = in_parallel(threads.min(LOADS_AT_ONCE), &loads, |what_if| {
        let changed = changes_load(&what_if).then(|| prepare(changed(&subject.workload, what_if)?)).transpose()?;
        search(changed.as_ref().unwrap_or(&as_it_is), *what_if)
    })?;
    let cost = |option: &&PlanOption| option.monthly_cost.unwrap_or_default();
    let serving = options[0].iter().filter(|option| option.recommended_hosts.is_some());
    let best = serving.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(&options[0][0]).clone();
    let forecast = runway::forecast(&subject, request, &as_it_is, &options[0], &best)?;

    let parts = as_it_is.demand.chunks(as_it_is.demand.len().div_ceil(CHART_POINTS));
    Ok(Plan {
        instances: best.instances,
        shape: best.shape,
        lower_bound_hosts: best.lower_bound_hosts,
        recommended_hosts: best.recommended_hosts,
        options: options.concat(),
        no_forecast: forecast.as_ref().err().cloned(),
        forecast: forecast.ok(),
        warnings: assumptions::warnings(&subject, as_it_is.peak_demand()),
        assumptions: assumptions::of(&subject, request),
        replayed_seconds: subject.workload.time_of(subject.workload.steps()).as_secs_f64(),
        demand_acu: parts.map(|steps| steps.iter().copied().fold(0.0, f64::max)).collect(),
        source: subject.source,
    })
}

fn changed(workload: &Workload, what_if: &WhatIf) -> Result<Workload, Error> {
    let grown = workload.clone().grown(what_if.growth.unwrap_or_default())?;
    let Some(NewTenant { instances, acu }) = what_if.new_tenant else { return Ok(grown) };
    grown.with_steady(instances as usize, Acu::from_f64(acu))
}

#[cfg(test)]
mod tests;
