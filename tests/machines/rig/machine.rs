//! One machine: its own network, mounts and host name, and a cgroup that holds all of its processes.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use tidepool_cgroups::Group;
use tidepool_network::Namespace;
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::tool;

use super::services::Services;
use super::{processes_in, script};
use crate::support::*;

pub struct Machine {
    pub name: &'static str,
    pub address: Ipv4Addr,
    pub group: Group,
    pub(super) net: Namespace,
    pub(super) services: Mutex<Services>,
    /// Each is added to the parts' command lines with `--set`.
    pub(super) settings: &'static str,
    scratch: PathBuf,
    _namespaces: [File; 2],
}

impl Machine {
    pub(super) fn boot(
        (name, address): (&'static str, Ipv4Addr),
        scratch: &Path,
        switch: &Namespace,
        parent: &Group,
        settings: &'static str,
    ) -> Self {
        let net = Namespace::create().unwrap();
        let cable = format!("link add {name} type veth peer name uplink netns {}", net.path().display());
        switch.batch("ip", &format!("{cable}\nlink set {name} master switch up")).unwrap();
        net.batch("ip", &format!("link set lo up\naddress add {address}/24 dev uplink\nlink set uplink up")).unwrap();

        let (lib, handles) = (scratch.join("machines").join(name).join("lib"), scratch.join("rig/machines").join(name));
        [&lib, &handles].iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
        let options = if name == "store" { "mode=755,size=512m" } else { "mode=755,size=64m" };
        mount(Some("tmpfs"), &lib, Some("tmpfs"), MsFlags::empty(), Some(options)).unwrap();
        let own_namespaces = || {
            unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)?;
            output_of(script("boot.sh").arg(scratch).arg(name));
            Ok(["mnt", "uts"].map(|kind| File::open(format!("/proc/thread-self/ns/{kind}")).unwrap()))
        };
        let _namespaces = net.inside(own_namespaces).unwrap();
        for (kind, file) in ["mnt", "uts"].into_iter().zip(&_namespaces) {
            symlink(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()), handles.join(kind)).unwrap();
        }
        symlink(net.path(), handles.join("net")).unwrap();

        let (group, services, scratch) = (parent.child(name), Mutex::default(), scratch.to_owned());
        let login = group.child("login");
        group.create().and_then(|()| group.allow_children()).and_then(|()| login.create()).unwrap();
        let machine = Self { name, address, group, net, services, settings, scratch, _namespaces };
        machine.name_group("login", &login);
        machine
    }

    /// Where the scripts find its namespaces and cgroups.
    pub(super) fn handles(&self) -> PathBuf {
        self.scratch.join("rig/machines").join(self.name)
    }

    /// Its /var/lib, which is a small file system.
    pub fn disk(&self) -> PathBuf {
        self.scratch.join("machines").join(self.name).join("lib")
    }

    pub(super) fn log(&self, service: &str) -> PathBuf {
        self.scratch.join(format!("logs/{}.{service}.log", self.name))
    }

    pub(super) fn name_group(&self, name: &str, group: &Group) {
        let lines: String = group.directories().iter().map(|dir| format!("{}\n", dir.display())).collect();
        fs::write(self.handles().join(format!("{name}.cgroup")), lines).unwrap();
    }

    /// Its arguments are run on the machine, in a group that has been named.
    pub(super) fn enter(&self, group: &str) -> Command {
        let mut command = Command::new(self.scratch.join("rig/enter.sh"));
        command.env_clear().env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.args([self.name, group]).stdin(Stdio::null());
        command
    }

    /// As root, in root's home. It ends at the first command that fails.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.enter("login");
        command.args(["timeout", "180", "bash", "-euo", "pipefail", "-c", &format!("umask 022; cd\n{script}")]);
        command.env("HOME", "/root");
        command
    }

    pub fn try_run(&self, script: &str) -> Result<String, String> {
        let output = self.shell(script).output().unwrap();
        let [printed, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        if output.status.success() { Ok(printed) } else { Err(format!("{}: {errors}", output.status)) }
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        output_of(&mut self.shell(script))
    }

    pub fn processes(&self) -> Vec<ProcessIdentity> {
        processes_in(&self.group)
    }

    /// Filters what arrives, in a table of this name.
    pub(super) fn filter(&self, table: &str, rules: &str) {
        self.nft(&format!("table ip {table} {{\nchain input {{\ntype filter hook input priority 0\n{rules}\n}}\n}}\n"));
    }

    pub(super) fn nft(&self, script: &str) {
        self.net.inside(|| tool::run(tool::command("nft", "nftables")?.args(["--file", "-"]), script)).unwrap();
    }
}
