use anyhow::Result;
use reqwest::Method;
use serde_json::json;
use tidepool_model::api::{Constraints, CreateJob, HealthCheck, Job, JobState, Task, TaskState};
use tidepool_model::harvest::Band;
use tidepool_model::{Bytes, HostId};

use super::api::parse;
use super::cluster::amount;
use super::output::{self, Session, or_blank, or_dash};
use crate::wait::{MayWait, Standing, Wait};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command on capacity that hosts lend.
    #[command(alias = "run", allow_negative_numbers = true)]
    Create(Box<Create>),
    /// List jobs.
    List,
    /// Show a job and its tasks, with their addresses, and why any is pending.
    Show { name: String },
    /// Print what a task has printed.
    Log {
        name: String,
        /// The task's index.
        #[arg(long, default_value_t = 0)]
        task: u32,
    },
    /// Stop a job's tasks, and forget it with its logs.
    Delete { name: String },
}

#[derive(clap::Args)]
#[command(mut_arg("wait", |it| it.help("Wait until every task has ended, and fail unless all have succeeded")))]
pub struct Create {
    name: String,
    /// vCPUs for each task.
    #[arg(long, value_name = "VCPUS", value_parser = amount)]
    cpu: f64,
    /// For each task, such as 256MiB.
    #[arg(long, value_name = "SIZE")]
    memory: Bytes,
    /// batch, or best-effort, which finds more room and is killed first. The default is batch.
    #[arg(long)]
    band: Option<Band>,
    /// 0 to 100. A higher one preempts a lower. The default is 0.
    #[arg(long, value_name = "N")]
    priority: Option<i64>,
    /// How many tasks. Each finds its index in TIDEPOOL_TASK. The default is 1.
    #[arg(long, value_name = "N")]
    tasks: Option<i64>,
    /// How often a task that fails is tried again. The default is 0.
    #[arg(long, value_name = "N")]
    retries: Option<i64>,
    /// Run only on these hosts.
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    host: Vec<HostId>,
    /// Run only in these failure domains.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    failure_domain: Vec<String>,
    /// Put no two tasks on one host.
    #[arg(long)]
    distinct_hosts: bool,
    /// Where each task listens. It then gets an address that leads there.
    #[arg(long)]
    port: Option<i64>,
    /// A further command for each task, in its sandbox. It is split into words as a shell would.
    #[arg(long, value_name = "COMMAND", value_parser = words)]
    beside: Vec<Words>,
    /// A command that passes while the task is healthy, likewise.
    #[arg(long, value_name = "COMMAND", value_parser = words)]
    health_check: Option<Words>,
    #[command(flatten)]
    wait: MayWait,
    /// Repeating the command with the same key within 24 hours gives the same answer.
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// The program and its arguments.
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, &'static str> {
    shlex::split(text).map(Words).ok_or("a quotation is not closed")
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    match command {
        Command::Create(given) => create(*given, session),
        Command::Show { name } => session.show(&api.get(&["jobs", &name], &[])?, show),
        Command::Delete { name } => {
            let deleted = api.call(Method::DELETE, &["jobs", &name], &json!({}))?;
            session.show(&deleted, |job: Job| output::line(format!("Deleted {}.", job.name)))
        }
        Command::Log { name, task } => {
            let log = api.text(&["v1", "jobs", &name, "tasks", &task.to_string(), "log"])?;
            if session.json { output::json(&json!({ "log": log })) } else { output::printout(&log) }
        }
        Command::List => {
            let header = ["JOB", "STATE", "BAND", "PRIORITY", "TASKS", "RUNNING", "SUCCEEDED", "FRAMEWORK"];
            session.show_list(&api.pages(&["jobs"], &[], usize::MAX)?, header, |job: &Job| {
                let count = |state| job.task_states.iter().filter(|task| task.state == state).count().to_string();
                [
                    job.name.clone(),
                    job.state.to_string(),
                    job.band.to_string(),
                    job.priority.to_string(),
                    job.tasks.to_string(),
                    count(TaskState::Running),
                    count(TaskState::Succeeded),
                    or_dash(job.framework.as_ref()),
                ]
            })
        }
    }
}

fn create(given: Create, session: &Session) -> Result<()> {
    let Create { name, cpu, memory, band, priority, tasks, retries, distinct_hosts, port, .. } = given;
    let commands = Some([given.command].into_iter().chain(given.beside.into_iter().map(|words| words.0)).collect());
    let constraints = Some(Constraints { hosts: given.host, failure_domains: given.failure_domain, distinct_hosts });
    let health_check = given.health_check.map(|Words(command)| HealthCheck { command, ..HealthCheck::default() });
    let request = CreateJob {
        name,
        band,
        priority,
        command: None,
        commands,
        tasks,
        cpu,
        memory,
        retries,
        constraints,
        port,
        health_check,
    };
    let created = session.api.create(&["jobs"], &request, given.idempotency_key)?;
    if !given.wait.is_asked() {
        return session.show(&created, show);
    }
    let (Job { id, .. }, name) = (parse(&created)?, request.name);
    let wait = Wait::new(format!("running {name}"), given.wait.timeout, &format!("job show {name}"))?;
    session.conclude(session.follow(wait, ["jobs", id.as_str()], created, standing), show)
}

fn standing(Job { name, state, ended_at, task_states: tasks, .. }: Job) -> Standing {
    let among = |states: &'static [TaskState]| tasks.iter().filter(|task| states.contains(&task.state));
    let reason = |states| {
        or_blank(among(states).find_map(|task| Some(format!("; task {}: {}", task.index, task.reason.as_ref()?))))
    };
    if ended_at.is_none() {
        let ended = among(&[TaskState::Succeeded, TaskState::Failed, TaskState::Evicted, TaskState::Killed]).count();
        return Standing::Counted(format!("{state}{}", reason(&[TaskState::Pending])), ended, tasks.len());
    }
    match state {
        JobState::Succeeded => Standing::Done,
        _ => Standing::Failed(format!(
            "not every task of {name} has succeeded{}",
            reason(&[TaskState::Failed, TaskState::Killed])
        )),
    }
}

fn show(job: Job) -> Result<()> {
    let quoted = |words: &Vec<String>| shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let fields = [
        ("job", format!("{} ({})", job.name, job.id)),
        ("state", job.state.to_string()),
        ("band", format!("{}, priority {}", job.band, job.priority)),
        ("framework", or_blank(job.framework)),
        ("each task", format!("{} vCPU and {}", job.cpu, job.memory)),
    ];
    output::fields(fields.into_iter().chain(job.commands.iter().map(|words| ("command", quoted(words)))))?;
    output::line("")?;
    let row = |task: Task| {
        let health = task.healthy.filter(|is_healthy| !is_healthy).map(|_| " (unhealthy)");
        [
            task.index.to_string(),
            format!("{}{}", task.state, or_blank(health)),
            or_dash(task.host),
            or_dash(task.address),
            task.attempts.to_string(),
            or_dash(task.exit_status),
            or_blank(task.reason),
        ]
    };
    output::table(
        ["TASK", "STATE", "HOST", "ADDRESS", "ATTEMPTS", "EXIT", "REASON"],
        job.task_states.into_iter().map(row),
    )
}
