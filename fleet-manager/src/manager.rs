//! What the API and the loops share during a term: the leader's `Control`, and the way from it to the store.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sqlx::pool::PoolConnection;
use sqlx::{Any, Transaction};
use tidepool_model::settings::Settings;
use tidepool_model::{ClusterId, HostId, Timestamp};
use tidepool_platform::{lock, now};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, sleep_until, timeout};

use crate::api::Limits;
use crate::backups::Backups;
use crate::control::{Bells, Control};
use crate::planning::Plans;
use crate::replica::Replica;
use crate::state::{Change, Member, Record, Unstored};
use crate::store::{Db, Result, batch, lease};

/// Changes that come closer together than this share a transaction.
const BETWEEN_BATCHES: Duration = Duration::from_millis(4);
const BETWEEN_CHECKPOINTS: Duration = Duration::from_millis(400);
/// The reconcilers and the hosts' journals wait for the store once the state is this many changes ahead of it.
pub const LONGEST_BACKLOG: usize = 20_000;

pub struct Manager {
    pub replica: Arc<Replica>,
    pub settings: Arc<Settings>,
    pub term: i64,
    pub began_at: Timestamp,
    /// Wakes the reconciler.
    pub work: Notify,
    /// Wakes the sizing loop.
    pub shortage: Notify,
    /// Wakes the loop that deals out lent capacity.
    pub harvest_work: Notify,
    /// Rings after each of its rounds.
    pub harvested: watch::Sender<()>,
    /// Each rings when some orders may have changed.
    pub host_bells: BellPull<HostId>,
    pub group_bells: BellPull<String>,
    /// Each rings when a gateway of the group reports.
    pub gateway_reports: BellPull<String>,
    pub plans: Plans,
    pub backups: Backups,
    pub limits: Limits,
    control: Mutex<Control>,
    began: Instant,
    is_warm: watch::Sender<bool>,
    /// The mark that the store has reached. Absent once the term is over.
    stored: watch::Sender<Option<u64>>,
    has_ended: watch::Sender<bool>,
    unstored: Notify,
    /// One transaction at a time writes.
    writer: tokio::sync::Mutex<()>,
    /// When the last transaction that was committed began.
    renewed: Mutex<Instant>,
}

pub struct BellPull<K>(Mutex<HashMap<K, watch::Sender<()>>>);

impl<K: Hash + Eq + Clone> BellPull<K> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn listen(&self, key: &K) -> watch::Receiver<()> {
        lock(&self.0).entry(key.clone()).or_insert_with(|| watch::Sender::new(())).subscribe()
    }

    pub fn ring(&self, key: &K) {
        let mut bells = lock(&self.0);
        if bells.get(key).is_some_and(|bell| bell.send(()).is_err()) {
            bells.remove(key);
        }
    }

    fn ring_all(&self) {
        lock(&self.0).retain(|_, bell| bell.send(()).is_ok());
    }
}

fn term_is_over() -> sqlx::Error {
    sqlx::Error::Protocol("this fleet manager's term is over".into())
}

impl Manager {
    pub fn new(replica: Arc<Replica>, control: Control) -> Self {
        Self {
            settings: replica.settings.clone(),
            term: control.term,
            began_at: control.now(),
            work: Notify::new(),
            shortage: Notify::new(),
            harvest_work: Notify::new(),
            harvested: watch::Sender::new(()),
            host_bells: BellPull::new(),
            group_bells: BellPull::new(),
            gateway_reports: BellPull::new(),
            plans: Plans::default(),
            backups: Backups::new(replica.shelf.clone()),
            limits: Limits::new(&replica.settings.api),
            control: Mutex::new(control),
            began: Instant::now(),
            is_warm: watch::Sender::new(false),
            stored: watch::Sender::new(Some(0)),
            has_ended: watch::Sender::new(false),
            unstored: Notify::new(),
            writer: tokio::sync::Mutex::new(()),
            renewed: Mutex::new(Instant::now()),
            replica,
        }
    }

    /// Everything else waits meanwhile, so it is held for well under a millisecond where that can be done.
    pub fn control(&self) -> Held<'_> {
        let mut control = lock(&self.control);
        control.tick(now(), self.began.elapsed());
        Held { manager: self, control }
    }

    /// Visits the instances, oldest first, for as long as `visit` says to go on. It lets others in between.
    pub async fn each_member(&self, mut visit: impl FnMut(&Control, &Member) -> bool) {
        const AT_A_TIME: usize = 500;
        let mut after = Some(0);
        while let Some(seq) = after.take() {
            {
                let control = self.control();
                for member in control.state.clusters.members_after(seq).take(AT_A_TIME) {
                    if !visit(&control, member) {
                        return;
                    }
                    after = Some(member.instance.seq);
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// What a cluster's instances prove themselves with, to each other and to the switchboard.
    pub fn cluster_secret(&self, cluster: &ClusterId) -> String {
        self.replica.sealer.derive(cluster.as_str())
    }

    pub fn is_warm(&self) -> bool {
        *self.is_warm.borrow()
    }

    /// Returns once the parts have had their chance to report in this term, or that is over.
    pub async fn warmed_up(&self) {
        if !self.is_warm() {
            let mut is_warm = self.is_warm.subscribe();
            tokio::select! {
                _ = is_warm.wait_for(|is_warm| *is_warm) => {}
                () = self.ended() => {}
            }
        }
    }

    /// If not, another may be leading, and this one acts on nothing until it knows.
    pub fn holds_lease(&self) -> bool {
        let is_fresh = !self.replica.store.is_shared || lock(&self.renewed).elapsed() < *self.settings.store.lease;
        is_fresh && !*self.has_ended.borrow()
    }

    pub fn end(&self) {
        self.has_ended.send_replace(true);
        self.stored.send_replace(None);
    }

    pub async fn ended(&self) {
        self.has_ended.subscribe().wait_for(|has_ended| *has_ended).await.ok();
    }

    /// Returns once the changes up to this mark are in the store. After an error they may or may not be.
    pub async fn stored(&self, mark: u64) -> Result<()> {
        let mut stored = self.stored.subscribe();
        let reached = stored.wait_for(|reached| reached.is_none_or(|reached| reached >= mark)).await;
        reached.ok().and_then(|reached| *reached).map(drop).ok_or_else(term_is_over)
    }

    pub async fn all_stored(&self) -> Result<()> {
        let mark = self.control().state.mark();
        self.stored(mark).await
    }

    /// For a history, with all that has happened so far.
    pub async fn read(&self) -> Result<PoolConnection<Any>> {
        self.all_stored().await?;
        self.replica.store.read().await
    }

    /// For what is only in the store. Committing it also stores the changes that have been made to the state.
    pub async fn write(&self) -> Result<Writing<'_>> {
        let (turn, began) = (self.writer.lock().await, Instant::now());
        let transaction = self.or_end(async {
            let mut transaction = self.replica.store.begin().await?;
            let is_held = !*self.has_ended.borrow() && lease::renew(&mut transaction, self.term).await?;
            is_held.then_some(transaction).ok_or_else(term_is_over)
        });
        Ok(Writing { transaction: transaction.await?, manager: self, began, _turn: turn })
    }

    pub async fn flush(&self) -> Result<()> {
        self.write().await?.commit().await
    }

    /// Each transaction also renews the lease.
    pub async fn keep_storing(self: Arc<Self>) {
        let quiet = if self.replica.store.is_shared { *self.settings.store.lease / 4 } else { Duration::MAX };
        loop {
            timeout(quiet, self.unstored.notified()).await.ok();
            let next = Instant::now() + BETWEEN_BATCHES;
            // Another's transaction may hang with the turn.
            if self.or_end(self.flush()).await.is_err() {
                return;
            }
            sleep_until(next.into()).await;
        }
    }

    /// The commit that fills SQLite's log must empty it, and every change and history waits for that. This leaves it little to do.
    pub async fn keep_checkpointing(self: Arc<Self>) {
        let mut stored = self.stored.subscribe();
        while !self.replica.store.is_shared && stored.changed().await.is_ok() {
            sleep(BETWEEN_CHECKPOINTS).await;
            if let Err(error) = self.replica.store.checkpoint().await {
                tracing::warn!(%error, "cannot checkpoint the store");
            }
        }
    }

    /// The state in memory is ahead of the store, so the term cannot outlast a write that fails or is abandoned.
    async fn or_end<T>(&self, writing: impl Future<Output = Result<T>>) -> Result<T> {
        struct Unfinished<'a>(Option<&'a Manager>);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.inspect(|manager| manager.end());
            }
        }
        let mut unfinished = Unfinished(Some(self));
        let deadline = if self.replica.store.is_shared { *self.settings.store.lease * 2 } else { Duration::MAX };
        let outcome = timeout(deadline, writing).await.unwrap_or(Err(sqlx::Error::PoolTimedOut));
        match &outcome {
            Ok(_) => unfinished.0 = None,
            Err(error) if !*self.has_ended.borrow() => tracing::error!(%error, "cannot write to the store"),
            Err(_) => {}
        }
        outcome
    }
}

/// Letting go of it wakes whoever has something to do.
pub struct Held<'a> {
    manager: &'a Manager,
    control: MutexGuard<'a, Control>,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let Self { manager, control } = self;
        // Half of a change must never be stored.
        if std::thread::panicking() {
            return manager.end();
        }
        control.settle();
        let Bells { hosts, groups, every_part, sizing, harvest } = std::mem::take(&mut control.bells);
        hosts.iter().for_each(|host| manager.host_bells.ring(host));
        groups.iter().for_each(|group| manager.group_bells.ring(group));
        if every_part {
            manager.host_bells.ring_all();
            manager.group_bells.ring_all();
        }
        let due = [
            (sizing, &manager.shortage),
            (harvest, &manager.harvest_work),
            (control.state.backlog() > 0, &manager.unstored),
            (control.is_warm() && !control.state.hosts.are_recounting() && !control.agenda.is_empty(), &manager.work),
        ];
        due.into_iter().filter(|(is_due, _)| *is_due).for_each(|(_, bell)| bell.notify_one());
        if control.is_warm() != manager.is_warm() {
            manager.is_warm.send_replace(true);
        }
    }
}

impl Deref for Held<'_> {
    type Target = Control;
    fn deref(&self) -> &Control {
        &self.control
    }
}

impl DerefMut for Held<'_> {
    fn deref_mut(&mut self) -> &mut Control {
        &mut self.control
    }
}

/// The one transaction that may write. Dropping it undoes only what was written to it directly.
pub struct Writing<'a> {
    manager: &'a Manager,
    transaction: Transaction<'static, Any>,
    began: Instant,
    _turn: tokio::sync::MutexGuard<'a, ()>,
}

impl Writing<'_> {
    pub async fn commit(self) -> Result<()> {
        let Self { manager, mut transaction, began, _turn } = self;
        let Unstored { changes, last_number, mark } = manager.control().state.take_unstored();
        if *manager.has_ended.borrow() {
            return Err(term_is_over());
        }
        metrics::counter!("tidepool_store_batches_total").increment(1);
        metrics::counter!("tidepool_store_rows_total").increment(changes.len() as u64);
        changes.iter().for_each(log);
        let committing = async {
            batch::write(&mut transaction, changes).await?;
            lease::save_last_number(&mut transaction, last_number).await?;
            transaction.commit().await
        };
        manager.or_end(committing).await?;
        *lock(&manager.renewed) = began;
        manager.stored.send_modify(|stored| *stored = stored.map(|_| mark));
        Ok(())
    }
}

fn log(change: &Change) {
    if let Change::Record(record) = change
        && let Record::Event(entry) = &**record
    {
        let (event, cluster) = (&entry.shown, entry.shown.cluster.as_ref().map(ClusterId::as_str));
        tracing::info!(kind = event.kind, cluster, host = event.host.as_ref().map(HostId::as_str), "{}", event.message);
    }
}

impl Deref for Writing<'_> {
    type Target = Db;
    fn deref(&self) -> &Db {
        &self.transaction
    }
}

impl DerefMut for Writing<'_> {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self.transaction
    }
}
