//! What a job, a framework and an allowance may be.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tidepool_model::api::{self, Allowance, Constraints, CreateJob, GivenAllowance, GivenAmount};
use tidepool_model::harvest::{Amount, Band, Cores, HealthCheck, Rank, Work};
use tidepool_model::{Bytes, FieldError, Span, check_name};

use super::auth::Caller;
use super::problem::ApiError;
use crate::control::Control;
use crate::harvest::{self, HIGHEST_PRIORITY};
use crate::ids;
use crate::state::{Change, State};
use crate::store::events::About;
use crate::store::jobs::{Framework, Job};

const MOST_COMMANDS: usize = 16;
/// Of all of a task's commands together. Each of its host's orders has them.
const LONGEST_COMMANDS: usize = 8 << 10;
const LONGEST_LIST: usize = 100;
const LARGEST: Amount = Amount { cpu: Cores(1_000_000_000), memory: Bytes::gib(1 << 22) };
/// Ended ones count, and are forgotten to make room.
const MOST_JOBS_OF_TENANT: usize = 1000;
const MOST_TASKS_OF_TENANT: usize = 10_000;
const MOST_TASKS: usize = 100_000;

pub fn whole<T: TryFrom<i64>>(field: &str, given: i64, range: RangeInclusive<i64>) -> Result<T, FieldError> {
    let broken = || FieldError::new(field, format!("must be {} to {}, not {given}", range.start(), range.end()));
    T::try_from(given).ok().filter(|_| range.contains(&given)).ok_or_else(broken)
}

pub fn weight(field: &str, given: Option<f64>) -> Result<f64, FieldError> {
    let weight = given.unwrap_or(1.0);
    let broken = || FieldError::new(field, format!("must be 0.01 to 1000, not {weight}"));
    (0.01..=1000.0).contains(&weight).then_some(weight).ok_or_else(broken)
}

/// `prefix` comes before the names of its two fields.
pub fn amount(prefix: &str, GivenAmount { cpu, memory }: GivenAmount) -> Result<Amount, FieldError> {
    let least = Amount::LEAST_TASK;
    if !(least.cpu.into()..=LARGEST.cpu.into()).contains(&cpu) {
        return Err(FieldError::new(
            format!("{prefix}cpu"),
            format!("must be {} to {}, not {cpu}", least.cpu, LARGEST.cpu),
        ));
    }
    if !(least.memory..=LARGEST.memory).contains(&memory) {
        let rule = format!("must be {} to {}, not {memory}", least.memory, LARGEST.memory);
        return Err(FieldError::new(format!("{prefix}memory"), rule));
    }
    Ok(Amount { cpu: cpu.into(), memory })
}

pub fn short_list<T>(field: &str, list: Vec<T>) -> Result<Vec<T>, FieldError> {
    (list.len() <= LONGEST_LIST)
        .then_some(list)
        .ok_or_else(|| FieldError::new(field, format!("must have {LONGEST_LIST} at most")))
}

pub fn allowance(given: GivenAllowance) -> Result<Allowance, FieldError> {
    if given.batch.is_none() && given.best_effort.is_none() {
        return Err(FieldError::new("harvest", "must have a quota for batch or best_effort, or be null"));
    }
    Ok(Allowance {
        batch: given.batch.map(|it| amount("harvest.batch.", it)).transpose()?,
        best_effort: given.best_effort.map(|it| amount("harvest.best_effort.", it)).transpose()?,
        weight: weight("harvest.weight", given.weight)?,
        max_priority: whole("harvest.max_priority", given.max_priority.unwrap_or(0), 0..=HIGHEST_PRIORITY.into())?,
    })
}

pub fn rank(band: Option<Band>, priority: Option<i64>) -> Result<Rank, FieldError> {
    let priority = whole("priority", priority.unwrap_or(0), 0..=HIGHEST_PRIORITY.into())?;
    Ok(Rank { band: band.unwrap_or(Band::Batch), priority })
}

/// Whether the caller may ever run something of this rank and size.
pub fn check_allowed(control: &Control, caller: &Caller, rank: Rank, size: Amount) -> Result<(), ApiError> {
    if !control.settings.harvest.enabled {
        return Err(ApiError::conflict("harvest_disabled", "harvesting is off; an operator can set harvest.enabled"));
    }
    let is_given = control.state.access.tenants.get(&caller.tenant).is_some_and(|it| it.harvest.is_some());
    let allowance = harvest::allowance(&control.state, caller.tenant).filter(|_| is_given || caller.is_operator());
    let allowance =
        allowance.ok_or_else(|| ApiError::forbidden("this tenant may not run jobs; an operator can allow it"))?;
    let Rank { band, priority } = rank;
    match harvest::quota(allowance)[band] {
        None => Err(ApiError::forbidden(format!("band: this tenant has no {band} quota"))),
        Some(_) if priority > allowance.max_priority => {
            Err(ApiError::forbidden(format!("priority: this tenant's highest is {}", allowance.max_priority)))
        }
        Some(quota) if !quota.holds(size) => {
            let detail = format!("cpu, memory: {size} are more than the tenant's whole {band} quota of {quota}");
            Err(ApiError::conflict("quota_exceeded", detail))
        }
        Some(_) => Ok(()),
    }
}

fn check_commands<'a>(field: &str, commands: impl Iterator<Item = &'a Vec<String>> + Clone) -> Result<(), FieldError> {
    let words = || commands.clone().flatten();
    let rule = match () {
        () if commands.clone().any(|words| words.first().is_none_or(String::is_empty)) => {
            "must be a list of a program and its arguments".to_owned()
        }
        () if words().any(|word| word.contains('\0')) => "must hold no NUL".to_owned(),
        () if words().map(|word| word.len() + 1).sum::<usize>() > LONGEST_COMMANDS => {
            format!("must be {} KiB at most", LONGEST_COMMANDS >> 10)
        }
        () => return Ok(()),
    };
    Err(FieldError::new(field, rule))
}

fn health_check(given: api::HealthCheck) -> Result<HealthCheck, FieldError> {
    check_commands("health_check.command", [&given.command].into_iter())?;
    Ok(HealthCheck {
        interval: Span::seconds(whole(
            "health_check.interval_seconds",
            given.interval_seconds.unwrap_or(10),
            1..=3600,
        )?),
        failures: whole("health_check.failures", given.failures.unwrap_or(3), 1..=100)?,
        grace: Span::seconds(whole("health_check.grace_seconds", given.grace_seconds.unwrap_or(30), 0..=86_400)?),
        command: given.command,
    })
}

/// A job that is sound in itself.
pub struct Draft {
    name: String,
    pub rank: Rank,
    pub work: Work,
    pub tasks: u32,
    retries: u32,
    constraints: Constraints,
}

impl Draft {
    pub fn of(request: CreateJob) -> Result<Self, FieldError> {
        check_name(&request.name).map_err(|rule| FieldError::new("name", rule))?;
        let (field, commands) = match (request.command, request.commands) {
            (Some(command), None) => ("command", vec![command]),
            (None, Some(commands)) if (1..=MOST_COMMANDS).contains(&commands.len()) => ("commands", commands),
            (None, Some(_)) => {
                return Err(FieldError::new("commands", format!("must be 1 to {MOST_COMMANDS} commands")));
            }
            _ => return Err(FieldError::new("command", "or else commands must be given, and not both")),
        };
        check_commands(field, commands.iter())?;
        let work = Work {
            commands,
            size: amount("", GivenAmount { cpu: request.cpu, memory: request.memory })?,
            port: request.port.map(|port| whole("port", port, 1024..=65_535)).transpose()?,
            health: request.health_check.map(health_check).transpose()?,
        };
        let given = request.constraints.unwrap_or_default();
        let hosts = short_list("constraints.hosts", given.hosts)?;
        let failure_domains = short_list("constraints.failure_domains", given.failure_domains)?;
        Ok(Self {
            name: request.name,
            rank: rank(request.band, request.priority)?,
            work,
            tasks: whole("tasks", request.tasks.unwrap_or(1), 1..=1000)?,
            retries: whole("retries", request.retries.unwrap_or(0), 0..=100)?,
            constraints: Constraints { hosts, failure_domains, ..given },
        })
    }
}

/// Gives the ended jobs that must be forgotten to make room for these.
fn find_room(state: &State, tenant: i64, drafts: &[Draft]) -> Result<Vec<i64>, ApiError> {
    for (index, Draft { name, .. }) in drafts.iter().enumerate() {
        if state.jobs.named(tenant, name).is_some()
            || drafts[..index].iter().any(|it| it.name.eq_ignore_ascii_case(name))
        {
            return Err(ApiError::conflict(
                "name_taken",
                format!("name: there is already a job {name}; delete it first"),
            ));
        }
    }
    let sizes =
        || state.jobs.of_tenant(tenant).map(|it| it.tasks.len()).chain(drafts.iter().map(|it| it.tasks as usize));
    let (mut jobs, mut tasks) = (sizes().count(), sizes().sum::<usize>());
    let of_others = state.jobs.tasks_count() - state.jobs.of_tenant(tenant).map(|it| it.tasks.len()).sum::<usize>();
    let (mut ended, mut forgotten) = (state.jobs.of_tenant(tenant).filter(|it| it.ended_at().is_some()), Vec::new());
    while jobs > MOST_JOBS_OF_TENANT || tasks > MOST_TASKS_OF_TENANT || tasks + of_others > MOST_TASKS {
        let oldest = ended.next().ok_or_else(|| {
            let of_tenant = format!("{MOST_JOBS_OF_TENANT} jobs and {MOST_TASKS_OF_TENANT} tasks");
            ApiError::conflict(
                "too_many_jobs",
                format!("a tenant has at most {of_tenant}, and a fleet {MOST_TASKS} tasks"),
            )
        })?;
        (jobs, tasks) = (jobs - 1, tasks - oldest.tasks.len());
        forgotten.push(oldest.job.seq);
    }
    Ok(forgotten)
}

/// Adds all of them or none, and gives their seqs.
pub fn add(
    control: &mut Control,
    caller: &Caller,
    drafts: Vec<Draft>,
    by: Option<&Framework>,
) -> Result<Vec<i64>, ApiError> {
    drafts.iter().try_for_each(|draft| check_allowed(control, caller, draft.rank, draft.work.size))?;
    let (state, tenant) = (&mut control.state, caller.tenant);
    find_room(state, tenant, &drafts)?.into_iter().for_each(|seq| state.put(Change::NoJob(seq)));
    control.bells.harvest = true;
    let add = |Draft { name, rank, work, tasks, retries, constraints }| {
        let (seq, id, size) = (state.next_number(), ids::new("jb", state.now, &mut state.random), work.size);
        let message = format!("The {} job {name} was created. Tasks of {size}: {tasks}.", rank.band);
        state.event(About::Tenant(tenant), "job_created", &message);
        state.put(Change::Job(Arc::new(Job {
            id,
            seq,
            tenant,
            name,
            framework: by.map(|framework| (framework.seq, framework.name.clone())),
            rank,
            work: Arc::new(work),
            tasks,
            retries,
            constraints,
            user_slot: state.free_user_slot(seq).unwrap_or_default(),
            created_at: state.now,
            is_deleted: false,
        })));
        seq
    };
    Ok(drafts.into_iter().map(add).collect())
}
