use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Timestamp, words};

words! {
    /// New values may be added.
    ForecastMethod {
        /// The same as last week.
        LastWeek = "last_week",
        /// Daily and weekly seasons by MSTL, on a straight trend.
        MstlLine = "mstl_line",
        /// The same seasons, on a trend by exponential smoothing.
        MstlEts = "mstl_ets",
    }
}

/// How a method did when it forecast the fleet's past from the time before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Backtest {
    pub method: ForecastMethod,
    /// The mean distance from each hour's real peak, over the mean of those peaks.
    pub error: f64,
    /// The share of hours that its 90% interval held.
    pub coverage: f64,
    pub forecasts: usize,
    /// Of the longest of them.
    pub days_ahead: usize,
}

/// The peak of 24 hours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ForecastDay {
    pub from: Timestamp,
    pub low_acu: f64,
    pub expected_acu: f64,
    pub high_acu: f64,
}
