//! Results for people: as lines of text, as a table, and as one page that needs no other file.

mod charts;
mod plan;
mod simulation;

pub use plan::{PLAN_COLUMNS, plan_csv, plan_html, plan_lines, plan_rows};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// With the decimals that it has, up to four.
pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}
