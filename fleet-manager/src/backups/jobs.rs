//! What is done for a backup that is due. Each has one job at a time.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tidepool_model::BackupId;
use tidepool_model::api::BackupState;
use tidepool_model::protocol::switchboard::{Request, Want};
use tidepool_platform::frames::FrameReader;
use tidepool_platform::now;
use tidepool_platform::switchboard::{self, Line};

use super::archive::{self, Fault, Written};
use super::{PATIENCE, record};
use crate::control::charters;
use crate::manager::Manager;
use crate::state::Member;
use crate::store::Result;
use crate::store::backups::{self, Backup};

/// For a writer that is starting, moving or being replaced.
const WRITER_DEADLINE: Duration = Duration::from_secs(300);
const DIAL_AGAIN_AFTER: Duration = Duration::from_secs(1);
const STORE_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// An event's kind, and what happened to the backup.
type News = Option<(&'static str, String)>;

pub(super) async fn step(manager: Arc<Manager>, id: BackupId, stop: Arc<AtomicBool>) -> Result<()> {
    // Its last job may have ended since it was seen to be due.
    let found = backups::find(&mut *manager.replica.store.read().await?, &id).await?;
    let Some(backup) = found.filter(|it| it.due.is_some_and(|due| due <= now())) else { return Ok(()) };
    match backup.shown.state {
        BackupState::Waiting => make(&manager, backup, stop).await,
        // It has no other job, so whatever was making it is gone.
        BackupState::Running => fail(&manager, &id, "the fleet manager stopped while it was being made").await,
        BackupState::Available | BackupState::Damaged => verify(&manager, &backup, stop).await,
        BackupState::Failed | BackupState::Deleting => clear(&manager, &backup).await,
    }
}

/// Edits the row as it now is, unless its deletion has been asked for.
async fn change(manager: &Manager, id: &BackupId, edit: impl FnOnce(&mut Backup) -> News) -> Result<()> {
    let mut db = manager.write().await?;
    let found = backups::find(&mut db, id).await?;
    let Some(mut backup) = found.filter(|it| it.shown.state != BackupState::Deleting) else { return Ok(()) };
    let news = edit(&mut backup);
    backups::update(&mut db, &backup).await?;
    news.inspect(|(kind, happened)| record(manager, &backup, kind, happened));
    db.commit().await
}

fn count(job: &'static str, is_ok: bool) {
    let outcome = if is_ok { "ok" } else { "failed" };
    metrics::counter!("tidepool_backup_jobs_total", "job" => job, "outcome" => outcome).increment(1);
}

fn go_on(stop: &AtomicBool) -> io::Result<()> {
    if stop.load(Ordering::Relaxed) { Err(io::Error::other("it is being deleted")) } else { Ok(()) }
}

async fn fail(manager: &Manager, id: &BackupId, cause: &str) -> Result<()> {
    count("make", false);
    let edit = |it: &mut Backup| {
        (it.shown.state, it.shown.error, it.due) = (BackupState::Failed, Some(cause.to_owned()), Some(now()));
        Some(("backup_failed", format!("failed: {cause}")))
    };
    change(manager, id, edit).await
}

/// With its switchboards. `None` once the cluster is deleted.
fn writer(manager: &Manager, backup: &Backup) -> Option<(Arc<Member>, Vec<SocketAddr>)> {
    let control = manager.control();
    let writer = control.state.clusters.writer_of(&backup.shown.cluster).filter(|writer| writer.is_live())?;
    Some((writer.clone(), charters::switchboards(&control, &writer.cluster, false)))
}

async fn dial(
    manager: &Manager,
    Member { cluster, instance, .. }: &Member,
    addresses: Vec<SocketAddr>,
) -> io::Result<Line> {
    if !instance.has_data {
        return Err(io::Error::other("the writer has not started yet"));
    }
    let request = Request {
        cluster: cluster.id.clone(),
        secret: manager.cluster_secret(&cluster.id),
        instance: instance.id.clone(),
        want: Want::Snapshot,
    };
    let dialled = tokio::task::spawn_blocking(move || switchboard::dial(&addresses, &request, PATIENCE)).await?;
    dialled?.ok_or_else(|| io::Error::other("the writer did not wake"))
}

async fn make(manager: &Manager, mut backup: Backup, stop: Arc<AtomicBool>) -> Result<()> {
    let (id, started_at) = (backup.shown.id.clone(), now());
    let Some((writer, switchboards)) = writer(manager, &backup) else {
        return fail(manager, &id, "its cluster was deleted").await;
    };
    let stream = match dial(manager, &writer, switchboards).await {
        Ok(stream) => stream,
        Err(cause) => {
            let first_tried = backup.shown.started_at.unwrap_or(started_at);
            if now().since(first_tried.max(manager.began_at)) >= WRITER_DEADLINE {
                return fail(manager, &id, &cause.to_string()).await;
            }
            let wait = |it: &mut Backup| {
                (it.shown.started_at, it.shown.error) = (Some(first_tried), Some(cause.to_string()));
                it.due = Some(now() + DIAL_AGAIN_AFTER);
                None
            };
            return change(manager, &id, wait).await;
        }
    };
    backup.shown.started_at = Some(started_at);
    let start = |it: &mut Backup| {
        (it.shown.state, it.shown.started_at, it.shown.error) = (BackupState::Running, Some(started_at), None);
        None
    };
    change(manager, &id, start).await?;

    let is_first = !backups::any_written(&mut *manager.replica.store.read().await?).await?;
    let Written { digest, size } = match copy(manager, &backup, Stoppable(stream, stop), is_first).await {
        Ok(written) => written,
        Err(cause) => return fail(manager, &id, &cause.to_string()).await,
    };
    count("make", true);
    let data = writer
        .home()
        .and_then(|home| Some(manager.control().observed.last_report(home)?.condition.as_ref()?.storage?.used));
    let finish = |it: &mut Backup| {
        (it.shown.state, it.shown.size_bytes, it.shown.verified_at) = (BackupState::Available, Some(size), Some(now()));
        (it.digest, it.data, it.due) = (Some(digest), data, Some(now() + *manager.settings.backups.verify_every));
        Some(("backup_completed", format!("is available, with {size} stored")))
    };
    change(manager, &id, finish).await
}

/// A writer that is busy with another copy sends only signs of life, which would not fill a part for an hour.
struct Stoppable(Line, Arc<AtomicBool>);

impl io::Read for Stoppable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        go_on(&self.1).and_then(|()| self.0.read(buffer))
    }
}

/// Into the store, and all of it back out again.
async fn copy(manager: &Manager, backup: &Backup, stream: Stoppable, is_first: bool) -> io::Result<Written> {
    // No cluster's data and log come to this. A guest is not trusted to stop sending.
    let most = manager.settings.storage.largest_limit.times(2.0) + manager.settings.readers.kept_log.times(8.0);
    let (shown, stop, spare) = (backup.shown.clone(), stream.1.clone(), manager.settings.fleet.min_free_disk);
    let copying = manager.backups.with_shelf(move |shelf| {
        // In a store's empty mount point it would be lost, and would displace the backups that are not.
        if !is_first {
            shelf.check_presence()?;
        }
        let proceed = |total| match total > most {
            true => Err(io::Error::other(format!("the writer sent more than {most}"))),
            false => shelf.check_spare(spare),
        };
        let written = archive::write(shelf, &shown, FrameReader::new(stream), proceed)?;
        let read_back = archive::read(shelf, &shown.id, &written.digest, |_| go_on(&stop));
        read_back.map(|()| written).map_err(|fault| io::Error::other(format!("it could not be read back: {fault}")))
    });
    copying.await
}

async fn verify(manager: &Manager, backup: &Backup, stop: Arc<AtomicBool>) -> Result<()> {
    let (id, digest) = (backup.shown.id.clone(), backup.digest.clone().unwrap_or_default());
    let outcome = manager.backups.with_shelf(move |shelf| archive::read(shelf, &id, &digest, |_| go_on(&stop))).await;
    count("verify", outcome.is_ok());
    let edit = |it: &mut Backup| {
        // A request that came meanwhile still stands.
        let asked = it.due.filter(|_| it.due != backup.due);
        let news = judge(it, outcome, *manager.settings.backups.verify_every);
        it.due = asked.or(it.due);
        news
    };
    change(manager, &backup.shown.id, edit).await
}

pub(super) async fn mark_damaged(manager: &Manager, id: &BackupId, cause: String) -> Result<()> {
    change(manager, id, |it| judge(it, Err(Fault::Damage(cause)), *manager.settings.backups.verify_every)).await
}

/// Takes in what reading a backup showed. A damaged one is checked on too, since its files may be put back.
fn judge(backup: &mut Backup, outcome: std::result::Result<(), Fault>, verify_every: Duration) -> News {
    let shown = &mut backup.shown;
    let was_damaged = shown.state == BackupState::Damaged;
    backup.due = Some(now() + verify_every);
    match outcome {
        Ok(()) => {
            (shown.state, shown.error, shown.verified_at) = (BackupState::Available, None, Some(now()));
            was_damaged.then(|| ("backup_mended", "is whole again".to_owned()))
        }
        Err(Fault::Damage(cause)) => {
            (shown.state, shown.error) = (BackupState::Damaged, Some(cause.clone()));
            (!was_damaged).then(|| ("backup_damaged", format!("is damaged: {cause}")))
        }
        Err(Fault::Other(cause)) => {
            backup.due = Some(now() + verify_every.min(STORE_AGAIN_AFTER));
            let is_news = shown.error.replace(format!("it could not be checked: {cause}")).is_none();
            is_news.then(|| ("backup_not_checked", format!("could not be checked: {cause}")))
        }
    }
}

async fn clear(manager: &Manager, backup: &Backup) -> Result<()> {
    let (id, was_whole) = (backup.shown.id.clone(), backup.digest.is_some());
    let clearing = manager.backups.with_shelf(move |shelf| {
        // Or else it would be forgotten, and its data kept for ever.
        if was_whole {
            shelf.check_presence()?;
        }
        shelf.clear(&id)
    });
    let outcome: io::Result<()> = clearing.await;
    count("clear", outcome.is_ok());
    let mut db = manager.write().await?;
    let Some(mut backup) = backups::find(&mut db, &backup.shown.id).await? else { return Ok(()) };
    backup.due = outcome.is_err().then(|| now() + STORE_AGAIN_AFTER);
    let is_deleting = backup.shown.state == BackupState::Deleting;
    if let Err(cause) = &outcome {
        tracing::warn!(backup = %backup.shown.id, %cause, "cannot remove a backup's files, and will try again");
        if is_deleting {
            backup.shown.error = Some(format!("its files could not be removed yet: {cause}"));
        }
    }
    match is_deleting && outcome.is_ok() {
        true => backups::forget(&mut db, &backup.shown.id).await?,
        false => backups::update(&mut db, &backup).await?,
    }
    db.commit().await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backups::example;

    #[test]
    fn only_damage_withdraws_a_backup_and_each_change_is_told_once() {
        let mut backup = example(1, BackupState::Available);
        let unreachable = || Err(Fault::Other(io::Error::other("no route")));
        let damage = || Err(Fault::Damage("a part is missing".into()));
        let steps = [
            (unreachable(), BackupState::Available, Some("backup_not_checked")),
            (unreachable(), BackupState::Available, None),
            (damage(), BackupState::Damaged, Some("backup_damaged")),
            (damage(), BackupState::Damaged, None),
            (unreachable(), BackupState::Damaged, None),
            (Ok(()), BackupState::Available, Some("backup_mended")),
            (Ok(()), BackupState::Available, None),
        ];
        for (outcome, state, kind) in steps {
            let is_whole = outcome.is_ok();
            let news = judge(&mut backup, outcome, Duration::from_secs(3600));
            assert_eq!((backup.shown.state, news.map(|(kind, _)| kind)), (state, kind));
            assert_eq!((backup.shown.error.is_none(), backup.shown.verified_at.is_some()), (is_whole, is_whole));
        }
    }
}
