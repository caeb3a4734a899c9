//! The policy alone, in memory, on a fleet of 1,000 hosts and on one of 10,000.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tidepool_model::settings::PolicyName;
use tidepool_model::{Acu, Bytes, PerResource, Timestamp};
use tidepool_policy::{Fleet, Instance, Key, Peaks, Reading, Snapshot};
use tidepool_simulator::{Setup, plain_instance};

use crate::print_table;
use crate::scenario::settings;

const PER_HOST: usize = 30;
const PLACEMENTS: usize = 5000;
const ROUNDS: u32 = 21;
const MAX: Acu = Acu::whole(32);

fn reading(acu: Acu) -> Reading {
    let used = PerResource { cpu: acu.times(0.8), memory: acu.times(0.5), ..PerResource::default() };
    Reading { reserved: acu, capacity: acu, wanted: acu, used, dirtied: Bytes::ZERO }
}

/// Thirty of these fill about seven tenths of a host, and some hosts altogether.
fn draw(random: &mut impl RngExt) -> Acu {
    Acu::from_milli(500 * random.random_range(1..=24))
}

fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort();
    times[(times.len() * percent).div_ceil(100) - 1]
}

struct Rig {
    fleet: Fleet,
    instances: Vec<(Key, Instance)>,
    now: Timestamp,
    random: Xoshiro256PlusPlus,
}

impl Rig {
    /// Every instance has a week of history.
    fn new(policy: PolicyName, hosts: usize) -> Result<Self> {
        let settings = settings(&[&format!("fleet.policy={policy}")])?;
        let (hosts, now) = (Setup::new(hosts, &[Acu::whole(256)], &settings)?.hosts, Timestamp(1 << 40));
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut fleet = Fleet::new(Snapshot { now, hosts: hosts.clone(), instances: Vec::new() }, &settings);
        let add = |number: usize| {
            let (host, acu) = (Some(hosts[number / PER_HOST].id.clone()), draw(&mut random));
            let instance =
                Instance { host, max: MAX, reserved: acu, capacity: acu, wanted: acu, ..plain_instance(number) };
            let key = fleet.set_instance(instance.clone());
            let peaks = (0..84).flat_map(|_| [draw(&mut random); 8]);
            fleet.recall(key, now, &Peaks(peaks.collect()));
            (key, instance)
        };
        let instances = (0..hosts.len() * PER_HOST).map(add).collect();
        fleet.round();
        Ok(Self { fleet, instances, now, random })
    }

    /// From hearing of an instance to its host and explanation.
    fn placements(&mut self) -> Result<Vec<Duration>> {
        let mut times = Vec::new();
        for number in (self.instances.len()..).take(PLACEMENTS) {
            let least = Acu::STEP;
            let new = Instance { reserved: least, capacity: least, wanted: least, max: MAX, ..plain_instance(number) };
            let (told, began) = (new.clone(), Instant::now());
            let key = self.fleet.set_instance(told);
            let host = self.fleet.place(&new.id).map_err(|stuck| anyhow!(stuck.reason))?.host;
            times.push(began.elapsed());
            self.instances.push((key, Instance { host: Some(host), ..new }));
        }
        Ok(times)
    }

    /// Hearing of the changes and deciding on them: the median, the longest, and the moves in a round.
    fn rounds(&mut self, changes: usize) -> String {
        let (mut times, mut moves) = (Vec::new(), 0);
        for _ in 0..ROUNDS {
            let mut change = |_| {
                let index = self.random.random_range(0..self.instances.len());
                let (key, instance) = &mut self.instances[index];
                let step = if self.random.random() { Acu::whole(2) } else { Acu::STEP };
                let acu = if self.random.random() { instance.reserved + step } else { instance.reserved - step };
                instance.reserved = acu.clamp(Acu::STEP, MAX);
                (*key, reading(instance.reserved))
            };
            let changes: Vec<_> = (0..changes).map(&mut change).collect();
            self.now = self.now + Duration::from_secs(2);
            let began = Instant::now();
            self.fleet.advance(self.now);
            changes.into_iter().for_each(|(key, reading)| self.fleet.measure(key, reading));
            let round = self.fleet.round();
            times.push(began.elapsed());
            moves += round.moves.len();
            for planned in round.moves {
                let (_, instance) = &mut self.instances[planned.instance.as_str().parse::<usize>().unwrap_or_default()];
                (instance.host, instance.capacity, instance.wanted) =
                    (Some(planned.to.host), instance.reserved, instance.reserved);
                self.fleet.set_instance(Instance { moved_at: Some(self.now), ..instance.clone() });
            }
        }
        format!(
            "{:.1?}, {:.1?} ({} moves)",
            percentile(times.clone(), 50),
            percentile(times, 100),
            moves / ROUNDS as usize
        )
    }

    /// Once in two hours, every instance's history moves on.
    fn rollover(&mut self) -> Duration {
        self.now = self.now + Duration::from_secs(2 * 3600);
        let began = Instant::now();
        self.fleet.advance(self.now);
        self.fleet.round();
        began.elapsed()
    }
}

pub fn measure() -> Result<()> {
    let mut rows = Vec::new();
    for (policy, hosts) in [(PolicyName::Tidepool, 1000), (PolicyName::Tidepool, 10_000), (PolicyName::Aurora, 10_000)]
    {
        let mut rig = Rig::new(policy, hosts)?;
        let placements = rig.placements()?;
        rows.push(vec![
            format!("`{policy}`"),
            hosts.to_string(),
            format!("{:.0?}, {:.0?}", percentile(placements.clone(), 50), percentile(placements, 99)),
            rig.rounds(1000),
            rig.rounds(hosts * PER_HOST / 10),
            rig.rounds(hosts * PER_HOST),
            format!("{:.1?}", rig.rollover()),
        ]);
    }
    let header = [
        "policy",
        "hosts",
        "placement: median, p99",
        "round with 1,000 changes: median, longest",
        "changes for a tenth of the instances",
        "for all",
        "new period",
    ];
    print_table(&header, rows);
    Ok(())
}
