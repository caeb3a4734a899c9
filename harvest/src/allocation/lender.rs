//! One host's room, and who would have to leave it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use tidepool_model::harvest::{Amount, Band, PerBand, Rank};
use tidepool_model::protocol::harvest::MOST_RUNS;
use tidepool_model::{Bytes, HostId};

use super::{Account, Queued};

/// A later run or offer has a higher number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Run(i64),
    Offer(i64),
    /// Of this round, in which no higher rank can follow it.
    NewTask,
    NewOffer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holding {
    pub holder: Holder,
    pub account: Account,
    pub rank: Rank,
    pub size: Amount,
    /// Absent until its host has said.
    pub node: Option<u32>,
    /// It has been told to stop.
    pub is_leaving: bool,
}

impl Holding {
    fn is_offer(&self) -> bool {
        matches!(self.holder, Holder::Offer(_) | Holder::NewOffer)
    }

    /// A `best-effort` task is never in the way of `batch`: its host kills it to make the room.
    fn is_in_way_of(&self, band: Band) -> bool {
        self.rank.band >= band || self.is_offer()
    }
}

/// What is in the way of each band.
#[derive(Clone, Debug, Default)]
struct Held {
    batch: Amount,
    in_way: PerBand<Amount>,
    on_nodes: BTreeMap<(Option<u32>, Band), Bytes>,
}

impl Held {
    fn change(&mut self, holding: &Holding, by: fn(Amount, Amount) -> Amount) {
        if holding.rank.band == Band::Batch {
            self.batch = by(self.batch, holding.size);
        }
        for band in [Band::Batch, Band::BestEffort].into_iter().filter(|band| holding.is_in_way_of(*band)) {
            self.in_way[band] = by(self.in_way[band], holding.size);
            let memory = self.on_nodes.entry((holding.node, band)).or_default();
            *memory = by(Amount { memory: *memory, ..Amount::ZERO }, holding.size).memory;
        }
    }

    fn on(&self, node: u32, band: Band) -> Bytes {
        self.on_nodes.get(&(Some(node), band)).copied().unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Lender {
    pub id: HostId,
    pub failure_domain: String,
    /// As its host reports them.
    pub lendable: PerBand<Amount>,
    nodes: Vec<(u32, Bytes)>,
    /// Why it takes no more, in words that follow "hosts that".
    pub closed: Option<&'static str>,
    /// Its room is being cleared for a higher rank, and so is nobody else's.
    pub(super) is_clearing: bool,
    holdings: Vec<Holding>,
    held: Held,
    runs: usize,
    /// With whether it stays. So that most searches for victims end at once.
    weakest: Option<(bool, Rank)>,
}

impl Lender {
    pub fn new(id: HostId, failure_domain: String, lendable: PerBand<Amount>, nodes: Vec<(u32, Bytes)>) -> Self {
        let (closed, is_clearing, holdings, held, runs, weakest) = Default::default();
        Self { id, failure_domain, lendable, nodes, closed, is_clearing, holdings, held, runs, weakest }
    }

    pub fn holdings(&self) -> &[Holding] {
        &self.holdings
    }

    /// One without a node is counted on the one that its host would choose.
    pub fn hold(&mut self, mut holding: Holding) {
        holding.node = holding.node.or(self.roomiest_node(holding.rank.band).map(|(node, _)| node));
        self.held.change(&holding, Amount::add);
        self.runs += usize::from(!holding.is_offer());
        self.weakest = self.weakest.into_iter().chain([(!holding.is_leaving, holding.rank)]).min();
        self.holdings.push(holding);
    }

    fn roomiest_node(&self, band: Band) -> Option<(u32, Bytes)> {
        self.nodes.iter().map(|&(node, room)| (node, room - self.held.on(node, band))).max_by_key(|(_, free)| *free)
    }

    /// The most that one more task could have.
    pub fn free(&self, band: Band) -> Amount {
        self.free_beside(&self.held, band, self.roomiest_node(band).unwrap_or_default().1)
    }

    fn free_beside(&self, held: &Held, band: Band, on_node: Bytes) -> Amount {
        let of_all =
            (self.lendable.best_effort - held.in_way[band]).within(Amount { memory: on_node, ..Amount::UNLIMITED });
        if band == Band::Batch { of_all.within(self.lendable.batch - held.batch) } else { of_all }
    }

    /// Whether it has less memory to lend than is held in this band.
    pub fn is_overdrawn(&self, band: Band) -> bool {
        self.held.in_way[band].memory > self.lendable.best_effort.memory
            || (band == Band::Batch && self.held.batch.memory > self.lendable.batch.memory)
    }

    pub(super) fn objection_to_size(&self, size: Amount) -> Option<&'static str> {
        let has_node = self.nodes.iter().any(|(_, room)| *room >= size.memory);
        self.closed
            .or((!has_node).then_some("cannot lend that much memory from one node"))
            .or((self.runs >= MOST_RUNS).then_some("run as many tasks as they may"))
    }

    pub(super) fn objection_to(&self, job: &Queued<'_>) -> Option<&'static str> {
        let wanted = job.constraints;
        let is_allowed = (wanted.hosts.is_empty() || wanted.hosts.contains(&self.id))
            && (wanted.failure_domains.is_empty() || wanted.failure_domains.contains(&self.failure_domain));
        match () {
            () if !is_allowed => Some("are outside its constraints"),
            () if self.closed.is_none() && !self.lendable[job.rank.band].holds(job.size) => {
                Some("cannot lend that much")
            }
            () if job.shunned.contains(&self.id) => Some("have, or have just given back, one of its tasks"),
            () => self.objection_to_size(job.size),
        }
    }

    /// Those whose going makes the room: first those that are leaving anyway, then offers, and then tasks, the lowest
    /// rank and the youngest first. One that turns out not to be needed is spared.
    pub(super) fn way_to_clear(&self, rank: Rank, size: Amount) -> Option<Vec<Holding>> {
        // Only on a host that is being cleared can there be room without a victim.
        self.weakest.filter(|weakest| self.is_clearing || *weakest < (true, rank))?;
        let may_go = |it: &&Holding| it.is_in_way_of(rank.band) && (it.is_leaving || it.rank < rank);
        let mut all: Vec<_> = self.holdings.iter().filter(may_go).copied().collect();
        all.sort_by_key(|it| Reverse((!it.is_leaving, !it.is_offer(), it.rank, Reverse(it.holder))));
        let on_node = |&(node, room): &(u32, Bytes)| {
            let fits = |held: &Held| self.free_beside(held, rank.band, room - held.on(node, rank.band)).holds(size);
            let (mut held, mut victims) = (self.held.clone(), all.clone());
            victims.iter().for_each(|it| held.change(it, Amount::sub));
            fits(&held).then_some(())?;
            victims.retain(|it| {
                held.change(it, Amount::add);
                let must_go = !fits(&held);
                must_go.then(|| held.change(it, Amount::sub));
                must_go
            });
            Some(victims)
        };
        self.nodes.iter().filter_map(on_node).min_by_key(|victims| cost(victims))
    }

    pub(super) fn clear(&mut self, victims: &[Holding]) {
        let holdings = std::mem::take(&mut self.holdings);
        (self.held, self.runs, self.weakest) = Default::default();
        self.is_clearing = true;
        holdings.into_iter().filter(|it| !victims.contains(it)).for_each(|staying| self.hold(staying));
    }
}

/// The highest rank that would lose work, and how many tasks would.
pub(super) fn cost(victims: &[Holding]) -> (Option<Rank>, usize) {
    let losing = || victims.iter().filter(|it| !it.is_leaving && !it.is_offer());
    (losing().map(|it| it.rank).max(), losing().count())
}

pub(super) fn why_not(hosts: &[Lender], job: &Queued<'_>) -> String {
    let mut objections = BTreeMap::<_, usize>::new();
    for host in hosts {
        *objections.entry(host.objection_to(job).unwrap_or("are busy with work of no lower priority")).or_default() +=
            1;
    }
    let counts = Vec::from_iter(objections.iter().map(|(objection, count)| format!("that {objection}: {count}")));
    let hosts = if hosts.is_empty() { "The fleet has none".into() } else { format!("Hosts {}", counts.join("; ")) };
    format!("No host has room for {} in the {} band. {hosts}.", job.size, job.rank.band)
}
