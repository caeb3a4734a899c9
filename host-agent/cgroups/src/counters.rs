//! What a group has used. A missing file or key is an error, never a zero.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use tidepool_model::Bytes;

use crate::Group;

/// A group's share of the kernel's page cache. All but `cached` count up.
#[derive(Clone, Copy, Debug)]
pub struct PageCache {
    pub cached: Bytes,
    /// Read again after an eviction.
    pub refaulted: Bytes,
    /// The part of `refaulted` whose eviction was so recent that a somewhat larger cache would have kept it.
    /// Only v2 tells.
    pub nearly_kept: Bytes,
    /// How long its processes have waited for memory. Only v2 tells, and only if the kernel tracks pressure.
    pub stalled: Option<Duration>,
}

impl Group {
    pub fn cpu_used(&self) -> io::Result<Duration> {
        if self.v2 {
            Keyed::read(&self.cpu.join("cpu.stat"))?.get("usage_usec").map(Duration::from_micros)
        } else {
            number(&self.cpu_accounting.join("cpuacct.usage")).map(Duration::from_nanos)
        }
    }

    /// Periods in which the quota ran out.
    pub fn throttled_periods(&self) -> io::Result<u64> {
        Keyed::read(&self.cpu.join("cpu.stat"))?.get("nr_throttled")
    }

    /// The vCPUs that its own quota allows, if it has one.
    pub fn cpu_limit(&self) -> io::Result<Option<f64>> {
        let text = if self.v2 {
            read(&self.cpu.join("cpu.max"))?
        } else {
            read(&self.cpu.join("cpu.cfs_quota_us"))? + &read(&self.cpu.join("cpu.cfs_period_us"))?
        };
        let numbers: Vec<u32> = text.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        Ok(if let [quota, period] = numbers[..] { Some(f64::from(quota) / f64::from(period)) } else { None })
    }

    /// Memory that the kernel cannot take back without killing, here and in the groups beneath.
    pub fn held_memory(&self) -> io::Result<Bytes> {
        let stat = Keyed::read(&self.memory.join("memory.stat"))?;
        let keys: &[&str] =
            if self.v2 { &["anon", "shmem", "kernel_stack", "sock"] } else { &["total_rss", "total_shmem"] };
        keys.iter().map(|key| stat.get(key)).sum::<io::Result<u64>>().map(Bytes)
    }

    pub fn page_cache(&self) -> io::Result<PageCache> {
        let stat = Keyed::read(&self.memory.join("memory.stat"))?;
        let pages = |key| stat.get(key).map(|pages| Bytes(pages * procfs::page_size()));
        let pressure = self.v2.then(|| read(&self.memory.join("memory.pressure")).ok()).flatten();
        let stalled = pressure.and_then(|text| text.lines().next()?.split_once("total=")?.1.parse().ok());
        Ok(PageCache {
            cached: Bytes(stat.get("active_file")? + stat.get("inactive_file")?),
            refaulted: pages("workingset_refault_file")?,
            nearly_kept: if self.v2 { pages("workingset_activate_file")? } else { Bytes::ZERO },
            stalled: stalled.map(Duration::from_micros),
        })
    }

    /// With its page cache, here and in the groups beneath.
    pub fn memory_used(&self) -> io::Result<Bytes> {
        number(&self.memory.join(if self.v2 { "memory.current" } else { "memory.usage_in_bytes" })).map(Bytes)
    }

    pub fn memory_limit(&self) -> io::Result<Bytes> {
        number(&self.memory.join(if self.v2 { "memory.max" } else { "memory.limit_in_bytes" })).map(Bytes)
    }

    /// If not, any kill for lack of memory was the whole machine's.
    pub fn has_reached_memory_limit(&self) -> io::Result<bool> {
        let events = if self.v2 {
            Keyed::read(&self.memory.join("memory.events"))?.get("oom")
        } else {
            number(&self.memory.join("memory.failcnt"))
        };
        events.map(|count| count > 0)
    }

    pub fn out_of_memory_kills(&self) -> io::Result<u64> {
        Keyed::read(&self.memory.join(if self.v2 { "memory.events" } else { "memory.oom_control" }))?.get("oom_kill")
    }
}

pub(crate) fn read(file: &Path) -> io::Result<String> {
    fs::read_to_string(file)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read {}: {error}", file.display())))
}

fn number(file: &Path) -> io::Result<u64> {
    match read(file)?.trim() {
        "max" => Ok(u64::MAX),
        text => text.parse().map_err(|_| io::Error::other(format!("{} holds {text:?}", file.display()))),
    }
}

/// A file of `key value` lines.
struct Keyed(String);

impl Keyed {
    fn read(file: &Path) -> io::Result<Self> {
        read(file).map(Self)
    }

    fn get(&self, key: &str) -> io::Result<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
        value.ok_or_else(|| io::Error::other(format!("the cgroup's counters have no `{key}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_matches_whole_and_a_missing_one_is_an_error() {
        let stat = Keyed("anon_thp 7\nanon 4096\noom_kill_disable 0\n".into());
        assert_eq!(stat.get("anon").unwrap(), 4096);
        assert!(stat.get("oom_kill").is_err());
    }
}
