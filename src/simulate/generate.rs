//! `tidepool generate-trace`.

use std::io::{BufWriter, stdout};

use anyhow::{Result, ensure};
use tidepool_simulator::{Pattern, generate, write_csv};

#[derive(clap::Args)]
pub struct Arguments {
    /// daily, or steps for sudden leaps.
    #[arg(long, default_value = "daily")]
    pattern: Pattern,
    /// How many instances.
    #[arg(long, value_name = "N", default_value_t = 16)]
    instances: u32,
    /// How many days.
    #[arg(long, value_name = "D", default_value_t = 2)]
    days: u32,
    /// The same seed gives the same trace.
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
}

pub fn run(&Arguments { pattern, instances, days, seed }: &Arguments, json: bool) -> Result<()> {
    ensure!(!json, "a trace is written as CSV; leave out --json");
    Ok(write_csv(&generate(pattern, instances, days, seed)?, BufWriter::new(stdout()))?)
}
