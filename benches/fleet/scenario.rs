//! A workload whose sizing has been run once, so that every policy meets the same claims.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, Span};
use tidepool_simulator::{
    LEAST_IN_PLACE, Pattern, Period, Policy, Setup, Shape, Simulation, Sizing, Summary, Workload, generate,
    simulated_defaults,
};
use tidepool_traces::Options;

const HOST: Acu = Acu::whole(256);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Small,
    Large,
    /// `large` on the trace's last twelve days, which that never reaches.
    Unseen,
    Daily,
    Steps,
}

pub struct Scenario {
    pub kind: Kind,
    pub lower_bound: usize,
    /// The hosts that would hold every instance at its maximum.
    pub at_maximum: usize,
    workload: Workload,
    periods: Vec<Period>,
    settings: Settings,
    seed: u64,
}

pub fn settings(assignments: &[&str]) -> Result<Settings> {
    let mut layers = simulated_defaults()?;
    assignments.iter().try_for_each(|assignment| layers.assignment(assignment))?;
    Ok(layers.settings()?)
}

impl Scenario {
    pub fn prepare<'a>(
        kind: Kind,
        path: impl Fn() -> Result<&'a Path>,
        settings: &Settings,
        seed: u64,
    ) -> Result<Self> {
        let week = Shape { length: Some(*Span::days(7)), shift: *Span::days(3), ..Shape::default() };
        let (large, read) = (Shape { copies: 4, scale: 4.0, ..week }, || {
            anyhow::Ok(tidepool_traces::read(path()?, &Options::default(), |_| {})?)
        });
        let (trace, shape) = match kind {
            Kind::Small => (read()?, Shape { copies: 8, ..week }),
            Kind::Large => (read()?, large),
            Kind::Unseen => {
                let mut trace = read()?;
                let start = trace.series.iter().map(|series| series.samples[0].at).fold(f64::MAX, f64::min);
                let from = start + Span::days(16).as_secs_f64();
                trace.series.iter_mut().for_each(|series| series.samples.retain(|sample| sample.at >= from));
                trace.series.retain(|series| !series.samples.is_empty());
                (trace, Shape { shift: Duration::from_secs(41 * 3600), ..large })
            }
            Kind::Daily => (generate(Pattern::Daily, 1000, 7, 2)?, Shape::default()),
            Kind::Steps => (generate(Pattern::Steps, 1000, 7, 2)?, Shape::default()),
        };
        let workload = Workload::new(trace, shape, settings)?;
        let periods = Sizing::new(&workload).collect();
        let at_maximum = usize::try_from(workload.milli_acu_at_maximum().div_ceil(HOST.milli().into()))?;
        let mut scenario =
            Self { kind, lower_bound: 0, at_maximum, workload, periods, settings: settings.clone(), seed };
        let mut roomy = scenario.setup(at_maximum)?;
        roomy.policy = Policy::Static;
        scenario.lower_bound = usize::try_from(scenario.run(&roomy)?.lower_bound_hosts)?;
        Ok(scenario)
    }

    /// A quarter more than the lower bound.
    pub fn usual_hosts(&self) -> usize {
        (self.lower_bound * 5).div_ceil(4)
    }

    pub fn setup(&self, hosts: usize) -> Result<Setup> {
        let mut setup = Setup::new(hosts, &[HOST], &self.settings)?;
        setup.seed = self.seed;
        Ok(setup)
    }

    pub fn run(&self, setup: &Setup) -> Result<Summary> {
        let mut simulation = Simulation::new(&self.workload, setup)?;
        self.periods.iter().for_each(|period| simulation.advance(period));
        Ok(simulation.finish().summary)
    }

    /// It stops as soon as too many scale-ups have waited.
    pub fn serves_well(&self, setup: &Setup) -> Result<bool> {
        let allowed = self.periods.iter().map(Period::scale_ups).sum::<u64>() as f64 * (1.0 - LEAST_IN_PLACE);
        let mut simulation = Simulation::new(&self.workload, setup)?;
        let has_hope = |period| {
            simulation.advance(period);
            simulation.missed_scale_ups() as f64 <= allowed
        };
        Ok(self.periods.iter().all(has_hope) && simulation.finish().summary.serves_well())
    }
}

/// On every core, with the results in order.
pub fn in_parallel<T: Sync, R: Send>(jobs: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let (waiting, done) = (Mutex::new(jobs.iter().enumerate()), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                for (index, job) in std::iter::from_fn(|| waiting.lock().unwrap().next()) {
                    let result = work(job);
                    done.lock().unwrap().push((index, result));
                }
            });
        }
    });
    let mut done = done.into_inner().unwrap();
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
