//! `tidepool plan`.

mod arguments;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
pub use arguments::Arguments;
use reqwest::Method;
use tidepool_model::Span;
use tidepool_model::api::{HostShape, Plan, PlanRequest, PlanState, Planning};
use tidepool_simulator::{
    PLAN_COLUMNS, Subject, Watch, plan, plan_csv, plan_html, plan_lines, plan_rows, simulated_defaults,
};

use super::arguments::DEFAULT_HOST;
use super::results;
use crate::client::{Api, output, parse};
use crate::wait::{Standing, Wait, Waited};

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let request = arguments.request();
    request.check().map_err(|error| anyhow!("{} {}", arguments.flag_of(&error.field), error.rule))?;
    results::check_apart(arguments.trace.as_deref(), [("--html", &arguments.html), ("--csv", &arguments.csv)])?;
    results::check_writable(arguments.html.iter().chain(&arguments.csv))?;
    let plan = match &arguments.trace {
        Some(path) => from_trace(arguments, path, request)?,
        None => from_fleet(&request, arguments.wait.timeout)?,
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

fn underway(share: f64) -> Standing {
    let hundredths = (0..100_u8).filter(|part| f64::from(*part + 1) <= share * 100.0).count();
    Standing::Counted("replaying the load".into(), hundredths, 100)
}

fn finished(Waited { last, outcome }: Waited<Option<Plan>>) -> Result<Plan> {
    outcome?;
    last.context("the plan is done, and yet missing")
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
    let (threads, watch) = (std::thread::available_parallelism().map_or(1, usize::from), Arc::new(Watch::default()));
    let wait = Wait::saying("planning".into(), arguments.wait.timeout, "the plan is given up".into())?;
    let watched = watch.clone();
    let mut planning = Some(std::thread::spawn(move || plan(subject, &request, threads, &watched)));
    finished(wait.until(None, move || {
        Ok(match planning.take_if(|thread| thread.is_finished()).map(|thread| thread.join()) {
            None => (None, underway(watch.progress())),
            Some(Ok(Ok(plan))) => (Some(plan), Standing::Done),
            Some(Ok(Err(error))) => (None, Standing::Failed(format!("{:#}", anyhow!(error)))),
            Some(Err(panic)) => std::panic::resume_unwind(panic),
        })
    }))
}

fn from_fleet(request: &PlanRequest, timeout: Option<Span>) -> Result<Plan> {
    let api = Api::from_environment().context("give --trace, or a fleet to ask")?;
    let Planning { id, .. } = parse(&api.call(Method::POST, &["plans"], request)?)?;
    let wait = Wait::saying("planning".into(), timeout, format!("it goes on, at /v1/plans/{id}"))?;
    finished(wait.until(None, move || {
        Ok(match parse(&api.get(&["plans", &id], &[])?)? {
            Planning { state: PlanState::Running, progress, .. } => (None, underway(progress)),
            Planning { plan: Some(plan), .. } => (Some(plan), Standing::Done),
            Planning { error, .. } => {
                (None, Standing::Failed(format!("the plan failed: {}", error.unwrap_or_default())))
            }
        })
    }))
}
