use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use tidepool_model::api::{CreateJob, Job, List, Task};
use tidepool_platform::root_cause;

use super::auth::Caller;
use super::idempotent::Attempt;
use super::job_rules::{self, Draft};
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, job_views};
use crate::control::Control;
use crate::state::{Change, JobEntry, State, TaskKey};
use crate::store::events::About;
use crate::store::jobs;

const LOG_DEADLINE: Duration = Duration::from_secs(10);

fn find<'a>(state: &'a State, caller: &Caller, name: &str) -> Result<&'a JobEntry, ApiError> {
    let of_another = || state.jobs.iter().find(|it| it.job.id.as_str() == name && !it.job.is_deleted);
    let found = state.jobs.named(caller.tenant, name).or_else(|| caller.sees_everything().then(of_another).flatten());
    found.ok_or_else(|| ApiError::not_found(format!("there is no job {name:?}")))
}

fn find_task<'a>(
    state: &'a State,
    caller: &Caller,
    (name, index): &(String, String),
) -> Result<(TaskKey, &'a jobs::Task), ApiError> {
    let entry = find(state, caller, name)?;
    let found = index.parse().ok().and_then(|index| entry.each_task().nth(index));
    found.ok_or_else(|| {
        ApiError::not_found(format!("there is no task {index:?}; they are 0 to {}", entry.job.tasks - 1))
    })
}

pub(super) fn show(control: &Control, seqs: &[i64]) -> Vec<Job> {
    seqs.iter().filter_map(|seq| control.state.jobs.get(*seq)).map(|entry| job_views::job(control, entry)).collect()
}

/// Create a job
///
/// Its tasks run on capacity that hosts lend, and may be evicted at any time.
#[utoipa::path(post, path = "/v1/jobs", tag = "jobs", request_body = CreateJob,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat within 24 hours gets the same answer")),
    responses((status = CREATED, description = "The job", body = Job)))]
pub async fn create_job(
    manager: Shared,
    caller: Caller,
    headers: HeaderMap,
    Body(request): Body<CreateJob>,
) -> Result<(StatusCode, Json<Job>), ApiError> {
    let attempt = Attempt::begin(&manager, &caller, &headers, &request).await?;
    if let Some(answer) = attempt.earlier_answer().await? {
        return Ok((StatusCode::CREATED, Json(answer)));
    }
    let draft = Draft::of(request)?;
    let creating = caller.change(&manager, |control| {
        let seqs = job_rules::add(control, &caller, vec![draft], None)?;
        let answer = show(control, &seqs).remove(0);
        attempt.keep(&mut control.state, &answer);
        Ok(answer)
    });
    Ok((StatusCode::CREATED, Json(creating.await?)))
}

/// List the tenant's jobs, oldest first
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(Page),
    responses((status = OK, description = "A page", body = List<Job>)))]
pub async fn list_jobs(manager: Shared, caller: Caller, Params(page): Params<Page>) -> Answer<List<Job>> {
    let ((after, most), control) = (page.stretch()?, manager.control());
    let jobs = control.state.jobs.of_tenant(caller.tenant).filter(|entry| entry.job.seq > after).take(most);
    page.list(jobs.map(|entry| (entry.job.seq, job_views::job(&control, entry))).collect()).map(Json)
}

/// Show a job, by its name or its id
#[utoipa::path(get, path = "/v1/jobs/{name}", tag = "jobs", params(("name" = String, Path)),
    responses((status = OK, description = "The job", body = Job)))]
pub async fn get_job(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Job> {
    let control = manager.control();
    Ok(Json(job_views::job(&control, find(&control.state, &caller, &name)?)))
}

/// Stop a job's tasks, and forget it with its logs
#[utoipa::path(delete, path = "/v1/jobs/{name}", tag = "jobs", params(("name" = String, Path)),
    responses((status = OK, description = "The job", body = Job)))]
pub async fn delete_job(manager: Shared, caller: Caller, Named(name): Named) -> Answer<Job> {
    let deleting = caller.change(&manager, |control| {
        let job = jobs::Job { is_deleted: true, ..(*find(&control.state, &caller, &name)?.job).clone() };
        control.state.event(About::Tenant(job.tenant), "job_deleted", &format!("The job {} was deleted.", job.name));
        let seq = job.seq;
        control.state.put(Change::Job(Arc::new(job)));
        control.bells.harvest = true;
        Ok(show(control, &[seq]).remove(0))
    });
    deleting.await.map(Json)
}

/// Look up a task, and its address
#[utoipa::path(get, path = "/v1/jobs/{name}/tasks/{index}", tag = "jobs",
    params(("name" = String, Path), ("index" = u32, Path)),
    responses((status = OK, description = "The task", body = Task)))]
pub async fn get_task(manager: Shared, caller: Caller, Named(path): Named<(String, String)>) -> Answer<Task> {
    let control = manager.control();
    let (key, task) = find_task(&control.state, &caller, &path)?;
    Ok(Json(job_views::task(&control, key, task)))
}

/// Read what a task's latest attempt has printed
///
/// It is the last 512 KiB at least, and comes from the task's host.
#[utoipa::path(get, path = "/v1/jobs/{name}/tasks/{index}/log", tag = "jobs",
    params(("name" = String, Path), ("index" = u32, Path)),
    responses((status = OK, description = "Its output and its errors", body = String, content_type = "text/plain"),
        (status = GONE, description = "Its host no longer has the log")))]
pub async fn get_task_log(
    manager: Shared,
    caller: Caller,
    Named(path): Named<(String, String)>,
) -> Result<impl IntoResponse, ApiError> {
    let as_text = [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let gone = || ApiError::new(StatusCode::GONE, "log_gone", "its host no longer has the log");
    let (run, host, has_ended) = {
        let state = &manager.control().state;
        let (_, task) = find_task(state, &caller, &path)?;
        let latest = task.place().or(task.last.as_ref().map(|last| (last.run, &last.host)));
        let Some((run, host)) = latest else { return Ok((as_text, Default::default())) };
        let has_ended = task.last.as_ref().is_some_and(|last| last.run == run && last.ending.exit_status.is_some());
        (run, state.hosts.get(host).cloned().ok_or_else(gone)?, has_ended)
    };
    let url = format!("https://{}/internal/v1/runs/{run}/log", host.facts.address);
    let request = manager.replica.client_for(&host.id).map_err(ApiError::internal)?.get(url).timeout(LOG_DEADLINE);
    match async { request.send().await?.error_for_status()?.bytes().await }.await {
        Ok(log) => Ok((as_text, log)),
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) && has_ended => Err(gone()),
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok((as_text, Default::default())),
        Err(error) => {
            let detail = format!("the log is on {}, which does not answer: {}", host.id, root_cause(&error));
            Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "host_unreachable", detail))
        }
    }
}
