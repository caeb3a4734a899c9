//! The ways in which a long-running command is told to stop.

use std::io;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// SIGINT, SIGTERM or SIGHUP.
    Signal,
    /// SIGUSR1, or the end of the supervisor.
    Everything,
}

pub struct Stops {
    signals: [Signal; 3],
    hangup: Option<Signal>,
    supervisor_gone: Option<oneshot::Receiver<()>>,
}

impl Stops {
    /// A supervisor holds standard input open, so its end is noticed even if it was killed.
    pub fn listen(supervised: bool) -> io::Result<Self> {
        let supervisor_gone = supervised.then(|| {
            let (gone, notice) = oneshot::channel();
            std::thread::spawn(move || {
                io::copy(&mut io::stdin(), &mut io::sink()).ok();
                gone.send(())
            });
            notice
        });
        let [interrupt, terminate, user] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::user_defined1()].map(signal);
        let hangup = Some(signal(SignalKind::hangup())?);
        Ok(Self { signals: [interrupt?, terminate?, user?], hangup, supervisor_gone })
    }

    /// For a part to which SIGHUP means something else.
    pub fn without_hangup(self) -> Self {
        Self { hangup: None, ..self }
    }

    pub async fn wait(self) -> Stop {
        let [mut interrupt, mut terminate, mut user] = self.signals;
        let hangup = async { self.hangup?.recv().await };
        let supervisor_gone = async {
            match self.supervisor_gone {
                Some(notice) => drop(notice.await),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = interrupt.recv() => Stop::Signal,
            _ = terminate.recv() => Stop::Signal,
            Some(()) = hangup => Stop::Signal,
            _ = user.recv() => Stop::Everything,
            () = supervisor_gone => Stop::Everything,
        }
    }
}

/// Puts off the signals that would end the process, until it is dropped. One that has arrived then takes its course.
///
/// It covers this thread and those that it starts meanwhile, so every other thread must have been started under one too.
#[derive(Debug)]
pub struct HeldSignals {
    before: SigSet,
    pending: SignalFd,
}

impl HeldSignals {
    pub fn new() -> io::Result<Self> {
        // Holding one that is ignored, as under nohup, would have it noticed.
        let ignored = ignored_signals().unwrap_or(0);
        let is_heeded = |signal: &_| ignored & (1 << (*signal as i32 - 1)) == 0;
        let held: SigSet = [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(is_heeded).collect();
        let pending = SignalFd::with_flags(&held, SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { before: held.thread_swap_mask(SigmaskHow::SIG_BLOCK)?, pending })
    }

    pub fn has_arrived(&self) -> bool {
        poll(&mut [PollFd::new(self.pending.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        self.before.thread_set_mask().ok();
    }
}

/// A bit for each. Asking `sigaction` would need unsafe code.
fn ignored_signals() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}
