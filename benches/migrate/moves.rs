//! One guest under writes, moved back and forth: first by Tidepool, and then by bare QEMU.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::bare_moves::BareMoves;
use crate::rig::move_live;
use crate::spread;
use crate::support::*;
use crate::traffic::{self, Traffic};

const WARM_UP: Duration = Duration::from_secs(10);
/// A guest that has just arrived is slow for a moment, and that counts.
const AFTERMATH: Duration = Duration::from_secs(3);

pub fn compare(fleet: &Fleet, moves: usize) {
    let shop = fleet.api.running("bench", 2.0, 2.0);
    traffic::prepare(fleet, &shop);
    let ours =
        series(fleet, &shop, "Tidepool", moves, || assert_eq!(move_live(&fleet.api, &shop)["phase"], "completed"));
    let freeze = |event: &serde_json::Value| {
        event["message"].as_str()?.split("frozen for ").nth(1)?.split(' ').next()?.parse().ok()
    };
    print_freezes(fleet.api.events(&shop, "instance_handed_over").iter().filter_map(freeze));

    let agents = ["host-agent host-1", "host-agent host-2"].map(|part| fleet.part(part));
    agents.iter().for_each(|agent| agent.signal(Signal::SIGSTOP));
    let mut bare = BareMoves::take_over(fleet, &shop);
    let mut freezes = Vec::new();
    let theirs = series(fleet, &shop, "bare QEMU", moves, || freezes.push(bare.move_once()));
    print_freezes(freezes);
    drop(bare);
    agents.iter().for_each(|agent| agent.signal(Signal::SIGCONT));
    println!("Tidepool's stall over bare QEMU's: median {:.2}, p95 {:.2}", ours[0] / theirs[0], ours[1] / theirs[1]);
}

fn series(fleet: &Fleet, shop: &Database, name: &str, moves: usize, mut move_once: impl FnMut()) -> [f64; 3] {
    let traffic = Traffic::start(fleet, shop, name);
    std::thread::sleep(WARM_UP);
    let [at_rest, ..] = spread((0..3).map(|_| traffic.longest_stall(AFTERMATH, || ())));
    let (mut stalls, mut lengths) = (Vec::new(), Vec::new());
    for _ in 0..moves {
        stalls.push(traffic.longest_stall(AFTERMATH, || {
            let began = Instant::now();
            move_once();
            lengths.push(began.elapsed().as_secs_f64());
        }));
    }
    println!("{name}, {moves} moves: {}", traffic.finish());
    let (stall @ [median, p95, most], [length, ..]) = (spread(stalls), spread(lengths));
    println!("  longest stall: median {median:.0} ms, p95 {p95:.0}, most {most:.0} ({at_rest:.0} with no move)");
    println!("  length of a move: median {length:.1} s");
    stall
}

fn print_freezes(milliseconds: impl IntoIterator<Item = f64>) {
    let [median, p95, _] = spread(milliseconds);
    println!("  frozen: median {median:.0} ms, p95 {p95:.0}");
}
