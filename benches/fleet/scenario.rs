//! A workload whose sizing has been run once, so that every policy meets the same claims.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, Span};
use tidepool_simulator::{
    LEAST_IN_PLACE, MOST_UNSERVED, Pattern, Replay, Setup, Shape, Summary, Workload, generate, simulated_defaults,
};
use tidepool_traces::Options;

pub const HOST: Acu = Acu::whole(256);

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
    replay: Replay,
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
        let replay = Replay::new(Workload::new(trace, shape, settings)?, |_| Ok(()))?;
        let (lower_bound, at_maximum) = (replay.lower_bound(HOST) as usize, replay.at_maximum(HOST) as usize);
        Ok(Self { kind, lower_bound, at_maximum, replay, settings: settings.clone(), seed })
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
        Ok(self.replay.run(setup)?)
    }

    pub fn serves_well(&self, setup: &Setup) -> Result<bool> {
        Ok(self.replay.run_if_it_serves(setup, LEAST_IN_PLACE, MOST_UNSERVED)?.is_some_and(|it| it.serves_well()))
    }
}

/// On every core.
pub fn in_parallel<T: Sync, R: Send>(jobs: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    tidepool_simulator::in_parallel(std::thread::available_parallelism().map_or(1, usize::from), jobs, work)
}
