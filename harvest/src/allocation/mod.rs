//! Deals out what hosts can lend, by weighted dominant resource fairness.
//!
//! Each turn goes to the highest rank that can still be served. Within a rank it goes to the tenant whose dominant
//! share, over its weight, is least, and then likewise to one of that tenant's frameworks. Its job queue is one of them.

mod lender;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tidepool_model::HostId;
use tidepool_model::api::Constraints;
use tidepool_model::harvest::{Amount, PerBand, Rank};

pub use self::lender::{Holder, Holding, Lender};
use self::shares::Shares;

/// Each framework has offers from this many hosts at most.
pub const MOST_OFFERS: usize = 16;
/// A round ends after this many turns, so that it is short.
const MOST_TURNS: usize = 256;
/// Each costs a look at every host. The rest of their queue then waits for the next round.
const MOST_UNPLACED_JOBS: usize = 64;
/// A turn adds at most this fraction to what a framework has been offered in the round, or one unit.
const OFFER_GROWTH: u64 = 8;

/// A framework of a tenant, or else its job queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub tenant: i64,
    pub framework: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tenant {
    pub weight: f64,
    pub quota: PerBand<Amount>,
}

/// A job that has pending tasks.
#[derive(Clone, Debug)]
pub struct Queued<'a> {
    pub job: i64,
    pub tenant: i64,
    pub rank: Rank,
    pub size: Amount,
    pub tasks: usize,
    pub constraints: &'a Constraints,
    /// Those that have one of its tasks already, or have just refused one.
    pub shunned: BTreeSet<HostId>,
}

/// A framework that wants offers.
#[derive(Clone, Debug)]
pub struct Bidder<'a> {
    pub framework: i64,
    pub tenant: i64,
    pub rank: Rank,
    pub weight: f64,
    pub least: Option<Amount>,
    /// If it is empty, any.
    pub hosts: &'a [HostId],
    pub declined: BTreeSet<HostId>,
    pub open_offers: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Demand<'a> {
    pub tenants: BTreeMap<i64, Tenant>,
    /// Oldest first.
    pub queued: Vec<Queued<'a>>,
    pub bidders: Vec<Bidder<'a>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// A task of this job goes to this host.
    pub placed: Vec<(i64, HostId)>,
    /// By framework.
    pub offered: BTreeMap<(i64, HostId), Amount>,
    /// They make way for a higher rank, which is placed once they have gone.
    pub preempted: Vec<Holder>,
    /// Why each job has tasks left.
    pub reasons: BTreeMap<i64, String>,
    /// There were more turns to take.
    pub is_cut_short: bool,
}

/// One in the line for turns.
enum Claimant<'a> {
    /// A tenant's jobs, the highest rank first.
    Queue(VecDeque<Queued<'a>>),
    Framework(Bidder<'a>),
}

impl Claimant<'_> {
    /// With its weight.
    fn standing(&self) -> Option<(Account, Rank, f64)> {
        match self {
            Self::Queue(jobs) => jobs.front().map(|it| (Account { tenant: it.tenant, framework: None }, it.rank, 1.0)),
            Self::Framework(it) => {
                Some((Account { tenant: it.tenant, framework: Some(it.framework) }, it.rank, it.weight))
            }
        }
    }
}

pub fn allocate(hosts: Vec<Lender>, Demand { tenants, mut queued, bidders }: Demand<'_>) -> Outcome {
    queued.sort_by_key(|job| std::cmp::Reverse(job.rank));
    let mut queues = BTreeMap::<_, VecDeque<_>>::new();
    queued.into_iter().for_each(|job| queues.entry(job.tenant).or_default().push_back(job));
    let mut line: Vec<_> =
        queues.into_values().map(Claimant::Queue).chain(bidders.into_iter().map(Claimant::Framework)).collect();
    let mut round = Round {
        shares: Shares::new(tenants, &hosts),
        hosts,
        outcome: Outcome::default(),
        turns: 0,
        unplaced: BTreeMap::new(),
    };
    while round.turns < MOST_TURNS {
        let waiting = line.iter().enumerate().filter_map(|(index, it)| Some((index, it.standing()?)));
        let Some((index, account)) = round.shares.next(waiting) else { return round.outcome };
        match &mut line[index] {
            Claimant::Queue(jobs) => round.serve_queue(account, jobs),
            Claimant::Framework(bidder) if round.offer(account, bidder).is_some() => round.turns += 1,
            Claimant::Framework(_) => drop(line.remove(index)),
        }
    }
    Outcome { is_cut_short: true, ..round.outcome }
}

struct Round {
    hosts: Vec<Lender>,
    shares: Shares,
    outcome: Outcome,
    turns: usize,
    /// By tenant.
    unplaced: BTreeMap<i64, usize>,
}

impl Round {
    fn serve_queue(&mut self, account: Account, jobs: &mut VecDeque<Queued<'_>>) {
        let Some(job) = jobs.front_mut() else { return };
        let is_behind = self.unplaced.get(&account.tenant) >= Some(&MOST_UNPLACED_JOBS);
        let behind = || format!("It waits behind {MOST_UNPLACED_JOBS} jobs of its tenant that have no room.");
        match if is_behind { Err(behind()) } else { self.place(account, job) } {
            Ok(()) => (job.tasks, self.turns) = (job.tasks - 1, self.turns + 1),
            Err(reason) => {
                job.tasks = 0;
                *self.unplaced.entry(account.tenant).or_default() += 1;
                self.outcome.reasons.entry(job.job).or_insert(reason);
            }
        }
        jobs.pop_front_if(|job| job.tasks == 0);
    }

    /// On the host that has most memory free, where it is least likely to be evicted.
    fn place(&mut self, account: Account, job: &mut Queued<'_>) -> Result<(), String> {
        let &mut Queued { rank, size, .. } = job;
        let left = self.shares.quota_left(account.tenant, rank.band);
        if !left.holds(size) {
            return Err(format!("The tenant's {} quota has {left} left, and a task needs {size}.", rank.band));
        }
        let allowed = || self.hosts.iter().enumerate().filter(|(_, host)| host.objection_to(job).is_none());
        let with_room = allowed().filter(|(_, host)| !host.is_clearing && host.free(rank.band).holds(size));
        let roomiest = with_room.min_by_key(|(_, host)| std::cmp::Reverse(host.free(rank.band).memory));
        let cheapest = || {
            let ways = allowed().filter_map(|(index, host)| Some((index, host.way_to_clear(rank, size)?)));
            ways.min_by_key(|(_, victims)| lender::cost(victims))
        };
        let index = if let Some((index, host)) = roomiest {
            self.outcome.placed.push((job.job, host.id.clone()));
            index
        } else {
            let (index, victims) = cheapest().ok_or_else(|| lender::why_not(&self.hosts, job))?;
            self.hosts[index].clear(&victims);
            victims.iter().for_each(|it| self.shares.take(it.account, it.rank.band, it.size));
            self.outcome.preempted.extend(victims.iter().filter(|it| !it.is_leaving).map(|it| it.holder));
            let reason = format!("It waits for other work to leave {}.", self.hosts[index].id);
            self.outcome.reasons.entry(job.job).or_insert(reason);
            index
        };
        job.shunned.extend(job.constraints.distinct_hosts.then(|| self.hosts[index].id.clone()));
        self.grant(index, Holding { holder: Holder::NewTask, account, rank, size, node: None, is_leaving: false });
        Ok(())
    }

    /// Adds to an offer of this round if it can, so that the offers are few and large.
    fn offer(&mut self, account: Account, bidder: &Bidder<'_>) -> Option<()> {
        let Bidder { framework, rank, least, .. } = *bidder;
        let so_far = self.outcome.offered.iter().filter(|((its, _), _)| *its == framework);
        let so_far: BTreeMap<_, _> = so_far.map(|((_, host), amount)| (host, *amount)).collect();
        let (left, unit) = (self.shares.quota_left(account.tenant, rank.band), least.unwrap_or(Amount::LEAST_TASK));
        let may_have = |host: &Lender| {
            let is_wanted =
                (bidder.hosts.is_empty() || bidder.hosts.contains(&host.id)) && !bidder.declined.contains(&host.id);
            let has_slot = so_far.contains_key(&host.id) || bidder.open_offers + so_far.len() < MOST_OFFERS;
            is_wanted && has_slot && !host.is_clearing && host.objection_to_size(unit).is_none()
        };
        let rooms = self.hosts.iter().enumerate().filter(|(_, host)| may_have(host));
        let rooms = rooms.map(|(index, host)| (index, host, host.free(rank.band).within(left)));
        let (index, host, room) = rooms
            .filter(|(.., room)| room.holds(unit))
            .min_by_key(|(_, host, room)| std::cmp::Reverse((so_far.contains_key(&host.id), room.memory)))?;
        let stride = (so_far.values().copied().sum::<Amount>().count_of(unit) / OFFER_GROWTH).max(1);
        let size = least.map_or(room, |least| least.times(stride.min(room.count_of(least))));
        let offered = self.outcome.offered.entry((framework, host.id.clone())).or_default();
        *offered = *offered + size;
        self.grant(index, Holding { holder: Holder::NewOffer, account, rank, size, node: None, is_leaving: false });
        Some(())
    }

    fn grant(&mut self, host: usize, holding: Holding) {
        self.shares.add(holding.account, holding.rank.band, holding.size);
        self.hosts[host].hold(holding);
    }
}
