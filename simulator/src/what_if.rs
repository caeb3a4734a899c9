//! Starts a simulation from a live fleet.

use std::collections::BTreeSet;
use std::time::Duration;

use tidepool_model::Acu;
use tidepool_model::settings::Settings;
use tidepool_policy::{Activity, Capture, Captured, Instance, Peaks, Schedule};
use tidepool_traces::{Sample, Series, Trace};

use crate::setup::MOST_HOSTS;
use crate::{Error, Incident, Mishap, Setup, Shape, Workload, ensure};

/// How long the present demand is held, if no length is given.
const HELD_FOR: Duration = Duration::from_secs(3600);

/// With `replay`, that much of each instance's latest history happens again. Otherwise its present demand holds.
pub fn what_if(
    capture: Capture,
    replay: Option<Duration>,
    shape: Shape,
    settings: &Settings,
) -> Result<(Workload, Setup), Error> {
    let replayed = replay.unwrap_or_default();
    ensure(replay.is_none_or(|it| (Peaks::INTERVAL..=Peaks::LONGEST).contains(&it)), || {
        "--replay must be 15m to 7d".into()
    })?;
    check(&capture)?;
    // The simulator has no pausing, so an instance that stays paused takes no part.
    let takes_part = |Captured { instance, peaks, .. }: &Captured| {
        let wakes = peaks.ago().any(|(ago, peak)| ago < replayed && peak > Acu::ZERO);
        !instance.departing && (instance.activity != Activity::Paused || wakes)
    };
    let instances: Vec<_> = capture.instances.into_iter().filter(takes_part).collect();
    let trace = Trace { series: instances.iter().map(|it| series(it, replayed)).collect(), ..Trace::default() };
    let shape = Shape { length: shape.length.or(replay).or(Some(HELD_FOR)), ..shape };

    let mut setup = Setup::on(capture.hosts, settings);
    let draining = setup.hosts.iter().filter(|host| host.schedule == Schedule::Draining);
    setup.incidents =
        draining.map(|it| Incident { at: Duration::ZERO, host: it.id.clone(), mishap: Mishap::Drain }).collect();
    setup.start = capture.taken_at;
    let running = |Captured { instance, peaks, .. }| {
        // What is replayed is the future now, so the policy must not remember it.
        let peaks = Peaks(peaks.ago().map(|(ago, peak)| if ago < replayed { Acu::ZERO } else { peak }).collect());
        (Instance { activity: Activity::Awake, can_converge: true, ..instance }, peaks)
    };
    setup.adopted = instances.into_iter().map(running).collect();
    Ok((Workload::new(trace, shape, settings)?, setup))
}

/// People edit these files.
fn check(Capture { hosts, instances, .. }: &Capture) -> Result<(), Error> {
    ensure(hosts.len() <= MOST_HOSTS, || format!("the snapshot is past the limit of {MOST_HOSTS} hosts"))?;
    let (mut host_ids, mut instance_ids) = (BTreeSet::new(), BTreeSet::new());
    for host in hosts {
        ensure(host_ids.insert(&host.id), || format!("the snapshot has the host {} twice", host.id))?;
        let is_usable = (Acu::STEP..=Acu::whole(100_000)).contains(&host.size) && host.move_bandwidth.0 >= 1 << 20;
        ensure(is_usable, || {
            format!("{} needs a size of 0.5 to 100000, and a move_bandwidth of 1MiB or more", host.id)
        })?;
    }
    for Captured { instance: Instance { id, host, max, .. }, min, .. } in instances {
        ensure(instance_ids.insert(id), || format!("the snapshot has the instance {id} twice"))?;
        ensure(host.as_ref().is_none_or(|host| host_ids.contains(host)), || {
            format!("the snapshot lacks the host of {id}")
        })?;
        ensure(min <= max && *max <= Acu::LARGEST, || format!("{id} has a range of {min} to {max} ACU"))?;
    }
    Ok(())
}

#[expect(clippy::cast_possible_truncation, reason = "seven digits are enough")]
fn series(Captured { instance, min, peaks }: &Captured, replayed: Duration) -> Series {
    let narrow = |acu: Acu| acu.as_f64() as f32;
    let sample = |at: Duration, demand: Acu| Sample {
        at: at.as_secs_f64(),
        used: [demand, instance.used.memory.min(demand), instance.used.network, instance.used.disk].map(narrow),
    };
    let mut samples = vec![sample(Duration::ZERO, instance.wanted)];
    // Where its history is shorter, the present holds until that begins.
    let history: Vec<_> = peaks.ago().filter(|(ago, _)| *ago < replayed).collect();
    let begins = history.last().map_or(replayed, |(ago, _)| (replayed - *ago).saturating_sub(Peaks::INTERVAL));
    samples.extend((!begins.is_zero()).then(|| sample(begins, instance.wanted)));
    samples.extend(history.into_iter().rev().map(|(ago, peak)| sample(replayed - ago, peak)));
    Series {
        name: instance.id.to_string(),
        samples,
        min: Some(narrow(*min)),
        max: Some(narrow(instance.max)),
        sized: true,
    }
}
