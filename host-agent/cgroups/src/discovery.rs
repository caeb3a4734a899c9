//! Finds the group that this process was started in, or one that it is given. Tidepool makes groups only beneath that.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::{AccessFlags, access};
use procfs::ProcessCGroup;
use procfs::process::{MountInfo, Process};

use crate::Group;
use crate::counters::read;

/// On v2, where Tidepool's own processes go so that their group can have children.
const PARTS_LEAF: &str = "tidepool-parts";

impl Group {
    /// The group that a process is in.
    pub fn of_process(pid: i32) -> io::Result<Self> {
        let (memberships, mounts) = whereabouts(pid)?;
        let mut group = locate(&memberships, &mounts)?;
        if group.v2 && !group.offers("io")? {
            group.io = None;
        }
        Ok(group)
    }

    /// This process's group, made ready for children with limits. The error says why it cannot be.
    pub fn own() -> io::Result<Self> {
        let mut group = Self::of_process(nix::unistd::getpid().as_raw())?;
        if group.v2 && group.memory.ends_with(PARTS_LEAF) {
            let parent = group.memory.parent().map(Path::to_owned).unwrap_or_default();
            group = Self { io: group.io.map(|_| parent.clone()), ..unified(parent) };
        }
        group.make_ready(|pid| pid == nix::unistd::getpid().as_raw())
    }

    /// Likewise, for a group beside this process's that is kept for it. Whatever holds that open is moved to a leaf.
    pub fn beside_own(name: &str) -> io::Result<Self> {
        let Self { v2, memory, cpu, cpu_accounting, io } = Self::of_process(nix::unistd::getpid().as_raw())?;
        let [memory, cpu, cpu_accounting] = [memory, cpu, cpu_accounting].map(|own| own.with_file_name(name));
        if !memory.is_dir() {
            return Err(io::Error::other(format!("there is no cgroup {}", memory.display())));
        }
        Self { v2, memory, cpu, cpu_accounting, io: io.map(|own| own.with_file_name(name)) }.make_ready(|_| true)
    }

    fn make_ready(mut self, may_move: impl Fn(i32) -> bool) -> io::Result<Self> {
        self.io = self.io.filter(|io| writable(io));
        if let Some(directory) = self.directories().into_iter().find(|directory| !writable(directory)) {
            return Err(io::Error::other(format!("this user may not write to the cgroup {}", directory.display())));
        }
        if self.v2 {
            self.vacate(may_move)?;
        }
        Ok(self)
    }

    /// Undoes what `own` did on v2, if this is the last of Tidepool's processes and groups.
    pub fn give_back(&self) -> io::Result<()> {
        let leaf = self.child(PARTS_LEAF);
        if !self.v2 || leaf.processes()? != [nix::unistd::getpid().as_raw()] {
            return Ok(());
        }
        if fs::read_dir(&self.memory)?.flatten().filter(|entry| entry.path().is_dir()).count() > 1 {
            return Ok(());
        }
        let controllers = self.memory.join("cgroup.subtree_control");
        // A kernel without cpusets refuses the name.
        fs::write(&controllers, "-cpuset").ok();
        fs::write(controllers, "-cpu -memory -io")?;
        self.attach(std::process::id())?;
        leaf.remove()
    }

    /// A v2 group that holds processes cannot give its children controllers, unless it is the root.
    fn vacate(&self, may_move: impl Fn(i32) -> bool) -> io::Result<()> {
        let name = self.memory.display();
        for controller in ["cpu", "memory"] {
            if !self.offers(controller)? {
                return Err(io::Error::other(format!("the {controller} controller is not delegated to {name}")));
            }
        }
        let is_root = !self.memory.join("cgroup.type").exists();
        if !is_root {
            match self.processes()?.as_slice() {
                [] => {}
                &[only] if may_move(only) => {
                    let leaf = self.child(PARTS_LEAF);
                    leaf.create()?;
                    leaf.attach(only.cast_unsigned())?;
                }
                _ => return Err(io::Error::other(format!("other programs share the cgroup {name}"))),
            }
        }
        self.allow_children()
    }

    pub(crate) fn offers(&self, controller: &str) -> io::Result<bool> {
        Ok(read(&self.memory.join("cgroup.controllers"))?.split_whitespace().any(|offered| offered == controller))
    }
}

pub(crate) fn whereabouts(pid: i32) -> io::Result<(Vec<ProcessCGroup>, Vec<MountInfo>)> {
    let memberships = Process::new(pid).and_then(|process| process.cgroups()).map_err(io::Error::other)?;
    let mounts = Process::myself().and_then(|process| process.mountinfo()).map_err(io::Error::other)?;
    Ok((memberships.0, mounts.0))
}

pub(crate) fn writable(directory: &Path) -> bool {
    access(directory, AccessFlags::W_OK).is_ok()
}

fn unified(directory: PathBuf) -> Group {
    Group {
        v2: true,
        memory: directory.clone(),
        cpu: directory.clone(),
        cpu_accounting: directory.clone(),
        io: Some(directory),
    }
}

fn directory(membership: &ProcessCGroup, mount: &MountInfo) -> Option<PathBuf> {
    // In a container only a part of the hierarchy may be mounted.
    let below = Path::new(&membership.pathname).strip_prefix(&mount.root).ok()?;
    Some(mount.mount_point.components().chain(below.components()).collect())
}

pub(crate) fn on_v1(controller: &str, memberships: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<PathBuf> {
    let membership = memberships.iter().find(|member| member.controllers.iter().any(|name| name == controller))?;
    let mut mounts = mounts.iter().filter(|mount| mount.super_options.contains_key(controller));
    mounts.find_map(|mount| directory(membership, mount).filter(|_| mount.fs_type == "cgroup"))
}

/// A hybrid machine has its controllers on v1, so v1 is looked for first.
fn locate(memberships: &[ProcessCGroup], mounts: &[MountInfo]) -> io::Result<Group> {
    let on_v1 = |controller| on_v1(controller, memberships, mounts);
    if let (Some(memory), Some(cpu), Some(cpu_accounting)) = (on_v1("memory"), on_v1("cpu"), on_v1("cpuacct")) {
        return Ok(Group { v2: false, memory, cpu, cpu_accounting, io: on_v1("blkio") });
    }
    let membership = memberships.iter().find(|member| member.hierarchy == 0);
    let mut mounts = mounts.iter().filter(|mount| mount.fs_type == "cgroup2");
    mounts
        .find_map(|mount| directory(membership?, mount))
        .map(unified)
        .ok_or_else(|| io::Error::other("no cgroup file system with the cpu and memory controllers is mounted"))
}

#[cfg(test)]
mod tests {
    use procfs::{FromRead, ProcessCGroups};

    use super::*;

    fn located(memberships: &str, mounts: &[&str]) -> io::Result<Group> {
        let memberships = ProcessCGroups::from_read(memberships.as_bytes()).unwrap();
        let mounts: Vec<_> = mounts.iter().map(|line| MountInfo::from_line(line).unwrap()).collect();
        locate(&memberships.0, &mounts)
    }

    #[test]
    fn a_hybrid_machine_uses_each_v1_hierarchy_beneath_its_own_path() {
        let group = located(
            "4:memory:/docker/abc/job\n2:cpu,cpuacct:/user.slice\n0::/elsewhere\n",
            &[
                "30 25 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
                "31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct",
                "32 25 0:28 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory",
            ],
        )
        .unwrap();
        let expected = ["/sys/fs/cgroup/cpu,cpuacct/user.slice/db", "/sys/fs/cgroup/memory/job/db"];
        assert_eq!(group.child("db").directories(), expected.map(Path::new));
        assert!(!group.is_v2() && !group.bounds_disk());
    }

    #[test]
    fn pure_v2_is_one_directory() {
        let mount = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate";
        let group = located("0::/system.slice/tidepool.service\n", &[mount]).unwrap();
        assert_eq!(group.directories(), [Path::new("/sys/fs/cgroup/system.slice/tidepool.service")]);
        assert!(group.is_v2());
    }

    #[test]
    fn a_machine_without_cgroups_says_so() {
        assert!(located("0::/\n", &[]).unwrap_err().to_string().contains("no cgroup file system"));
    }
}
