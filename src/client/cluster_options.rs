//! The flags that `cluster create` and `cluster set` share.

use tidepool_model::api::ChangeCluster;
use tidepool_model::{Bytes, Span};

#[derive(clap::Args)]
pub struct Options {
    /// How long without a connection before it pauses. Only with --min-acu 0.
    #[arg(long, value_name = "SECONDS")]
    auto_pause_seconds: Option<i64>,
    /// How many readers it has, 0 to 15.
    #[arg(long, value_name = "N")]
    readers: Option<i64>,
    /// Make each commit wait for a reader, so that a lost writer is replaced unasked.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    synchronous: Option<bool>,
    /// The reader endpoint skips a reader that is further behind. The default is 5s.
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    max_reader_lag: Option<i64>,
    /// The most that it may store, such as 100GiB.
    #[arg(long, value_name = "SIZE")]
    storage_limit: Option<Bytes>,
    /// How often it is backed up, such as 1d, or never, which is the default.
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    backup_every: Option<Interval>,
    /// How many scheduled backups are kept. The default is 7.
    #[arg(long, value_name = "N")]
    backups_kept: Option<i64>,
    /// Refuse to delete it.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    deletion_protection: Option<bool>,
    /// Let the fleet make moves that break its open connections. The default is true.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    allow_disruptive_moves: Option<bool>,
}

/// In seconds. `None` is never.
type Interval = Option<i64>;

impl Options {
    pub fn change(self, min_acu: Option<f64>, max_acu: Option<f64>) -> ChangeCluster {
        ChangeCluster {
            min_acu,
            max_acu,
            auto_pause_seconds: self.auto_pause_seconds.map(Some),
            readers: self.readers,
            synchronous: self.synchronous,
            max_reader_lag_seconds: self.max_reader_lag,
            storage_limit_bytes: self.storage_limit,
            backups_kept: self.backups_kept,
            backup_interval_seconds: self.backup_every,
            deletion_protection: self.deletion_protection,
            allow_disruptive_moves: self.allow_disruptive_moves,
        }
    }
}

pub(super) fn seconds(text: &str) -> Result<i64, &'static str> {
    let whole = text.parse::<Span>().ok().filter(|span| span.subsec_nanos() == 0);
    whole
        .and_then(|span| span.as_secs().try_into().ok())
        .ok_or("it must be whole seconds with a unit, such as 30s or 12h")
}

fn interval(text: &str) -> Result<Interval, String> {
    if text == "never" { Ok(None) } else { seconds(text).map(Some).map_err(|rule| format!("{rule}, or never")) }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, json};

    use super::*;

    fn change(flags: &str) -> Option<Value> {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            options: Options,
        }
        Line::try_parse_from(format!("set {flags}").split(' ')).ok().map(|line| json!(line.options.change(None, None)))
    }

    #[test]
    fn a_schedule_is_set_ended_or_left_alone() {
        assert_eq!(change("--backup-every 1d"), Some(json!({"backup_interval_seconds": 86_400})));
        assert_eq!(change("--backup-every never"), Some(json!({"backup_interval_seconds": null})));
        assert_eq!(change("--storage-limit 1GiB"), Some(json!({"storage_limit_bytes": 1 << 30})));
        for bad in ["--backup-every 5", "--backup-every 5500ms", "--max-reader-lag never"] {
            assert_eq!(change(bad), None, "{bad}");
        }
    }
}
