//! Follows a host's orders, resizes its instances now and then, and reports as an agent does.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rand::seq::IteratorRandom;
use tidepool_model::protocol::host::{
    Fact, HostFacts, HostReport, InstalledEngine, JournalBatch, JournalEntry, Orders, Receipt, Standing,
};
use tidepool_model::protocol::reporting::Reporter;
use tidepool_model::protocol::{Known, VERSION, Versioned};
use tidepool_model::settings::{self, DriverKind};
use tidepool_model::{Acu, Bytes, EngineKind, HostId, InstanceId};
use tidepool_platform::fleet_link::{FleetLink, RETRY_AFTER};
use tidepool_platform::trust::Membership;
use tidepool_platform::{lock, now};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::instance::{Instance, VOLUME};
use super::{Home, Tally, note};

pub const SIZE: Acu = Acu::whole(64);
/// For each instance, on average.
pub const RESIZE_EVERY: Duration = Duration::from_secs(300);
/// Only so many of a host's instances are a step above their minimum, so that resizing does not fill it.
const MOST_GROWN: u32 = 2;
const HOSTS_IN_DOMAIN: usize = 100;
const HOSTS_IN_RACK: usize = 20;
/// As an agent has it.
const BETWEEN_REPORTS: Duration = Duration::from_millis(25);

struct Host {
    id: HostId,
    fleet_id: String,
    facts: HostFacts,
    known: Known,
    survey: bool,
    instances: BTreeMap<InstanceId, Instance>,
    journal: Journal,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Journal {
    last: i64,
    unacknowledged: Vec<JournalEntry>,
}

impl Journal {
    fn bill(&mut self, instance: &InstanceId, capacity: Acu) {
        self.last += 1;
        let fact = Fact::Capacity(capacity);
        self.unacknowledged.push(JournalEntry { seq: self.last, at: now(), instance: instance.clone(), fact });
    }
}

pub async fn run(id: HostId, number: usize, member: Membership, first: Versioned<Orders>, tally: Arc<Mutex<Tally>>) {
    let (fleet_id, news) = (first.fleet_id.clone(), Notify::new());
    let host = Mutex::new(Host {
        id,
        fleet_id: fleet_id.clone(),
        facts: facts(number),
        known: first.known(),
        survey: false,
        instances: BTreeMap::new(),
        journal: Journal::default(),
        tally,
    });
    lock(&host).follow(first);
    let follow = async {
        loop {
            let known = lock(&host).known.clone();
            let orders = member.link.next_orders(&fleet_id, &known).await;
            if lock(&host).follow(orders) {
                news.notify_one();
            }
        }
    };
    tokio::select! {
        never = follow => never,
        () = keep_reporting(&host, &member.link, &news) => {}
        never = member.keep_renewing() => match never {},
    }
}

fn facts(number: usize) -> HostFacts {
    let settings::Host { network, disk, move_bandwidth, .. } = settings::Host::default();
    let engines = [(EngineKind::MariaDb, "10.11.14"), (EngineKind::Postgres, "15.14")];
    let [.., high, middle, low] = number.to_be_bytes();
    HostFacts {
        agent_version: VERSION.into(),
        // Nothing connects to it.
        address: SocketAddr::from((Ipv4Addr::new(127, 128 | high, middle, low), 7401)),
        size: SIZE,
        network,
        disk,
        driver: DriverKind::Process,
        storage_domain: format!("storage-{}", number / HOSTS_IN_DOMAIN),
        failure_domain: format!("rack-{}", number / HOSTS_IN_RACK),
        engines: engines.map(|(engine, version)| InstalledEngine { engine, version: version.into() }).into(),
        unenforced: None,
        move_bandwidth,
        hypervisor: None,
    }
}

async fn keep_reporting(host: &Mutex<Host>, link: &FleetLink, news: &Notify) {
    let (mut reporter, started) = (Reporter::default(), Instant::now());
    loop {
        let sent = Instant::now();
        let report = reporter.compose(lock(host).whole_report(sent), sent - started);
        let outcome = link.report::<Receipt>(&report).await;
        reporter.settle(outcome.as_ref().ok());
        let instances = report.instances.len();
        drop(report);
        match outcome {
            Ok(receipt) => {
                lock(host).take_receipt(&receipt, sent, instances);
                if receipt.wants_whole {
                    sleep(BETWEEN_REPORTS).await;
                } else {
                    await_news(host, news, *reporter.pace.heartbeat).await;
                }
            }
            Err(error) => {
                let note_failure = |host: &Host| lock(&host.tally).note_failure(host.id.as_str(), &error);
                note_failure(&lock(host));
                sleep(RETRY_AFTER.max(*reporter.pace.heartbeat / 4)).await;
            }
        }
    }
}

/// Resizes come at random, so the wait for the next can be drawn afresh each time.
async fn await_news(host: &Mutex<Host>, news: &Notify, heartbeat: Duration) {
    let began = Instant::now();
    let (count, ready_at) = {
        let instances = &lock(host).instances;
        (instances.len(), instances.values().filter_map(|instance| instance.ready_at).min())
    };
    let otherwise = ready_at.map_or(heartbeat, |at| heartbeat.min(at.saturating_duration_since(began)));
    let draw = || RESIZE_EVERY.mul_f64(-rand::random_range(f64::EPSILON..1.0).ln() / count as f64);
    let resize = (count > 0).then(draw).filter(|wait| *wait < otherwise);
    if timeout(resize.unwrap_or(otherwise), news.notified()).await.is_err() && resize.is_some() {
        lock(host).resize_one();
    }
    if let Some(rest) = BETWEEN_REPORTS.checked_sub(began.elapsed()) {
        sleep(rest).await;
    }
}

impl Host {
    fn reserved(&self) -> Acu {
        self.instances.values().map(|instance| instance.report.reserved).sum()
    }

    /// Says whether there is news. It keeps no assignment, and so none of their certificates.
    fn follow(&mut self, orders: Versioned<Orders>) -> bool {
        let shared = self.tally.clone();
        self.known = orders.known();
        let (Orders { rules, assignments, unchanged, survey, .. }, mut tally) = (orders.content, lock(&shared));
        tally.heard.entry(self.id.clone()).or_default().term = self.known.term;
        let is_hot = (self.reserved() + Acu::from_milli(Acu::STEP.milli() * MOST_GROWN)).share_of(SIZE)
            > rules.fleet.hot_threshold;
        for unknown in unchanged.iter().filter(|id| !self.instances.contains_key(id)) {
            note(&mut tally.wrong_orders, format!("{} never had {unknown}, which is said to be unchanged", self.id));
        }
        let listed: BTreeSet<_> = unchanged.iter().chain(assignments.iter().map(|it| &it.instance)).collect();
        let gone: Vec<_> = self.instances.extract_if(.., |id, _| !listed.contains(id)).collect();
        for (id, _) in gone.iter().filter(|(_, instance)| instance.runs()) {
            self.note_stop(id, false, &mut tally);
        }
        for assignment in &assignments {
            let (id, room, address) = (&assignment.instance, SIZE - self.reserved(), self.facts.address.ip());
            let instance = self.instances.entry(id.clone()).or_insert_with(|| Instance::new(assignment, address));
            let ran = instance.runs();
            instance.follow(assignment, room);
            match (ran, instance.runs()) {
                (false, true) => {
                    self.journal.bill(id, instance.report.capacity);
                    let home = tally.homes.entry(id.clone()).or_insert(Home { first_told: Instant::now(), host: None });
                    if let Some(other) = home.host.replace(self.id.clone()) {
                        note(&mut tally.wrong_orders, format!("{} is to run {id}, which runs on {other}", self.id));
                    }
                }
                (true, false) => self.note_stop(id, is_hot && assignment.resumable, &mut tally),
                _ => {}
            }
        }
        let is_asked = survey && !self.survey;
        self.survey = survey;
        is_asked || !gone.is_empty() || !assignments.is_empty()
    }

    fn note_stop(&mut self, id: &InstanceId, is_relief: bool, tally: &mut Tally) {
        self.journal.bill(id, Acu::ZERO);
        if let Some(home) = tally.homes.get_mut(id) {
            home.host.take_if(|host| *host == self.id);
        }
        if is_relief {
            tally.counts.reliefs += 1;
        } else {
            note(&mut tally.stopped, format!("{id} was taken from {}", self.id));
        }
    }

    fn resize_one(&mut self) {
        let is_grown = |instance: &Instance| instance.report.capacity > instance.floor;
        let grown = self.instances.values().filter(|instance| is_grown(instance)).count();
        let may_grow = grown < MOST_GROWN as usize && self.reserved() + Acu::STEP <= SIZE;
        let able = |it: &&mut Instance| it.report.standing == Standing::Running && (may_grow || is_grown(it));
        let Some(instance) = self.instances.values_mut().filter(able).choose(&mut rand::rng()) else { return };
        instance.resize(if is_grown(instance) { instance.floor } else { instance.floor + Acu::STEP });
        self.journal.bill(&instance.report.instance, instance.report.capacity);
        lock(&self.tally).counts.resizes += 1;
    }

    fn whole_report(&mut self, at: Instant) -> HostReport {
        let instances: Vec<_> = self.instances.values_mut().map(|instance| instance.present_report(at)).collect();
        let volumes = instances.iter().filter(|it| it.has_data).map(|it| (it.instance.clone(), Some(VOLUME)));
        let entries = self.journal.unacknowledged.clone();
        HostReport {
            fleet_id: self.fleet_id.clone(),
            run: 1,
            number: 0,
            facts: Some(self.facts.clone()),
            free_disk: Bytes::gib(8192),
            volumes: self.survey.then(|| volumes.collect()),
            instances,
            gone: Vec::new(),
            purged: Vec::new(),
            has_same_volumes: false,
            cannot_upgrade: None,
            harvest: None,
            journal: JournalBatch { journal_id: format!("journal-of-{}", self.id), entries, complete_until: now() },
        }
    }

    fn take_receipt(&mut self, receipt: &Receipt, sent: Instant, instances: usize) {
        self.journal.unacknowledged.retain(|entry| entry.seq > receipt.acknowledged);
        let mut tally = lock(&self.tally);
        tally.counts.reports += 1;
        tally.counts.instance_reports += instances;
        if !receipt.wants_whole {
            tally.heard.entry(self.id.clone()).or_default().sent = Some(sent);
        }
    }
}
