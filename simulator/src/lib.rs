//! Runs the product's own sizing, ledger and fleet policy over a trace. The same seed gives the same output.
//!
//! A trace becomes a `Workload`. `Sizing` turns that into each instance's claims, which no policy can change, so that
//! several simulations can share them. A `Simulation` puts the claims to hosts and a policy, a step at a time.
//! A `plan` is a search over such simulations.

mod curve;
mod generate;
mod harvest;
mod meter;
mod outcome;
mod plan;
mod replay;
mod report;
mod run;
mod schedulers;
mod setup;
mod sizing;
mod supply;
mod transfer;
mod what_if;
mod workload;
mod world;

pub use generate::{Pattern, generate, write_csv};
pub use harvest::TaskShape;
pub use outcome::{LEAST_IN_PLACE, MOST_UNSERVED, Outcome, Summary};
pub use plan::{Subject, Watch, plan};
pub use replay::{Replay, fewest, in_parallel};
pub use report::{PLAN_COLUMNS, plan_csv, plan_html, plan_lines, plan_rows};
pub use run::simulate;
pub use setup::{Incident, Mishap, Policy, Setup, plain_instance, simulated_defaults};
pub use tidepool_policy::Capture;
pub use what_if::what_if;
pub use workload::{Shape, Workload};

use self::run::Simulation;
use self::sizing::{Period, Sizing};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("cannot write the events")]
    Events(#[from] std::io::Error),
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise())) }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn whole(number: f64) -> usize {
    number as usize
}

#[cfg(test)]
mod tests;
