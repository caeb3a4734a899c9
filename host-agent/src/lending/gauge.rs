//! Measures the databases and the nodes, and says what can be lent.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use tidepool_cgroups::{Group, PageCache};
use tidepool_harvest::numa::{Node, Request};
use tidepool_harvest::{Borrower, CacheSample, Estimate, MemoryLimits, Promises, is_pressed};
use tidepool_model::harvest::{Amount, Band, Cores, NodeReport, PerBand};
use tidepool_model::protocol::harvest::{HarvestReport, Terms};
use tidepool_model::protocol::host::Rules;
use tidepool_model::{Acu, Bytes, InstanceId, Resource};

use super::grounds::Grounds;
use super::run::Run;
use crate::host::Host;

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
/// A node's free memory never stands still, and each change of a report is sent.
const MEMORY_GRAIN: Bytes = Bytes::mib(16);

#[derive(Default)]
pub struct Gauge {
    estimate: Option<Estimate>,
    sampled_at: Option<Duration>,
    samples: BTreeMap<InstanceId, (Duration, CacheSample)>,
    /// The databases' CPU and memory.
    used: (Acu, Acu),
    /// At the last sample. One alone may be a restart, or a dropped table.
    was_pressed: bool,
    /// After pressure, nothing more is lent until this.
    wary_until: Duration,
}

#[derive(Clone, Copy)]
struct NodeRoom {
    id: u32,
    total: Bytes,
    lendable: Bytes,
    /// What its tasks have asked for and have yet to touch, which the kernel counts as free.
    untouched: Bytes,
}

pub struct Reading {
    pub limits: MemoryLimits,
    pub is_pressed: bool,
    is_wary: bool,
    cpu: Cores,
    nodes: Vec<NodeRoom>,
}

fn sample(group: &Group) -> io::Result<(Duration, CacheSample)> {
    let PageCache { cached, refaulted, .. } = group.page_cache()?;
    let cache = CacheSample { used: group.memory_used()?, cached, limit: group.memory_limit()?, refaulted };
    Ok((group.cpu_used()?, cache))
}

impl Gauge {
    pub fn read(
        &mut self,
        host: &Host,
        grounds: &mut Grounds,
        runs: &BTreeMap<i64, Run>,
        terms: Terms,
        rules: &Rules,
        arriving: Acu,
    ) -> io::Result<Reading> {
        let (now, half_life, nodes) = (host.uptime(), *rules.scaling.shrink_after, grounds.open(rules)?.read()?);
        let is_pressed = self.sampled_at.is_none_or(|at| now >= at + SAMPLE_EVERY) && self.sample_all(host, rules, now);
        let borrowers: Vec<_> = runs.values().filter_map(|run| Some((run.as_borrower()?, run.memory_used))).collect();
        if is_pressed && !borrowers.is_empty() {
            self.wary_until = now + half_life;
        }
        let promises = {
            let ledger = &host.books().ledger;
            let claimed = (ledger.total_claimed() + arriving).min(ledger.size());
            Promises { size: ledger.size(), claimed, largest_growth: ledger.largest_growth() }
        };
        let estimate = self.estimate.get_or_insert_with(|| Estimate::new(rules.acu, promises, terms, now));
        estimate.observe(now, promises, self.used, terms, half_life);

        let requests =
            borrowers.iter().map(|(it, _)| Request { memory: it.memory, nodes: std::slice::from_ref(&it.node) });
        let lendable = grounds.open(rules)?.headroom.lendable(&nodes, &requests.collect::<Vec<_>>());
        let room = |(node, lendable): (&Node, Bytes)| {
            let here = borrowers.iter().filter(|(it, _)| it.node == node.id);
            NodeRoom {
                id: node.id,
                total: node.total,
                lendable,
                untouched: here.map(|(it, used)| it.memory - *used).sum(),
            }
        };
        Ok(Reading {
            limits: estimate.memory_limits(),
            cpu: estimate.lendable_cpu(),
            nodes: nodes.iter().zip(lendable).map(room).collect(),
            is_wary: now < self.wary_until,
            is_pressed,
        })
    }

    /// Says whether any database is under pressure. One that cannot be measured counts with all that it has reserved.
    fn sample_all(&mut self, host: &Host, rules: &Rules, now: Duration) -> bool {
        let awake: Vec<_> = {
            let books = host.books();
            books.slots.keys().filter_map(|id| Some((id.clone(), books.ledger.reserved(id)?))).collect()
        };
        let (before, length) = (std::mem::take(&mut self.samples), now - self.sampled_at.replace(now).unwrap_or(now));
        let (mut cpu, mut memory, mut any_is_pressed) = (Duration::ZERO, Acu::ZERO, false);
        for (id, reserved) in awake {
            let Some(present) = host.driver.engine_group(&id).and_then(|group| sample(&group).ok()) else {
                memory += reserved;
                continue;
            };
            memory += rules.acu.acu_for(Resource::Memory, present.1.used.as_f64());
            if let Some(before) = before.get(&id) {
                cpu += present.0.saturating_sub(before.0);
                any_is_pressed |= is_pressed(before.1, present.1);
            }
            self.samples.insert(id, present);
        }
        self.used = (rules.acu.acu_for(Resource::Cpu, cpu.div_duration_f64(length)), memory);
        std::mem::replace(&mut self.was_pressed, any_is_pressed) && any_is_pressed
    }
}

fn held<'a>(tasks: impl Iterator<Item = &'a Borrower>) -> Bytes {
    tasks.map(|task| task.memory).sum()
}

impl Reading {
    pub fn node_limits(&self) -> Vec<(u32, Bytes)> {
        self.nodes.iter().map(|node| (node.id, node.lendable)).collect()
    }

    /// Whether a database waits for what these hold, or the machine is really short of it.
    pub fn is_short(&self, tasks: &[Borrower]) -> bool {
        let is_overdrawn = |node: &NodeRoom| held(tasks.iter().filter(|task| task.node == node.id)) > node.lendable;
        let batch = held(tasks.iter().filter(|task| task.rank.band == Band::Batch));
        batch > self.limits.batch_at_worst || self.is_wary || self.nodes.iter().any(is_overdrawn)
    }

    fn limit(&self, band: Band) -> Bytes {
        if band == Band::Batch { self.limits.batch } else { self.limits.all }
    }

    /// Gives the node that has most room for a new task, if any has enough. A lower band is not in its way.
    pub fn take_room(&mut self, band: Band, memory: Bytes, tasks: &[Borrower]) -> Option<u32> {
        let in_way = || tasks.iter().filter(|task| task.rank.band >= band);
        (!self.is_wary && held(in_way()) + memory <= self.limit(band)).then_some(())?;
        let room =
            |node: &NodeRoom| node.lendable - node.untouched - held(in_way().filter(|task| task.node == node.id));
        let node = self.nodes.iter_mut().filter(|node| room(node) >= memory).max_by_key(|node| room(node))?;
        (node.lendable, node.untouched) = (node.lendable + memory, node.untouched + memory);
        Some(node.id)
    }

    /// Without its runs.
    pub fn report(&self, tasks: &[Borrower]) -> HarvestReport {
        let lent = |node: &NodeRoom| held(tasks.iter().filter(|task| task.node == node.id));
        let whole = |node: &NodeRoom| (node.lendable - node.untouched).round_down_to(MEMORY_GRAIN).max(lent(node));
        let of_nodes = self.nodes.iter().map(whole).sum();
        let node = |node: &NodeRoom| NodeReport {
            node: node.id,
            total_bytes: node.total,
            lendable_bytes: node.lendable.round_down_to(MEMORY_GRAIN),
            lent_bytes: lent(node),
        };
        let memory = |band| self.limit(band).round_down_to(MEMORY_GRAIN).min(of_nodes);
        HarvestReport {
            lendable: PerBand::from_fn(|band| Amount { cpu: self.cpu, memory: memory(band) }),
            room: self.nodes.iter().filter(|_| !self.is_wary).map(|node| (node.id, whole(node))).collect(),
            nodes: self.nodes.iter().map(node).collect(),
            ..HarvestReport::default()
        }
    }
}
