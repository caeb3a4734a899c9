//! Jobs, their tasks, and the frameworks that launch some of them. A field that is added needs a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepool_model::api::Constraints;
use tidepool_model::harvest::{Amount, Ending, Rank, Work};
use tidepool_model::{HostId, JobId, Span, Timestamp};

use super::rows::{Row, json, row};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Framework {
    pub seq: i64,
    pub tenant: i64,
    pub name: String,
    pub rank: Rank,
    pub weight: f64,
    pub hosts: Vec<HostId>,
    pub least: Option<Amount>,
    pub wants_offers: bool,
    pub failover: Span,
    pub created_at: Timestamp,
    pub lost_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub seq: i64,
    pub tenant: i64,
    pub name: String,
    /// The seq and the name of the one that launched it, which may have gone since.
    pub framework: Option<(i64, String)>,
    pub rank: Rank,
    pub work: Arc<Work>,
    pub tasks: u32,
    pub retries: u32,
    pub constraints: Constraints,
    pub user_slot: u32,
    pub created_at: Timestamp,
    /// Its name is free, and it is forgotten once its tasks have stopped.
    pub is_deleted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub stage: Stage,
    pub attempts: u32,
    pub failures: u32,
    pub evictions: u32,
    /// By hosts, since it last ran.
    pub refusals: u32,
    pub last: Option<Attempt>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Queued,
    Placed {
        run: i64,
        host: HostId,
        /// Why it is to stop, if it is.
        stop: Option<String>,
    },
    /// It is never started again. `last` says how it ended.
    Ended,
    /// Likewise, at the wish of its owner or for want of one.
    Killed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub run: i64,
    pub host: HostId,
    pub ending: Ending,
    pub at: Timestamp,
}

impl Framework {
    pub(super) fn row(&self) -> Row {
        row![seq: self.seq, record: json(self)]
    }
}

impl Job {
    pub(super) fn row(&self) -> Row {
        row![seq: self.seq, record: json(self)]
    }
}

impl Task {
    /// Its run and its host.
    pub fn place(&self) -> Option<(i64, &HostId)> {
        if let Stage::Placed { run, host, .. } = &self.stage { Some((*run, host)) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended | Stage::Killed)
    }

    pub(super) fn row(&self, job: i64, index: u32) -> Row {
        row![job: job, number: index, record: json(self)]
    }
}
