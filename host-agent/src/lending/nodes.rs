//! The machine's NUMA nodes that are open to lending.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use tidepool_cgroups::{Cpuset, Group};
use tidepool_harvest::numa::{AboveWatermarks, Node, NodeHeadroom};
use tidepool_model::Bytes;
use tidepool_model::settings::Harvest;
use tidepool_platform::Doing;

const NODES: &str = "/sys/devices/system/node";
const SCALE_FACTOR: &str = "/proc/sys/vm/watermark_scale_factor";

pub struct Nodes {
    /// Each with its CPUs.
    pub open: BTreeMap<u32, BTreeSet<u32>>,
    /// A machine with one node does without.
    pub cpuset: Option<Cpuset>,
    pub headroom: Box<dyn NodeHeadroom>,
}

impl Nodes {
    pub fn find(settings: &Harvest, parent: &Group) -> io::Result<Self> {
        let mut all = BTreeMap::new();
        if Path::new(NODES).exists() {
            for node in Cpuset::read_list(&Path::new(NODES).join("has_memory"))? {
                all.insert(node, Cpuset::read_list(format!("{NODES}/node{node}/cpulist").as_ref())?);
            }
        } else {
            all.insert(0, Cpuset::read_list("/sys/devices/system/cpu/online".as_ref())?);
        }
        let cpuset = match Cpuset::above(parent) {
            Err(_) if all.len() == 1 => None,
            found => Some(found.doing("bind tasks to NUMA nodes")?),
        };
        if let Some((cpus, nodes)) = cpuset.as_ref().map(Cpuset::allowed).transpose()? {
            all.retain(|node, _| nodes.contains(node));
            all.values_mut().for_each(|its| its.retain(|cpu| cpus.contains(cpu)));
        }
        all.retain(|node, cpus| !cpus.is_empty() && settings.nodes.as_ref().is_none_or(|open| open.contains(node)));
        if all.is_empty() {
            return Err(io::Error::other("harvest.nodes names no NUMA node whose memory and CPUs this agent may use"));
        }
        let scale_factor = fs::read_to_string(SCALE_FACTOR)?.trim().parse().map_err(io::Error::other)?;
        let headroom = Box::new(AboveWatermarks { reserved: settings.reserved_memory, scale_factor });
        Ok(Self { open: all, cpuset, headroom })
    }

    pub fn read(&self) -> io::Result<Vec<Node>> {
        let read = |&id: &u32| {
            let file =
                if Path::new(NODES).exists() { format!("{NODES}/node{id}/meminfo") } else { "/proc/meminfo".into() };
            parse(id, &fs::read_to_string(&file)?)
                .ok_or_else(|| io::Error::other(format!("cannot make sense of {file}")))
        };
        self.open.keys().map(read).collect()
    }
}

/// The page cache fills any machine that has run for a while, so what the kernel can drop at no cost counts as free.
fn parse(id: u32, meminfo: &str) -> Option<Node> {
    let size = |key: &str| {
        let mut words = meminfo.split_whitespace().skip_while(|word| word.strip_suffix(':') != Some(key));
        words.nth(1)?.parse::<u64>().ok().map(|kib| Bytes(kib << 10))
    };
    let cached = size("Active(file)")? + size("Inactive(file)")?;
    let droppable = cached - size("Mapped")? - size("Dirty")? - size("Writeback")?;
    Some(Node { id, total: size("MemTotal")?, free: size("MemFree")? + droppable })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clean_cache_that_nobody_maps_is_free_and_a_missing_line_is_no_zero() {
        let lines = "MemTotal: 9216,MemFree: 1024,Active(file): 2048,Inactive(file): 3072,Dirty: 512,Writeback: 512,\
                     WritebackTmp: 7,Mapped: 1024";
        let text: String = lines.split(',').map(|line| format!("Node 1 {line} kB\n")).collect();
        assert_eq!(parse(1, &text), Some(Node { id: 1, total: Bytes::mib(9), free: Bytes::mib(4) }));
        assert_eq!(parse(1, &text.replace("MemFree", "Other")), None);
    }
}
