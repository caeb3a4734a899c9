//! Runs a task's health check, one at a time.

use std::time::Instant;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tidepool_model::harvest::HealthCheck;

use crate::init::spawn;

pub struct Health<'a> {
    check: &'a HealthCheck,
    began: Instant,
    next: Instant,
    running: Option<Pid>,
    /// Of the last check, until `advance` has given it.
    outcome: Option<Result<(), String>>,
    has_passed: bool,
    failures: u32,
}

impl<'a> Health<'a> {
    pub fn new(check: &'a HealthCheck) -> Self {
        let began = Instant::now();
        Self { check, began, next: began, running: None, outcome: None, has_passed: false, failures: 0 }
    }

    pub fn note_end(&mut self, pid: Pid, status: i32) {
        if self.running.take_if(|running| *running == pid).is_some() {
            self.outcome = Some(if status == 0 { Ok(()) } else { Err(format!("it ended with status {status}")) });
        }
    }

    /// Gives a new answer if there is one, and an error once the task has failed.
    pub fn advance(&mut self) -> Result<Option<bool>, String> {
        if self.outcome.is_none() && Instant::now() >= self.next {
            if let Some(late) = self.running.take() {
                killpg(late, Signal::SIGKILL).ok();
                self.outcome = Some(Err(format!("it took more than {}", self.check.interval)));
            } else {
                self.next = Instant::now() + *self.check.interval;
                match spawn(&self.check.command, None) {
                    Ok(pid) => self.running = Some(pid),
                    Err(error) => self.outcome = Some(Err(format!("it cannot be run: {error}"))),
                }
            }
        }
        match self.outcome.take() {
            None => Ok(None),
            Some(Ok(())) => {
                (self.has_passed, self.failures) = (true, 0);
                Ok(Some(true))
            }
            Some(Err(cause)) => {
                self.failures += u32::from(self.has_passed || self.began.elapsed() >= *self.check.grace);
                let failed = || format!("its health check failed {} times in a row; {cause}", self.failures);
                if self.failures < self.check.failures { Ok(Some(false)) } else { Err(failed()) }
            }
        }
    }
}
