//! Each forecasting method's backtest, on whole traces.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use tidepool_forecast::{HOUR, forecast};
use tidepool_simulator::{Shape, Workload};
use tidepool_traces::{Options, Unit};

use crate::print_table;
use crate::scenario::settings;

/// `fleet` is read as any trace is. Each of `series` is one database, in any unit.
pub fn backtest(fleet: &Path, series: &[PathBuf]) -> Result<()> {
    let any_unit = Options { unit: Some(Unit::Peak), size: Some(256.0), ..Options::default() };
    let traces = [(fleet, Options::default())].into_iter().chain(series.iter().map(|path| (path.as_path(), any_unit)));
    let row = |(path, options): (&Path, Options)| {
        let history =
            Workload::new(tidepool_traces::read(path, &options, |_| {})?, Shape::default(), &settings(&[])?)?.history();
        let forecast = forecast(&history, HOUR).map_err(|lack| anyhow!("{}: {lack}", path.display()))?;
        let name = path.file_prefix().unwrap_or_default().display().to_string();
        let scores = forecast.backtests.iter().map(|it| {
            let mark = if it.method == forecast.method { "**" } else { "" };
            format!("{mark}{:.1}%{mark}, {:.0}%", it.error * 100.0, it.coverage * 100.0)
        });
        Ok([name, history.days().len().to_string(), forecast.backtests[0].days_ahead.to_string()]
            .into_iter()
            .chain(scores)
            .collect())
    };
    println!("\nEach method's error, and the hours that its interval held. The one that is used is bold.");
    print_table(
        &["trace", "days", "most days ahead", "`last_week`", "`mstl_line`", "`mstl_ets`"],
        traces.map(row).collect::<Result<Vec<_>>>()?,
    );
    Ok(())
}
