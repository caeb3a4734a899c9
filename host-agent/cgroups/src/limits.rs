//! Bounds on memory, CPU and disk I/O.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cgroups_rs::fs::blkio::BlkIoController;
use cgroups_rs::fs::cpu::CpuController;
use cgroups_rs::fs::memory::MemController;
use serde::{Deserialize, Serialize};
use tidepool_model::Bytes;

use crate::{Group, failed, write};

const CPU_PERIOD_MICROS: u64 = 100_000;
const LEAST_QUOTA_MICROS: f64 = 1000.0;

/// A whole block device. The kernel throttles no partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    major: u64,
    minor: u64,
}

impl Disk {
    /// The device that holds `path`. NFS, tmpfs, btrfs and overlays name none.
    pub fn under(path: &Path) -> Option<Self> {
        let device = fs::metadata(path).ok()?.dev();
        let (major, minor) = (nix::sys::stat::major(device), nix::sys::stat::minor(device));
        let entry = fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok()?;
        let whole = if entry.join("partition").exists() { entry.parent()? } else { &entry };
        let numbers = fs::read_to_string(whole.join("dev")).ok()?;
        let (major, minor) = numbers.trim().split_once(':')?;
        Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

impl Group {
    /// Refuses a limit below the memory that the kernel cannot reclaim, since it would kill to meet it.
    pub fn limit_memory(&self, limit: Bytes) -> io::Result<()> {
        let held = self.held_memory()?;
        if held > limit {
            return Err(io::Error::other(format!("{held} is still in use, more than the new bound of {limit}")));
        }
        MemController::new(self.memory.clone(), PathBuf::new(), self.v2)
            .set_limit(limit.0.try_into().unwrap_or(i64::MAX))
            .map_err(|error| failed("bound the memory of", &self.memory, &error))
    }

    /// A swapped-out cache is slower than none, and would hide its size. Machines without swap have no such file.
    pub fn forbid_swap(&self) {
        let file = if self.v2 { "memory.swap.max" } else { "memory.swappiness" };
        fs::write(self.memory.join(file), "0").ok();
    }

    /// `None` leaves only the parent's bound. On v1 a child's quota must not exceed its parent's.
    pub fn limit_cpu(&self, cores: Option<f64>) -> io::Result<()> {
        #[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
        let quota = cores.map_or(-1, |cores| (cores * CPU_PERIOD_MICROS as f64).max(LEAST_QUOTA_MICROS) as i64);
        CpuController::new(self.cpu.clone(), PathBuf::new(), self.v2)
            .set_cfs_quota_and_period(Some(quota), Some(CPU_PERIOD_MICROS))
            .map_err(|error| failed("bound the CPU of", &self.cpu, &error))
    }

    /// Beside its siblings, as if it were this many ordinary groups.
    pub fn weigh_cpu(&self, weight: f64) -> io::Result<()> {
        let (file, ordinary, least, most) =
            if self.v2 { ("cpu.weight", 100.0, 1.0, 10_000.0) } else { ("cpu.shares", 1024.0, 2.0, 262_144.0) };
        write(&self.cpu.join(file), &format!("{:.0}", f64::clamp(weight * ordinary, least, most)))
    }

    /// An idle group has next to no weight, and a sibling that wakes takes its CPU at once. Before Linux 5.15 it has
    /// only the first.
    pub fn set_idle(&self, is_idle: bool) -> io::Result<()> {
        match self.cpu.join("cpu.idle") {
            file if file.exists() => write(&file, if is_idle { "1" } else { "0" }),
            _ => self.weigh_cpu(if is_idle { 0.0 } else { 1.0 }),
        }
    }

    /// Bounds reads and writes, each at `rate` a second. Does nothing without the I/O controller.
    pub fn limit_disk(&self, disk: Disk, rate: Bytes) -> io::Result<()> {
        let Some(directory) = &self.io else { return Ok(()) };
        let controller = BlkIoController::new(directory.clone(), PathBuf::new(), self.v2);
        controller
            .throttle_read_bps_for_device(disk.major, disk.minor, rate.0)
            .and_then(|()| controller.throttle_write_bps_for_device(disk.major, disk.minor, rate.0))
            .map_err(|error| failed("bound the disk I/O of", directory, &error))
    }
}
