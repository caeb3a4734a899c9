//! Jobs, frameworks and what hosts lend, as the API shows them.

use tidepool_model::HostId;
use tidepool_model::api::{self, FrameworkState, JobState, Lending, TaskState};
use tidepool_model::harvest::{EndingKind, HealthCheck, PerBand};

use crate::control::Control;
use crate::harvest::{Offer, tasks};
use crate::state::{JobEntry, TaskKey};
use crate::store::jobs::{Framework, Stage, Task};

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

pub fn task(Control { state, observed, market, .. }: &Control, (job, index): TaskKey, task: &Task) -> api::Task {
    let seen = task.place().and_then(|(run, host)| observed.harvest(host)?.run(run));
    let ended = task.last.as_ref().filter(|_| task.has_ended());
    let how = || ended.map(|last| sentence(&last.ending.message));
    let (standing, reason) = match &task.stage {
        Stage::Queued => {
            let pause = tasks::backs_off_until(task, state.now).zip(task.last.as_ref());
            let pause =
                pause.map(|(at, last)| format!("{} It is tried again at {at}.", sentence(&last.ending.message)));
            let reason = pause.or_else(|| market.reasons.get(&job).cloned());
            (TaskState::Pending, Some(reason.unwrap_or_else(|| "It is next in line for a host.".into())))
        }
        Stage::Placed { host, .. } if observed.host(host).is_none() => {
            (TaskState::Unknown, Some("Its host is silent. It is queued again if the host is lost.".into()))
        }
        Stage::Placed { stop, .. } => match stop.as_ref().or(seen.and_then(|seen| seen.leaving.as_ref())) {
            Some(why) => (TaskState::Stopping, Some(sentence(why))),
            None if seen.is_some_and(|seen| seen.has_begun) => (TaskState::Running, None),
            None => (TaskState::Starting, None),
        },
        Stage::Killed => (TaskState::Killed, how()),
        Stage::Ended => match ended.map(|last| last.ending.kind) {
            Some(EndingKind::Succeeded) => (TaskState::Succeeded, None),
            Some(kind) if kind.is_own_failure() => (TaskState::Failed, how()),
            _ => (TaskState::Evicted, how()),
        },
    };
    api::Task {
        index,
        state: standing,
        host: task.place().map(|(_, host)| host).or(ended.map(|last| &last.host)).cloned(),
        node: seen.and_then(|seen| seen.node),
        address: seen.and_then(|seen| seen.address),
        healthy: seen.and_then(|seen| seen.is_healthy),
        reason,
        exit_status: ended.and_then(|last| last.ending.exit_status),
        attempts: task.attempts,
        failures: task.failures,
        evictions: task.evictions,
        last_attempt: task.last.as_ref().map(|last| api::Attempt {
            host: last.host.clone(),
            outcome: last.ending.kind,
            exit_status: last.ending.exit_status,
            message: last.ending.message.clone(),
            ended_at: last.at,
        }),
    }
}

pub fn job(control: &Control, entry: &JobEntry) -> api::Job {
    let (job, ended_at) = (&entry.job, entry.ended_at());
    let task_states = Vec::from_iter(entry.each_task().map(|(key, it)| task(control, key, it)));
    let state = match ended_at {
        _ if job.is_deleted => JobState::Deleted,
        Some(_) if task_states.iter().all(|task| task.state == TaskState::Succeeded) => JobState::Succeeded,
        Some(_) => JobState::Failed,
        None if entry.tasks.iter().any(|task| task.place().is_some()) => JobState::Running,
        None => JobState::Pending,
    };
    let health_check = |check: &HealthCheck| api::HealthCheck {
        command: check.command.clone(),
        interval_seconds: Some(check.interval.as_secs().cast_signed()),
        failures: Some(check.failures.into()),
        grace_seconds: Some(check.grace.as_secs().cast_signed()),
    };
    api::Job {
        id: job.id.clone(),
        name: job.name.clone(),
        state,
        band: job.rank.band,
        priority: job.rank.priority,
        framework: job.framework.as_ref().map(|(_, name)| name.clone()),
        command: job.work.commands.first().cloned().unwrap_or_default(),
        commands: job.work.commands.clone(),
        tasks: job.tasks,
        cpu: job.work.size.cpu,
        memory: job.work.size.memory,
        retries: job.retries,
        constraints: job.constraints.clone(),
        port: job.work.port,
        health_check: job.work.health.as_ref().map(health_check),
        task_states,
        created_at: job.created_at,
        ended_at,
    }
}

pub fn offer(control: &Control, offer: &Offer) -> api::Offer {
    let host = control.state.hosts.get(&offer.host);
    api::Offer {
        id: offer.id.clone(),
        host: offer.host.clone(),
        failure_domain: host.map(|host| host.facts.failure_domain.clone()).unwrap_or_default(),
        cpu: offer.size.cpu,
        memory: offer.size.memory,
        expires_at: offer.expires_at,
    }
}

pub fn framework(control: &Control, framework: &Framework) -> api::Framework {
    let held = |it: &JobEntry| it.job.work.size.times(it.tasks.iter().filter_map(Task::place).count() as u64);
    api::Framework {
        name: framework.name.clone(),
        state: match framework.lost_at {
            Some(_) => FrameworkState::Lost,
            None if control.market.is_subscribed(framework.seq) => FrameworkState::Connected,
            None => FrameworkState::Disconnected,
        },
        band: framework.rank.band,
        priority: framework.rank.priority,
        weight: framework.weight,
        hosts: framework.hosts.clone(),
        least: framework.least,
        wants_offers: framework.wants_offers,
        failover_seconds: framework.failover.as_secs(),
        held: control.state.jobs.launched_by(framework).map(held).sum(),
        offers: control.market.offers_to(framework.seq).map(|(_, it)| offer(control, it)).collect(),
        created_at: framework.created_at,
    }
}

pub fn lending(Control { state, observed, settings, .. }: &Control, host: &HostId) -> Option<Lending> {
    let report = observed.harvest(host).filter(|_| settings.harvest.enabled)?;
    let jobs = || state.jobs.on_host(host).map(|(_, _, job, _)| job);
    let lent = PerBand::from_fn(|band| jobs().filter(|job| job.rank.band == band).map(|job| job.work.size).sum());
    Some(Lending { lendable: report.lendable, lent, tasks: jobs().count(), nodes: report.nodes.clone() })
}
