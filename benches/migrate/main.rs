//! `make bench-migrate`. docs/benchmarks.md has the method.

mod bare_moves;
mod moves;
#[path = "../../tests/guests/rig/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod rig;
mod shrink;
#[path = "../../tests/e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod traffic;
mod wake;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Moves,
    Shrink,
    Wake,
}

#[derive(Parser)]
struct Arguments {
    #[arg(long, value_delimiter = ',', default_value = "moves,shrink,wake")]
    parts: Vec<Part>,
    /// In a row, by Tidepool and then by bare QEMU.
    #[arg(long, default_value_t = 20)]
    moves: usize,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Arguments { parts, moves, .. } = Arguments::parse();
    let qemu = tidepool_qemu::Installation::find(&rig::qemu_settings()).unwrap();
    println!("{}.", qemu.describe());
    for part in parts {
        let fleet = rig::guest_fleet("--hosts 2 --host-acu 8 --set host.move_bandwidth=300MiB")
            .expect("this machine cannot run guests");
        match part {
            Part::Moves => moves::compare(&fleet, moves),
            Part::Shrink => shrink::measure(&fleet),
            Part::Wake => wake::compare(&fleet),
        }
    }
}

/// The median, the 95th percentile by nearest rank, and the largest.
fn spread(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    [50, 95, 100].map(|percent| values[(values.len() * percent).div_ceil(100) - 1])
}
