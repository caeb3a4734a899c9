//! A host, and its agent's dealings with the leader: as `host`, `fleet`, `reporting` and `resumption` in the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::rc::Rc;

use tidepool_ledger::Ledger;
use tidepool_model::protocol::Versioned;
use tidepool_model::protocol::host::{
    Assignment, Fact, HostFacts, HostReport, Hypervisor, InstalledEngine, Intent, JournalBatch, JournalEntry, Orders,
    Receipt, Rules,
};
use tidepool_model::protocol::reporting::Reporter;
use tidepool_model::settings::{Accelerator, DriverKind};
use tidepool_model::{Acu, Bytes, EngineKind, HostId, InstanceId};

use super::network::{Letter, Message};
use super::slot::Slot;
use super::{FLEET, SECOND, STEP, Tick, World};

/// The kind of the event that follows each change of capacity in a journal, and gives its number.
pub const USAGE: &str = "usage";
const CALL_DEADLINE: Tick = SECOND;
const POLL_DEADLINE: Tick = 2 * SECOND;
const RESUMES_AFTER: Tick = SECOND;

/// All but `agent` outlasts a crash.
pub struct Host {
    pub id: HostId,
    pub domain: usize,
    pub facts: HostFacts,
    pub agent: Option<Agent>,
    /// When an agent starts, if there is none.
    pub starts_at: Tick,
    pub stalled_until: Tick,
    /// From the leaders.
    pub parted_until: Tick,
    /// While it is parted, it reaches no other host either.
    pub is_isolated: bool,
    /// From its storage, by a fence.
    pub is_cut_off: bool,
    pub was_fenced: bool,
    pub skew: i64,
    pub orders: Option<Versioned<Orders>>,
    pub dirs: BTreeMap<InstanceId, Dir>,
    pub journal: Vec<JournalEntry>,
    pub journal_seq: i64,
    run: i64,
    calls: u64,
}

/// What an agent stores of an instance.
#[derive(Default)]
pub struct Dir {
    pub has_served: bool,
    pub offered: Option<i64>,
    pub billed: Acu,
}

pub struct Agent {
    pub ledger: Ledger<InstanceId>,
    pub slots: BTreeMap<InstanceId, Slot>,
    pub has_news: bool,
    /// Nothing that happened after this has been heard of.
    pub last_contact: Tick,
    has_resumed: bool,
    purged: BTreeSet<InstanceId>,
    reporter: Reporter,
    next_report: Tick,
    /// The number of each call that is open, and its deadline.
    report: Option<(u64, Tick)>,
    poll: Option<(u64, Tick)>,
    /// The term of the leader that it calls.
    chosen: i64,
}

impl Host {
    pub fn new(number: usize, domain: usize, has_guests: bool) -> Self {
        let hypervisor = Hypervisor {
            version: [9, 0, 0],
            accelerator: Accelerator::Kvm,
            cpu: "host".into(),
            cannot_migrate: None,
            address: Ipv4Addr::LOCALHOST,
        };
        let facts = HostFacts {
            agent_version: String::new(),
            address: (Ipv4Addr::LOCALHOST, 1).into(),
            size: Acu::whole(8),
            network: Bytes::gib(8),
            disk: Bytes::gib(8),
            driver: if has_guests { DriverKind::Qemu } else { DriverKind::Process },
            storage_domain: format!("domain-{domain}"),
            failure_domain: format!("rack-{number}"),
            engines: vec![InstalledEngine { engine: EngineKind::Postgres, version: "15.4".into() }],
            unenforced: None,
            move_bandwidth: Bytes::gib(8),
            hypervisor: has_guests.then_some(hypervisor),
        };
        Self {
            id: format!("h{number}").parse().unwrap(),
            domain,
            facts,
            agent: None,
            starts_at: 0,
            stalled_until: 0,
            parted_until: 0,
            is_isolated: false,
            is_cut_off: false,
            was_fenced: false,
            skew: 0,
            orders: None,
            dirs: BTreeMap::new(),
            journal: Vec::new(),
            journal_seq: 0,
            run: 0,
            calls: 0,
        }
    }
}

impl World {
    pub(super) fn agent(&mut self, host: usize) -> &mut Agent {
        self.hosts[host].agent.as_mut().expect("only an agent that runs acts")
    }

    pub(super) fn run_host(&mut self, host: usize) {
        let Host { agent, starts_at, stalled_until, .. } = &self.hosts[host];
        if self.now < *stalled_until || (agent.is_none() && self.now < *starts_at) {
            return;
        }
        if agent.is_none() {
            self.start_agent(host);
        }
        let mut slots = std::mem::take(&mut self.agent(host).slots);
        slots.values_mut().for_each(|slot| self.attend(host, slot));
        self.agent(host).slots = slots;
        self.purge_expired(host);
        self.report(host);
        self.poll(host);
    }

    fn start_agent(&mut self, host: usize) {
        let mut orders = self.hosts[host].orders.take();
        let mut existing: BTreeSet<_> =
            self.engines.iter().filter(|it| it.host == host).map(|it| it.id.clone()).collect();
        let listed = orders.iter().flat_map(|orders| &orders.content.assignments).map(|it| it.instance.clone());
        existing.extend(listed.filter(|id| self.check_volume(host, id, true).is_ok()));
        orders.iter_mut().for_each(|orders| orders.withhold_creations(|id| existing.contains(id)));
        let it = &mut self.hosts[host];
        it.orders = orders;
        let rules = it.orders.as_ref().map_or_else(Rules::default, |orders| orders.content.rules.clone());
        let mut ledger = Ledger::new(it.facts.size, rules);
        for engine in self.engines.iter().filter(|engine| engine.host == host) {
            ledger.admit(engine.id.clone(), engine.memory, STEP * self.now).expect("what runs fits its host");
        }
        it.run += 1;
        it.agent = Some(Agent {
            ledger,
            slots: BTreeMap::new(),
            has_news: true,
            last_contact: self.now,
            has_resumed: false,
            purged: BTreeSet::new(),
            reporter: Reporter::default(),
            next_report: 0,
            report: None,
            poll: None,
            chosen: 0,
        });
        self.note(format!("the agent of {} starts", self.hosts[host].id));
        self.distribute(host);
    }

    fn distribute(&mut self, host: usize) {
        let Host { agent: Some(agent), orders: Some(orders), dirs, .. } = &mut self.hosts[host] else { return };
        let Orders { rules, ration, assignments, .. } = &orders.content;
        agent.ledger.follow(rules.clone(), *ration);
        for given in assignments {
            dirs.entry(given.instance.clone()).or_default();
            let order = Rc::new(given.clone());
            agent.slots.entry(given.instance.clone()).or_insert_with(|| Slot::new(order.clone())).order = order.clone();
        }
        let unlisted = dirs.keys().filter(|id| assignments.iter().all(|given| given.instance != **id));
        for id in unlisted.cloned().collect::<Vec<_>>() {
            self.kill(host, &id);
            self.bill(host, &id, Acu::ZERO);
            let agent = self.agent(host);
            agent.ledger.release(&id);
            agent.has_news |= agent.slots.remove(&id).is_some();
            if self.discard_spare(host, &id).is_ok() {
                self.hosts[host].dirs.remove(&id);
            }
        }
    }

    fn purge_expired(&mut self, host: usize) {
        let due = self.hosts[host].orders.as_ref().map(|orders| orders.content.purge.clone()).unwrap_or_default();
        self.agent(host).purged.retain(|id| due.contains(id));
        for id in due {
            if !self.mishap(50) && self.purge(host, &id).is_ok() {
                let agent = self.agent(host);
                agent.has_news |= agent.purged.insert(id);
            }
        }
    }

    pub(super) fn bill(&mut self, host: usize, id: &InstanceId, capacity: Acu) {
        let Some(dir) = self.hosts[host].dirs.get_mut(id).filter(|dir| dir.billed != capacity) else { return };
        dir.billed = capacity;
        let (at, it) = (self.clock(self.hosts[host].skew), &mut self.hosts[host]);
        let numbered = Fact::Event { kind: USAGE.into(), message: (it.journal_seq + 2).to_string() };
        for fact in [Fact::Capacity(capacity), numbered] {
            it.journal_seq += 1;
            it.journal.push(JournalEntry { seq: it.journal_seq, at, instance: id.clone(), fact });
        }
    }

    /// Gives the term of a leader that takes its connection. It keeps to one for as long as that does.
    fn connect(&mut self, host: usize) -> Option<i64> {
        let chosen = self.agent(host).chosen;
        let mut terms = self.leaders.iter().map(|leader| leader.control.term);
        let term = terms.clone().find(|term| *term == chosen).or(terms.next_back())?;
        if term != chosen {
            let agent = self.agent(host);
            (agent.chosen, agent.poll) = (term, None);
        }
        (self.hosts[host].parted_until <= self.now).then_some(term)
    }

    fn report(&mut self, host: usize) {
        let (now, agent) = (self.now, self.agent(host));
        if agent.report.take_if(|(_, deadline)| *deadline <= now).is_some() {
            agent.reporter.settle(None);
            (agent.last_contact, agent.has_news, agent.chosen) = (now, true, 0);
        }
        if agent.report.is_some() || !(agent.has_news || now >= agent.next_report) {
            return;
        }
        let Some(term) = self.connect(host) else { return self.resume_stopped(host) };
        let complete_until = self.clock(self.hosts[host].skew);
        let it = &mut self.hosts[host];
        let Some(agent) = &mut it.agent else { return };
        let is_asked = it.orders.as_ref().is_some_and(|orders| orders.content.survey) && !it.is_cut_off;
        let sizes = self.volumes[it.domain].keys().map(|id| (id.clone(), Some(Bytes::mib(64))));
        let whole = HostReport {
            fleet_id: FLEET.into(),
            run: it.run,
            number: 0,
            facts: Some(it.facts.clone()),
            free_disk: if it.is_cut_off { Bytes::ZERO } else { Bytes::gib(500) },
            instances: agent.slots.values().filter_map(|slot| slot.status.clone()).collect(),
            gone: Vec::new(),
            purged: agent.purged.iter().cloned().collect(),
            volumes: is_asked.then(|| sizes.collect()),
            has_same_volumes: false,
            cannot_upgrade: None,
            harvest: None,
            journal: JournalBatch { journal_id: "journal".into(), entries: it.journal.clone(), complete_until },
        };
        let message = Message::Report(Box::new(agent.reporter.compose(whole, STEP * now)));
        it.calls += 1;
        let call = it.calls;
        (agent.report, agent.has_news, agent.next_report) = (Some((call, now + CALL_DEADLINE)), false, now + SECOND);
        self.post(Letter { due: 0, host, term, call, message });
    }

    /// Goes back on a stop that no leader can have heard of.
    fn resume_stopped(&mut self, host: usize) {
        let (now, agent) = (self.now, self.agent(host));
        agent.reporter.settle(None);
        for slot in agent.slots.values_mut() {
            let is_unheard = slot.stopped_at.is_some_and(|at| at > agent.last_contact && now > at + RESUMES_AFTER);
            if is_unheard && slot.order.resumable && slot.order.intent == Intent::Stop {
                slot.order = Rc::new(Assignment { intent: Intent::Run, generation: 0, ..(*slot.order).clone() });
                agent.has_resumed = true;
            }
        }
    }

    pub(super) fn take_receipt(&mut self, host: usize, call: u64, receipt: &Receipt) {
        self.witness.check_receipt(&self.hosts[host].id, receipt);
        let Host { agent: Some(agent), journal, .. } = &mut self.hosts[host] else { return };
        if agent.report.take_if(|(open, _)| *open == call).is_some() {
            agent.reporter.settle(Some(receipt));
            journal.retain(|entry| entry.seq > receipt.acknowledged);
            (agent.last_contact, agent.has_news) = (self.now, agent.has_news || receipt.wants_whole);
            if std::mem::take(&mut agent.has_resumed) {
                self.distribute(host);
            }
        }
    }

    fn poll(&mut self, host: usize) {
        let Some(term) = self.connect(host) else { return };
        let it = &mut self.hosts[host];
        let Some(agent) = it.agent.as_mut().filter(|it| it.poll.is_none_or(|(_, until)| until <= self.now)) else {
            return;
        };
        it.calls += 1;
        agent.poll = Some((it.calls, self.now + POLL_DEADLINE));
        let (call, known) = (it.calls, it.orders.as_ref().map(Versioned::known).unwrap_or_default());
        self.post(Letter { due: 0, host, term, call, message: Message::Poll(known) });
    }

    pub(super) fn take_orders(&mut self, host: usize, call: u64, mut orders: Versioned<Orders>) {
        let Host { agent: Some(agent), orders: stored, .. } = &mut self.hosts[host] else { return };
        if agent.poll.take_if(|(open, _)| *open == call).is_none() {
            return;
        }
        if let Some(before) = stored {
            let listed = orders.content.assignments.len() + orders.content.unchanged.len();
            orders = orders.map(|changes| changes.completed_from(&before.content));
            assert_eq!(orders.content.assignments.len(), listed, "the orders build on others than the host has");
        }
        *stored = Some(orders);
        self.distribute(host);
    }
}
