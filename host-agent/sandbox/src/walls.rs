//! What a sandbox shows of the machine: its programs, and nothing that can be written.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tidepool_platform::tool;

/// Those that are missing are left out. The rest of /etc may hold secrets.
const SYSTEM: [&str; 12] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
];
/// With a session of its own it cannot reach a terminal, and without user namespaces it cannot gain a capability.
const APART: &str = "--unshare-all --unshare-user --disable-userns --as-pid-1 --new-session --hostname task --clearenv";
const FURNITURE: &str = "--proc /proc --dev /dev --perms 1777 --tmpfs /tmp --chdir /tmp \
    --setenv PATH /usr/local/bin:/usr/bin:/bin --setenv HOME /tmp --setenv LANG C.UTF-8";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walls {
    bubblewrap: PathBuf,
    shown: Vec<PathBuf>,
    covered: Vec<PathBuf>,
}

impl Walls {
    /// `more` is shown too. `secret` is not, even where it lies in something that is.
    pub fn new(more: &[PathBuf], secret: &[&Path]) -> io::Result<Self> {
        let bubblewrap = tool::command("bwrap", "bubblewrap")?.get_program().into();
        if let Some(missing) = more.iter().find(|path| !path.exists()) {
            return Err(io::Error::other(format!("harvest.paths has {}, which does not exist", missing.display())));
        }
        let shown: Vec<_> = SYSTEM.iter().map(PathBuf::from).filter(|it| it.exists()).chain(more.to_vec()).collect();
        let mut covered = Vec::new();
        for (path, secret) in shown.iter().flat_map(|path| secret.iter().map(move |secret| (path, secret))) {
            let (real, secret) = (fs::canonicalize(path)?, fs::canonicalize(secret)?);
            if real.starts_with(&secret) {
                let (path, secret) = (path.display(), secret.display());
                return Err(io::Error::other(format!("tasks would be shown {path}, which is in {secret}")));
            }
            // Nothing can be mounted within a directory that the task's user may not enter.
            let is_closed = |dir: &&Path| fs::metadata(dir).is_ok_and(|it| it.permissions().mode() & 0o001 == 0);
            let outermost = secret.ancestors().take_while(|dir| *dir != real).filter(is_closed).last();
            let hidden = outermost.unwrap_or(&secret).strip_prefix(&real);
            covered.extend(hidden.map(|below| path.join(below)));
        }
        covered.sort();
        covered.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(Self { bubblewrap, shown, covered })
    }

    /// It takes bubblewrap's further options, and then a program.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.bubblewrap);
        command.env_clear().current_dir("/").args(APART.split(' ')).args(FURNITURE.split(' '));
        for path in &self.shown {
            command.args([OsStr::new("--ro-bind"), path.as_ref(), path.as_ref()]);
        }
        for path in &self.covered {
            command.arg("--tmpfs").arg(path);
        }
        command
    }

    /// Many machines let no ordinary user make a namespace.
    pub fn try_out(&self, uid: Option<u32>) -> io::Result<()> {
        let mut command = self.command();
        uid.map(|uid| command.uid(uid).gid(uid));
        tool::run(command.args(["--", "/bin/sh", "-c", ":"]), "").map(drop)
    }
}
