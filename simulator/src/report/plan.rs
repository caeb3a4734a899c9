//! What a plan found. Shapes' names are a planner's own text.

use std::time::Duration;

use askama::Template;
use tidepool_model::api::{ForecastDay, Plan, PlanForecast, PlanOption, Runway};
use tidepool_model::{Span, Timestamp, counted};

use super::charts::{self, Chart};
use super::{Failure, in_words, percent};

pub const PLAN_COLUMNS: [&str; 10] = [
    "LOAD",
    "SHAPE",
    "PEAK ACU",
    "LOWER BOUND",
    "SERVING",
    "RECOMMENDED",
    "A MONTH",
    "AT MAXIMUM",
    "A MONTH",
    "IN PLACE",
];
const AS_IT_IS: &str = "as it is";

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// With commas between the thousands, and cents only in a small sum.
fn money(sum: f64) -> String {
    if sum < 1000.0 {
        return format!("{sum:.2}");
    }
    let digits = format!("{sum:.0}");
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// A trace whose times count from its own start has no dates.
fn date(time: Timestamp) -> String {
    let day = time.since(Timestamp(0)).as_secs() / 86_400;
    if day < 3650 {
        return format!("day {}", day + 1);
    }
    time.to_string().split('T').next().unwrap_or_default().to_owned()
}

fn hosts(count: u32) -> String {
    counted(count, "host")
}

fn load(option: &PlanOption) -> &str {
    option.what_if.as_deref().unwrap_or(AS_IT_IS)
}

fn best(plan: &Plan) -> Option<&PlanOption> {
    plan.options.iter().find(|option| option.shape == plan.shape)
}

fn answer(plan: &Plan) -> String {
    let Some((best, count)) = best(plan).zip(plan.recommended_hosts) else {
        return "No number of hosts meets the service level".into();
    };
    let cost = best.monthly_cost.map(|cost| format!(", at {} a month", money(cost)));
    format!("{} of {}{}", hosts(count), best.shape, cost.unwrap_or_default())
}

fn running_out(forecast: &PlanForecast, fleet: &Runway) -> String {
    let end = forecast.days.last().map(|day| date(day.from)).unwrap_or_default();
    let is_first = |time| forecast.days.first().is_some_and(|day| day.from == time);
    let when = match (fleet.runs_out, fleet.earliest.map(date), fleet.latest.map(date)) {
        (Some(time), ..) if is_first(time) => format!("at once, on {}", date(time)),
        (Some(time), earliest, Some(latest)) => {
            format!("on {}, or between {} and {latest}", date(time), or_dash(earliest))
        }
        (Some(time), earliest, None) => format!("on {}, or from {} to beyond {end}", date(time), or_dash(earliest)),
        (None, Some(earliest), _) => {
            format!("not expected by {end}, where the forecast ends, but possible from {earliest}")
        }
        (None, None, _) => format!("not by {end}, where the forecast ends"),
    };
    format!("{when}, with {} and room for a peak of {} ACU", hosts(fleet.hosts), fleet.carries_acu)
}

/// Names and values.
pub fn plan_lines(plan: &Plan) -> Vec<(&'static str, String)> {
    let length = in_words(Duration::try_from_secs_f64(plan.replayed_seconds).unwrap_or_default());
    let mut lines = vec![
        ("recommended", answer(plan)),
        ("replayed", format!("{} for {length}", counted(plan.instances, "instance"))),
    ];
    if let Some(best) = best(plan) {
        lines.push((
            "lower bound",
            format!("{}, for a peak of {} ACU", hosts(best.lower_bound_hosts), best.peak_demand_acu),
        ));
        let at_maximum = |count| ("at maximum", format!("{}, with every instance at its maximum", hosts(count)));
        lines.extend(best.at_maximum_hosts.map(at_maximum));
    }
    lines.extend(plan.no_forecast.as_ref().map(|lack| ("forecast", format!("none: {lack}"))));
    if let Some(forecast) = &plan.forecast {
        lines.extend(forecast.fleet.as_ref().map(|fleet| ("runs out", running_out(forecast, fleet))));
        lines.extend(forecast.backtests.iter().map(|it| {
            let (error, held) = (it.error * 100.0, it.coverage * 100.0);
            let used = if it.method == forecast.method { ", and is used" } else { "" };
            ("backtest", format!("{} was off by {error:.1}%, its interval held {held:.0}% of hours{used}", it.method))
        }));
    }
    let problem = |it: &PlanOption| Some(("unmet", format!("{}, {}: {}", it.shape, load(it), it.problem.as_ref()?)));
    lines.extend(plan.options.iter().filter_map(problem));
    lines.extend(plan.warnings.iter().map(|warning| ("warning", warning.clone())));
    lines
}

/// Under `PLAN_COLUMNS`.
pub fn plan_rows(plan: &Plan) -> Vec<[String; 10]> {
    let row = |option: &PlanOption| {
        [
            load(option).to_owned(),
            option.shape.clone(),
            option.peak_demand_acu.to_string(),
            option.lower_bound_hosts.to_string(),
            or_dash(option.serving_hosts),
            or_dash(option.recommended_hosts),
            or_dash(option.monthly_cost.map(money)),
            or_dash(option.at_maximum_hosts),
            or_dash(option.at_maximum_monthly_cost.map(money)),
            percent(option.in_place_ratio),
        ]
    };
    plan.options.iter().map(row).collect()
}

/// A spreadsheet would run a cell that begins like a formula.
fn inert(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

/// One row for each option, under the names of its fields.
pub fn plan_csv(plan: &Plan) -> Result<String, Failure> {
    let mut table = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for option in &plan.options {
        let (what_if, problem) = (Some(inert(load(option))), option.problem.as_deref().map(inert));
        table.serialize(PlanOption { what_if, shape: inert(&option.shape), problem, ..option.clone() })?;
    }
    Ok(String::from_utf8(table.into_inner()?)?)
}

/// An option's three counts, each with its share of the widest bar as a percentage.
struct Bars<'a> {
    option: &'a PlanOption,
    bars: Vec<(&'static str, u32, f64)>,
}

#[derive(Template)]
#[template(path = "plan.html")]
struct Page<'a> {
    plan: &'a Plan,
    answer: String,
    lines: Vec<(&'static str, String)>,
    rows: Vec<[String; 10]>,
    shapes: Vec<Bars<'a>>,
    demand: String,
    forecast: Option<String>,
}

pub fn plan_html(plan: &Plan) -> Result<String, Failure> {
    let as_it_is = || plan.options.iter().filter(|option| option.what_if.is_none());
    let acu = |option: &PlanOption, hosts: u32| f64::from(hosts) * option.host_acu.as_f64();
    let widest = as_it_is().map(|it| acu(it, it.at_maximum_hosts.max(it.recommended_hosts).unwrap_or_default()));
    let widest = widest.fold(1.0, f64::max);
    let bars = |option| {
        let &PlanOption { lower_bound_hosts, recommended_hosts, at_maximum_hosts, .. } = option;
        let counts = [
            ("lower bound", Some(lower_bound_hosts)),
            ("recommended", recommended_hosts),
            ("at maximum", at_maximum_hosts),
        ];
        let bar = |(name, hosts): (_, Option<u32>)| {
            Some((name, hosts?, (acu(option, hosts?) / widest * 850.0).round() / 10.0))
        };
        Bars { option, bars: counts.into_iter().filter_map(bar).collect() }
    };

    let length = Duration::try_from_secs_f64(plan.replayed_seconds)?;
    let parts = plan.demand_acu.len().saturating_sub(1).max(1) as f64;
    let demand = plan.demand_acu.iter().enumerate().map(|(part, acu)| (length.mul_f64(part as f64 / parts), *acu));
    let mut lines = vec![("demand", demand.collect())];
    if let Some(size) = best(plan).zip(plan.recommended_hosts).map(|(best, hosts)| acu(best, hosts)) {
        lines.insert(0, ("recommended hosts", vec![(Duration::ZERO, size), (length, size)]));
    }
    let page = Page {
        plan,
        answer: answer(plan),
        lines: plan_lines(plan).split_off(1),
        rows: plan_rows(plan),
        shapes: as_it_is().map(bars).collect(),
        demand: charts::lines(&lines, "ACU", plan.replayed_seconds)?,
        forecast: plan.forecast.as_ref().map(forecast_chart).transpose()?,
    };
    Ok(page.render()?)
}

/// Days count from the forecast's first.
fn forecast_chart(forecast: &PlanForecast) -> Result<String, Failure> {
    let ahead =
        |peak: fn(&ForecastDay) -> f64| (0..).zip(&forecast.days).map(move |(day, it)| (f64::from(day), peak(it)));
    let across = -(forecast.past_acu.len() as f64)..forecast.days.len() as f64 - 1.0;
    let past = forecast.past_acu.iter().rev().zip(1..).map(|(acu, ago)| (-f64::from(ago), *acu));
    let mut lines = vec![("so far", past.collect()), ("expected", ahead(|day| day.expected_acu).collect())];
    if let Some(fleet) = &forecast.fleet {
        lines
            .push(("what the fleet carries", vec![(across.start, fleet.carries_acu), (across.end, fleet.carries_acu)]));
    }
    let mut band: Vec<_> = ahead(|day| day.low_acu).collect();
    band.reverse();
    band.extend(ahead(|day| day.high_acu));
    let first = forecast.days.first().map(|day| day.from).unwrap_or_default() - Span::days(1).mul_f64(-across.start);
    let label = &|day: &f64| date(first + Span::days(1).mul_f64((day - across.start).max(0.0)));
    Chart { lines, band, across: across.clone(), label, x_unit: "", y_unit: "ACU, each day's peak" }.draw()
}
