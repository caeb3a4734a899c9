//! Plans from the fleet's own history. They take minutes, so each is made on a thread of its own and then fetched.

mod subject;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use tidepool_model::Timestamp;
use tidepool_model::api::{Plan, PlanRequest, PlanState, Planning};
use tidepool_platform::{lock, now, secret};
use tidepool_simulator::{Watch, plan};

use crate::manager::Manager;

/// In memory, so they end with the term.
const KEPT: usize = 16;

pub struct Job {
    id: String,
    started_at: Timestamp,
    watch: Watch,
    outcome: OnceLock<Result<Plan, String>>,
}

impl Job {
    pub fn describe(&self) -> Planning {
        let (state, progress, plan, error) = match self.outcome.get() {
            None => (PlanState::Running, self.watch.progress(), None, None),
            Some(Ok(plan)) => (PlanState::Done, 1.0, Some(plan.clone()), None),
            Some(Err(error)) => (PlanState::Failed, self.watch.progress(), None, Some(error.clone())),
        };
        Planning { id: self.id.clone(), started_at: self.started_at, state, progress, plan, error }
    }

    pub fn cancel(&self) {
        self.watch.cancel();
    }
}

#[derive(Default)]
pub struct Plans(Mutex<VecDeque<Arc<Job>>>);

impl Plans {
    /// Newest first.
    pub fn describe(&self) -> Vec<Planning> {
        lock(&self.0).iter().map(|job| job.describe()).collect()
    }

    pub fn find(&self, id: &str) -> Option<Arc<Job>> {
        lock(&self.0).iter().find(|job| job.id == id).cloned()
    }
}

/// One at a time and on one core, since the fleet needs the rest. The error is the id of the one being made.
pub fn begin(manager: &Arc<Manager>, request: PlanRequest) -> Result<Arc<Job>, String> {
    let mut jobs = lock(&manager.plans.0);
    if let Some(running) = jobs.iter().find(|job| job.outcome.get().is_none()) {
        return Err(running.id.clone());
    }
    let job = Arc::new(Job {
        id: format!("pl_{}", secret::random_text(14)),
        started_at: now(),
        watch: Watch::default(),
        outcome: OnceLock::new(),
    });
    jobs.push_front(job.clone());
    jobs.truncate(KEPT);
    let (making, made) = (tokio::spawn(make(manager.clone(), request, job.clone())), job.clone());
    tokio::spawn(async move { made.outcome.set(making.await.unwrap_or_else(|panic| Err(panic.to_string()))).ok() });
    Ok(job)
}

async fn make(manager: Arc<Manager>, mut request: PlanRequest, job: Arc<Job>) -> Result<Plan, String> {
    let past = subject::read(&manager, &mut request).await.map_err(|error| {
        tracing::error!(%error, "cannot read the fleet's history for a plan");
        "the fleet's store failed; the fleet manager's log has the cause"
    })?;
    let planning = move || plan(past.subject()?, &request, 1, &job.watch).map_err(|error| error.to_string());
    tokio::task::spawn_blocking(planning).await.map_err(|panic| panic.to_string())?
}
