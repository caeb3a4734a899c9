//! A workload whose sizing has been run once, so that it can be put to many fleets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use tidepool_model::Acu;

use crate::{Error, Period, Setup, Simulation, Sizing, Summary, Workload, ensure, whole};

/// At 24 bytes each.
const MOST_CHANGES: usize = 80_000_000;

pub struct Replay {
    pub workload: Workload,
    periods: Vec<Period>,
    /// The sum of the instances' demand at each step, each rounded up to 0.5 ACU.
    pub(crate) demand: Vec<f64>,
    /// How many instances have each maximum, at the time when those add up to the most.
    maximums: BTreeMap<Acu, i64>,
}

impl Replay {
    /// `go_on` hears the share that is done, and may end it.
    pub fn new(workload: Workload, mut go_on: impl FnMut(f64) -> Result<(), Error>) -> Result<Self, Error> {
        let (mut periods, mut demand, mut exists) = (Vec::new(), Vec::new(), vec![false; workload.instances()]);
        let (mut changes, mut milli, mut sum, mut highest) = (0, 0, 0, 0);
        let (mut present, mut maximums) = (BTreeMap::new(), BTreeMap::new());
        for mut period in Sizing::new(&workload) {
            for step in &mut period.steps {
                step.changes.shrink_to_fit();
                (changes, milli) = (changes + step.changes.len(), milli + step.demand_rise);
                demand.push(milli as f64 / 1000.0);
                for (instance, is_there) in step.changes.iter().map(|it| (it.instance as usize, it.target > Acu::ZERO))
                {
                    let was_there = std::mem::replace(&mut exists[instance], is_there);
                    if is_there != was_there {
                        let (max, change) = (workload.range(instance).max, if is_there { 1 } else { -1 });
                        *present.entry(max).or_default() += change;
                        sum += change * i64::from(max.milli());
                    }
                }
                if sum > highest {
                    (highest, maximums) = (sum, present.clone());
                }
            }
            ensure(changes <= MOST_CHANGES, || {
                format!(
                    "the instances change size more than {MOST_CHANGES} times, which is the limit; replay fewer days"
                )
            })?;
            periods.push(period);
            go_on(demand.len() as f64 / workload.steps() as f64)?;
        }
        Ok(Self { workload, periods, demand, maximums })
    }

    pub fn peak_demand(&self) -> f64 {
        self.demand.iter().copied().fold(0.0, f64::max)
    }

    pub fn lower_bound(&self, size: Acu) -> u32 {
        u32::try_from(whole((self.peak_demand() / size.as_f64()).ceil())).unwrap_or(u32::MAX)
    }

    /// The hosts that would hold every instance at its maximum, or at a whole host if that is less. The largest is packed
    /// first, each into the least room that takes it.
    pub fn at_maximum(&self, size: Acu) -> u32 {
        let (mut rooms, mut hosts) = (BTreeSet::new(), 0);
        for max in self.maximums.iter().rev().flat_map(|(max, count)| (0..*count).map(|_| size.min(*max))) {
            let (room, host) = rooms.range((max, 0)..).next().copied().unwrap_or((size, hosts));
            rooms.remove(&(room, host));
            rooms.insert((room - max, host));
            hosts = hosts.max(host + 1);
        }
        hosts
    }

    pub fn run(&self, setup: &Setup) -> Result<Summary, Error> {
        let mut simulation = Simulation::new(&self.workload, setup)?;
        self.periods.iter().for_each(|period| simulation.advance(period));
        Ok(simulation.finish().summary)
    }

    /// Gives up as soon as the service level cannot be met.
    pub fn run_if_it_serves(&self, setup: &Setup, in_place: f64, unserved: f64) -> Result<Option<Summary>, Error> {
        let may_miss = self.periods.iter().map(Period::scale_ups).sum::<u64>() as f64 * (1.0 - in_place) + 1e-6;
        let may_lack = self.periods.iter().map(|period| period.demand).sum::<f64>() * (unserved + 1e-9);
        let mut simulation = Simulation::new(&self.workload, setup)?;
        let has_hope = |period| {
            simulation.advance(period);
            simulation.meter.missed.total() as f64 <= may_miss && simulation.meter.unserved <= may_lack
        };
        Ok(self.periods.iter().all(has_hope).then(|| simulation.finish().summary))
    }
}

/// The fewest from 1 to `most` that serve. The answer is usually a little above `guess`, and large fleets are slow to
/// run, so the search widens from there before it bisects.
pub fn fewest<E>(guess: u32, most: u32, mut serves: impl FnMut(u32) -> Result<bool, E>) -> Result<Option<u32>, E> {
    let (mut too_few, mut enough, mut stride) = (0, guess.clamp(1, most), guess.div_ceil(4).max(1));
    while !serves(enough)? {
        if enough == most {
            return Ok(None);
        }
        (too_few, enough, stride) = (enough, enough.saturating_add(stride).min(most), stride.saturating_mul(2));
    }
    while enough - too_few > 1 {
        let hosts = too_few.midpoint(enough);
        *(if serves(hosts)? { &mut enough } else { &mut too_few }) = hosts;
    }
    Ok(Some(enough))
}

/// With the results in order.
pub fn in_parallel<T: Sync, R: Send, E: Send>(
    threads: usize,
    jobs: &[T],
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let waiting = Mutex::new(jobs.iter().enumerate());
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || std::iter::from_fn(next).map(|(index, job)| (index, work(job))).collect::<Vec<_>>();
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.clamp(1, jobs.len().max(1))).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
