//! A guest's hardware under a QEMU that Tidepool knows nothing of.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tidepool_model::{Acu, AcuSize, Bytes};
use tidepool_network::{Namespace, Tap};
use tidepool_platform::state_dir::with_short_path;
use tidepool_platform::tool;
use tidepool_qemu::image::Images;
use tidepool_qemu::{DISK_FILE, Installation, Machine, Monitor};

use super::{image, qemu_settings};
use crate::support::*;

/// A script may run a whole test, which has deadlines of its own.
const SCRIPT_DEADLINE: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    /// That of one ACU.
    Plugged,
    /// Of 1 GiB and one CPU each. The second CPU begins offline.
    TwoNodes,
}

pub struct Bare {
    pub qemu: Daemon,
    dir: TempDir,
}

impl Bare {
    /// `tap` must be in `namespace`, or is made there.
    pub fn start(
        machine: &Machine,
        init: &str,
        volume: &Path,
        namespace: &Namespace,
        tap: &str,
        more: &[&str],
    ) -> Self {
        let (dir, images) = (scratch_dir(), Images::new(&qemu_settings()).unwrap());
        for (real, name) in
            [(images.base(), "boot"), (images.root(&machine.root), "root.img"), (volume.into(), "volume")]
        {
            symlink(real, dir.path().join(name)).unwrap();
        }
        let own_tap = Tap(machine.address).name();
        let mut qemu = Command::new(qemu_settings().program);
        qemu.args(machine.arguments(init).iter().map(|word| word.replace("/run/", "./").replace(&own_tap, tap)));
        qemu.args(["-chardev", "null,id=agent", "-qmp", "unix:monitor.sock,server=on,wait=off"]).args(more);
        let log = dir.path().join("console.log");
        let qemu = namespace.inside(|| Ok(Daemon::start(qemu.current_dir(&dir), &log, Signal::SIGKILL))).unwrap();
        Self { qemu, dir }
    }

    /// Boots the image into a shell script, with `files` beside it in /volume. Gives what it printed.
    pub fn run_script(script: &str, files: &[&Path], address: Ipv4Addr, namespace: &Namespace) -> String {
        Self::run_script_on(Memory::Plugged, script, files, address, namespace)
    }

    /// Runs one of these tests in a guest, on pure v2. `up` gets a group with no other process in it, as a service does.
    pub fn run_test(name: &str, memory: Memory, preparation: &str, files: &[&Path]) -> String {
        let tests = std::env::current_exe().unwrap();
        let script = format!(
            r#"for kind in proc sysfs; do busybox mount -t $kind $kind /${{kind%fs}}; done
            busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup; busybox mount -t tmpfs tmpfs /tmp
            busybox mount -o bind /volume /var/tmp; ip link set lo up
            echo '+cpu +cpuset +memory +io' >/sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/service
            printf '#!/bin/sh\necho $$ >/sys/fs/cgroup/service/cgroup.procs\nexec tidepool "$@"\n' >/tmp/service
            chmod +x /tmp/service
            {preparation}
            CI=true TIDEPOOL_PROGRAM=/tmp/service /volume/{} --nocapture --color never {name}
            echo "groups left: $(find /sys/fs/cgroup/service -mindepth 1 -type d | wc -l)""#,
            tests.file_name().unwrap().display()
        );
        let files = [files, &[&tests]].concat();
        let output =
            Self::run_script_on(memory, &script, &files, Ipv4Addr::new(10, 208, 0, 1), &Namespace::create().unwrap());
        ["test result: ok. 1 passed", "groups left: 0"].into_iter().for_each(|words| assert_mentions(&output, words));
        output
    }

    fn run_script_on(
        memory: Memory,
        script: &str,
        files: &[&Path],
        address: Ipv4Addr,
        namespace: &Namespace,
    ) -> String {
        let volume = scratch_dir();
        let content = volume.path().join("content");
        fs::create_dir(&content).unwrap();
        fs::write(content.join("script"), format!("export PATH=/usr/sbin:/usr/bin\n{script}\nbusybox poweroff -f\n"))
            .unwrap();
        for file in files {
            fs::copy(file, content.join(file.file_name().unwrap())).unwrap();
        }
        let mut mkfs = tool::command("mkfs.ext4", "e2fsprogs").unwrap();
        tool::run(mkfs.args(["-q", "-d", "content", DISK_FILE, "2G"]).current_dir(&volume), "").unwrap();

        let root = image().unwrap().file_stem().unwrap().to_str().unwrap().parse().unwrap();
        let qemu = Installation::find(&qemu_settings()).unwrap();
        let mut machine = Machine::new(&qemu, AcuSize::default(), Acu::whole(1), address, root, Bytes::gib(2));
        let init = r#"/bin/sh -c "/bin/busybox mount -t ext4 /dev/vdb /volume && . /volume/script""#;
        let mut nodes = String::new();
        if memory == Memory::TwoNodes {
            (machine.vcpus, machine.boot_memory) = (2, Bytes::gib(2));
            nodes.extend(
                [0, 1].map(|n| format!("-object memory-backend-ram,id=n{n},size=1G -numa node,memdev=n{n},cpus={n} ")),
            );
        }
        let more = Vec::from_iter(nodes.split_whitespace());
        let mut bare = Self::start(&machine, init, volume.path(), namespace, &Tap(address).name(), &more);
        if memory == Memory::Plugged {
            bare.monitor().ask_to_plug(machine.pluggable).unwrap();
        }
        let began = Instant::now();
        while !bare.qemu.has_ended() {
            assert!(began.elapsed() < SCRIPT_DEADLINE, "the guest's script does not end: {}", bare.console());
            std::thread::sleep(Duration::from_millis(100));
        }
        bare.console()
    }

    pub fn monitor(&self) -> Monitor {
        let connect = || with_short_path(self.dir.path(), "monitor.sock", |path| UnixStream::connect(path));
        Monitor::new(until("QEMU's monitor", connect, Result::is_ok).unwrap()).unwrap()
    }

    fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("console.log")).unwrap()).into_owned()
    }
}
