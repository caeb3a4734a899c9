//! The ways in which a long-running command is told to stop.

use std::io;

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
