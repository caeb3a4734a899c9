//! The agent becomes the program that is now at its path. It keeps its process id, so whatever supervises it sees no
//! change, and the new one adopts the instances as after any restart.

use std::convert::Infallible;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tidepool_platform::{Doing, lock, stored};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::host::Host;

/// With this flag added, the program only checks that it could run as this agent, and prints `CHECKED`.
pub const CHECK_FLAG: &str = "check";
pub const CHECKED: &str = "this host agent can run";

const CHECK_DEADLINE: Duration = Duration::from_secs(20);
/// A move that is still under way after this fails, as in any restart.
const MOVES_END_WITHIN: Duration = Duration::from_secs(15);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
const REAP_EVERY: Duration = Duration::from_secs(1);
const LONGEST_COMPLAINT: usize = 300;

pub async fn when_ordered(host: Arc<Host>, run: i64, program: PathBuf, dir: PathBuf) {
    let mut orders = host.orders.subscribe();
    loop {
        orders.wait_for(|orders| orders.content.upgrade == Some(run)).await.ok();
        let Err(cause) = upgrade(&host, run, &program, &dir).await;
        tracing::error!(%cause, "cannot upgrade, and carries on as before");
        *lock(&host.cannot_upgrade) = Some(cause.to_string());
        host.news.notify_one();
        if timeout(TRY_AGAIN_AFTER, orders.wait_for(|orders| orders.content.upgrade != Some(run))).await.is_ok() {
            *lock(&host.cannot_upgrade) = None;
        }
    }
}

async fn upgrade(host: &Host, run: i64, program: &Path, dir: &Path) -> io::Result<Infallible> {
    let mut orders = host.orders.subscribe();
    let at_rest = orders.wait_for(|orders| orders.content.assignments.iter().all(|it| it.passage.is_none()));
    timeout(MOVES_END_WITHIN, at_rest).await.ok();
    check(program).await?;
    block_in_place(|| check_room(host, dir))?;
    if host.orders.borrow().content.upgrade != Some(run) {
        return Err(io::Error::other("it was called off"));
    }
    tracing::info!(program = %program.display(), "upgrading");
    let error = std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
    // The attempt has made a broken pipe fatal.
    drop(signal(SignalKind::pipe())?);
    Err(error).doing(format!("run {}", program.display()))
}

async fn check(program: &Path) -> io::Result<()> {
    let mut command = tokio::process::Command::new(program);
    command.args(std::env::args_os().skip(1)).arg(format!("--{CHECK_FLAG}")).stdin(Stdio::null()).kill_on_drop(true);
    let name = program.display();
    let late = |_| io::Error::other(format!("{name} did not answer within {} s", CHECK_DEADLINE.as_secs()));
    let output = timeout(CHECK_DEADLINE, command.output()).await.map_err(late)?.doing(format!("run {name}"))?;
    if output.status.success() && String::from_utf8_lossy(&output.stdout).contains(CHECKED) {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let line = complaint.lines().find_map(|line| line.strip_prefix("error: ")).or(complaint.lines().last());
    let line: String = line.unwrap_or("it gave no cause").chars().take(LONGEST_COMPLAINT).collect();
    Err(io::Error::other(format!("{name} cannot run as this agent ({}): {line}", output.status)))
}

/// An agent cannot start on a full disk, and what this one could not store would be lost.
fn check_room(host: &Host, dir: &Path) -> io::Result<()> {
    host.in_journal(|journal| journal.batch())?.1.sync_data().doing("store the journal")?;
    let trial = dir.join("upgrade.trial");
    stored::write_private(&trial, &std::fs::read(crate::state::HostState::path(dir))?)?;
    stored::remove(&trial)
}

/// The instances' processes that the program before this one started are still this process's children. Call it before
/// any other is started.
pub fn reap_inherited_children() {
    let stats = procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    let mut children: Vec<_> = stats.filter(|stat| stat.ppid == Pid::this().as_raw()).map(|stat| stat.pid).collect();
    tokio::spawn(async move {
        while !children.is_empty() {
            children
                .retain(|pid| waitpid(Pid::from_raw(*pid), Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
            sleep(REAP_EVERY).await;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_passes_the_check_only_by_saying_so() {
        let refusal = async |program: &str| check(Path::new(program)).await.unwrap_err().to_string();
        assert!(refusal("/bin/true").await.contains("cannot run as this agent"));
        assert!(refusal("/nonexistent/tidepool").await.contains("No such file"));
    }
}
