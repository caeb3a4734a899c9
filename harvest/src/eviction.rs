//! Which tasks a host takes its memory back from: the lowest rank first, and then the youngest, which loses least.

use std::cmp::Reverse;
use std::fmt;

use tidepool_model::Bytes;
use tidepool_model::harvest::{Band, Rank};

use crate::MemoryLimits;

/// How far a task is on its way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Going {
    No,
    WithNotice,
    AtOnce,
    /// It was killed long ago, and its memory has not come back.
    Stuck,
}

/// A task whose memory has not yet been seen to be free.
#[derive(Clone, Copy, Debug)]
pub struct Borrower {
    /// Higher for one that started later.
    pub run: i64,
    pub rank: Rank,
    pub memory: Bytes,
    pub node: u32,
    pub going: Going,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Use,
    Claim,
    Step,
    Node(u32),
    Pressure,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Use => f.write_str("databases are about to use its memory"),
            Self::Claim => f.write_str("a database is waiting for its memory"),
            Self::Step => f.write_str("its memory is kept for the databases' next step of growth"),
            Self::Node(node) => write!(f, "NUMA node {node} is short of memory"),
            Self::Pressure => f.write_str("a database is losing its cached pages"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub run: i64,
    pub going: Going,
    pub cause: Cause,
}

/// `nodes` has what each can lend. Under pressure one task goes at a time, since its going may be enough.
pub fn evictions(tasks: &[Borrower], limits: MemoryLimits, nodes: &[(u32, Bytes)], is_pressed: bool) -> Vec<Eviction> {
    let mut plan = Plan { tasks: tasks.to_vec(), evictions: Vec::new() };
    // Those with notice are lost anyway.
    plan.tasks.sort_by_key(|task| (task.rank.band, Reverse(task.going), task.rank, Reverse(task.run)));
    let is_batch = |task: &Borrower| task.rank.band == Band::Batch;
    let batch: Bytes = tasks.iter().filter(|it| is_batch(it) && it.going != Going::AtOnce).map(|it| it.memory).sum();
    plan.shed(|task| !is_batch(task), limits.all - batch, Going::AtOnce, Cause::Use);
    plan.shed(is_batch, limits.batch_at_worst, Going::AtOnce, Cause::Claim);
    plan.shed(is_batch, limits.batch, Going::WithNotice, Cause::Step);
    for &(node, lendable) in nodes {
        plan.shed(|task| task.node == node, lendable, Going::AtOnce, Cause::Node(node));
    }
    if is_pressed && plan.tasks.iter().all(|task| task.going != Going::AtOnce) {
        let lent: Bytes = tasks.iter().map(|task| task.memory).sum();
        plan.shed(|_| true, lent - Bytes(1), Going::AtOnce, Cause::Pressure);
    }
    plan.evictions
}

struct Plan {
    /// The first to go comes first.
    tasks: Vec<Borrower>,
    evictions: Vec<Eviction>,
}

impl Plan {
    fn shed(&mut self, is_among: impl Fn(&Borrower) -> bool, limit: Bytes, going: Going, cause: Cause) {
        let counts = |task: &Borrower| is_among(task) && task.going < going;
        let stays = |task: &&Borrower| counts(task) || (is_among(task) && task.going == Going::Stuck);
        let mut held: Bytes = self.tasks.iter().filter(stays).map(|task| task.memory).sum();
        for task in self.tasks.iter_mut().filter(|task| counts(task)) {
            if held <= limit {
                return;
            }
            (held, task.going) = (held - task.memory, going);
            self.evictions.push(Eviction { run: task.run, going, cause });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Going::{AtOnce, WithNotice};
    use super::*;

    /// Of 1 GiB each. Runs 1 to 3 are `batch`, of which 2 has a higher priority, and run 4 is `best-effort` on node 1.
    fn tasks() -> [Borrower; 4] {
        let ranks = [(1, Band::Batch, 0), (2, Band::Batch, 5), (3, Band::Batch, 0), (4, Band::BestEffort, 9)];
        ranks.map(|(run, band, priority)| {
            let (rank, node) = (Rank { band, priority }, u32::from(run == 4));
            Borrower { run, rank, memory: Bytes::gib(1), node, going: Going::No }
        })
    }

    fn evicted(tasks: &[Borrower], limits: [u64; 3], node_0: u64, is_pressed: bool) -> Vec<(i64, Going, Cause)> {
        let [batch, batch_at_worst, all] = limits.map(Bytes::gib);
        let nodes = [(0, Bytes::gib(node_0)), (1, Bytes::gib(9))];
        let evictions = evictions(tasks, MemoryLimits { batch, batch_at_worst, all }, &nodes, is_pressed);
        evictions.into_iter().map(|it| (it.run, it.going, it.cause)).collect()
    }

    #[test]
    fn best_effort_goes_first_and_batch_has_notice_unless_a_database_waits() {
        assert_eq!(evicted(&tasks(), [3, 4, 4], 9, false), []);
        assert_eq!(evicted(&tasks(), [3, 4, 3], 9, false), [(4, AtOnce, Cause::Use)]);
        assert_eq!(evicted(&tasks(), [2, 3, 3], 9, false), [(4, AtOnce, Cause::Use), (3, WithNotice, Cause::Step)]);
        let all = [(4, AtOnce, Cause::Use), (3, AtOnce, Cause::Claim), (1, WithNotice, Cause::Step)];
        assert_eq!(evicted(&tasks(), [1, 2, 2], 9, false), all);
    }

    #[test]
    fn one_that_is_going_counts_and_its_notice_is_cut_short_before_another_is_touched() {
        let mut tasks = tasks();
        tasks[0].going = WithNotice;
        assert_eq!(evicted(&tasks, [2, 3, 9], 9, false), []);
        assert_eq!(evicted(&tasks, [2, 2, 9], 9, false), [(1, AtOnce, Cause::Claim)]);
        tasks[0].going = Going::Stuck;
        assert_eq!(evicted(&tasks, [2, 2, 9], 9, false), [(3, AtOnce, Cause::Claim)]);
    }

    #[test]
    fn a_short_node_loses_only_its_own_and_pressure_takes_one_at_a_time() {
        assert_eq!(evicted(&tasks(), [9, 9, 9], 2, false), [(3, AtOnce, Cause::Node(0))]);
        let mut tasks = tasks();
        assert_eq!(evicted(&tasks, [9, 9, 9], 9, true), [(4, AtOnce, Cause::Pressure)]);
        tasks[3].going = AtOnce;
        assert_eq!(evicted(&tasks, [9, 9, 9], 9, true), []);
    }
}
