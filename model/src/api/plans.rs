use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Backtest, ForecastDay, ForecastMethod};
use crate::{Acu, FieldError, Timestamp, words};

const MOST_SHAPES: usize = 8;
const MOST_WHAT_IFS: usize = 12;

/// What a planner asks. Every field may be left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(examples(json!({"lose_hosts": 1, "what_ifs": [{"growth": 0.3}]})))]
pub struct PlanRequest {
    /// How much of the fleet's latest history to replay. By default, 7.
    #[schema(exclusive_minimum = 0, maximum = 400)]
    pub days: Option<f64>,
    /// By default, the fleet's commonest.
    #[schema(max_items = 8)]
    pub shapes: Vec<HostShape>,
    /// The least share of scale-ups that must be met in place.
    #[schema(minimum = 0.5, maximum = 1)]
    pub in_place: f64,
    /// The most of demand that may go unserved.
    #[schema(minimum = 0, maximum = 0.5)]
    pub unserved: f64,
    /// Keep room for the loss of this many hosts.
    #[schema(maximum = 10000)]
    pub lose_hosts: u32,
    /// Hosts are spread evenly over this many failure domains. Keep room for the loss of one.
    #[schema(minimum = 2, maximum = 100000)]
    pub failure_domains: Option<u32>,
    /// The fleet whose running out is forecast, in hosts of the first shape. By default, the present one.
    #[schema(minimum = 1, maximum = 100000)]
    pub hosts: Option<u32>,
    #[schema(minimum = 1, maximum = 365)]
    pub forecast_days: u32,
    #[schema(max_items = 12)]
    pub what_ifs: Vec<WhatIf>,
}

impl Default for PlanRequest {
    fn default() -> Self {
        Self {
            days: None,
            shapes: Vec::new(),
            in_place: 0.9998,
            unserved: 0.001,
            lose_hosts: 0,
            failure_domains: None,
            hosts: None,
            forecast_days: 90,
            what_ifs: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HostShape {
    #[schema(min_length = 1, max_length = 63, pattern = "^[^\\x00-\\x1f\\x7f-\\x9f]*$")]
    pub name: Option<String>,
    /// What instances may reserve.
    #[schema(minimum = 1, maximum = 100000, multiple_of = 0.5)]
    pub acu: f64,
    /// In any one currency.
    #[schema(minimum = 0, maximum = 1000000000)]
    pub price_per_hour: Option<f64>,
}

/// Its changes apply together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhatIf {
    /// 0.3 is 30% more demand, from more instances like the present ones.
    #[schema(minimum = 0, maximum = 10)]
    pub growth: Option<f64>,
    pub new_tenant: Option<NewTenant>,
    /// The policy's, in place of its usual one.
    #[schema(minimum = 0.1, maximum = 1)]
    pub threshold: Option<f64>,
}

/// Instances that hold one size all the time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    #[schema(minimum = 1, maximum = 100000)]
    pub instances: u32,
    #[schema(minimum = 0.5, maximum = 256, multiple_of = 0.5)]
    pub acu: f64,
}

impl HostShape {
    pub fn of(size: Acu) -> Self {
        Self { name: None, acu: size.as_f64(), price_per_hour: None }
    }

    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("{} ACU", self.acu))
    }
}

impl PlanRequest {
    pub fn check(&self) -> Result<(), FieldError> {
        let within = |field: &str, value: Option<f64>, lowest: f64, highest: f64| match value {
            Some(value) if !(lowest..=highest).contains(&value) => {
                Err(FieldError::new(field, format!("must be {lowest} to {highest}, not {value}")))
            }
            _ => Ok(()),
        };
        let require =
            |holds: bool, field: &str, rule: &str| holds.then_some(()).ok_or_else(|| FieldError::new(field, rule));
        require(self.days.is_none_or(|days| days > 0.0 && days <= 400.0), "days", "must be above 0, and at most 400")?;
        within("in_place", Some(self.in_place), 0.5, 1.0)?;
        within("unserved", Some(self.unserved), 0.0, 0.5)?;
        within("lose_hosts", Some(self.lose_hosts.into()), 0.0, 10_000.0)?;
        within("failure_domains", self.failure_domains.map(f64::from), 2.0, 100_000.0)?;
        within("hosts", self.hosts.map(f64::from), 1.0, 100_000.0)?;
        within("forecast_days", Some(self.forecast_days.into()), 1.0, 365.0)?;
        require(self.shapes.len() <= MOST_SHAPES, "shapes", &format!("may be at most {MOST_SHAPES}"))?;
        require(self.what_ifs.len() <= MOST_WHAT_IFS, "what_ifs", &format!("may be at most {MOST_WHAT_IFS}"))?;
        for (index, shape) in self.shapes.iter().enumerate() {
            let field = |name| format!("shapes[{index}].{name}");
            Acu::on_step(&field("acu"), shape.acu, Acu::whole(1), Acu::whole(100_000))?;
            within(&field("price_per_hour"), shape.price_per_hour, 0.0, 1e9)?;
            let label = shape.label();
            let is_plain = !label.trim().is_empty() && label.chars().count() <= 63 && !label.contains(char::is_control);
            require(is_plain, &field("name"), "must be 1 to 63 characters on one line")?;
            require(
                self.shapes[..index].iter().all(|other| other.label() != label),
                &field("name"),
                "must differ from the other shapes'",
            )?;
            let is_alike = shape.price_per_hour.is_some() == self.shapes[0].price_per_hour.is_some();
            require(is_alike, &field("price_per_hour"), "must be given for every shape or for none")?;
        }
        for (index, what_if) in self.what_ifs.iter().enumerate() {
            let field = |name| format!("what_ifs[{index}]{name}");
            require(*what_if != WhatIf::default(), &field(""), "must have a growth, a new_tenant or a threshold")?;
            within(&field(".growth"), what_if.growth, 0.0, 10.0)?;
            within(&field(".threshold"), what_if.threshold, 0.1, 1.0)?;
            if let Some(NewTenant { instances, acu }) = what_if.new_tenant {
                within(&field(".new_tenant.instances"), Some(instances.into()), 1.0, 100_000.0)?;
                Acu::on_step(&field(".new_tenant.acu"), acu, Acu::STEP, Acu::LARGEST)?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    /// What was replayed.
    pub source: String,
    pub instances: usize,
    /// The cheapest shape that meets the service level. Without prices, the first that does.
    pub shape: String,
    pub lower_bound_hosts: u32,
    /// Null if no number of hosts meets the service level.
    pub recommended_hosts: Option<u32>,
    /// One for each shape with the load as it is, and then the same for each what-if.
    pub options: Vec<PlanOption>,
    pub forecast: Option<PlanForecast>,
    /// Why there is no forecast.
    pub no_forecast: Option<String>,
    /// What may make the answer wrong.
    pub warnings: Vec<String>,
    pub assumptions: Vec<String>,
    pub replayed_seconds: f64,
    /// The peaks of demand in equal parts of the replay.
    pub demand_acu: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlanOption {
    /// In words. Null for the load as it is.
    pub what_if: Option<String>,
    pub shape: String,
    pub host_acu: Acu,
    pub instances: usize,
    pub peak_demand_acu: f64,
    pub lower_bound_hosts: u32,
    /// The fewest that meet the service level.
    pub serving_hosts: Option<u32>,
    /// Enough that as many are left after the loss.
    pub recommended_hosts: Option<u32>,
    /// For every instance at its maximum, with room for the same loss. Null if one needs more than a host has.
    pub at_maximum_hosts: Option<u32>,
    /// For 730 hours.
    pub monthly_cost: Option<f64>,
    pub at_maximum_monthly_cost: Option<f64>,
    /// The worst of the replays on `serving_hosts`, or on the most that were tried.
    pub in_place_ratio: f64,
    pub unserved_ratio: f64,
    pub migrations: u64,
    /// Why no number of hosts meets the service level.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlanForecast {
    pub method: ForecastMethod,
    pub backtests: Vec<Backtest>,
    /// The peak of each earlier 24 hours, the latest last.
    pub past_acu: Vec<f64>,
    pub days: Vec<ForecastDay>,
    /// Null if no fleet meets the service level.
    pub fleet: Option<Runway>,
}

/// When a fleet runs out. A null time lies beyond the forecast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Runway {
    pub hosts: u32,
    /// The peak of demand that they serve well, after the loss.
    pub carries_acu: f64,
    pub runs_out: Option<Timestamp>,
    /// By the two edges of the interval.
    pub earliest: Option<Timestamp>,
    pub latest: Option<Timestamp>,
}

words! {
    /// New values may be added.
    PlanState {
        Running = "running",
        Done = "done",
        Failed = "failed",
    }
}

/// A plan that a fleet manager is making, or has made.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Planning {
    pub id: String,
    pub started_at: Timestamp,
    pub state: PlanState,
    /// From 0 to 1.
    pub progress: f64,
    pub plan: Option<Plan>,
    pub error: Option<String>,
}
