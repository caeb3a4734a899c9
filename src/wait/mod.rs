//! Waits for a long operation, with its progress on standard error.

mod flags;
mod progress;

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
pub use flags::{AlwaysWaits, MayWait};
use tidepool_model::Span;

use self::progress::Progress;
use crate::client::is_outage;
use crate::signals::HeldSignals;

/// Far longer than a restart of the fleet manager, or a change of leader.
const LONGEST_OUTAGE: Span = Span::seconds(600);
const TICK: Duration = Duration::from_millis(80);

/// How an operation stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// With its phase, or what holds it up.
    Underway(String),
    /// Likewise, and how many of its parts are done, of how many.
    Counted(String, usize, usize),
    Done,
    Failed(String),
}

pub struct Wait {
    /// Such as `creating shop`.
    doing: String,
    timeout: Option<Span>,
    /// What to say if the wait ends before the operation does.
    afterwards: String,
    signals: HeldSignals,
}

pub struct Waited<T> {
    /// What was seen last, whatever the outcome.
    pub last: T,
    pub outcome: Result<()>,
}

/// An error that keeps the signal held until it has been reported and dropped. The process then ends by that signal,
/// which a shell must see to leave its loop.
#[derive(Debug)]
pub struct Interrupted {
    message: String,
    _signals: HeldSignals,
}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Interrupted {}

impl Wait {
    /// `shown_by` is the command that says how it has gone since, such as `cluster show shop`.
    pub fn new(doing: String, timeout: Option<Span>, shown_by: &str) -> Result<Self> {
        Self::saying(doing, timeout, format!("it goes on, and `tidepool {shown_by}` shows how far it is"))
    }

    /// For what does not simply go on.
    pub fn saying(doing: String, timeout: Option<Span>, afterwards: String) -> Result<Self> {
        Ok(Self { doing, timeout, afterwards, signals: HeldSignals::new()? })
    }

    /// Looks until the operation has ended. A fleet manager that does not answer is asked again.
    pub fn until<T: Send + 'static>(
        self,
        first: T,
        look: impl FnMut() -> Result<(T, Standing)> + Send + 'static,
    ) -> Waited<T> {
        let (began, looks, mut progress) = (Instant::now(), keep_looking(look), Progress::new(&self.doing));
        let (mut last, mut answered_at) = (first, began);
        let unfinished = |cause: &str| format!("{cause}; {}", self.afterwards);
        let outcome = loop {
            let look = looks.recv_timeout(TICK);
            if self.signals.has_arrived() {
                progress.leave();
                break Err(
                    Interrupted { message: unfinished("the wait was interrupted"), _signals: self.signals }.into()
                );
            }
            match look {
                Ok(Ok((seen, standing))) => {
                    (last, answered_at) = (seen, Instant::now());
                    match standing {
                        Standing::Underway(phase) => progress.show(&phase, None),
                        Standing::Counted(phase, done, total) => progress.show(&phase, Some((done, total))),
                        Standing::Done => break Ok(()),
                        Standing::Failed(cause) => break Err(anyhow!(cause)),
                    }
                }
                Ok(Err(error)) if is_outage(&error) && answered_at.elapsed() < *LONGEST_OUTAGE => {
                    progress.show(&format!("{error:#}; trying again"), None);
                }
                Ok(Err(error)) if is_outage(&error) => {
                    break Err(anyhow!(unfinished(&format!("no answer for {LONGEST_OUTAGE}: {error:#}"))));
                }
                Ok(Err(error)) => break Err(anyhow!("cannot follow it any further: {error:#}")),
                Err(RecvTimeoutError::Disconnected) => break Err(anyhow!(unfinished("cannot follow it"))),
                Err(RecvTimeoutError::Timeout) => progress.tick(),
            }
            if let Some(timeout) = self.timeout.filter(|timeout| began.elapsed() >= **timeout) {
                break Err(anyhow!(unfinished(&format!("not done within {timeout} ({})", progress.phase()))));
            }
        };
        Waited { last, outcome }
    }
}

/// Less and less often. On a thread of its own, so that a request that hangs holds up no timeout and no signal.
fn keep_looking<T: Send + 'static>(mut look: impl FnMut() -> T + Send + 'static) -> Receiver<T> {
    let (began, (seen, looks)) = (Instant::now(), sync_channel(0));
    std::thread::spawn(move || {
        while seen.send(look()).is_ok() {
            std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(2)));
        }
    });
    looks
}
