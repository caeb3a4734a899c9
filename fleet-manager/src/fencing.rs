//! Runs the fencing command for lost hosts, until it succeeds or the host is back.

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tidepool_model::HostId;
use tidepool_model::api::FencedBy;
use tidepool_model::settings::Recovery;
use tidepool_platform::Doing;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::manager::Manager;
use crate::reconcile::recovery;
use crate::store::events::About;
use crate::store::hosts::{Fence, Host};

const AT_ONCE: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

enum Attempt {
    Running { failures: u32 },
    Resting { failures: u32, until: Instant },
}

pub async fn run(manager: Arc<Manager>) {
    let (mut running, mut attempts) = (JoinSet::new(), BTreeMap::<HostId, Attempt>::new());
    manager.warmed_up().await;
    while manager.settings.recovery.fence_command.is_some() {
        let due: Vec<_> = recovery::to_fence(&manager.control()).cloned().collect();
        attempts.retain(|id, it| matches!(it, Attempt::Running { .. }) || due.iter().any(|host| host.id == *id));
        for host in due {
            let failures = match attempts.get(&host.id) {
                _ if running.len() == AT_ONCE => break,
                Some(Attempt::Resting { failures, until }) if Instant::now() >= *until => *failures,
                Some(_) => continue,
                None => 0,
            };
            attempts.insert(host.id.clone(), Attempt::Running { failures });
            running.spawn(attempt(manager.clone(), host, failures));
        }
        tokio::select! {
            Some(Ok(id)) = running.join_next() => {
                if let Some(Attempt::Running { failures }) = attempts.remove(&id) {
                    let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_PAUSE);
                    attempts.insert(id, Attempt::Resting { failures: failures + 1, until: Instant::now() + pause });
                }
            }
            () = tokio::time::sleep(*manager.settings.fleet.interval) => {}
        }
    }
}

async fn attempt(manager: Arc<Manager>, host: Host, failures: u32) -> HostId {
    // A transaction shows that this is still the leader, and stores that the host may have been cut off.
    if manager.flush().await.is_err() || !recovery::to_fence(&manager.control()).any(|due| due.id == host.id) {
        return host.id;
    }
    let began = manager.control().observed.clock;
    let outcome = execute(&manager.settings.recovery, &host).await;
    metrics::counter!("tidepool_fence_commands_total", "outcome" => if outcome.is_ok() { "ok" } else { "failed" })
        .increment(1);
    let mut control = manager.control();
    // One that has been heard meanwhile may have started again since it was cut off.
    let has_stayed_silent = control.observed.silence(&host.id) >= control.observed.clock - began;
    let present = control.state.hosts.get(&host.id).filter(|it| it.fence == Some(Fence::Asked) && has_stayed_silent);
    match (present.cloned(), outcome) {
        (Some(present), Ok(())) => recovery::fence(&mut control.state, &present, FencedBy::Command),
        (Some(_), Err(cause)) if failures == 0 => {
            let message = format!("{} could not be fenced, and it is tried again: {cause}.", host.id);
            control.state.event(About::Host(&host.id), "host_fence_failed", &message);
        }
        (_, outcome) => tracing::warn!(host = %host.id, ?outcome, "the fencing command has not fenced the host"),
    }
    host.id
}

/// Ends all that a command has started, unless that has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.inspect(|group| _ = killpg(*group, Signal::SIGKILL));
    }
}

/// What it prints may hold a secret, so that goes to no event.
async fn execute(settings: &Recovery, host: &Host) -> io::Result<()> {
    let Some((program, arguments)) = settings.fence_command.as_deref().and_then(<[_]>::split_first) else {
        return Err(io::Error::other("recovery.fence_command is not set"));
    };
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).env_remove("NOTIFY_SOCKET");
    command.env("TIDEPOOL_HOST", host.id.as_str()).env("TIDEPOOL_STORAGE_DOMAIN", &host.facts.storage_domain);
    command.env("TIDEPOOL_HOST_ADDRESS", host.facts.address.ip().to_string());
    let mut child = command.spawn().doing(format!("run {program}"))?;
    let mut group = Group(child.id().map(|id| Pid::from_raw(id.cast_signed())));
    let late = |_| io::Error::other(format!("the command did not end within {}", settings.fence_deadline));
    let status = timeout(*settings.fence_deadline, child.wait()).await.map_err(late)??;
    group.0 = None;
    if status.success() { Ok(()) } else { Err(io::Error::other(format!("the command failed ({status})"))) }
}
