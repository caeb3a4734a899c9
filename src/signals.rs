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
    signals: [Signal; 4],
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
        let [interrupt, terminate, hangup, user] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::user_defined1()]
                .map(signal);
        Ok(Self { signals: [interrupt?, terminate?, hangup?, user?], supervisor_gone })
    }

    pub async fn wait(self) -> Stop {
        let [mut interrupt, mut terminate, mut hangup, mut user] = self.signals;
        let supervisor_gone = async {
            match self.supervisor_gone {
                Some(notice) => drop(notice.await),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = interrupt.recv() => Stop::Signal,
            _ = terminate.recv() => Stop::Signal,
            _ = hangup.recv() => Stop::Signal,
            _ = user.recv() => Stop::Everything,
            () = supervisor_gone => Stop::Everything,
        }
    }
}
