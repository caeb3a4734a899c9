//! Which clusters are due a backup, and which scheduled backups have had their time.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_model::api::BackupState;
use tidepool_model::{ClusterId, Timestamp};
use tidepool_platform::now;

use crate::control::Control;
use crate::manager::Manager;
use crate::store::Result;
use crate::store::backups::{self, Backup};

/// At the latest, after one that failed.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(900);
const FAILURES_KEPT: u32 = 3;

pub(super) async fn round(manager: &Manager) -> Result<()> {
    let mut histories = BTreeMap::<_, Vec<_>>::new();
    for backup in backups::scheduled(&mut *manager.replica.store.read().await?).await? {
        histories.entry(backup.shown.cluster.clone()).or_default().push(backup);
    }
    let mut ids = manager.control().state.clusters.with_backup_schedules().clone();
    ids.extend(histories.keys().cloned());
    for id in ids {
        tokio::task::coop::consume_budget().await;
        let (cluster, unused) = {
            let control = manager.control();
            (control.state.clusters.get(&id).cloned(), unused_for(&control, &id))
        };
        let Some(cluster) = cluster.filter(|cluster| cluster.is_live()) else { continue };
        let history = histories.remove(&cluster.id).unwrap_or_default();
        let every = cluster.backup_interval_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
        let is_due = every.zip(unused).is_some_and(|(every, unused)| is_due(&history, every, unused, now()));
        let expired = expired(&history, cluster.backups_kept);
        if !is_due && expired.is_empty() {
            continue;
        }
        // What a request may have changed meanwhile is read again.
        let mut db = manager.write().await?;
        let present = backups::of_cluster(&mut db, &cluster.id).await?;
        if let Some(version) = cluster.engine_version.as_deref()
            && is_due
            && !present.iter().any(Backup::is_under_way)
        {
            super::begin(manager, &mut db, &cluster, version, true).await?;
        }
        let is_as_judged =
            |it: &Backup| history.iter().any(|was| (was.seq, was.shown.state) == (it.seq, it.shown.state));
        if present.iter().filter(|it| it.shown.scheduled).all(is_as_judged) {
            for mut backup in present.into_iter().filter(|it| expired.contains(&it.seq)) {
                let is_in_use = manager.control().state.clusters.restoring_from(&backup.shown.id).is_some();
                if !is_in_use {
                    super::delete(manager, &mut db, &mut backup, "to make way for newer ones").await?;
                }
            }
        }
        db.commit().await?;
    }
    Ok(())
}

/// For a cluster that has data, how long none of its instances has seen a client. Zero if that is unknown.
fn unused_for(Control { state, observed, .. }: &Control, cluster: &ClusterId) -> Option<Duration> {
    // Readers count too, since one of them may have been the writer.
    let members = state.clusters.members_of(cluster).filter(|it| it.is_live() && it.instance.has_data);
    members.filter_map(|member| Some(observed.unused_for(member.home()?).unwrap_or_default())).min()
}

/// `history` is the cluster's scheduled backups, newest first.
fn is_due(history: &[Backup], every: Duration, unused_for: Duration, now: Timestamp) -> bool {
    let Some(latest) = history.first() else { return true };
    let wait = if latest.shown.state == BackupState::Failed { every.min(TRY_AGAIN_AFTER) } else { every };
    let whole = history.iter().find(|it| it.shown.state == BackupState::Available && it.shown.error.is_none());
    let has_everything = whole.and_then(|it| it.shown.started_at).is_some_and(|started| now - unused_for < started);
    !latest.is_under_way() && now.since(latest.shown.created_at) >= wait && !has_everything
}

/// Only a whole backup displaces a whole one. Gives each one's `seq`.
fn expired(history: &[Backup], kept: u32) -> Vec<i64> {
    let (mut available, mut damaged, mut failed) = (0, 0, 0);
    let has_expired = |backup: &&Backup| {
        let is_displaced = available >= kept;
        let (count, most) = match backup.shown.state {
            BackupState::Available if backup.shown.error.is_none() => (&mut available, kept),
            // One that could not be read is not known to be whole.
            BackupState::Available | BackupState::Damaged => (&mut damaged, kept),
            BackupState::Failed => (&mut failed, FAILURES_KEPT),
            BackupState::Waiting | BackupState::Running | BackupState::Deleting => return false,
        };
        *count += 1;
        is_displaced || *count > most
    };
    history.iter().filter(has_expired).map(|backup| backup.seq).collect()
}

#[cfg(test)]
mod tests {
    use BackupState::{Available, Damaged, Deleting, Failed, Running};

    use super::*;
    use crate::backups::example;

    /// Oldest first, at minutes 1, 2 and so on.
    fn history(states: &[BackupState]) -> Vec<Backup> {
        let mut all: Vec<_> = (1..).zip(states).map(|(number, state)| example(number, *state)).collect();
        all.reverse();
        all
    }

    /// On an hourly schedule. Times are minutes.
    fn is_due_at(now: u64, last_used: u64, states: &[BackupState]) -> bool {
        let minutes = Duration::from_mins;
        is_due(&history(states), minutes(60), minutes(now - last_used), Timestamp(0) + minutes(now))
    }

    #[test]
    fn one_is_due_at_first_then_each_interval_and_sooner_after_a_failure() {
        assert!(is_due_at(0, 0, &[]));
        assert!(!is_due_at(60, 60, &[Available]) && is_due_at(61, 61, &[Available]));
        assert!(!is_due_at(15, 15, &[Failed]) && is_due_at(16, 16, &[Failed]));
        assert!(!is_due_at(500, 500, &[Running]));
    }

    #[test]
    fn an_unused_cluster_is_left_alone_while_a_whole_backup_has_everything() {
        assert!(!is_due_at(500, 0, &[Available]));
        assert!(is_due_at(500, 2, &[Available]));
        assert!(is_due_at(500, 0, &[Damaged]));
        assert!(is_due_at(500, 2, &[Available, Failed, Deleting]));
    }

    #[test]
    fn no_run_of_bad_backups_displaces_a_whole_one() {
        assert_eq!(expired(&history(&[Failed, Available, Available, Available, Running]), 2), [2, 1]);
        assert_eq!(expired(&history(&[Available, Failed, Failed, Failed, Failed]), 1), [2]);
        assert_eq!(expired(&history(&[Available, Damaged, Damaged, Deleting]), 1), [2]);
        let mut unreadable = history(&[Available, Available]);
        unreadable[0].shown.error = Some("it could not be checked".into());
        assert!(expired(&unreadable, 1).is_empty());
    }
}
