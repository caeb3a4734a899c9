//! Runs each part as a child process, restarts one that dies, and stops them all.

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid};
use tidepool_platform::process::{ProcessIdentity, Signal, own_program};
use tidepool_platform::{Doing, logs};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::layout::Layout;
use super::members::{Kind, Member};
use crate::tell;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const HEALTHY_RUN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const TRIM_LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Its end is a failure of `up`.
    Starting,
    Running,
    /// With the time that it is given.
    Stopping(Duration),
}

pub struct Part {
    mode: watch::Sender<Mode>,
    failure: watch::Receiver<Option<String>>,
    task: JoinHandle<()>,
}

struct Recipe {
    name: String,
    program: PathBuf,
    arguments: Vec<OsString>,
    log: PathBuf,
    /// Of its state directory.
    lock: PathBuf,
    /// Instances outlive their agent, so only an agent that runs can stop them.
    owns_instances: bool,
}

impl Part {
    pub fn fleet_manager(layout: &Layout, listen: SocketAddr) -> io::Result<Self> {
        let (listen, requests) = (listen.to_string(), layout.requests().0);
        let flags = ["--listen".as_ref(), listen.as_ref(), "--local-requests".as_ref(), requests.as_os_str()];
        Self::start(layout, "fleet-manager", "fleet-manager", &layout.fleet_manager(), &flags)
    }

    pub fn member(layout: &Layout, url: &str, member: &Member, own_settings: &[String]) -> io::Result<Self> {
        let (kind, group) = match &member.kind {
            Kind::Host => ("host-agent", None),
            Kind::Gateway { group } => ("gateway", Some(["--group", group])),
        };
        let own = own_settings.iter().flat_map(|setting| ["--set", setting]);
        let flags = group.into_iter().flatten().chain(["--id", &member.id, "--fleet-manager", url]).chain(own);
        let flags = flags.chain(["--join-token"]).map(OsStr::new).chain([member.token_file.as_os_str()]);
        Self::start(layout, kind, &member.name, &member.dir, &flags.collect::<Vec<_>>())
    }

    fn start(layout: &Layout, kind: &str, name: &str, dir: &Path, flags: &[&OsStr]) -> io::Result<Self> {
        let mut arguments = vec![kind.into()];
        arguments.extend(flags.iter().map(OsString::from));
        arguments.extend(["--dir".into(), dir.into(), "--config".into(), layout.configuration().into()]);
        arguments.push("--supervised".into());
        let recipe = Recipe {
            name: name.to_owned(),
            program: own_program()?,
            arguments,
            log: layout.log(name),
            lock: dir.join("lock"),
            owns_instances: kind == "host-agent",
        };
        let (mode, modes) = watch::channel(Mode::Starting);
        let (failed, failure) = watch::channel(None);
        Ok(Self { mode, failure, task: tokio::spawn(recipe.keep_running(modes, failed)) })
    }

    /// Why it ended before the fleet was ready.
    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    pub fn restart_from_now_on(&self) {
        self.mode.send_replace(Mode::Running);
    }
}

pub async fn stop_all(parts: Vec<Part>, deadline: Duration) {
    for part in &parts {
        part.mode.send_replace(Mode::Stopping(deadline));
    }
    for part in parts {
        part.task.await.ok();
    }
}

async fn stop_order(modes: &mut watch::Receiver<Mode>) -> Duration {
    match modes.wait_for(|mode| matches!(mode, Mode::Stopping(_))).await.as_deref() {
        Ok(Mode::Stopping(deadline)) => *deadline,
        _ => LONGEST_PAUSE,
    }
}

impl Recipe {
    async fn keep_running(self, mut modes: watch::Receiver<Mode>, failed: watch::Sender<Option<String>>) {
        let mut pause = FIRST_PAUSE;
        let deadline = loop {
            let (began, log_offset) = (Instant::now(), logs::length(&self.log));
            let ending = self.run_once(&mut modes).await;
            let mode = *modes.borrow();
            match mode {
                Mode::Stopping(_) if ending.as_ref().is_ok_and(ExitStatus::success) => return,
                Mode::Stopping(deadline) => break deadline,
                Mode::Starting => {
                    // One that refused to start has started nothing.
                    let refused = ending.as_ref().is_ok_and(|status| status.code() == Some(1));
                    failed.send_replace(Some(self.last_words(ending, log_offset)));
                    if refused {
                        return;
                    }
                    break stop_order(&mut modes).await;
                }
                Mode::Running => tell(format_args!("{}; restarting it.", self.last_words(ending, log_offset))),
            }
            pause = if began.elapsed() >= HEALTHY_RUN { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            if let Ok(deadline) = timeout(pause, stop_order(&mut modes)).await {
                break deadline;
            }
        };
        if self.owns_instances {
            let stopped = async { stop(self.spawn()?, deadline).await }.await;
            if !stopped.is_ok_and(|status| status.success()) {
                tell(format_args!("warning: {}'s instances may still run; see {}", self.name, self.log.display()));
            }
        }
    }

    async fn run_once(&self, modes: &mut watch::Receiver<Mode>) -> io::Result<ExitStatus> {
        let mut child = self.spawn()?;
        // The part runs for as long as this is open, and `wait` would close it.
        let (lifeline, group) = (child.stdin.take(), child.id());
        let ending = async {
            let status = child.wait().await;
            self.outlast_successors(group).await;
            status
        };
        let keep_trimming = async {
            loop {
                sleep(TRIM_LOG_EVERY).await;
                logs::trim(&self.log);
            }
        };
        let deadline = tokio::select! {
            status = ending => return status,
            deadline = stop_order(modes) => deadline,
            never = keep_trimming => never,
        };
        drop(lifeline);
        let status = stop(child, deadline).await;
        self.successor(group).inspect(|successor| successor.signal(Signal::SIGCONT));
        if timeout(deadline, self.outlast_successors(group)).await.is_err() {
            self.successor(group).inspect(|successor| successor.signal(Signal::SIGKILL));
        }
        status
    }

    /// A gateway hands over to a process of its own process group, which then has its lifeline and signs its lock.
    fn successor(&self, group: Option<u32>) -> Option<ProcessIdentity> {
        let pid = std::fs::read_to_string(&self.lock).ok()?.trim().parse().ok()?;
        let its_group = u32::try_from(getpgid(Some(Pid::from_raw(pid))).ok()?.as_raw()).ok()?;
        ProcessIdentity::of(pid).filter(|_| group == Some(its_group))
    }

    async fn outlast_successors(&self, group: Option<u32>) {
        while let Some(successor) = self.successor(group) {
            while successor.is_alive() {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    fn spawn(&self) -> io::Result<Child> {
        Command::new(&self.program)
            .args(&self.arguments)
            .env_remove("TIDEPOOL_TOKEN")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(logs::open(&self.log)?)
            // Ctrl-C goes to `up` alone, which stops the parts in order.
            .process_group(0)
            .spawn()
            .doing(format!("run {}", self.program.display()))
    }

    fn last_words(&self, ending: io::Result<ExitStatus>, log_offset: u64) -> String {
        let log = logs::tail(&self.log, log_offset);
        match (log.lines().rev().find_map(|line| line.strip_prefix("error: ")), ending) {
            (Some(error), _) => format!("{}: {error}", self.name),
            (None, Ok(status)) => format!("{} ended ({status})", self.name),
            (None, Err(error)) => format!("{}: {error}", self.name),
        }
    }
}

/// Waiting closes its standard input, which tells it to stop.
async fn stop(mut child: Child, deadline: Duration) -> io::Result<ExitStatus> {
    let identity = child.id().and_then(|pid| ProcessIdentity::of(pid.try_into().ok()?));
    identity.inspect(|process| process.signal(Signal::SIGCONT));
    if let Ok(status) = timeout(deadline, child.wait()).await {
        return status;
    }
    child.kill().await?;
    child.wait().await
}
