//! What the agent's tasks share: the ledger, the journal, and a slot for each instance's owner task.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::gateway::{Cause, Reach};
use tidepool_model::protocol::harvest::HarvestReport;
use tidepool_model::protocol::host::{Assignment, HostFacts, InstanceReport, Intent, Orders, Rules};
use tidepool_model::{Acu, Bytes, InstanceId, Span};
use tidepool_platform::{lock, now};
use tokio::sync::{Notify, mpsc, watch};

use crate::driver::Driver;
use crate::instance;
use crate::journal::Journal;
use crate::lending::Lender;
use crate::peers::{Approach, Peers};
use crate::state::InstanceDirs;
use crate::volumes::Volumes;
use tidepool_ledger::Ledger;

/// How often buckets are looked at while someone waits for one.
const SETTLE_EVERY: Duration = Duration::from_millis(50);

/// What one owner task is to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    /// Absent once the instance must go.
    pub assignment: Option<Assignment>,
    pub rules: Arc<Rules>,
    /// The whole host is stopping, and will run the instance again at its next start.
    pub shutting_down: bool,
}

impl Order {
    /// Whether the instance is still to come by this passage.
    pub fn awaits(&self, passage: i64) -> bool {
        let reserving = self.assignment.as_ref().filter(|it| it.intent == Intent::Reserve);
        reserving.and_then(|it| it.passage.as_ref()).is_some_and(|it| it.number == passage)
    }
}

/// What an owner task shows of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub report: Option<InstanceReport>,
    /// When this agent saw the engine stop. Absent if it was stopped before, and perhaps reported by another.
    pub stopped_at: Option<Instant>,
    /// When a client was last seen.
    pub used_at: Option<Instant>,
}

impl Status {
    pub fn reach(&self) -> Reach {
        self.report.as_ref().map(|report| report.reach.clone()).unwrap_or_default()
    }

    /// With `unused_for`, which grows while the rest stands.
    pub fn present_report(&self) -> Option<InstanceReport> {
        let unused_for = Span(self.used_at?.elapsed());
        self.report.clone().map(|report| InstanceReport { unused_for, ..report })
    }
}

/// The gateways' calls that wake an instance, or keep it awake.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub latest: Option<Cause>,
    pub client_at: Option<Instant>,
}

impl Calls {
    pub fn note(&mut self, cause: Cause) {
        self.latest = Some(cause);
        if let Cause::Client(_) = cause {
            self.client_at = Some(Instant::now());
        }
    }
}

pub struct Slot {
    pub order: watch::Sender<Order>,
    pub status: watch::Receiver<Status>,
    /// The ledger has raised its reservation.
    pub raised: Arc<Notify>,
    pub calls: watch::Sender<Calls>,
    pub approaches: mpsc::Sender<Approach>,
}

pub struct Books {
    pub ledger: Ledger<InstanceId>,
    pub journal: Journal,
    pub slots: BTreeMap<InstanceId, Slot>,
    pub purged: BTreeSet<InstanceId>,
    pub volume_sizes: BTreeMap<InstanceId, Bytes>,
}

pub struct Host {
    pub facts: HostFacts,
    pub driver: Box<dyn Driver>,
    pub peers: Peers,
    pub volumes: Volumes,
    pub dirs: InstanceDirs,
    pub orders: watch::Sender<Versioned<Orders>>,
    pub orders_stored: AtomicBool,
    /// Something has changed that the fleet manager should hear of soon.
    pub news: Notify,
    pub report_taken: Notify,
    /// Why the agent has not done as `Orders::upgrade` says.
    pub cannot_upgrade: Mutex<Option<String>>,
    /// Taken before the books.
    pub lender: Mutex<Lender>,
    /// What the lender last found. Absent if it has had nothing to do.
    pub harvest: Mutex<Option<HarvestReport>>,
    /// The instances want more than they did, which the lender must hear of at once.
    pub claimed_more: Notify,
    /// Held while orders are handed out. Once it is false, none are.
    takes_orders: Mutex<bool>,
    books: Mutex<Books>,
    unsettled: Notify,
    started: Instant,
}

impl Host {
    /// Takes over what is running. No task acts before every reservation is back in the ledger.
    pub fn adopt(
        facts: HostFacts,
        (driver, lender): (Box<dyn Driver>, Lender),
        peers: Peers,
        volumes: Volumes,
        dirs: InstanceDirs,
        mut journal: Journal,
        orders: Versioned<Orders>,
    ) -> io::Result<Arc<Self>> {
        let mut ledger = Ledger::new(facts.size, orders.content.rules.clone());
        let known = dirs.list()?;
        for instance in known.iter().filter(|instance| driver.presence(instance).any()) {
            let reserved = dirs.reservation(instance).unwrap_or(Acu::STEP);
            ledger.admit(instance.clone(), reserved, Duration::ZERO).map_err(|_| {
                io::Error::other(format!("the instances running here hold more than host.acu ({})", facts.size))
            })?;
            tracing::info!(%instance, %reserved, "adopted");
        }
        ledger.observe_lent(lender.lent(orders.content.rules.acu, Bytes::ZERO));
        journal.end_billing_unless(|instance| driver.presence(instance).engine);
        let host = Arc::new(Self {
            facts,
            driver,
            peers,
            volumes,
            dirs,
            orders: watch::Sender::new(orders.clone()),
            orders_stored: AtomicBool::new(true),
            news: Notify::new(),
            report_taken: Notify::new(),
            cannot_upgrade: Mutex::default(),
            lender: Mutex::new(lender),
            harvest: Mutex::default(),
            claimed_more: Notify::new(),
            takes_orders: Mutex::new(true),
            books: Mutex::new(Books {
                ledger,
                journal,
                slots: BTreeMap::new(),
                purged: BTreeSet::new(),
                volume_sizes: BTreeMap::new(),
            }),
            unsettled: Notify::new(),
            started: Instant::now(),
        });
        host.distribute(&orders.content, known);
        Ok(host)
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    /// Uses the journal, brought up to the present.
    pub fn in_journal<T>(&self, using: impl FnOnce(&mut Journal) -> T) -> T {
        let mut books = self.books();
        books.journal.tick(now(), self.uptime());
        using(&mut books.journal)
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// Sends a report now, and says whether one is taken in time.
    pub async fn reaches_fleet_manager(&self, deadline: Duration) -> bool {
        let taken = self.report_taken.notified();
        self.news.notify_one();
        tokio::time::timeout(deadline, taken).await.is_ok()
    }

    pub fn follow(self: &Arc<Self>, orders: Versioned<Orders>) {
        self.orders.send_replace(orders);
        self.follow_again();
    }

    /// Undoes any change that was made to the slots' orders here.
    pub fn follow_again(self: &Arc<Self>) {
        let takes_orders = lock(&self.takes_orders);
        if *takes_orders {
            let orders = self.orders.borrow().content.clone();
            self.distribute(&orders, Vec::new());
        }
    }

    /// The fleet has an instance stopped before it takes it off a host, unless the host was fenced. So one that is not
    /// listed may be another's by now, and is killed, since a clean stop would write to its volume. That is done here,
    /// because its owner task may be waiting for storage that no longer answers.
    fn distribute(self: &Arc<Self>, orders: &Orders, leftovers: Vec<InstanceId>) {
        for unlisted in self.hand_out(orders, leftovers) {
            self.driver.kill(&unlisted);
        }
    }

    /// Gives the instances that are not listed.
    fn hand_out(self: &Arc<Self>, orders: &Orders, leftovers: Vec<InstanceId>) -> Vec<InstanceId> {
        let mut books = self.books();
        books.ledger.follow(orders.rules.clone(), orders.ration);
        let rules = Arc::new(orders.rules.clone());
        let mut assignments: BTreeMap<_, _> =
            books.slots.keys().cloned().chain(leftovers).map(|id| (id, None)).collect();
        assignments.extend(orders.assignments.iter().map(|given| (given.instance.clone(), Some(given.clone()))));
        let unlisted = assignments.iter().filter(|(_, given)| given.is_none()).map(|(id, _)| id.clone()).collect();
        for (id, assignment) in assignments {
            let order = Order { assignment, rules: rules.clone(), shutting_down: false };
            match books.slots.get(&id) {
                Some(slot) if *slot.order.borrow() == order => {}
                Some(slot) => drop(slot.order.send_replace(order)),
                None => drop(books.slots.insert(id.clone(), instance::spawn(self.clone(), id, order))),
            }
        }
        unlisted
    }

    /// Changes the ledger, and passes on any room that this makes or asks for.
    pub fn in_ledger<T>(&self, change: impl FnOnce(&mut Ledger<InstanceId>) -> T) -> T {
        let mut books = self.books();
        let claimed = books.ledger.total_claimed();
        let outcome = change(&mut books.ledger);
        if books.ledger.total_claimed() > claimed {
            self.claimed_more.notify_one();
        }
        for instance in books.ledger.settle(self.uptime()) {
            books.slots.get(&instance).inspect(|slot| slot.raised.notify_one());
        }
        if books.ledger.has_waiting() {
            self.unsettled.notify_one();
        }
        outcome
    }

    pub async fn settle_as_buckets_refill(&self) {
        loop {
            self.unsettled.notified().await;
            tokio::time::sleep(SETTLE_EVERY).await;
            self.in_ledger(|_| ());
        }
    }

    /// Stops every instance cleanly, all at once.
    pub async fn shut_down(&self) {
        *lock(&self.takes_orders) = false;
        let stop = |slot: &Slot| {
            slot.order.send_modify(|order| order.shutting_down = true);
            slot.status.clone()
        };
        let owners: Vec<_> = self.books().slots.values().map(stop).collect();
        for mut status in owners {
            while status.changed().await.is_ok() {}
        }
    }
}
