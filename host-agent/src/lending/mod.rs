//! Lends the host's idle capacity to tasks, and takes it back. It needs no fleet manager for the taking back.
//!
//! Each pass works from the orders, the ledger and the kernel's counters as they are then, so it is safe to repeat.

mod gauge;
mod grounds;
mod nodes;
mod run;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepool_harvest::{Borrower, Going, evictions};
use tidepool_ledger::{Ledger, NoRoom};
use tidepool_model::harvest::{Band, Ending, EndingKind};
use tidepool_model::protocol::harvest::{HarvestOrders, HarvestReport, RunOrder, Terms};
use tidepool_model::protocol::host::Rules;
use tidepool_model::{Acu, AcuSize, Bytes, InstanceId, Resource};
use tidepool_platform::lock;
use tokio::task::block_in_place;
use tokio::time::sleep;

use self::gauge::{Gauge, Reading};
pub use self::grounds::{Grounds, check};
use self::run::Run;
pub use self::run::{log_of, processes};
use crate::host::Host;

const WHILE_URGENT: Duration = Duration::from_millis(2);
const WHILE_LENDING: Duration = Duration::from_millis(100);
const WHILE_IDLE: Duration = Duration::from_millis(500);
/// The longest that an instance's arrival, or the host's shutdown, waits for killed tasks to be gone.
const KILL_DEADLINE: Duration = Duration::from_secs(8);
/// So that no database waits long for a pass.
const STARTS_AT_A_TIME: usize = 4;

pub struct Lender {
    grounds: Grounds,
    /// With the ended ones whose logs are kept.
    runs: BTreeMap<i64, Run>,
    gauge: Gauge,
    /// The host is shutting down.
    is_closed: bool,
}

pub async fn keep_lending(host: Arc<Host>) {
    let mut orders = host.orders.subscribe();
    loop {
        let wait = block_in_place(|| lock(&host.lender).pass(&host, Acu::ZERO));
        tokio::select! {
            _ = orders.changed() => {}
            () = host.claimed_more.notified() => {}
            () = sleep(wait) => {}
        }
    }
}

/// Admits or enlarges an account. If only lent memory is in the way, that is taken back first.
pub fn with_room(host: &Host, attempt: impl Fn(&mut Ledger<InstanceId>) -> Result<(), NoRoom>) -> Result<(), NoRoom> {
    let lacking = || {
        host.in_ledger(|ledger| match attempt(ledger) {
            Err(refusal) if refusal.wanted <= refusal.room + ledger.lent() => {
                let unreserved = ledger.size() - ledger.total_reserved() - ledger.lent();
                Err((refusal, Some(unreserved + (refusal.wanted - refusal.room))))
            }
            outcome => outcome.map_err(|refusal| (refusal, None)),
        })
    };
    let mut outcome = lacking();
    if let Err((_, Some(_))) = outcome {
        block_in_place(|| {
            // Held throughout, so that no task starts in the room meanwhile.
            let (mut lender, began) = (lock(&host.lender), Instant::now());
            while let Err((_, Some(arriving))) = outcome
                && began.elapsed() < KILL_DEADLINE
            {
                lender.pass(host, arriving);
                std::thread::sleep(WHILE_URGENT);
                outcome = lacking();
            }
        });
    }
    outcome.map_err(|(refusal, _)| refusal)
}

/// Kills every task. They are reported as evicted, and so are queued again.
pub fn shut_down(host: &Host) {
    let (mut lender, began) = (lock(&host.lender), Instant::now());
    lender.is_closed = true;
    lender
        .runs
        .values_mut()
        .for_each(|run| run.dismiss(Ending::new(EndingKind::Evicted, "its host was shut down"), None));
    while !lender.borrowers().is_empty() && began.elapsed() < KILL_DEADLINE {
        lender.pass(host, Acu::ZERO);
        std::thread::sleep(WHILE_URGENT);
    }
}

impl Lender {
    pub fn adopt(grounds: Grounds, state_dir: &Path) -> io::Result<Self> {
        Ok(Self { runs: run::adopt_all(state_dir)?, grounds, gauge: Gauge::default(), is_closed: false })
    }

    fn borrowers(&self) -> Vec<Borrower> {
        self.runs.values().filter_map(Run::as_borrower).collect()
    }

    /// What the ledger counts: `best-effort` tasks keep no database waiting.
    pub fn lent(&self, acu: AcuSize, more: Bytes) -> Acu {
        let batch = self.borrowers().into_iter().filter(|it| it.rank.band == Band::Batch);
        acu.acu_for(Resource::Memory, (batch.map(|it| it.memory).sum::<Bytes>() + more).as_f64())
    }

    /// `arriving` is wanted beyond the ledger's claims. Gives the time until the next pass.
    fn pass(&mut self, host: &Host, arriving: Acu) -> Duration {
        let (orders, rules) = {
            let orders = &host.orders.borrow().content;
            (orders.harvest.clone(), orders.rules.clone())
        };
        if orders.terms.is_none() && self.runs.is_empty() && lock(&host.harvest).is_none() {
            return Duration::MAX;
        }
        self.obey(&orders);
        self.runs.values_mut().for_each(Run::watch);
        let lent = self.lent(rules.acu, Bytes::ZERO);
        host.in_ledger(|ledger| ledger.observe_lent(lent));

        let reading = orders.terms.ok_or_else(|| io::Error::other("harvesting is off")).and_then(|terms| {
            let mut reading = self.gauge.read(host, &mut self.grounds, &self.runs, terms, &rules, arriving)?;
            if arriving == Acu::ZERO && !self.is_closed {
                self.start(host, &orders.runs, &rules, terms, &mut reading);
            }
            // Last, since a `batch` task may have been given the memory of `best-effort` ones.
            self.evict(&reading, terms);
            Ok(reading)
        });
        if let Err(error) = &reading {
            // Without a reading, nothing would take the memory back.
            let unfit = Ending::new(EndingKind::Evicted, format!("its host cannot lend: {error}"));
            self.runs.values_mut().for_each(|run| run.dismiss(unfit.clone(), None));
            let refusal = Ending { kind: EndingKind::Refused, ..unfit };
            orders.runs.iter().for_each(|order| self.end_unstarted(order, refusal.clone()));
        }
        let tasks = self.borrowers();
        let is_killing = tasks.iter().any(|it| it.going == Going::AtOnce);
        // A killed task needs CPU to free its memory, just when the databases want it all. But then the others get
        // some too, so they stay idle unless the memory is needed now, or has long been awaited.
        let is_awaited = reading.as_ref().is_ok_and(|reading| reading.is_short(&tasks));
        let is_urgent = (is_killing && is_awaited) || self.runs.values().any(Run::is_slow_to_end);
        self.grounds.tend((!tasks.is_empty()).then_some(!is_urgent));
        self.publish(host, &orders, reading);
        let has_more = orders.runs.iter().any(|order| !self.runs.contains_key(&order.run)) && !self.is_closed;
        match () {
            () if has_more || is_urgent => WHILE_URGENT,
            () if tasks.is_empty() => WHILE_IDLE,
            () => WHILE_LENDING,
        }
    }

    fn obey(&mut self, orders: &HarvestOrders) {
        let listed: BTreeMap<_, _> = orders.runs.iter().map(|order| (order.run, order)).collect();
        for (number, run) in &mut self.runs {
            match listed.get(number).map(|order| &order.stop) {
                None => run.dismiss(Ending::new(EndingKind::Stopped, "the fleet has given it up"), None),
                Some(Some(why)) => {
                    run.dismiss(Ending::new(EndingKind::Stopped, why), orders.terms.map(|it| *it.notice))
                }
                Some(None) => {}
            }
        }
        for (order, why) in orders.runs.iter().filter_map(|order| Some((order, order.stop.as_ref()?))) {
            self.end_unstarted(order, Ending::new(EndingKind::Stopped, why));
        }
        let is_wanted = |number: &i64| listed.contains_key(number) || orders.logs.binary_search(number).is_ok();
        self.runs.retain(|number, run| is_wanted(number) || !run.forget());
    }

    fn end_unstarted(&mut self, order: &RunOrder, ending: Ending) {
        self.runs.entry(order.run).or_insert_with(|| Run::unstarted(&self.grounds, order, ending));
    }

    fn evict(&mut self, reading: &Reading, terms: Terms) {
        for eviction in evictions(&self.borrowers(), reading.limits, &reading.node_limits(), reading.is_pressed) {
            let notice = (eviction.going == Going::WithNotice).then_some(*terms.notice);
            let Some(run) = self.runs.get_mut(&eviction.run) else { continue };
            run.dismiss(Ending::new(EndingKind::Evicted, eviction.cause.to_string()), notice);
            let label = if notice.is_some() { "with_notice" } else { "at_once" };
            metrics::counter!("tidepool_agent_evictions_total", "how" => label).increment(1);
        }
    }

    fn start(&mut self, host: &Host, orders: &[RunOrder], rules: &Rules, terms: Terms, reading: &mut Reading) {
        let new = Vec::from_iter(orders.iter().filter(|order| !self.runs.contains_key(&order.run)));
        for order in new.into_iter().take(STARTS_AT_A_TIME) {
            let (band, memory) = (order.rank.band, order.work.size.memory);
            let lent = self.lent(rules.acu, memory);
            let node = reading.take_room(band, memory, &self.borrowers());
            match node.filter(|_| band == Band::BestEffort || host.in_ledger(|ledger| ledger.lend(lent))) {
                Some(node) => {
                    drop(self.runs.insert(order.run, Run::start(&mut self.grounds, order, rules, terms, node)))
                }
                None => self.end_unstarted(order, Ending::new(EndingKind::Refused, "its host no longer had the room")),
            }
        }
    }

    fn publish(&self, host: &Host, orders: &HarvestOrders, reading: io::Result<Reading>) {
        let runs = orders.runs.iter().filter_map(|order| self.runs.get(&order.run)).map(Run::report).collect();
        let report = match reading {
            Ok(reading) => HarvestReport { runs, ..reading.report(&self.borrowers()) },
            Err(error) => HarvestReport { runs, problem: Some(error.to_string()), ..HarvestReport::default() },
        };
        let mut published = lock(&host.harvest);
        if published.as_ref().is_none_or(|before| (&before.runs, &before.problem) != (&report.runs, &report.problem)) {
            host.news.notify_one();
        }
        *published = Some(report);
    }
}
