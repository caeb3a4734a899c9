//! Made-up traces, for trying the simulator and for loads that public traces lack.

use std::io::{self, Write};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tidepool_model::{Acu, AcuSize, Bytes, Timestamp};
use tidepool_traces::{Reading, Sample, Series, Trace};

use crate::{Error, ensure};

const HOUR: u32 = 3600;
const DAY: u32 = 24 * HOUR;
const INTERVAL: usize = 900;
/// A Monday: 2026-01-05.
const START: u32 = 1_767_571_200;
const MOST_INSTANCE_DAYS: u64 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Office hours, nightly jobs that start together, spikes and steady caches. Some instances come and go.
    Daily,
    /// Each instance leaps between idle and busy within a second, at random.
    Steps,
}

impl std::str::FromStr for Pattern {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "daily" => Ok(Self::Daily),
            "steps" => Ok(Self::Steps),
            _ => Err("it must be daily or steps"),
        }
    }
}

pub fn generate(pattern: Pattern, instances: u32, days: u32, seed: u64) -> Result<Trace, Error> {
    ensure(instances > 0 && (1..=400).contains(&days), || "it takes an instance or more, and 1 to 400 days".into())?;
    ensure(u64::from(instances) * u64::from(days) <= MOST_INSTANCE_DAYS, || {
        format!("instances times days is past the limit of {MOST_INSTANCE_DAYS}")
    })?;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let series = |number| {
        let max = [4.0, 8.0, 8.0, 16.0, 32.0, 64.0][random.random_range(0..6_u8) as usize];
        let (kind, samples) = match pattern {
            Pattern::Daily => daily(&mut random, max, days * DAY),
            Pattern::Steps => ("steps", steps(&mut random, max, days * DAY)),
        };
        Series { name: format!("{kind}-{number}"), samples, min: None, max: Some(max), sized: false }
    };
    Ok(Trace { series: (1..=instances).map(series).collect(), reading: Reading::default() })
}

/// Traffic follows CPU.
fn sample(at: u32, cpu: f32, memory: f32) -> Sample {
    Sample { at: f64::from(START + at), used: [cpu, memory, cpu / 32.0, cpu / 64.0] }
}

fn daily(random: &mut impl RngExt, max: f32, length: u32) -> (&'static str, Vec<Sample>) {
    let kind = ["office", "office", "nightly", "spiky", "cache"][random.random_range(0..5_u8) as usize];
    // Three time zones, and three hours at which jobs are run.
    let shift = random.random_range(0..3) * 3 * HOUR;
    let (height, comes, goes) =
        (random.random_range(0.5..0.95), random.random_ratio(1, 12), random.random_ratio(1, 12));
    let from = if comes { random.random_range(0..length / 2 / HOUR) * HOUR } else { 0 };
    let to = if goes { random.random_range(length / 2..length) } else { length };
    let samples = (from..=to).step_by(INTERVAL).map(|at| {
        let hour = ((at + shift) % DAY) as f32 / HOUR as f32;
        let busy = match kind {
            "office" => (1.6 - (hour - 13.0).abs() / 4.0).clamp(0.0, 1.0),
            "nightly" => f32::from((1.0..3.0).contains(&hour)),
            "spiky" => f32::from(random.random_ratio(1, 25)),
            _ => 0.1,
        };
        let cpu = max * (0.02 + height * busy) * random.random_range(0.9..1.0);
        sample(at, cpu, if kind == "cache" { max * height / 2.0 } else { 0.2 + cpu / 4.0 })
    });
    (kind, samples.collect())
}

fn steps(random: &mut impl RngExt, max: f32, length: u32) -> Vec<Sample> {
    let (mut samples, mut at, mut is_busy) = (Vec::new(), 0, random.random_ratio(1, 5));
    while at < length {
        let cpu = if is_busy { max * random.random_range(0.3..1.0) } else { 0.2 };
        let until = length.min(at + random.random_range(60..if is_busy { HOUR } else { 4 * HOUR }));
        samples.extend([at, until].map(|at| sample(at, cpu, 0.2 + cpu / 4.0)));
        (at, is_busy) = (until + 1, !is_busy);
    }
    samples
}

/// In the plain format. The names must need no quoting.
pub fn write_csv(trace: &Trace, mut out: impl Write) -> io::Result<()> {
    let acu = AcuSize::default();
    let (gib, mib) = (Bytes::gib(1).as_f64(), Bytes::mib(1).as_f64());
    let units = [acu.cpu, acu.memory.as_f64() / gib, acu.network.as_f64() / mib, acu.disk.as_f64() / mib];
    writeln!(out, "time,instance,cpu_cores,memory_gib,network_mib_s,disk_mib_s,max_acu")?;
    for Series { name, samples, max, .. } in &trace.series {
        let max = max.map_or(Acu::LARGEST, |max| Acu::from_f64(max.into()));
        for Sample { at, used } in samples {
            let time = Timestamp::default() + std::time::Duration::from_secs_f64(*at);
            let [cpu, memory, network, disk] = std::array::from_fn(|it| f64::from(used[it]) * units[it]);
            let time = time.to_string().replace(".000Z", "Z");
            writeln!(out, "{time},{name},{cpu:.2},{memory:.1},{network:.0},{disk:.0},{max}")?;
        }
    }
    out.flush()
}
