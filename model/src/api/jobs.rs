use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sizes;
use crate::harvest::{Amount, Band, Cores, EndingKind, NodeReport, PerBand};
use crate::{Bytes, HostId, JobId, Timestamp, words};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "nightly", "command": ["echo", "hello"], "cpu": 0.5, "memory": "256MiB"})))]
pub struct CreateJob {
    #[schema(pattern = "^[A-Za-z][A-Za-z0-9-]{0,62}$")]
    pub name: String,
    /// The default is `batch`.
    pub band: Option<Band>,
    /// A higher one preempts a lower of its band. The default is 0.
    #[schema(minimum = 0, maximum = 100)]
    pub priority: Option<i64>,
    /// A program and its arguments. No shell reads them.
    #[schema(min_items = 1)]
    pub command: Option<Vec<String>>,
    /// In place of `command`: up to 16, which run side by side in each task and share its allocation.
    #[schema(min_items = 1, max_items = 16)]
    pub commands: Option<Vec<Vec<String>>>,
    /// The default is 1.
    #[schema(minimum = 1, maximum = 1000)]
    pub tasks: Option<i64>,
    /// vCPUs for each task.
    #[schema(minimum = 0.01, maximum = 1000000)]
    pub cpu: f64,
    #[schema(schema_with = sizes::memory)]
    pub memory: Bytes,
    /// How often a task that fails is tried again. Evictions do not count. The default is 0.
    #[schema(minimum = 0, maximum = 100)]
    pub retries: Option<i64>,
    pub constraints: Option<Constraints>,
    /// Where each task listens on its own loopback. Its `address` then leads there.
    #[schema(minimum = 1024, maximum = 65535)]
    pub port: Option<i64>,
    pub health_check: Option<HealthCheck>,
}

/// An empty list allows any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {
    #[schema(max_items = 100)]
    pub hosts: Vec<HostId>,
    #[schema(max_items = 100)]
    pub failure_domains: Vec<String>,
    /// No two of the job's tasks share a host.
    pub distinct_hosts: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthCheck {
    /// It runs in the task's sandbox, and passes with exit status 0.
    #[schema(min_items = 1)]
    pub command: Vec<String>,
    /// Also its deadline. The default is 10.
    #[schema(minimum = 1, maximum = 3600)]
    pub interval_seconds: Option<i64>,
    /// This many in a row fail the task. The default is 3.
    #[schema(minimum = 1, maximum = 100)]
    pub failures: Option<i64>,
    /// Until it has passed once, failures count only after this long. The default is 30.
    #[schema(minimum = 0, maximum = 86400)]
    pub grace_seconds: Option<i64>,
}

words! {
    /// New values may be added.
    JobState {
        /// No task is on a host.
        Pending = "pending",
        Running = "running",
        Succeeded = "succeeded",
        /// Every task has ended, and not all have succeeded.
        Failed = "failed",
        Deleted = "deleted",
    }
}

words! {
    /// New values may be added.
    TaskState {
        Pending = "pending",
        Starting = "starting",
        Running = "running",
        Stopping = "stopping",
        /// Its host is silent.
        Unknown = "unknown",
        Succeeded = "succeeded",
        Failed = "failed",
        /// A framework's task lost its room. It is not queued again, since that is for the framework to decide.
        Evicted = "evicted",
        /// Its job was deleted, or its framework has gone.
        Killed = "killed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    pub state: JobState,
    pub band: Band,
    pub priority: u8,
    /// The one that launched it. Null for the built-in queue.
    pub framework: Option<String>,
    /// The first of `commands`.
    pub command: Vec<String>,
    pub commands: Vec<Vec<String>>,
    pub tasks: u32,
    pub cpu: Cores,
    /// In bytes.
    pub memory: Bytes,
    pub retries: u32,
    pub constraints: Constraints,
    pub port: Option<u16>,
    pub health_check: Option<HealthCheck>,
    pub task_states: Vec<Task>,
    pub created_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub index: u32,
    pub state: TaskState,
    /// Where it is, or ended. Null while it is pending.
    pub host: Option<HostId>,
    /// The NUMA node that it is bound to.
    pub node: Option<u32>,
    /// Leads to the job's `port` while the task runs.
    #[schema(value_type = Option<String>)]
    pub address: Option<SocketAddr>,
    /// Null until its health check has an answer.
    pub healthy: Option<bool>,
    /// Why it is pending or stopping, or how it ended.
    pub reason: Option<String>,
    /// Once it has ended.
    pub exit_status: Option<i32>,
    /// How often it has been started.
    pub attempts: u32,
    pub failures: u32,
    /// The attempts that ended through no fault of its own.
    pub evictions: u32,
    /// The latest attempt that has ended.
    pub last_attempt: Option<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub host: HostId,
    pub outcome: EndingKind,
    pub exit_status: Option<i32>,
    pub message: String,
    pub ended_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GivenAmount {
    /// vCPUs.
    #[schema(minimum = 0.01, maximum = 1000000)]
    pub cpu: f64,
    #[schema(schema_with = sizes::memory)]
    pub memory: Bytes,
}

/// What a tenant may run. It has no band that is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GivenAllowance {
    pub batch: Option<GivenAmount>,
    pub best_effort: Option<GivenAmount>,
    /// Its share beside other tenants. The default is 1.
    #[schema(minimum = 0.01, maximum = 1000)]
    pub weight: Option<f64>,
    /// A priority preempts lower ones of any tenant. The default is 0.
    #[schema(minimum = 0, maximum = 100)]
    pub max_priority: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Allowance {
    /// The most that its tasks and offers hold at once in this band.
    pub batch: Option<Amount>,
    pub best_effort: Option<Amount>,
    pub weight: f64,
    pub max_priority: u8,
}

/// What a host lends. None of it counts as heat.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Lending {
    /// With what is lent already. That of `best_effort` is for both bands together.
    pub lendable: PerBand<Amount>,
    pub lent: PerBand<Amount>,
    pub tasks: usize,
    pub nodes: Vec<NodeReport>,
}
