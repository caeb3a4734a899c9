//! The engine as the kernel sees it: its bounds, and what it uses. Without a cgroup it is only measured.

use std::io;
use std::time::Duration;

use procfs::process::Process;
use tidepool_model::Acu;
use tidepool_sizing::KernelSample;

use crate::Plan;
use crate::family::{Family, Usage};

/// An engine that has run for less than this has changed nothing else that matters.
const NEGLIGIBLE_CPU: Duration = Duration::from_millis(2);

pub(crate) struct Confinement {
    plan: Plan,
    family: Family,
    /// What the CPU and disk bounds are set to. `None` while starting and stopping, when only the host's bound holds.
    rates: Option<Acu>,
    kills_before: u64,
    latest: Option<KernelSample>,
}

impl Confinement {
    pub fn new(plan: Plan) -> io::Result<Self> {
        let mut kills_before = 0;
        if let Some(group) = &plan.group {
            group.create()?;
            group.forbid_swap();
            kills_before = group.out_of_memory_kills()?;
        }
        let confinement = Self { plan, family: Family::default(), rates: None, kills_before, latest: None };
        confinement.bound_memory(confinement.plan.start)?;
        Ok(confinement)
    }

    pub fn bound_memory(&self, capacity: Acu) -> io::Result<()> {
        self.plan.group.as_ref().map_or(Ok(()), |group| group.limit_memory(self.plan.acu.memory_of(capacity)))
    }

    pub fn bound_rates(&mut self, capacity: Option<Acu>) -> io::Result<()> {
        let Plan { group: Some(group), disk, acu, .. } = &self.plan else { return Ok(()) };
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
        let cpu = self.plan.group.as_ref().map(|group| group.cpu_used()).transpose()?;
        if let Some(latest) = self.latest.filter(|latest| cpu.is_some_and(|cpu| cpu < latest.cpu + NEGLIGIBLE_CPU)) {
            return Ok(latest);
        }
        let sample = self.measure(pid, own_thread, cpu)?;
        Ok(*self.latest.insert(sample))
    }

    /// For when the engine has done the manager's bidding, which can free much memory with little CPU.
    pub fn forget_sample(&mut self) {
        self.latest = None;
    }

    /// Its counters begin again.
    pub fn forget_engine(&mut self) {
        (self.family, self.latest) = (Family::default(), None);
    }

    fn measure(&mut self, pid: i32, own_thread: Option<i32>, cpu: Option<Duration>) -> io::Result<KernelSample> {
        let Usage { cpu: familys_cpu, held, disk } = self.family.measure(pid, cpu.is_none())?;
        let own = own_thread.and_then(|thread| Process::new(thread).ok()?.schedstat().ok());
        let own_cpu = Duration::from_nanos(own.map_or(0, |own| own.sum_exec_runtime));
        let (throttled_periods, held) = match &self.plan.group {
            Some(group) => (group.throttled_periods()?, group.held_memory()?),
            None => (0, held),
        };
        Ok(KernelSample { cpu: cpu.unwrap_or(familys_cpu), own_cpu, throttled_periods, held, disk })
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let kills = self.plan.group.as_ref().and_then(|group| group.out_of_memory_kills().ok());
        kills.is_some_and(|kills| kills > self.kills_before)
    }
}
