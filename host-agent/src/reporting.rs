//! The agent tells the fleet manager what has changed. Nothing else in the agent waits for that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepool_model::protocol::host::{HostReport, JournalBatch, Receipt};
use tidepool_model::protocol::reporting::Reporter;
use tidepool_model::{Bytes, InstanceId};
use tidepool_platform::fleet_link::{FleetLink, HEARTBEAT, LinkError, RETRY_AFTER, RETRY_AFTER_REFUSAL};
use tidepool_platform::lock;
use tokio::task::{JoinHandle, block_in_place, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::journal::Journal;
use crate::resumption::Resumption;

/// Changes that come closer together than this share a report.
const BETWEEN_REPORTS: Duration = Duration::from_millis(25);
const LAST_REPORT_DEADLINE: Duration = Duration::from_secs(2);
const LOOK_DEADLINE: Duration = Duration::from_millis(500);
/// Storage that has not answered for this long is reported as full, so that it is given no instances.
const STORAGE_PATIENCE: Duration = Duration::from_secs(10);

/// The free space, and the volumes if they were asked for and could be listed.
type Sight = (Bytes, Option<Vec<InstanceId>>);

/// Looks at the volumes' storage, which may never answer, as when it has fenced this host.
#[derive(Default)]
struct Lookout {
    overdue: Option<(Instant, JoinHandle<Sight>)>,
    free: Bytes,
}

impl Lookout {
    async fn look(&mut self, at_storage: impl FnOnce() -> Sight + Send + 'static) -> Sight {
        if let Some((began, _)) = self.overdue.as_ref().filter(|(_, look)| !look.is_finished()) {
            return (if began.elapsed() < STORAGE_PATIENCE { self.free } else { Bytes::ZERO }, None);
        }
        let (_, look) = self.overdue.insert((Instant::now(), spawn_blocking(at_storage)));
        let Ok(seen) = timeout(LOOK_DEADLINE, look).await else { return (self.free, None) };
        let (free, volumes) = seen.unwrap_or_default();
        (self.overdue, self.free) = (None, free);
        (free, volumes)
    }
}

pub struct Reporting {
    host: Arc<Host>,
    link: FleetLink,
    run: i64,
    reporter: Reporter,
    lookout: Lookout,
    is_journal_stored: bool,
}

impl Reporting {
    pub fn new(host: Arc<Host>, link: FleetLink, run: i64) -> Self {
        Self { host, link, run, reporter: Reporter::default(), lookout: Lookout::default(), is_journal_stored: true }
    }

    pub async fn keep_up(&mut self) -> ! {
        let host = self.host.clone();
        // A report that left out an adopted instance would show it as down.
        let statuses: Vec<_> = host.books().slots.values().map(|slot| slot.status.clone()).collect();
        let adopted = async {
            for mut status in statuses {
                status.wait_for(|status| status.report.is_some()).await.ok();
            }
        };
        timeout(HEARTBEAT, adopted).await.ok();
        let mut resumption = Resumption::new();
        loop {
            let outcome = self.report().await;
            resumption.after_report(&host, &outcome).await;
            let heartbeat = *self.reporter.pace.heartbeat;
            match outcome {
                Ok(receipt) if self.is_journal_stored => {
                    sleep(BETWEEN_REPORTS).await;
                    if !receipt.wants_whole && host.books().journal.backlog() == 0 {
                        timeout(heartbeat, host.news.notified()).await.ok();
                    }
                }
                Err(LinkError::Refused(_)) => sleep(RETRY_AFTER_REFUSAL).await,
                _ => sleep(RETRY_AFTER.max(heartbeat / 4)).await,
            }
        }
    }

    /// The one before it may have been cut short.
    pub async fn send_last(mut self) {
        self.reporter.settle(None);
        timeout(LAST_REPORT_DEADLINE, self.report()).await.ok();
    }

    async fn report(&mut self) -> Result<Receipt, LinkError> {
        let host = self.host.clone();
        let (volumes, is_asked) = (host.volumes.clone(), host.orders.borrow().content.survey);
        let at_storage = move || (volumes.free_space(), is_asked.then(|| volumes.list().ok()).flatten());
        let (free_disk, volumes) = self.lookout.look(at_storage).await;
        let volumes = volumes.map(|volumes| {
            let sizes = &host.books().volume_sizes;
            volumes.into_iter().map(|volume| (volume.clone(), sizes.get(&volume).copied())).collect()
        });
        // Statuses first, so that the journal holds at least all that they show.
        let instances = host.books().slots.values().filter_map(|slot| slot.status.borrow().present_report()).collect();
        let journal = self.durable_batch();
        let fleet_id = host.orders.borrow().fleet_id.clone();
        let purged = host.books().purged.iter().cloned().collect();
        let cannot_upgrade = lock(&host.cannot_upgrade).clone();
        let harvest = lock(&host.harvest).clone();
        let whole = HostReport {
            fleet_id,
            run: self.run,
            number: 0,
            facts: Some(host.facts.clone()),
            free_disk,
            instances,
            gone: Vec::new(),
            purged,
            volumes,
            has_same_volumes: false,
            cannot_upgrade,
            journal,
            harvest,
        };
        let outcome = self.link.report::<Receipt>(&self.reporter.compose(whole, host.uptime())).await;
        self.reporter.settle(outcome.as_ref().ok());
        outcome.inspect(|receipt| {
            host.report_taken.notify_waiters();
            host.books().journal.acknowledge(receipt.acknowledged);
        })
    }

    /// An entry that was sent and then lost would have its number used twice.
    fn durable_batch(&mut self) -> JournalBatch {
        let durable = block_in_place(|| {
            let (batch, file) = self.host.in_journal(Journal::batch)?;
            file.sync_data().map(|()| batch)
        });
        match (std::mem::replace(&mut self.is_journal_stored, durable.is_ok()), &durable) {
            (true, Err(error)) => tracing::error!(%error, "cannot store the journal, and will keep trying"),
            (false, Ok(_)) => tracing::info!("the journal is stored again"),
            _ => {}
        }
        durable.unwrap_or_else(|_| self.host.books().journal.empty_batch())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn storage_that_hangs_is_asked_once_and_holds_up_no_report() {
        let (mut lookout, (answer, hanging)) = (Lookout::default(), std::sync::mpsc::channel());
        let sight = || (Bytes::gib(1), Some(Vec::new()));
        let until_seen = async |lookout: &mut Lookout| {
            while lookout.look(sight).await != sight() {
                sleep(BETWEEN_REPORTS).await;
            }
        };
        timeout(STORAGE_PATIENCE * 6, until_seen(&mut lookout)).await.unwrap();
        assert_eq!(lookout.look(move || hanging.recv().unwrap()).await, (Bytes::gib(1), None));
        lookout.overdue.as_mut().unwrap().0 -= STORAGE_PATIENCE;
        assert_eq!(lookout.look(sight).await, (Bytes::ZERO, None));
        answer.send(sight()).unwrap();
        timeout(STORAGE_PATIENCE * 6, until_seen(&mut lookout)).await.unwrap();
    }
}
