//! A host's reservations. Pure: time is passed in, as time since any fixed moment.
//!
//! Their sum, with the memory that is lent to `batch` tasks, never exceeds the host's size. A reservation rises in `admit` and `settle`, and falls only when its owner
//! has seen the memory free and calls `lower` or `release`.

mod bucket;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use tidepool_model::api::Temperature;
use tidepool_model::protocol::host::Rules;
use tidepool_model::{Acu, AcuRange};

use self::bucket::Bucket;

const WAKE_RESERVE_SHARE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the host has room for {room} ACU, and {wanted} are needed")]
pub struct NoRoom {
    pub wanted: Acu,
    pub room: Acu,
}

/// Why a claim is not yet met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeldBack {
    #[error("its host is full")]
    Full,
    #[error("its host is nearly full, and shares what is left fairly")]
    Rationed,
    #[error("its host paces growth, so that a move can relieve it in time")]
    Paced,
    #[error("its host is taking back memory that it had lent")]
    Lent,
}

#[derive(Clone, Debug)]
struct Account {
    reserved: Acu,
    claim: Acu,
    /// The claim with its headroom, or with its loan.
    wanted: Acu,
    vital: Acu,
    /// As of its last claim.
    max: Acu,
    bucket: Bucket,
}

impl Account {
    fn capacity(&self) -> Acu {
        self.claim.min(self.reserved)
    }
}

#[derive(Clone, Debug)]
pub struct Ledger<K> {
    size: Acu,
    rules: Rules,
    /// The fleet cannot relieve this host yet, so hot counts as critical.
    rationing: bool,
    accounts: BTreeMap<K, Account>,
    /// Those with less than they want.
    waiting: BTreeSet<K>,
    /// They have no account, and some room is kept for their waking.
    paused: BTreeSet<K>,
    reserved: Acu,
    /// It is no part of the heat, or of the room that is shared out.
    lent: Acu,
}

impl<K: Ord + Clone> Ledger<K> {
    pub fn new(size: Acu, rules: Rules) -> Self {
        let (accounts, waiting, paused, reserved, lent) = Default::default();
        Self { size, rules, rationing: false, accounts, waiting, paused, reserved, lent }
    }

    pub fn follow(&mut self, rules: Rules, rationing: bool) {
        (self.rules, self.rationing) = (rules, rationing);
    }

    pub fn size(&self) -> Acu {
        self.size
    }

    pub fn total_reserved(&self) -> Acu {
        self.reserved
    }

    /// The reservations, with what is being claimed beyond them.
    pub fn total_claimed(&self) -> Acu {
        let beyond = self.waiting.iter().map(|key| &self.accounts[key]).map(|it| it.claim.max(it.vital) - it.reserved);
        (self.reserved + beyond.sum()).min(self.size)
    }

    /// The most that any one instance could still add to what it has or has claimed.
    pub fn largest_growth(&self) -> Acu {
        self.accounts.values().map(|it| it.max - it.reserved.max(it.claim)).max().unwrap_or_default()
    }

    pub fn lent(&self) -> Acu {
        self.lent
    }

    /// Raises what is lent, if nobody has claimed that room.
    pub fn lend(&mut self, to: Acu) -> bool {
        let is_free = to <= self.size - self.total_claimed();
        self.lent = if is_free { self.lent.max(to) } else { self.lent };
        is_free
    }

    /// For what tasks have been seen to hold.
    pub fn observe_lent(&mut self, lent: Acu) {
        self.lent = lent;
    }

    fn free(&self) -> Acu {
        self.size - self.reserved - self.lent
    }

    pub fn reserved(&self, key: &K) -> Option<Acu> {
        self.accounts.get(key).map(|account| account.reserved)
    }

    /// What an instance may use: its claim, as far as that is reserved.
    pub fn capacity(&self, key: &K) -> Acu {
        self.accounts.get(key).map_or(Acu::ZERO, Account::capacity)
    }

    /// Its capacity and its reservation.
    pub fn holding(&self, key: &K) -> Option<(Acu, Acu)> {
        self.accounts.get(key).map(|account| (account.capacity(), account.reserved))
    }

    /// Keeps an account as it is until its next claim.
    pub fn hold(&mut self, key: &K) {
        let Some(account) = self.accounts.get_mut(key) else { return };
        (account.claim, account.wanted) = (account.capacity(), account.reserved);
        self.waiting.remove(key);
    }

    /// Opens an account, whole or not at all. Repeating it changes nothing.
    pub fn admit(&mut self, key: K, wanted: Acu, now: Duration) -> Result<(), NoRoom> {
        let (wanted, room) = (wanted.step_up(), self.free());
        if self.accounts.contains_key(&key) {
            return Ok(());
        }
        if wanted > room {
            return Err(NoRoom { wanted, room });
        }
        self.reserved += wanted;
        self.paused.remove(&key);
        let account = Account {
            reserved: wanted,
            claim: wanted,
            wanted,
            vital: Acu::ZERO,
            max: wanted,
            bucket: Bucket::full(now),
        };
        self.accounts.insert(key, account);
        Ok(())
    }

    /// Raises an account to what an arriving instance holds, whole or not at all.
    pub fn enlarge(&mut self, key: K, to: Acu, now: Duration) -> Result<(), NoRoom> {
        let held = self.reserved(&key).unwrap_or_default();
        let (wanted, room) = (to.step_up().max(held), self.free() + held);
        if wanted > room {
            return Err(NoRoom { wanted, room });
        }
        self.release(&key);
        self.admit(key, wanted, now)
    }

    /// Takes what an instance asks for, and does not trust it. Above its maximum it may keep, but gains only a loan
    /// of vital memory, which is reserved and is not capacity.
    pub fn claim(&mut self, key: &K, capacity: Acu, vital: Acu, range: AcuRange) {
        let Some(account) = self.accounts.get_mut(key) else { return };
        let asked = capacity.step_up().max(range.floor());
        (account.claim, account.max) = (asked.min(range.max.max(account.capacity())), range.max);
        account.vital = vital.step_up().min(asked).min(range.max_with_loan());
        let headroom = account.claim.times(self.rules.scaling.headroom).step_down();
        account.wanted = (account.claim + headroom).min(range.max).max(asked.min(account.reserved)).max(account.vital);
        if account.wanted > account.reserved {
            self.waiting.insert(key.clone());
        } else {
            self.waiting.remove(key);
        }
    }

    /// What an account could be lowered to, if it holds more than it wants.
    pub fn surplus_down_to(&self, key: &K) -> Option<Acu> {
        self.accounts.get(key).filter(|account| account.wanted < account.reserved).map(|account| account.wanted)
    }

    /// Takes back what has been seen to be free.
    pub fn lower(&mut self, key: &K, to: Acu) {
        let Some(account) = self.accounts.get_mut(key) else { return };
        let freed = account.reserved - to.max(account.wanted);
        account.reserved -= freed;
        self.reserved -= freed;
    }

    pub fn pause(&mut self, key: &K) {
        self.release(key);
        self.paused.insert(key.clone());
    }

    pub fn is_paused(&self, key: &K) -> bool {
        self.paused.contains(key)
    }

    /// Growth leaves this free, so that an instance can wake while the fleet manager is not there to move it.
    fn wake_reserve(&self) -> Acu {
        Acu::STEP.times(self.paused.len() as f64).min(self.size.times(WAKE_RESERVE_SHARE).step_up())
    }

    pub fn release(&mut self, key: &K) {
        self.paused.remove(key);
        self.waiting.remove(key);
        self.reserved -= self.accounts.remove(key).map_or(Acu::ZERO, |account| account.reserved);
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether time alone would get somebody more capacity.
    pub fn is_pacing(&self) -> bool {
        self.waiting.iter().any(|key| matches!(self.held_back(key), Some(HeldBack::Paced | HeldBack::Rationed)))
    }

    /// Grants what can be granted now, and names those who got some.
    pub fn settle(&mut self, now: Duration) -> BTreeSet<K> {
        let mut raised = BTreeSet::new();
        // Room is dealt a step at a time to whoever has least. A step that its bucket does not yet allow is still
        // set aside, so that on a nearly full host the quick cannot take the share of the slow.
        let mut room = self.size - self.reserved;
        let mut turns: BinaryHeap<_> =
            self.waiting.iter().filter_map(|key| self.turn(key, self.accounts[key].reserved)).collect();
        while room >= Acu::STEP
            && self.free() >= Acu::STEP
            && let Some(Reverse((need, dealt, key))) = turns.pop()
        {
            if need != Need::Vital && room < self.wake_reserve() + Acu::STEP {
                break;
            }
            let temperature = self.temperature_at(self.reserved + Acu::STEP);
            // Headroom is a convenience, and never makes a host hot.
            if need == Need::Headroom && self.temperature_at(self.size - room + Acu::STEP) != Temperature::Cool {
                break;
            }
            room -= Acu::STEP;
            turns.extend(self.turn(&key, dealt + Acu::STEP));
            let Some(account) = self.accounts.get_mut(&key).filter(|account| account.reserved == dealt) else {
                continue;
            };
            let interval = *self.rules.scaling.hot_growth_interval;
            if need == Need::Vital || account.bucket.take_step(now, dealt, (self.size, temperature), interval) {
                account.reserved += Acu::STEP;
                self.reserved += Acu::STEP;
                if account.reserved >= account.wanted {
                    self.waiting.remove(&key);
                }
                raised.insert(key);
            }
        }
        raised
    }

    pub fn held_back(&self, key: &K) -> Option<HeldBack> {
        self.accounts.get(key).filter(|account| account.claim > account.reserved)?;
        Some(match self.temperature_at(self.reserved + Acu::STEP) {
            _ if self.size - self.reserved < self.wake_reserve() + Acu::STEP => HeldBack::Full,
            _ if self.free() < Acu::STEP => HeldBack::Lent,
            Temperature::Critical => HeldBack::Rationed,
            _ => HeldBack::Paced,
        })
    }

    fn turn(&self, key: &K, dealt: Acu) -> Option<Reverse<(Need, Acu, K)>> {
        let account = &self.accounts[key];
        let levels = [(account.vital, Need::Vital), (account.claim, Need::Capacity), (account.wanted, Need::Headroom)];
        let (_, need) = levels.into_iter().find(|(level, _)| dealt < *level)?;
        Some(Reverse((need, dealt, key.clone())))
    }

    fn temperature_at(&self, reserved: Acu) -> Temperature {
        match Temperature::of(reserved.share_of(self.size), &self.rules.fleet) {
            Temperature::Hot if self.rationing => Temperature::Critical,
            temperature => temperature,
        }
    }
}

/// In the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// Memory that prevents an out-of-memory kill. It needs no token.
    Vital,
    Capacity,
    Headroom,
}

#[cfg(test)]
mod tests;
