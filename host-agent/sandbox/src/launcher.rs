//! The first moments of a task: it enters its cgroup, gives up root, and becomes its sandbox.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidepool_cgroups::{Cpuset, Group};
use tidepool_platform::Doing;
use tidepool_platform::process::{RUNNING_PROGRAM, become_user};
use tidepool_platform::stored::Stored;

use crate::{Walls, init};

/// The hidden subcommand that calls [`exec`].
pub const SUBCOMMAND: &str = "launch-task";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub brief: init::Brief,
    pub environment: Vec<(String, String)>,
    pub walls: Walls,
    pub group: Group,
    pub cpuset: Option<Cpuset>,
    /// Absent unless the agent is root.
    pub uid: Option<u32>,
}

impl Stored for Plan {
    const FORMAT: u32 = 1;
}

impl Plan {
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("plan.json")
    }
}

/// Returns only on failure.
pub fn exec(dir: &Path) -> io::Result<Infallible> {
    let plan = Plan::load(&Plan::path(dir))?.ok_or_else(|| io::Error::other("the task has no plan"))?;
    plan.group.attach(std::process::id())?;
    plan.cpuset.map(|cpuset| cpuset.attach(std::process::id())).transpose()?;
    fs::write("/proc/self/oom_score_adj", "1000").doing("be the first that the kernel kills")?;
    // The duplicate survives exec, so the sandbox needs no path to this program.
    let program = nix::unistd::dup(File::open(RUNNING_PROGRAM)?)?;
    plan.uid.map(become_user).transpose()?;
    let mut sandbox = plan.walls.command();
    for (name, value) in &plan.environment {
        sandbox.args(["--setenv", name, value]);
    }
    sandbox.arg("--").arg(format!("/proc/self/fd/{}", program.as_raw_fd()));
    Err(sandbox.arg(init::SUBCOMMAND).arg(serde_json::to_string(&plan.brief)?).exec()).doing("run bubblewrap")
}
