//! The engine as the kernel sees it: its bounds, and what it uses. Without a cgroup it is only measured.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use procfs::process::Process;
use tidepool_model::{Acu, Bytes};

use crate::Plan;
use tidepool_sizing::KernelSample;

/// An engine that has run for less than this has changed nothing else that matters.
const NEGLIGIBLE_CPU: Duration = Duration::from_millis(2);

pub(crate) struct Confinement {
    plan: Arc<Plan>,
    /// What the CPU and disk bounds are set to. `None` while starting and stopping, when only the host's bound holds.
    rates: Option<Acu>,
    kills_before: u64,
    latest: Option<KernelSample>,
}

impl Confinement {
    pub fn new(plan: Arc<Plan>) -> io::Result<Self> {
        let mut kills_before = 0;
        if let Some(group) = &plan.group {
            group.create()?;
            group.forbid_swap();
            kills_before = group.out_of_memory_kills()?;
        }
        let confinement = Self { plan, rates: None, kills_before, latest: None };
        confinement.bound_memory(confinement.plan.start)?;
        Ok(confinement)
    }

    pub fn bound_memory(&self, capacity: Acu) -> io::Result<()> {
        self.plan.group.as_ref().map_or(Ok(()), |group| group.limit_memory(self.plan.acu.memory_of(capacity)))
    }

    pub fn bound_rates(&mut self, capacity: Option<Acu>) -> io::Result<()> {
        let Plan { group: Some(group), disk, acu, .. } = &*self.plan else { return Ok(()) };
        if self.rates == capacity {
            return Ok(());
        }
        group.limit_cpu(capacity.map(|capacity| acu.cores_of(capacity)))?;
        if let Some(disk) = disk {
            group.limit_disk(*disk, acu.disk_of(capacity.unwrap_or(Acu::LARGEST)))?;
        }
        self.rates = capacity;
        Ok(())
    }

    pub fn sample(&mut self, pid: i32, own_thread: Option<i32>) -> io::Result<KernelSample> {
        if let (Some(group), Some(latest)) = (&self.plan.group, self.latest)
            && group.cpu_used()? < latest.cpu + NEGLIGIBLE_CPU
        {
            return Ok(latest);
        }
        Ok(*self.latest.insert(self.measure(pid, own_thread)?))
    }

    /// For when the engine has done the manager's bidding, which can free much memory with little CPU.
    pub fn forget_sample(&mut self) {
        self.latest = None;
    }

    fn measure(&self, pid: i32, own_thread: Option<i32>) -> io::Result<KernelSample> {
        let process = Process::new(pid).map_err(io::Error::other)?;
        // Some containers forbid reading another user's I/O counters. Sizing by the other three still works.
        let disk = process.io().map_or(Bytes::ZERO, |io| Bytes(io.read_bytes + io.write_bytes));
        let own = own_thread.and_then(|thread| process.task_from_tid(thread).ok()?.schedstat().ok());
        let own_cpu = Duration::from_nanos(own.map_or(0, |own| own.sum_exec_runtime));
        if let Some(group) = &self.plan.group {
            let (cpu, throttled_periods, held) = (group.cpu_used()?, group.throttled_periods()?, group.held_memory()?);
            return Ok(KernelSample { cpu, own_cpu, throttled_periods, held, disk });
        }
        let (stat, status) = (process.stat().map_err(io::Error::other)?, process.status().map_err(io::Error::other)?);
        let cpu = Duration::from_millis((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second());
        let held = status.rssanon.ok_or_else(|| io::Error::other("the engine is ending"))?;
        Ok(KernelSample { cpu, own_cpu, throttled_periods: 0, held: Bytes(held << 10), disk })
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let kills = self.plan.group.as_ref().and_then(|group| group.out_of_memory_kills().ok());
        kills.is_some_and(|kills| kills > self.kills_before)
    }
}
