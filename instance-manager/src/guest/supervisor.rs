//! Keeps an instance manager beside the engine, and carries lines between it and the host.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::wait::{WaitPidFlag, waitpid};
use tidepool_model::protocol::manager::{ToAgent, ToManager};
use tidepool_model::{Acu, Timestamp};
use tidepool_platform::Doing;
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::stored::Stored;

use super::port::{LOOK_EVERY, Lines, Port};
use super::upkeep::Upkeep;
use super::{Preamble, machine};
use crate::{Plan, RunDir, RunningEngine};

pub(super) struct Supervisor {
    dir: RunDir,
    plan: Plan,
    port: Port,
    upkeep: Upkeep,
    manager: Option<ProcessIdentity>,
    link: Option<(UnixStream, Lines)>,
    /// The latest of each, for a manager that was not there to read them.
    configure: Option<String>,
    stop: Option<String>,
    claimed: Acu,
    granted: Acu,
    serving: bool,
    failure: Option<String>,
}

impl Supervisor {
    pub fn start(dir: RunDir, plan: Plan, port: Port) -> io::Result<Self> {
        Ok(Self {
            upkeep: Upkeep::start(&dir, &plan)?,
            manager: spawn_manager(&dir, &plan)?,
            link: None,
            configure: None,
            stop: None,
            claimed: plan.start,
            granted: plan.start,
            serving: false,
            failure: None,
            dir,
            plan,
            port,
        })
    }

    /// Returns when the engine has ended.
    pub fn run(mut self) -> io::Result<()> {
        loop {
            self.port.receive().into_iter().for_each(|line| self.pass_in(line));
            self.pass_out();
            // Orphans come to the first process too.
            while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status.pid().is_some()) {}
            if self.link.is_none() && !self.connect() && !self.manager.as_ref().is_some_and(ProcessIdentity::is_alive) {
                if RunningEngine::find(&self.dir).is_none() {
                    self.upkeep.finish();
                    self.failure.inspect(|line| self.port.send(line));
                    return Ok(());
                }
                self.failure = None;
                tracing::warn!("the instance manager has ended, and another takes over the engine");
                let plan = Plan { adopt: true, start: self.claimed.min(self.granted), ..self.plan.clone() };
                self.manager = spawn_manager(&self.dir, &plan)?;
            }
            self.wait()?;
        }
    }

    fn wait(&self) -> io::Result<()> {
        let sources = [self.port.connected.then(|| self.port.file.as_fd()), self.link.as_ref().map(|it| it.0.as_fd())];
        let mut sources: Vec<_> = sources.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let patience = PollTimeout::try_from(if sources.len() < 2 { LOOK_EVERY } else { LOOK_EVERY * 50 });
        poll(&mut sources, patience.map_err(io::Error::other)?).ok();
        Ok(())
    }

    /// On each connection the manager tells its whole state.
    fn connect(&mut self) -> bool {
        let stream = self.dir.with_socket(|path| UnixStream::connect(path));
        self.link = stream.ok().filter(|it| it.set_nonblocking(true).is_ok()).map(|it| (it, Lines::default()));
        [self.configure.clone(), self.stop.clone()].iter().flatten().for_each(|line| self.tell_manager(line));
        self.link.is_some()
    }

    fn pass_in(&mut self, line: String) {
        match serde_json::from_str(&line) {
            Ok(ToManager::Configure { .. }) => self.configure = Some(line.clone()),
            Ok(ToManager::Stop { .. }) => self.stop = Some(line.clone()),
            Ok(ToManager::Grant { reserved, .. }) => {
                self.granted = reserved;
                self.upkeep.follow(reserved);
            }
            Ok(ToManager::Boost { .. }) => {}
            Ok(ToManager::Clock { now }) => {
                // Before that, the message has waited through a boot.
                if self.serving {
                    self.follow_clock(now);
                }
                return;
            }
            Err(_) => {
                if serde_json::from_str::<Preamble>(&line).is_ok() {
                    self.link = None;
                }
                return;
            }
        }
        self.tell_manager(&line);
    }

    /// It answers even a failure, since the host lets no client in before that.
    fn follow_clock(&mut self, now: Timestamp) {
        if let Err(error) = machine::follow_clock(now) {
            tracing::warn!(%error, "cannot set the clock");
        }
        serde_json::to_string(&ToAgent::ClockSet).iter().for_each(|line| self.port.send(line));
    }

    fn tell_manager(&mut self, line: &str) {
        self.link.take_if(|(stream, _)| stream.write_all(format!("{line}\n").as_bytes()).is_err());
    }

    fn pass_out(&mut self) {
        let Some((stream, lines)) = &mut self.link else { return };
        let (lines, open) = lines.read(stream);
        self.link.take_if(|_| !open);
        for line in lines {
            match serde_json::from_str(&line) {
                // The host ends the guest as soon as it reads this, and should have the log by then.
                Ok(ToAgent::Failed { .. }) => {
                    self.failure = Some(line);
                    continue;
                }
                Ok(ToAgent::Ready { .. }) => self.serving = true,
                Ok(ToAgent::Claim(claim)) => self.claimed = claim.capacity,
                _ => {}
            }
            self.port.send(&line);
        }
    }
}

fn spawn_manager(dir: &RunDir, plan: &Plan) -> io::Result<Option<ProcessIdentity>> {
    plan.save_unsynced(&dir.plan())?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["instance-manager", "--dir"]).arg(dir.path()).stdin(Stdio::null());
    let child = command.spawn().doing("run the instance manager")?;
    Ok(child.id().try_into().ok().and_then(ProcessIdentity::of))
}
