//! One load, on a real local fleet and in the simulator.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mysql::prelude::Queryable;
use serde_json::Value;
use tidepool_model::{Acu, Timestamp};
use tidepool_policy::Schedule;
use tidepool_simulator::{Incident, Mishap, Setup, Shape, Workload, simulate};
use tidepool_traces::{Sample, Series, Trace};

use crate::print_table;
use crate::scenario::settings;
use crate::support::{Database, Fleet, Session, scratch_dir, tidepool};

const SECONDS: u32 = 180;
const ACU_CPU: f64 = 0.1;
const HOST: u32 = 8;
const MAX: f32 = 5.0;
/// What an idle engine holds, in ACU of 512 MiB.
const IDLE_MEMORY: f32 = 0.2;
/// The load comes in queries that spin for this long, so that it takes the same CPU on any machine.
const QUERY: Duration = Duration::from_millis(5);
/// Seconds and ACU of CPU, with straight lines between. All three begin on one host, which cannot hold their peaks.
const LOADS: [(&str, &[(f64, f64)]); 3] = [
    ("ramp", &[(0.0, 0.0), (10.0, 0.0), (50.0, 3.0), (130.0, 3.0), (160.0, 0.0), (180.0, 0.0)]),
    ("step", &[(0.0, 0.0), (70.0, 0.0), (71.0, 3.5), (120.0, 3.5), (121.0, 0.0), (180.0, 0.0)]),
    ("steady", &[(0.0, 1.0), (180.0, 1.0)]),
];

/// One run: each instance's capacity in each second, and the moves.
struct Run {
    capacities: Vec<Vec<f64>>,
    moves: Vec<String>,
}

fn assignments() -> [String; 3] {
    ["acu.memory=512MiB".into(), format!("acu.cpu={ACU_CPU}"), "scaling.shrink_after=10s".into()]
}

fn middles() -> impl Iterator<Item = f64> {
    (0..SECONDS).map(|second| f64::from(second) + 0.5)
}

fn offer(database: &Database, load: &[(f64, f64)], began: Instant) {
    let query = format!("SET STATEMENT max_statement_time = {} FOR DO BENCHMARK(1e9, MD5(1))", QUERY.as_secs_f64());
    let (mut session, mut owed, mut before) = (database.connect(), 0.0, 0.0);
    while let Some(&[(from, low), (to, high)]) = load.windows(2).find(|pair| before < pair[1].0) {
        let now = began.elapsed().as_secs_f64();
        // What cannot be served is dropped, as it is in the simulator.
        owed = f64::min(owed + (now - before) * (low + (high - low) * (before - from) / (to - from)) * ACU_CPU, 0.02);
        before = now;
        if owed < QUERY.as_secs_f64() {
            std::thread::sleep(Duration::from_millis(1));
            continue;
        }
        owed -= QUERY.as_secs_f64();
        let Session::MariaDb(connection) = &mut session else { unreachable!() };
        if connection.query_drop(&query).is_err_and(|error| !matches!(error, mysql::Error::MySqlError(_))) {
            session = database.try_connect().unwrap_or(session);
        }
    }
}

fn real() -> Result<Run> {
    let flags = format!("up --hosts 2 --host-acu {HOST} --set {}", assignments().join(" --set "));
    let fleet = Fleet::start_with(tidepool(&flags), scratch_dir());
    ensure!(fleet.has_cgroups(), "the check against reality needs root");
    let databases =
        fleet.api.together_on_first_host(|| LOADS.map(|(name, _)| fleet.api.running(name, 0.5, MAX.into())));
    databases.iter().for_each(|database| drop(fleet.api.wait_for_capacity(database, 0.5)));
    let (start, began) = (tidepool_platform::now(), Instant::now());
    std::thread::scope(|scope| {
        databases
            .iter()
            .zip(LOADS)
            .for_each(|(database, (_, load))| drop(scope.spawn(move || offer(database, load, began))));
    });
    let seconds = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap().since(start).as_secs_f64();
    let capacities = |database: &Database| {
        let spans = fleet.api.items(&format!("/v1/clusters/{}/usage?limit=1000", database.id));
        let last_by = |at| spans.iter().rev().find(|span| seconds(&span["from"]) <= at);
        middles().map(|at| last_by(at).and_then(|span| span["capacity_acu"].as_f64()).unwrap_or_default()).collect()
    };
    let describe = |moved: &Value| {
        let name = &databases.iter().find(|it| moved["instance"] == it.instance).unwrap().name;
        format!("{name} at {:.0} s", seconds(&moved["ended_at"]))
    };
    let moves = fleet.api.items("/v1/migrations");
    let moves = moves.iter().rev().filter(|it| it["phase"] == "completed").map(describe).collect();
    Ok(Run { capacities: databases.iter().map(capacities).collect(), moves })
}

#[expect(clippy::cast_possible_truncation, reason = "a trace has seven digits")]
fn simulated(step: Duration) -> Result<Run> {
    let assignments = assignments();
    let assignments: Vec<_> = assignments.iter().map(String::as_str).chain(["host.driver=process"]).collect();
    let settings = settings(&assignments)?;
    let series = LOADS.map(|(name, load)| Series {
        name: name.into(),
        samples: load.iter().map(|&(at, cpu)| Sample { at, used: [cpu as f32, IDLE_MEMORY, 0.0, 0.0] }).collect(),
        max: Some(MAX),
        ..Series::default()
    });
    let trace = Trace { series: series.into(), ..Trace::default() };
    let workload = Workload::new(trace, Shape { step, ..Shape::default() }, &settings)?;
    let mut setup = Setup::new(2, &[Acu::whole(HOST)], &settings)?;
    setup.hosts[1].schedule = Schedule::Cordoned;
    setup.incidents.push(Incident { at: Duration::ZERO, host: setup.hosts[1].id.clone(), mishap: Mishap::Return });
    let mut written = Vec::new();
    simulate(&workload, &setup, Some(&mut written), |_| {})?;
    let events = serde_json::Deserializer::from_slice(&written).into_iter().collect::<Result<Vec<Value>, _>>()?;
    let mut run = Run { capacities: Vec::new(), moves: Vec::new() };
    for (name, _) in LOADS {
        let own: Vec<_> = events.iter().filter(|event| event["instance"] == format!("{name}#0")).collect();
        let last_by = |at| own.iter().rev().find(|event| event["t"].as_f64() <= Some(at));
        run.capacities.push(middles().filter_map(|at| last_by(at)?["capacity_acu"].as_f64()).collect());
        let moves = own.windows(2).filter(|pair| pair[0]["host"] != pair[1]["host"]);
        run.moves.extend(moves.map(|pair| format!("{name} at {} s", pair[1]["t"])));
    }
    Ok(run)
}

pub fn compare() -> Result<()> {
    let real = real()?;
    let row = |name: &str, run: &Run| {
        let sums: Vec<_> = run.capacities.iter().map(|it| it.iter().sum::<f64>()).collect();
        let total = sums.iter().sum::<f64>() / real.capacities.concat().iter().sum::<f64>();
        let gaps = run.capacities.concat().into_iter().zip(real.capacities.concat()).map(|(a, b)| (a - b).abs());
        let gap = gaps.sum::<f64>() / f64::from(SECONDS) / LOADS.len() as f64;
        vec![name.into(), format!("{sums:.0?}"), format!("{total:.2}"), format!("{gap:.2} ACU"), run.moves.join(", ")]
    };
    let mut rows = vec![row("real", &real)];
    for seconds in [1, 10] {
        rows.push(row(&format!("simulated in steps of {seconds} s"), &simulated(Duration::from_secs(seconds))?));
    }
    print_table(&["", "ACU-seconds: ramp, step, steady", "over real", "mean gap in a second", "moves"], rows);
    Ok(())
}
