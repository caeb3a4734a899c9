//! Binds a group to CPUs and NUMA nodes. On v1 that takes a hierarchy of its own, which only tasks join.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::counters::read;
use crate::discovery::{on_v1, whereabouts, writable};
use crate::{Group, write};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpuset {
    v2: bool,
    dir: PathBuf,
}

impl Cpuset {
    /// The one beneath which groups of `parent` can be bound. The error says why there is none.
    pub fn above(parent: &Group) -> io::Result<Self> {
        let (memberships, mounts) = whereabouts(nix::unistd::getpid().as_raw())?;
        let dir = match parent.v2 {
            true => parent.offers("cpuset")?.then(|| parent.memory.clone()),
            false => on_v1("cpuset", &memberships, &mounts).filter(|dir| writable(dir)),
        };
        let dir = dir.ok_or_else(|| io::Error::other("the cpuset controller is not delegated"))?;
        Ok(Self { v2: parent.v2, dir })
    }

    /// Reads one of the kernel's lists, such as `0-3,8`.
    pub fn read_list(file: &Path) -> io::Result<BTreeSet<u32>> {
        let text = read(file)?;
        parse_list(&text).ok_or_else(|| io::Error::other(format!("{} holds {text:?}", file.display())))
    }

    /// The CPUs and the nodes that it allows.
    pub fn allowed(&self) -> io::Result<(BTreeSet<u32>, BTreeSet<u32>)> {
        let list = |of| {
            let file = if self.v2 { format!("cpuset.{of}.effective") } else { format!("cpuset.effective_{of}") };
            Self::read_list(&self.dir.join(file))
        };
        Ok((list("cpus")?, list("mems")?))
    }

    /// Names that of `group`, which is a grandchild of the parent, without creating it.
    pub fn of(&self, group: &Group) -> Self {
        let dir =
            if self.v2 { group.memory.clone() } else { self.dir.join(group.memory.file_name().unwrap_or_default()) };
        Self { v2: self.v2, dir }
    }

    /// Its group must exist.
    pub fn bind(&self, cpus: &BTreeSet<u32>, node: u32) -> io::Result<()> {
        if self.v2 {
            let above: Vec<_> = self.dir.ancestors().skip(1).take(2).collect();
            above.into_iter().rev().try_for_each(|dir| write(&dir.join("cgroup.subtree_control"), "+cpuset"))?;
        } else {
            fs::create_dir_all(&self.dir)?;
        }
        write(&self.dir.join("cpuset.cpus"), &Vec::from_iter(cpus.iter().map(u32::to_string)).join(","))?;
        write(&self.dir.join("cpuset.mems"), &node.to_string())
    }

    pub fn attach(&self, pid: u32) -> io::Result<()> {
        write(&self.dir.join("cgroup.procs"), &pid.to_string())
    }

    /// Fails while it holds a process.
    pub fn remove(&self) -> io::Result<()> {
        if self.dir.exists() { fs::remove_dir(&self.dir) } else { Ok(()) }
    }
}

fn parse_list(text: &str) -> Option<BTreeSet<u32>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = text.trim().split_terminator(',').map(range).collect();
    Some(ranges?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_ranges_and_may_be_empty() {
        assert_eq!(["0-2,8\n", "\n", "0-x"].map(parse_list), [Some([0, 1, 2, 8].into()), Some([].into()), None]);
    }
}
