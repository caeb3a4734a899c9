//! The first moments of an engine's process: it enters its cgroup, gives up root, and becomes the engine.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};
use tidepool_platform::process::{ProcessIdentity, Signal, become_user};
use tidepool_platform::stored::Stored;
use tidepool_platform::{Doing, logs};

use crate::{Plan, RunDir, RunningEngine};

/// The hidden subcommand that calls [`exec`].
pub const SUBCOMMAND: &str = "launch-engine";
/// The only variable that a tool inherits. A command line can be read by anyone.
pub(crate) const PASSWORD: &str = "MYSQL_PWD";
const NONE: Option<&str> = None;

/// Runs `program` as the instance. With a `port`, it is recorded as the engine that serves there.
pub(crate) fn command(dir: &RunDir, port: Option<u16>, program: &Path) -> io::Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg(SUBCOMMAND).arg("--dir").arg(dir.path());
    command.args(port.map(|port| format!("--port={port}"))).arg("--").arg(program);
    command.stdout(logs::open(&dir.engine_log())?).stderr(logs::open(&dir.engine_log())?);
    Ok(command)
}

/// Returns only on failure. Must be called before the process has a second thread.
pub fn exec(dir: &Path, port: Option<u16>, mut engine: Command) -> io::Result<Infallible> {
    let dir = RunDir::new(dir);
    let plan = Plan::load(&dir.plan())?.ok_or_else(|| io::Error::other("the instance has no plan"))?;
    if let Some(port) = port {
        // Written by the process itself, so that no crash of its parent leaves an engine that nobody knows of.
        RunningEngine { process: ProcessIdentity::myself()?, port }.save_unsynced(&dir.running_engine())?;
    }
    if let Some(group) = &plan.group {
        group.attach(std::process::id())?;
    }
    // The duplicate survives exec, so the volume stays locked for exactly as long as the engine lives.
    let input = File::from(nix::unistd::dup(io::stdin()).doing("keep the volume's lock")?);
    if !input.metadata()?.file_type().is_fifo() {
        engine.stdin(Stdio::null());
    }
    if let Some(uid) = plan.uid {
        // Neither is needed on every machine, and a tool that misses its name says so.
        unshare(CloneFlags::CLONE_NEWIPC).ok();
        port.is_none().then(|| name_user(&dir, uid));
        open_path_to(&plan.volume)?;
        become_user(uid)?;
    }
    if port.is_none() {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).doing("end with the instance manager")?;
    }
    nix::sys::prctl::set_no_new_privs().doing("give up set-user-id programs")?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    engine.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").current_dir(&plan.volume);
    engine.envs(std::env::var_os(PASSWORD).filter(|_| port.is_none()).map(|password| (PASSWORD, password)));
    Err(engine.exec()).doing(format!("run {}", engine.get_program().display()))
}

/// Nothing mounted from here on reaches the machine's own mounts.
fn keep_mounts_private() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    Ok(mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?)
}

/// `initdb` refuses a user without a name, and instances' users have none on the machine.
fn name_user(dir: &RunDir, uid: u32) -> io::Result<()> {
    let users = dir.path().join("passwd");
    fs::write(&users, format!("tidepool:x:{uid}:{uid}::/nonexistent:/bin/false\n"))?;
    fs::set_permissions(&users, fs::Permissions::from_mode(0o644))?;
    keep_mounts_private()?;
    Ok(mount(Some(&users), "/etc/passwd", NONE, MsFlags::MS_BIND, NONE)?)
}

/// State often lies beneath a directory that only root may enter, such as `/root` or one from `mktemp -d`.
/// Instead of opening that to everyone, hide it from this process behind an empty one that leads only to the volume.
fn open_path_to(volume: &Path) -> io::Result<()> {
    let closed = |dir: &&Path| fs::metadata(dir).is_ok_and(|metadata| metadata.permissions().mode() & 0o001 == 0);
    let Some(outermost) = volume.ancestors().skip(1).filter(closed).last() else { return Ok(()) };
    let rebuild = || -> io::Result<()> {
        keep_mounts_private()?;
        let real = File::open(volume)?;
        mount(Some("tmpfs"), outermost, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some("mode=755"))?;
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
        fs::create_dir_all(volume)?;
        let source = format!("/proc/self/fd/{}", real.as_raw_fd());
        Ok(mount(Some(source.as_str()), volume, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
    };
    let outermost = outermost.display();
    rebuild().doing(format!("give the engine a way to its volume, which `chmod o+x {outermost}` would also do"))
}
