//! Control groups on v1, hybrid and v2.
//!
//! cgroups-rs creates, attaches, limits and deletes. Its controllers are built on explicit paths, because on v2 its
//! `Cgroup` ignores relative paths and writes to every group from the root down. Counters are read by checked code
//! here, because it reports a failed read as zero.

mod counters;
mod cpuset;
mod discovery;
mod limits;

use std::path::{Path, PathBuf};
use std::{fs, io};

use cgroups_rs::CgroupPid;
use cgroups_rs::fs::Controller;
use cgroups_rs::fs::pid::PidController;
pub use counters::PageCache;
pub use cpuset::Cpuset;
pub use limits::Disk;
use serde::{Deserialize, Serialize};

/// One group. On v1 it is a directory in each controller's hierarchy; on v2 they are all the same directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    v2: bool,
    memory: PathBuf,
    cpu: PathBuf,
    cpu_accounting: PathBuf,
    /// Often not delegated. Without it, disk I/O is not bounded.
    io: Option<PathBuf>,
}

impl Group {
    pub fn is_v2(&self) -> bool {
        self.v2
    }

    pub fn bounds_disk(&self) -> bool {
        self.io.is_some()
    }

    /// Names a group beneath this one, without creating it.
    pub fn child(&self, name: &str) -> Self {
        Self {
            v2: self.v2,
            memory: self.memory.join(name),
            cpu: self.cpu.join(name),
            cpu_accounting: self.cpu_accounting.join(name),
            io: self.io.as_ref().map(|io| io.join(name)),
        }
    }

    pub fn directories(&self) -> Vec<&Path> {
        let all = [Some(&self.memory), Some(&self.cpu), Some(&self.cpu_accounting), self.io.as_ref()];
        let mut directories: Vec<_> = all.into_iter().flatten().map(PathBuf::as_path).collect();
        directories.sort();
        directories.dedup();
        directories
    }

    pub fn create(&self) -> io::Result<()> {
        self.each("create", Controller::create)
    }

    /// Lets groups beneath this one have limits. On v2 it can then hold no process itself.
    pub fn allow_children(&self) -> io::Result<()> {
        if !self.v2 {
            return Ok(());
        }
        let controllers = if self.io.is_some() { "+cpu +memory +io" } else { "+cpu +memory" };
        write(&self.memory.join("cgroup.subtree_control"), controllers)
    }

    pub fn attach(&self, pid: u32) -> io::Result<()> {
        self.each("join", |group| group.add_task_by_tgid(&CgroupPid::from(u64::from(pid))))
    }

    /// Removes it and the groups beneath it. Fails while they hold a process.
    pub fn remove(&self) -> io::Result<()> {
        self.each("remove", Controller::delete)
    }

    /// Empty if the group does not exist.
    pub fn processes(&self) -> io::Result<Vec<i32>> {
        match counters::read(&self.memory.join("cgroup.procs")) {
            Ok(text) => Ok(text.lines().filter_map(|line| line.parse().ok()).collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// These operations are the same for every controller, so any one type serves.
    fn each(
        &self,
        verb: &str,
        operation: impl Fn(&PidController) -> cgroups_rs::fs::error::Result<()>,
    ) -> io::Result<()> {
        self.directories().into_iter().try_for_each(|directory| {
            let group = PidController::new(directory.to_owned(), PathBuf::new(), self.v2);
            operation(&group).map_err(|error| failed(verb, directory, &error))
        })
    }
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    fs::write(file, text)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", file.display())))
}

fn failed(verb: &str, directory: &Path, error: &cgroups_rs::fs::error::Error) -> io::Error {
    let cause = std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string);
    io::Error::other(format!("cannot {verb} the cgroup {}: {cause}", directory.display()))
}
