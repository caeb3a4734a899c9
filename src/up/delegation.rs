//! Gets a cgroup of one's own from systemd.
//!
//! On cgroup v2 a login shell's group cannot have children with limits, even for root, because the shell is in it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use tidepool_cgroups::Group;
use tidepool_platform::process::is_root;

/// Set in the restarted process, so that it tries only once.
const TRIED: &str = "TIDEPOOL_DELEGATED";

fn in_new_scope() -> Command {
    let mut command = Command::new("systemd-run");
    command.args((!is_root()).then_some("--user"));
    command.args(["--scope", "--quiet", "--collect", "--no-ask-password", "--property=Delegate=yes", "--"]);
    command
}

pub fn is_available() -> bool {
    // systemd delegates no v1 controller.
    let on_v2 = Group::of_process(nix::unistd::getpid().as_raw()).is_ok_and(|group| group.is_v2());
    let probe = || in_new_scope().arg("true").stdin(Stdio::null()).stderr(Stdio::null()).status();
    on_v2 && probe().is_ok_and(|status| status.success())
}

/// Becomes the same command, with the same process id, in a delegated scope. Returns if that cannot be done.
pub fn restart_in_own_group() {
    if std::env::var_os(TRIED).is_some() || !is_available() {
        return;
    }
    if let Ok(program) = std::env::current_exe() {
        let error = in_new_scope().arg(program).args(std::env::args_os().skip(1)).env(TRIED, "1").exec();
        crate::tell(format_args!("warning: cannot run systemd-run: {error}"));
    }
}
