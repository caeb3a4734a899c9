//! `make bench-fleet`. docs/benchmarks.md has the method.

mod compare;
mod forecast;
mod reality;
mod scale;
mod scenario;
mod sized;
mod speed;
#[path = "../../tests/e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod sweep;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::scenario::{Kind, Scenario};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Compare,
    Fewest,
    Sized,
    Forecast,
    Sweep,
    Speed,
    Plan,
    Scale,
    Reality,
}

#[derive(Parser)]
struct Arguments {
    /// The Bitbrains trace, or any other.
    #[arg(long)]
    trace: Option<PathBuf>,
    /// For the forecast: more traces, each of one database.
    #[arg(long, num_args = 1..)]
    series: Vec<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "compare,fewest,sized,speed,scale")]
    parts: Vec<Part>,
    #[arg(long, value_delimiter = ',', default_value = "small,large,daily,steps")]
    scenarios: Vec<Kind>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Arguments { trace, series, parts, scenarios, seed, .. } = Arguments::parse();
    let path = || trace.as_deref().context("this needs a trace: make bench-fleet TRACE=PATH");
    if parts.contains(&Part::Plan) {
        speed::measure_plans(path()?)?;
    }
    if parts.contains(&Part::Speed) {
        speed::measure(path()?)?;
    }
    if parts.contains(&Part::Scale) {
        scale::measure()?;
    }
    if parts.contains(&Part::Reality) {
        reality::compare()?;
    }
    if parts.contains(&Part::Sweep) {
        sweep::run(path()?, seed)?;
    }
    if parts.contains(&Part::Forecast) {
        forecast::backtest(path()?, &series)?;
    }
    if [Part::Compare, Part::Fewest, Part::Sized].iter().any(|part| parts.contains(part)) {
        for kind in scenarios {
            let scenario = Scenario::prepare(kind, path, &scenario::settings(&[])?, seed)?;
            compare::run(&scenario, parts.contains(&Part::Compare), parts.contains(&Part::Fewest))?;
            if parts.contains(&Part::Sized) {
                sized::run(&scenario, seed)?;
            }
        }
    }
    Ok(())
}

/// As Markdown, which the docs take as it is.
fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    println!("\n| {} |\n|{}", header.join(" | "), "---|".repeat(header.len()));
    rows.into_iter().for_each(|row| println!("| {} |", row.join(" | ")));
}
