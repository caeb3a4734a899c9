//! The measurements that need no schedule.

use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use procfs::process::Process;
use serde_json::json;
use tidepool_model::{Acu, Bytes};

use crate::median::median;
use crate::rig::{RANGE, Rig, SHRINK_AFTER, SMALL_SET, pin_to_cores};
use crate::schedule::{FALLEN_SET, full_rate};
use crate::support::{Daemon, Database, eventually};
use crate::sysbench::Load;

const GATEWAY_ROUNDS: usize = 5;
const WAKES: usize = 20;

/// Both proxies share a core with the clients, so whatever one spends is missing from its rate.
pub fn gateway(rig: &Rig, length: Duration) {
    rig.pin_and_wait(RANGE.max);
    let engine_port = rig.database.connect().engine_port();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let config = format!(
        "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n\
         listen database\n bind 127.0.0.1:{port}\n server engine 127.0.0.1:{engine_port}\n"
    );
    let scratch = rig.fleet.scratch();
    fs::write(scratch.join("haproxy.cfg"), config).unwrap();
    let mut command = Command::new("haproxy");
    let _haproxy = Daemon::start(
        command.current_dir(scratch).args(["-f", "haproxy.cfg"]),
        &scratch.join("haproxy.log"),
        Signal::SIGTERM,
    );
    let through_haproxy = Database { port, ..rig.database.clone() };
    eventually("HAProxy", || through_haproxy.try_connect().is_ok());

    let queries = |database: &Database| {
        Load { script: "oltp_point_select", hot: SMALL_SET, rate: 0, length }.run(database, scratch).transactions
    };
    let connections = |database: &Database| {
        let end = Instant::now() + length;
        let client = || std::iter::from_fn(|| (Instant::now() < end).then(|| database.connect())).count();
        thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(client)).map(|client| client.join().unwrap()).iter().sum::<usize>() as f64
        })
    };
    for (what, count) in [("queries", &queries as &dyn Fn(&Database) -> f64), ("connections", &connections)] {
        let rounds: Vec<_> = (0..GATEWAY_ROUNDS).map(|_| (count(&rig.database), count(&through_haproxy))).collect();
        let rate = median(rounds.iter().map(|(ours, _)| ours / length.as_secs_f64()));
        let ratio = median(rounds.iter().map(|(ours, theirs)| ours / theirs));
        println!("gateway: {rate:.0} {what} a second, {ratio:.2}x HAProxy");
    }
}

pub fn wake(rig: &Rig) {
    let api = &rig.fleet.api;
    // Several, so that they wait for their pauses together. They wake one at a time.
    let range = json!({"min_acu": 0, "max_acu": RANGE.max});
    let clusters = ["a", "b", "c", "d", "e"].map(|name| api.running_with(name, rig.database.engine, range.clone()));
    for cluster in &clusters {
        cluster.connect().run("CREATE TABLE kept (id INT PRIMARY KEY)");
        cluster.connect().run(&format!("INSERT INTO kept SELECT seq FROM {}", cluster.series(1, 10_000)));
        api.change(cluster, json!({"auto_pause_seconds": 5}));
    }
    let mut times = Vec::new();
    while times.len() < WAKES {
        clusters
            .iter()
            .for_each(|it| drop(api.wait_for_instance(it, "a pause", |instance| instance["state"] == "paused")));
        for cluster in &clusters {
            let began = Instant::now();
            assert_eq!(cluster.connect().one::<u32>("SELECT id FROM kept WHERE id = 7"), 7);
            times.push(began.elapsed());
            sleep(Duration::from_millis(300));
        }
    }
    clusters
        .iter()
        .for_each(|cluster| drop(api.call(&format!("DELETE /v1/clusters/{}", cluster.name), json!({})).ok()));
    times.sort();
    println!(
        "paused to first answer: {:.0?} at the median, {:.0?} at p95",
        times[WAKES / 2],
        times[WAKES * 95 / 100 - 1]
    );
}

pub fn manager(rig: &Rig, length: Duration) {
    rig.unpin();
    sleep(Duration::from_secs(3));
    let pid = rig.fleet.instance_manager(&rig.database);
    pin_to_cores(pid, "1");
    let process = Process::new(pid.0).unwrap();
    let cpu = || {
        Duration::from_nanos(process.tasks().unwrap().map(|it| it.unwrap().schedstat().unwrap().sum_exec_runtime).sum())
    };
    let percent = || {
        let before = cpu();
        sleep(length);
        (cpu() - before).div_duration_f64(length) * 100.0
    };
    let alone = percent();
    let _open = rig.database.connect();
    let (connected, private) = (percent(), Bytes(process.status().unwrap().rssanon.unwrap() << 10));
    println!(
        "idle instance manager: {private} of private memory, {alone:.2}% of a core, {connected:.2}% with a connection open"
    );
}

/// Over and over, fills the cache with cold pages and then shrinks it under load.
pub fn shrinks(rig: &Rig, length: Duration) {
    let full_rate = full_rate(rig);
    for (script, rate) in [("oltp_read_only", full_rate / 4), ("oltp_read_write", full_rate / 10)] {
        rig.pin_and_wait(RANGE.min);
        rig.pin_and_wait(RANGE.max);
        rig.read_rows_in(FALLEN_SET);
        // A stretch that is scanned again while it is still cached would be hot itself.
        let mut cold =
            [128..1088, 1088..2048].map(|mib| (rig.rows_in(Bytes::mib(mib.start)), rig.rows_in(Bytes::mib(mib.end))));
        let mut read_again = Vec::new();
        thread::scope(|scope| {
            let load = Load { script, hot: FALLEN_SET, rate, length };
            let load = scope.spawn(move || load.run(&rig.database, rig.fleet.scratch()));
            sleep(Duration::from_secs(10));
            while !load.is_finished() {
                rig.pin_and_wait(RANGE.max);
                cold.reverse();
                let (from, to) = cold[0];
                rig.database.connect().run(&format!("SELECT SUM(k) FROM sbtest1 WHERE id BETWEEN {from} AND {to}"));
                // As long as Tidepool's own sizing would wait.
                sleep(SHRINK_AFTER.mul_f64(0.85));
                let before = rig.bytes_read();
                rig.pin_and_wait(Acu::from_milli(1500));
                sleep(Duration::from_secs(2));
                let read = rig.bytes_read() - before;
                read_again.extend((!load.is_finished()).then(|| read.as_f64() / FALLEN_SET.as_f64() * 100.0));
            }
        });
        let mean = read_again.iter().sum::<f64>() / read_again.len() as f64;
        println!("shrinks under {script}: {mean:.1}% of the hot pages read again, the mean of {read_again:.1?}");
    }
}

/// After a phase in which to settle, five phases at a quarter of full throughput.
pub fn steady(rig: &Rig, phase: Duration) {
    let load = Load::read_only(SMALL_SET, full_rate(rig) / 4, phase * 6);
    rig.unpin();
    let (began, mut sizes) = (Instant::now(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| load.run(&rig.database, rig.fleet.scratch()));
        sleep(phase);
        while began.elapsed() < phase * 6 {
            sizes.push(rig.capacity());
            sleep(Duration::from_millis(100));
        }
    });
    sizes.dedup();
    let turns = sizes.windows(3).filter(|three| (three[0] < three[1]) != (three[1] < three[2])).count();
    let sizes: Vec<_> = sizes.iter().map(ToString::to_string).collect();
    println!("steady load: {turns} changes of direction, through {} ACU", sizes.join(", "));
}
