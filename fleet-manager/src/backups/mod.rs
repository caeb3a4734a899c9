//! Makes, checks and removes backups, a few at a time.
//!
//! A backup's row says what is next for it and when, so a new leader loses nothing but the copies that were being made.

mod archive;
mod jobs;
pub mod restore;
mod s3;
mod schedule;
mod shelf;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tidepool_model::BackupId;
use tidepool_model::api::{self, BackupState};
use tidepool_platform::{lock, now};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;

pub use self::shelf::Shelf;
use crate::ids;
use crate::manager::Manager;
use crate::store::backups::{self, Backup};
use crate::store::clusters::Cluster;
use crate::store::events::About;
use crate::store::{Db, Result};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const TIDY_EVERY: Duration = Duration::from_secs(600);
/// How long the other end of a copy may do nothing.
const PATIENCE: Duration = Duration::from_secs(300);
/// Each holds a part in memory, packed and unpacked.
const MOST_RESTORES: usize = 16;
pub const NO_STORE: &str =
    "this fleet has nowhere to keep backups; an operator can set backups.directory or backups.s3_url";

pub struct Backups {
    shelf: Option<Arc<Shelf>>,
    work: Notify,
    /// The backups that have a job, and whether it is to stop.
    jobs: Mutex<BTreeMap<BackupId, Arc<AtomicBool>>>,
    restores: Arc<Semaphore>,
}

impl Backups {
    pub fn new(shelf: Option<Arc<Shelf>>) -> Self {
        Self { shelf, work: Notify::new(), jobs: Mutex::default(), restores: Arc::new(Semaphore::new(MOST_RESTORES)) }
    }

    /// At the end of a term. The next leader fails the copies that were being made, and clears them away.
    pub fn stop(&self) {
        lock(&self.jobs).values().for_each(|stop| stop.store(true, Ordering::Relaxed));
    }

    pub fn has_store(&self) -> bool {
        self.shelf.is_some()
    }

    /// After a change to it has been committed.
    pub fn attend_to(&self, backup: &Backup) {
        if let Some(stop) = lock(&self.jobs).get(&backup.shown.id) {
            stop.fetch_or(backup.shown.state == BackupState::Deleting, Ordering::Relaxed);
        }
        self.work.notify_one();
    }

    /// On a thread that may block.
    async fn with_shelf<T: Send + 'static, E: From<io::Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&Shelf) -> std::result::Result<T, E> + Send + 'static,
    ) -> std::result::Result<T, E> {
        let shelf = self.shelf.clone().ok_or_else(|| io::Error::other(NO_STORE))?;
        tokio::task::spawn_blocking(move || work(&shelf)).await.map_err(io::Error::other)?
    }
}

/// Puts a backup of the cluster in the queue.
pub async fn begin(
    manager: &Manager,
    db: &mut Db,
    cluster: &Cluster,
    engine_version: &str,
    scheduled: bool,
) -> Result<Backup> {
    let shown = api::Backup {
        id: ids::new("bk", now(), &mut rand::rng()),
        cluster: cluster.id.clone(),
        cluster_name: cluster.name.clone(),
        engine: cluster.engine,
        engine_version: engine_version.to_owned(),
        scheduled,
        state: BackupState::Waiting,
        error: None,
        size_bytes: None,
        created_at: now(),
        started_at: None,
        verified_at: None,
    };
    let seq = manager.control().state.next_number();
    let backup = Backup { due: Some(shown.created_at), shown, seq, tenant: cluster.tenant, data: None, digest: None };
    backups::insert(db, &backup).await.map(|()| backup)
}

/// From now on it cannot be restored. Its row goes once its files have.
pub async fn delete(manager: &Manager, db: &mut Db, backup: &mut Backup, why: &str) -> Result<()> {
    (backup.shown.state, backup.shown.error, backup.due) = (BackupState::Deleting, None, Some(now()));
    backups::update(db, backup).await?;
    record(manager, backup, "backup_deleted", &format!("was deleted {why}"));
    Ok(())
}

fn record(manager: &Manager, backup: &Backup, kind: &str, happened: &str) {
    let state = &mut manager.control().state;
    let cluster = state.clusters.get(&backup.shown.cluster).cloned();
    let about = cluster.as_ref().map_or(About::Tenant(backup.tenant), |cluster| About::Cluster(cluster, None));
    state.event(about, kind, &format!("The backup {} {happened}.", backup.shown.id));
}

pub async fn run(manager: Arc<Manager>) {
    manager.warmed_up().await;
    let mut running = JoinSet::new();
    let (mut next_round, mut next_tidying) = (Instant::now(), Instant::now());
    loop {
        let pass = async {
            if Instant::now() >= next_round {
                let began = Instant::now();
                let outcome = schedule::round(&manager).await;
                // A fiftieth of a core at most, however many there are.
                next_round = began + (began.elapsed() * 50).max(*manager.settings.fleet.interval);
                outcome?;
            }
            if Instant::now() >= next_tidying {
                next_tidying = Instant::now() + TIDY_EVERY;
                let mut db = manager.write().await?;
                backups::forget_failed_before(&mut db, now() - *manager.settings.retention.events).await?;
                backups::bring_forward(&mut db, now() + *manager.settings.backups.verify_every).await?;
                db.commit().await?;
            }
            start_due(&manager, &mut running).await
        };
        if let Err(error) = pass.await {
            tracing::error!(%error, "cannot look for backups that are due, and will try again");
        }
        tokio::select! {
            Some(_) = running.join_next() => {}
            _ = tokio::time::timeout(LOOK_EVERY, manager.backups.work.notified()) => {}
        }
    }
}

async fn start_due(manager: &Arc<Manager>, running: &mut JoinSet<()>) -> Result<()> {
    let at_once = manager.settings.backups.at_once;
    // Those that have a job are still due.
    let due = backups::due(&mut *manager.replica.store.read().await?, now(), 2 * i64::from(at_once)).await?;
    let mut busy = lock(&manager.backups.jobs);
    for id in due.into_iter().map(|backup| backup.shown.id) {
        if busy.len() < at_once as usize && !busy.contains_key(&id) {
            running.spawn(work_on(manager.clone(), id.clone(), busy.entry(id).or_default().clone()));
        }
    }
    Ok(())
}

async fn work_on(manager: Arc<Manager>, id: BackupId, stop: Arc<AtomicBool>) {
    // A task of its own, so that even a panic frees its place.
    let outcome = tokio::spawn(jobs::step(manager.clone(), id.clone(), stop)).await;
    if !matches!(outcome, Ok(Ok(()))) {
        tracing::error!(backup = %id, ?outcome, "cannot record what became of a backup");
        tokio::time::sleep(LOOK_EVERY).await;
    }
    lock(&manager.backups.jobs).remove(&id);
}

/// A scheduled one, made `number` minutes after 1970.
#[cfg(test)]
fn example(number: u8, state: BackupState) -> Backup {
    let at = tidepool_model::Timestamp(i64::from(number) * 60_000);
    let shown = api::Backup {
        id: BackupId::numbered(number.into()),
        cluster: tidepool_model::ClusterId::numbered(1),
        cluster_name: "shop".into(),
        engine: tidepool_model::EngineKind::Postgres,
        engine_version: "15".into(),
        scheduled: true,
        state,
        error: None,
        size_bytes: None,
        created_at: at,
        started_at: Some(at),
        verified_at: None,
    };
    Backup { shown, seq: number.into(), tenant: 1, data: None, digest: None, due: None }
}
