//! A task's life.
//!
//! ```text
//! Queued -> Placed -> Ended    it succeeded, or failed with no retry left, or is a framework's
//!    ^--------+-----> Killed   its job was deleted, or its framework has gone
//! ```
//!
//! A task whose host is lost is queued again without a fence, so it may run twice at once.

use std::time::Duration;

use tidepool_model::harvest::{Ending, EndingKind};
use tidepool_model::{HostId, Timestamp};

use super::bar;
use crate::control::Control;
use crate::reconcile::recovery;
use crate::state::{Change, State, TaskKey};
use crate::store::events::About;
use crate::store::hosts::Schedule;
use crate::store::jobs::{Attempt, Job, Stage, Task};

/// For this long a job's tasks stay off a host that has given one back, whose last report may not show why.
const SHUNNED_FOR: Duration = Duration::from_secs(2);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

pub fn place(state: &mut State, key: TaskKey, host: &HostId) {
    let Some((_, task)) = state.jobs.task(key) else { return };
    let task = Task { attempts: task.attempts + 1, ..task.clone() };
    let stage = Stage::Placed { run: state.next_number(), host: host.clone(), stop: None };
    state.put_task(key, Task { stage, ..task });
}

/// The first reason stands.
pub(super) fn stop(state: &mut State, key: TaskKey, why: &str) {
    let Some(mut task) = state.jobs.task(key).map(|(_, task)| task.clone()) else { return };
    if let Stage::Placed { stop: stop @ None, .. } = &mut task.stage {
        *stop = Some(why.into());
        state.put_task(key, task);
    }
}

/// When a queued task may be tried again after a failure of its own or a refusal, if that is still to come.
pub fn backs_off_until(task: &Task, now: Timestamp) -> Option<Timestamp> {
    let last = task.last.as_ref().filter(|last| last.ending.kind.is_own_failure() || task.refusals > 0)?;
    let setbacks = if task.refusals > 0 { task.refusals } else { task.failures };
    let pause = Duration::from_secs(2_u64.saturating_pow(setbacks.saturating_sub(1))).min(LONGEST_BACK_OFF);
    // A time in the future is from an earlier leader's clock.
    Some(last.at + pause).filter(|until| (last.at..*until).contains(&now))
}

/// Why nobody wants the job any more, if that is so.
fn abandonment(state: &State, job: &Job) -> Option<&'static str> {
    let has_gone = |(seq, _): &(i64, String)| state.jobs.frameworks.get(seq).is_none_or(|it| it.lost_at.is_some());
    match () {
        () if job.is_deleted => Some("its job was deleted"),
        () if job.framework.as_ref().is_some_and(has_gone) => Some("its framework has gone"),
        () => None,
    }
}

enum Step {
    Stop(&'static str),
    End(Ending),
}

fn next_step(control: &Control, job: &Job, task: &Task) -> Option<Step> {
    let (Control { state, observed, .. }, (run, id)) = (control, task.place()?);
    let host = state.hosts.get(id).filter(|host| host.fenced_by().is_none() && !recovery::is_lost(control, id));
    let Some(host) = host else { return Some(Step::End(Ending::new(EndingKind::Lost, "its host was lost"))) };
    if let Some(ending) = observed.harvest(id).and_then(|report| report.run(run)?.ending.clone()) {
        return Some(Step::End(ending));
    }
    let is_draining = (host.schedule == Schedule::Draining).then_some("its host is being drained");
    let why = abandonment(state, job).or_else(|| bar(control, job.tenant, job.rank.band)).or(is_draining);
    why.filter(|_| matches!(task.stage, Stage::Placed { stop: None, .. })).map(Step::Stop)
}

pub(super) fn advance_all(control: &mut Control) {
    let jobs = &control.state.jobs;
    let tasks = jobs.iter().flat_map(|entry| entry.each_task().map(|(key, task)| (key, &entry.job, task)));
    let steps = Vec::from_iter(tasks.filter_map(|(key, job, task)| Some((key, next_step(control, job, task)?))));
    for (key, step) in steps {
        match step {
            Step::Stop(why) => stop(&mut control.state, key, why),
            Step::End(ending) => end(control, key, ending),
        }
    }
    let Control { state, settings, .. } = control;
    let spent = state.jobs.iter().filter(|entry| match entry.job.is_deleted {
        true => entry.tasks.iter().all(|task| task.place().is_none()),
        false => entry.ended_at().is_some_and(|at| state.now.since(at) >= *settings.retention.jobs),
    });
    Vec::from_iter(spent.map(|entry| entry.job.seq)).into_iter().for_each(|seq| state.put(Change::NoJob(seq)));
}

fn end(Control { state, market, observed, .. }: &mut Control, key: TaskKey, ending: Ending) {
    let Some((job, mut task)) = state.jobs.task(key).map(|(job, task)| (job.clone(), task.clone())) else { return };
    let Stage::Placed { run, host, .. } = std::mem::take(&mut task.stage) else { return };
    let (kind, is_abandoned) = (ending.kind, abandonment(state, &job).is_some());
    let is_own = kind == EndingKind::Succeeded || kind.is_own_failure();
    task.failures += u32::from(kind.is_own_failure());
    task.refusals = if kind == EndingKind::Refused { task.refusals.saturating_add(1) } else { 0 };
    match kind {
        EndingKind::Refused => task.attempts = task.attempts.saturating_sub(1),
        _ => task.evictions += u32::from(!is_own && !is_abandoned),
    }
    task.stage = match kind {
        _ if is_abandoned && !is_own => Stage::Killed,
        EndingKind::Succeeded => Stage::Ended,
        _ if job.framework.is_some() || task.failures > job.retries => Stage::Ended,
        _ => Stage::Queued,
    };
    metrics::counter!("tidepool_task_attempts_total", "outcome" => kind.as_str()).increment(1);
    if !is_own {
        let seq = job.framework.as_ref().map_or(job.seq, |(framework, _)| *framework);
        market.shun(seq, host.clone(), observed.clock + SHUNNED_FOR);
    }
    if !is_abandoned && !matches!(kind, EndingKind::Succeeded | EndingKind::Refused) {
        let (event, verb) = if is_own { ("task_failed", "failed on") } else { ("task_evicted", "had to leave") };
        let next = if task.stage == Stage::Queued { " It is queued again." } else { "" };
        let message = format!("Task {} of {} {verb} {host}: {}.{next}", key.1, job.name, ending.message);
        state.event(About::Tenant(job.tenant), event, &message);
    }
    state.put_task(key, Task { last: Some(Attempt { run, host, ending, at: state.now }), ..task });
}
