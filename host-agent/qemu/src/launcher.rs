//! The first moments of QEMU's process: it enters its cgroup and namespaces, gives up root, and becomes QEMU.
//!
//! QEMU can create no file that the agent reads. Its sockets are made here and passed to it open.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, mknod, umask};
use serde::{Deserialize, Serialize};
use tidepool_cgroups::Group;
use tidepool_model::InstanceId;
use tidepool_model::settings::Accelerator;
use tidepool_platform::Doing;
use tidepool_platform::process::{ProcessIdentity, become_user};
use tidepool_platform::state_dir::with_short_path;
use tidepool_platform::stored::Stored;

use crate::vm::{AGENT_SOCKET, MONITORS};
use crate::{Machine, Vm};

/// The hidden subcommand that calls [`exec`].
pub const SUBCOMMAND: &str = "launch-guest";

// What QEMU sees, on a file system of its own.
const STAGE: &str = "/run";
pub(crate) const BOOT_DIR: &str = "/run/boot";
pub(crate) const ROOT_FILE: &str = "/run/root.img";
pub(crate) const VOLUME_DIR: &str = "/run/volume";
pub(crate) const KEYS_DIR: &str = "/run/keys";

const NONE: Option<&str> = None;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub instance: InstanceId,
    pub qemu: PathBuf,
    pub machine: Machine,
    /// The command that the guest runs first.
    pub init: String,
    /// Its memory is to come from a file or another host.
    pub incoming: bool,
    pub uid: u32,
    pub group: Option<Group>,
    pub boot: PathBuf,
    pub root: PathBuf,
    pub volume: PathBuf,
}

impl Stored for Launch {
    const FORMAT: u32 = 1;
}

/// Returns only on failure. Must be called before the process has a second thread. The guest starts frozen.
pub fn exec(dir: &Path) -> io::Result<Infallible> {
    let vm = Vm::new(dir);
    let launch = vm.launch()?;
    // Written by the process itself, so that no crash of its parent leaves a guest that nobody knows of.
    ProcessIdentity::myself()?.save_unsynced(&vm.process_record())?;
    if let Some(group) = &launch.group {
        group.attach(std::process::id())?;
    }
    let mut qemu = Command::new(&launch.qemu);
    qemu.args(["-S", "-name", launch.instance.as_str()]).args(launch.machine.arguments(&launch.init));
    let mut inherited = Vec::new();
    for name in MONITORS.into_iter().chain([AGENT_SOCKET]) {
        let listener = with_short_path(dir, &format!("{name}.sock"), |path| UnixListener::bind(path));
        let socket = inheritable(listener.doing(format!("make the {name} socket"))?)?;
        qemu.arg("-chardev").arg(format!("socket,id={name},fd={},server=on,wait=off", socket.as_raw_fd()));
        inherited.push(socket);
    }
    for name in MONITORS {
        qemu.arg("-mon").arg(format!("chardev={name},mode=control"));
    }
    qemu.args(launch.incoming.then_some(["-incoming", "defer"]).into_iter().flatten());
    // Keeps the image in the cache for as long as the guest runs on it.
    inherited.push(inheritable(crate::image::hold(&launch.root)?)?);

    stage(&launch, &vm).doing("give QEMU its files")?;
    become_user(launch.uid)?;
    nix::sys::prctl::set_no_new_privs().doing("give up set-user-id programs")?;
    Err(qemu.env_clear().current_dir("/").exec()).doing(format!("run {}", launch.qemu.display()))
}

fn inheritable(file: impl AsFd) -> io::Result<OwnedFd> {
    Ok(nix::unistd::dup(file)?)
}

/// The files may lie beneath directories that only root can enter, and the devices may be root's alone.
fn stage(launch: &Launch, vm: &Vm) -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    // Nothing mounted from here on reaches the machine's own mounts.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let shown =
        [(&launch.boot, BOOT_DIR), (&launch.root, ROOT_FILE), (&launch.volume, VOLUME_DIR), (&vm.keys(), KEYS_DIR)];
    let opened =
        shown.map(|(real, seen)| File::open(real).doing(format!("open {}", real.display())).map(|it| (it, seen)));
    mount(Some("tmpfs"), STAGE, Some("tmpfs"), MsFlags::MS_NOSUID, Some("mode=755,size=64k"))?;
    umask(Mode::empty());
    for entry in opened {
        let (real, seen) = entry?;
        if real.metadata()?.is_dir() { fs::create_dir(seen) } else { File::create(seen).map(drop) }?;
        bind(&format!("/proc/self/fd/{}", real.as_raw_fd()), seen)?;
    }
    let kvm = (launch.machine.accelerator == Accelerator::Kvm).then_some("/dev/kvm");
    for (number, device) in kvm.into_iter().chain(["/dev/net/tun"]).enumerate() {
        let (copy, real) = (format!("{STAGE}/device{number}"), fs::metadata(device).doing(format!("find {device}"))?);
        mknod(copy.as_str(), SFlag::S_IFCHR, Mode::from_bits_truncate(0o666), real.rdev())?;
        bind(&copy, device)?;
    }
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    Ok(())
}

fn bind(real: &str, seen: &str) -> io::Result<()> {
    Ok(mount(Some(real), seen, NONE, MsFlags::MS_BIND, NONE)?)
}
