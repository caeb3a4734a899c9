//! Results for people: as lines of text, as a table, and as one page that needs no other file.

mod charts;
mod plan;
mod simulation;

use std::time::Duration;

pub use plan::{PLAN_COLUMNS, plan_csv, plan_html, plan_lines, plan_rows};
use tidepool_model::Span;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// With the decimals that it has, up to four.
pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

/// In days from two of them, since months have no one length.
pub(crate) fn in_words(length: Duration) -> String {
    let days = length.as_secs_f64() / 86_400.0;
    if days < 2.0 {
        Span::seconds(length.as_secs()).to_string()
    } else {
        format!("{} days", (days * 10.0).round() / 10.0)
    }
}
