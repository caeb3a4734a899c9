//! One pass of the seven phases, under one policy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use procfs::process::Process;
use tidepool_model::Bytes;
use tidepool_platform::now;

use crate::baselines::{self, Policy, Second};
use crate::ramp::Ramp;
use crate::rig::{ACU, RANGE, Rig, SHRINK_AFTER, SMALL_SET};
use crate::sysbench::{Load, Outcome};

const LARGE_SET: Bytes = Bytes::gib(1);
pub const FALLEN_SET: Bytes = Bytes::mib(100);
const BURST: Duration = Duration::from_secs(5);
const BURST_EVERY: Duration = Duration::from_secs(20);

/// One sysbench run within a pass.
pub struct Stretch {
    pub phase: &'static str,
    pub from_second: usize,
    pub hot: Bytes,
    pub outcome: Outcome,
}

pub struct Run {
    pub policy: Policy,
    pub seconds: Vec<Second>,
    pub stretches: Vec<Stretch>,
    pub acu_seconds: f64,
    /// As the CPU step begins.
    pub ramp: Ramp,
    /// The share of the fallen hot set that was read from disk once a shrink could have begun.
    pub read_again: f64,
    pub after_scan: Back,
}

/// How long after the scan's end each was within the minimum again. Absent if that was not within the phase.
#[derive(Default)]
pub struct Back {
    pub memory: Option<Duration>,
    pub capacity: Option<Duration>,
}

pub fn full_rate(rig: &Rig) -> u64 {
    rig.pin_and_wait(RANGE.max);
    rig.read_rows_in(SMALL_SET);
    let seconds = 10;
    let outcome = Load::read_only(SMALL_SET, 0, Duration::from_secs(seconds)).run(&rig.database, rig.fleet.scratch());
    Bytes::from_f64(outcome.transactions).0 / seconds
}

pub fn run(rig: &Rig, policy: Policy, phase: Duration, full_rate: u64, primer: Option<&Run>) -> Run {
    // Every pass begins with the same small, warm cache.
    rig.pin_and_wait(RANGE.min);
    rig.read_rows_in(SMALL_SET);
    let primer = primer.map_or(&[][..], |run| &run.seconds);
    match baselines::choose(policy, &[], primer) {
        Some(capacity) => rig.pin_and_wait(capacity),
        None => rig.unpin(),
    }
    let (began, began_at, ended) = (Instant::now(), now(), AtomicBool::new(false));
    let mut run = thread::scope(|scope| {
        let watcher = scope.spawn(|| watch(rig, policy, primer, began, &ended));
        let mut run = drive(rig, policy, phase, full_rate, began);
        ended.store(true, Ordering::Relaxed);
        run.seconds = watcher.join().unwrap();
        run
    });
    // The host reports its meter every second.
    sleep(Duration::from_secs(2));
    let usage = rig.fleet.api.get(&format!("/v1/clusters/bench/usage?from={began_at}&to={}", began_at + phase * 7));
    run.acu_seconds = usage["acu_seconds"].as_f64().unwrap();
    run
}

pub fn wait_until(moment: Instant) {
    sleep(moment.saturating_duration_since(Instant::now()));
}

fn drive(rig: &Rig, policy: Policy, phase: Duration, full_rate: u64, began: Instant) -> Run {
    let second = || usize::try_from(began.elapsed().as_secs()).unwrap();
    let stretch = |name, at: Duration, load: Load| {
        wait_until(began + at);
        let from_second = second();
        Stretch { phase: name, from_second, hot: load.hot, outcome: load.run(&rig.database, rig.fleet.scratch()) }
    };
    let load = |name, at, hot, rate, length| stretch(name, at, Load::read_only(hot, rate, length));
    let (cpu_step, ramp) = thread::scope(|scope| {
        let ramp = scope.spawn(|| Ramp::watch(rig, began + phase));
        (stretch("CPU step", phase, Load::step(SMALL_SET, phase)), ramp.join().unwrap())
    });
    let large = load("1 GiB hot", phase * 2, LARGE_SET, full_rate / 4, phase);
    let (fallen, read_before) = thread::scope(|scope| {
        let read_before = scope.spawn(|| {
            wait_until(began + phase * 3 + SHRINK_AFTER.min(phase / 2));
            rig.bytes_read()
        });
        (load("100 MiB hot", phase * 3, FALLEN_SET, full_rate / 4, phase), read_before.join().unwrap())
    });
    let read_again = (rig.bytes_read() - read_before).as_f64() / FALLEN_SET.as_f64();

    let after_scan = scan(rig, began + phase * 5);

    let mut stretches = vec![cpu_step, large, fallen];
    let starts = (0..).map(|burst| BURST_EVERY * burst).take_while(|at| *at + BURST <= phase);
    stretches.extend(starts.map(|at| load("bursts", phase * 5 + at, SMALL_SET, 0, BURST)));
    wait_until(began + phase * 7);
    Run { policy, seconds: Vec::new(), stretches, acu_seconds: 0.0, ramp, read_again, after_scan }
}

fn scan(rig: &Rig, deadline: Instant) -> Back {
    let (mut session, mut back) = (rig.database.connect(), Back::default());
    let left = deadline.saturating_duration_since(Instant::now()).as_secs_f64().max(0.1);
    let limits = (format!("SET max_statement_time = {left:.1}"), format!("SET statement_timeout = '{left:.1}s'"));
    session.run(rig.database.dialect(&limits.0, &limits.1));
    let (finished, ended) = (session.try_run("SELECT SUM(k) FROM sbtest1").is_ok(), Instant::now());
    drop(session);
    while finished && Instant::now() < deadline && back.memory.and(back.capacity).is_none() {
        back.memory = back.memory.or((rig.memory() <= ACU.memory_of(RANGE.min)).then(|| ended.elapsed()));
        back.capacity = back.capacity.or((rig.capacity() == RANGE.min).then(|| ended.elapsed()));
        sleep(Duration::from_millis(50));
    }
    back
}

/// Records each second, and acts for a baseline.
fn watch(rig: &Rig, policy: Policy, primer: &[Second], began: Instant, ended: &AtomicBool) -> Vec<Second> {
    // Out of step with the CPU period.
    const LOOKS: u32 = 7;
    let runnable = || {
        let processes = rig.group.processes().unwrap().into_iter().filter_map(|pid| Process::new(pid).ok());
        let threads = processes.filter_map(|it| it.tasks().ok()).flatten().filter_map(|it| it.ok()?.stat().ok());
        threads.filter(|stat| matches!(stat.state, 'R' | 'D')).count() as f64
    };
    let (mut seconds, mut cpu, mut next) = (Vec::new(), rig.group.cpu_used().unwrap(), began);
    while !ended.load(Ordering::Relaxed) {
        let mut look = |_| {
            next += Duration::from_secs(1) / LOOKS;
            wait_until(next);
            runnable() / f64::from(LOOKS)
        };
        let runnable = (0..LOOKS).map(&mut look).sum();
        let before = std::mem::replace(&mut cpu, rig.group.cpu_used().unwrap());
        let sizing = rig.fleet.api.explain(&rig.database)["sizing"].take();
        seconds.push(Second {
            capacity: rig.capacity(),
            cores: (cpu - before).as_secs_f64(),
            held: rig.active_memory(),
            runnable,
            working_set: Bytes(sizing["working_set_bytes"].as_u64().unwrap_or_default()),
            memory_used: ACU.memory.times(sizing["used_acu"]["memory"].as_f64().unwrap_or_default()),
        });
        baselines::choose(policy, &seconds, primer).inspect(|capacity| rig.pin(*capacity));
    }
    seconds
}
