//! What a host is told of tasks, and tells of them. An attempt at a task is a run, whose number is never used again.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::harvest::{Amount, Ending, NodeReport, PerBand, Rank, Work};
use crate::settings::Harvest;
use crate::{Bytes, Span};

/// The most that run on one host.
pub const MOST_RUNS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HarvestOrders {
    /// Absent unless harvesting is on.
    pub terms: Option<Terms>,
    /// In the order of their numbers. One that is not listed is killed.
    pub runs: Vec<RunOrder>,
    /// Likewise: the ended runs whose logs are still wanted.
    pub logs: Vec<i64>,
}

/// The fleet manager's settings that lenders follow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub margin: f64,
    pub step: f64,
    pub notice: Span,
}

impl From<&Harvest> for Terms {
    fn from(&Harvest { margin, step, notice, .. }: &Harvest) -> Self {
        Self { margin, step, notice }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunOrder {
    pub run: i64,
    pub job: String,
    pub index: u32,
    pub rank: Rank,
    pub work: Arc<Work>,
    /// Added to the first user id.
    pub user_slot: u32,
    /// Why it is to stop, if it is.
    pub stop: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HarvestReport {
    /// Why it lends nothing, if it cannot.
    pub problem: Option<String>,
    /// With what is lent already. That of `best-effort` is for both bands together.
    pub lendable: PerBand<Amount>,
    /// The most that tasks may hold on each node that takes new ones. A task's memory must come from one.
    pub room: Vec<(u32, Bytes)>,
    pub nodes: Vec<NodeReport>,
    /// In the order of their numbers.
    pub runs: Vec<RunReport>,
}

impl HarvestReport {
    pub fn run(&self, run: i64) -> Option<&RunReport> {
        self.runs.binary_search_by_key(&run, |it| it.run).ok().map(|index| &self.runs[index])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunReport {
    pub run: i64,
    pub node: Option<u32>,
    pub address: Option<SocketAddr>,
    /// Its commands have been started.
    pub has_begun: bool,
    /// Absent until its health check has an answer.
    pub is_healthy: Option<bool>,
    /// Why it is being stopped.
    pub leaving: Option<String>,
    /// Present once its processes and its memory were seen to be gone.
    pub ending: Option<Ending>,
}
