//! `tidepool plan`.

mod arguments;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub use arguments::Arguments;
use reqwest::Method;
use tidepool_model::api::{HostShape, Plan, PlanRequest, PlanState, Planning};
use tidepool_simulator::{
    PLAN_COLUMNS, Subject, Watch, plan, plan_csv, plan_html, plan_lines, plan_rows, simulated_defaults,
};

use super::arguments::DEFAULT_HOST;
use super::{Progress, results};
use crate::client::{Api, output, parse};

const LOOK_EVERY: Duration = Duration::from_millis(100);

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let request = arguments.request();
    request.check().map_err(|error| anyhow!("{} {}", arguments.flag_of(&error.field), error.rule))?;
    results::check_apart(arguments.trace.as_deref(), [("--html", &arguments.html), ("--csv", &arguments.csv)])?;
    results::check_writable(arguments.html.iter().chain(&arguments.csv))?;
    let plan = match &arguments.trace {
        Some(path) => from_trace(arguments, path, request)?,
        None => from_fleet(&request)?,
    };
    for (path, render) in [(&arguments.html, plan_html as fn(&Plan) -> _), (&arguments.csv, plan_csv)] {
        if let Some(path) = path {
            results::write(path, &render(&plan).map_err(|error| anyhow!(error))?)?;
        }
    }
    if json {
        return output::json(&plan);
    }
    output::fields(plan_lines(&plan))?;
    output::line("")?;
    output::table(PLAN_COLUMNS, plan_rows(&plan))?;
    output::line(format!("\n{}", plan.assumptions[..plan.assumptions.len().min(2)].join("\n")))
}

/// Shows the share that is done, until there is none to show.
fn follow(mut share: impl FnMut() -> Result<Option<f64>>) -> Result<()> {
    let mut progress = Progress::of("planning", "parts", Some(100));
    while let Some(share) = share()? {
        progress.reach((0..100_u8).filter(|part| f64::from(*part + 1) <= share * 100.0).count());
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(())
}

fn from_trace(arguments: &Arguments, path: &Path, mut request: PlanRequest) -> Result<Plan> {
    let mut layers = simulated_defaults()?;
    arguments.sources.add_to(&mut layers)?;
    let settings = layers.settings()?;
    if request.shapes.is_empty() {
        request.shapes.push(HostShape::of(settings.host.acu.unwrap_or(DEFAULT_HOST)));
    }
    let workload = arguments.load.workload(path, request.days, &settings)?;
    let subject = Subject::of_trace(results::name_of(path), workload);
    let (threads, watch) = (std::thread::available_parallelism().map_or(1, usize::from), Watch::default());
    std::thread::scope(|scope| {
        let planning = scope.spawn(|| plan(subject, &request, threads, &watch));
        follow(|| Ok((!planning.is_finished()).then(|| watch.progress())))?;
        Ok(planning.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}

fn from_fleet(request: &PlanRequest) -> Result<Plan> {
    let api = Api::from_environment().context("give --trace, or a fleet to ask")?;
    let mut planning: Planning = parse(&api.call(Method::POST, &["plans"], request)?)?;
    follow(|| {
        planning = parse(&api.get(&["plans", &planning.id], &[])?)?;
        Ok((planning.state == PlanState::Running).then_some(planning.progress))
    })?;
    match planning {
        Planning { plan: Some(plan), .. } => Ok(plan),
        Planning { error, .. } => bail!("the plan failed: {}", error.unwrap_or_default()),
    }
}
