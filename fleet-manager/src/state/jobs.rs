//! Jobs and frameworks, and which tasks each host has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidepool_model::{HostId, Timestamp};

use super::{Touched, enter};
use crate::store::jobs::{Framework, Job, Task};

/// A job's seq, and a task's index.
pub type TaskKey = (i64, u32);

#[derive(Debug, PartialEq)]
pub struct JobEntry {
    pub job: Arc<Job>,
    pub tasks: Vec<Task>,
}

impl JobEntry {
    pub fn each_task(&self) -> impl Iterator<Item = (TaskKey, &Task)> {
        (0..).map(|index| (self.job.seq, index)).zip(&self.tasks)
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        let ends = self.tasks.iter().map(|task| task.last.as_ref().map_or(self.job.created_at, |last| last.at));
        self.tasks.iter().all(Task::has_ended).then(|| ends.max()).flatten()
    }
}

#[derive(Default, Debug, PartialEq)]
pub struct Jobs {
    pub frameworks: BTreeMap<i64, Arc<Framework>>,
    all: BTreeMap<i64, JobEntry>,
    /// Those that are not deleted.
    by_tenant: BTreeMap<i64, BTreeSet<i64>>,
    /// Each with its run.
    placed: BTreeMap<HostId, BTreeSet<(i64, TaskKey)>>,
    /// The run of each task's last attempt.
    logs: BTreeMap<HostId, BTreeSet<i64>>,
    user_slots: BTreeSet<u32>,
    tasks: usize,
}

impl Jobs {
    pub fn get(&self, seq: i64) -> Option<&JobEntry> {
        self.all.get(&seq)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &JobEntry> {
        self.all.values()
    }

    pub fn of_tenant(&self, tenant: i64) -> impl Iterator<Item = &JobEntry> {
        self.by_tenant.get(&tenant).into_iter().flatten().map(|seq| &self.all[seq])
    }

    pub fn named(&self, tenant: i64, name: &str) -> Option<&JobEntry> {
        self.of_tenant(tenant).find(|it| it.job.name.eq_ignore_ascii_case(name) || it.job.id.as_str() == name)
    }

    pub fn launched_by<'a>(&'a self, framework: &'a Framework) -> impl Iterator<Item = &'a JobEntry> {
        self.of_tenant(framework.tenant).filter(|it| it.job.framework.as_ref().is_some_and(|by| by.0 == framework.seq))
    }

    pub fn frameworks_of(&self, tenant: i64) -> impl Iterator<Item = &Arc<Framework>> {
        self.frameworks.values().filter(move |framework| framework.tenant == tenant)
    }

    pub fn task(&self, (job, index): TaskKey) -> Option<(&Arc<Job>, &Task)> {
        self.all.get(&job).and_then(|entry| Some((&entry.job, entry.tasks.get(index as usize)?)))
    }

    /// In the order of their runs.
    pub fn on_host(&self, host: &HostId) -> impl Iterator<Item = (i64, TaskKey, &Arc<Job>, &Task)> + use<'_> {
        let placed = self.placed.get(host).into_iter().flatten();
        placed.filter_map(|&(run, key)| self.task(key).map(|(job, task)| (run, key, job, task)))
    }

    pub fn logs_on(&self, host: &HostId) -> impl DoubleEndedIterator<Item = i64> + use<'_> {
        self.logs.get(host).into_iter().flatten().copied()
    }

    pub fn tasks_count(&self) -> usize {
        self.tasks
    }

    pub fn is_slot_taken(&self, slot: u32) -> bool {
        self.user_slots.contains(&slot)
    }

    pub(super) fn set_job(&mut self, job: Arc<Job>) {
        enter(&mut self.by_tenant, &job.tenant, &job.seq, !job.is_deleted);
        if let Some(entry) = self.all.get_mut(&job.seq) {
            entry.job = job;
            return;
        }
        self.user_slots.insert(job.user_slot);
        self.tasks += job.tasks as usize;
        self.all.insert(job.seq, JobEntry { tasks: vec![Task::default(); job.tasks as usize], job });
    }

    pub(super) fn remove_job(&mut self, seq: i64, touched: &mut Touched) {
        let Some(JobEntry { job, tasks }) = self.all.remove(&seq) else { return };
        enter(&mut self.by_tenant, &job.tenant, &seq, false);
        self.user_slots.remove(&job.user_slot);
        self.tasks -= tasks.len();
        (0..).zip(&tasks).for_each(|(index, task)| self.index((seq, index), task, false, touched));
    }

    pub(super) fn set_task(&mut self, key: TaskKey, task: Task, touched: &mut Touched) {
        let Some(place) = self.all.get_mut(&key.0).and_then(|entry| entry.tasks.get_mut(key.1 as usize)) else {
            return;
        };
        let before = std::mem::replace(place, task.clone());
        self.index(key, &before, false, touched);
        self.index(key, &task, true, touched);
    }

    fn index(&mut self, key: TaskKey, task: &Task, is_in: bool, touched: &mut Touched) {
        if let Some((run, host)) = task.place() {
            enter(&mut self.placed, host, &(run, key), is_in);
            touched.reordered.insert(host.clone());
        }
        if let Some(last) = &task.last {
            enter(&mut self.logs, &last.host, &last.run, is_in);
            touched.reordered.insert(last.host.clone());
        }
    }
}
