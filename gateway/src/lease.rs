//! What is known of one instance, and the calls to its agent that keep that fresh.
//!
//! An engine's port changes when it restarts, and may later be another tenant's. So an answer is trusted only briefly,
//! and after that only if the agent does not answer. Calls run in the background, so that any number of connections
//! make one request, and a silent agent delays nobody who can use another instance.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidepool_model::InstanceId;
use tidepool_model::protocol::gateway::{ADDRESS_LEASE, Addresses, Call, Cause, Reach, Service, Target};
use tidepool_platform::lock;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::agents::{Agents, Line};

/// Longer than an agent waits for an engine before it answers.
const AGENT_DEADLINE: Duration = Duration::from_secs(2);
/// For an address that is already known.
pub const CONFIRM_DEADLINE: Duration = Duration::from_millis(200);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// The calls of one kind.
#[derive(Default)]
struct Calls {
    is_under_way: bool,
    ended_at: Option<Instant>,
}

struct Known {
    line: Option<Arc<Line>>,
    reported: Option<Reach>,
    is_writer: bool,
    reach: Reach,
    is_silent: bool,
    /// Its agent's last answer, which silence does not undo.
    was_seen_writing: bool,
    /// An answer to a call from an earlier one is dropped.
    generation: u64,
    /// Kept apart, since only a call with a cause holds off a pause for the length of a lease.
    quiet: Calls,
    waking: Calls,
    /// The answers up to then are no longer trusted.
    doubted_at: Option<Instant>,
    has_followed_writer: bool,
}

impl Known {
    fn calls(&mut self, cause: Option<Cause>) -> &mut Calls {
        if cause.is_some() { &mut self.waking } else { &mut self.quiet }
    }

    fn trusts(&self, answered_at: Option<Instant>) -> bool {
        answered_at > self.doubted_at && answered_at.is_some_and(|at| at.elapsed() < ADDRESS_LEASE)
    }
}

/// An instance as a client would find it.
pub struct Sight {
    pub reach: Reach,
    /// Otherwise a call is under way.
    pub is_trusted: bool,
    /// Its agent did not answer the last call.
    pub is_silent: bool,
}

pub struct Lease {
    pub instance: InstanceId,
    /// The cluster's. It hears of each call that ends.
    news: Arc<Notify>,
    known: Mutex<Known>,
}

impl Lease {
    pub fn new(target: &Target, is_writer: bool, agents: &Agents, news: Arc<Notify>) -> Self {
        let known = Known {
            line: target.agent.as_ref().map(|agent| agents.line(agent)),
            reported: target.reported.clone(),
            is_writer,
            reach: target.reported.clone().unwrap_or_default(),
            is_silent: false,
            was_seen_writing: false,
            generation: 0,
            quiet: Calls::default(),
            waking: Calls::default(),
            doubted_at: None,
            has_followed_writer: false,
        };
        Self { instance: target.instance.clone(), news, known: Mutex::new(known) }
    }

    /// Around a promotion, what an instance served a moment ago says nothing.
    pub fn follow(&self, target: &Target, is_writer: bool, is_promotion: bool, agents: &Agents) {
        let mut known = lock(&self.known);
        let has_moved = target.agent.as_ref() != known.line.as_ref().map(|line| &line.agent);
        if has_moved {
            known.line = target.agent.as_ref().map(|agent| agents.line(agent));
        }
        let is_news = has_moved || (target.reported.is_some() && target.reported != known.reported);
        if is_news {
            (known.reach, known.is_silent) = (target.reported.clone().unwrap_or_default(), false);
        }
        if is_news || is_promotion {
            known.generation += 1;
            (known.quiet, known.waking, known.was_seen_writing) = Default::default();
        }
        (known.reported, known.is_writer) = (target.reported.clone(), is_writer);
    }

    /// Wakes it, or keeps it awake, with one call for each lease.
    pub fn sight(self: &Arc<Self>, cause: Cause) -> Sight {
        let mut known = lock(&self.known);
        if known.line.is_none() {
            return Sight { reach: Reach::default(), is_trusted: true, is_silent: true };
        }
        let is_trusted = known.trusts(known.waking.ended_at);
        if !is_trusted {
            self.call(&mut known, Some(cause));
        }
        Sight { reach: known.reach.clone(), is_trusted, is_silent: known.is_silent }
    }

    /// For one who waits for a better answer.
    pub fn ask_again(self: &Arc<Self>, cause: Cause) {
        self.call(&mut lock(&self.known), Some(cause));
    }

    /// Once for each time that the routes come to show it paused beside an awake writer.
    pub fn follow_writer(self: &Arc<Self>, is_left_behind: bool) {
        let mut known = lock(&self.known);
        if !std::mem::replace(&mut known.has_followed_writer, is_left_behind) && is_left_behind {
            self.call(&mut known, Some(Cause::WriterAwake));
        }
    }

    /// Where it is now. This neither wakes it nor keeps it awake.
    pub async fn look(self: &Arc<Self>) -> Reach {
        let began = Some(Instant::now());
        loop {
            let news = self.news.notified();
            {
                let mut known = lock(&self.known);
                let answered_at = known.quiet.ended_at.max(known.waking.ended_at);
                if known.line.is_none() {
                    return Reach::default();
                } else if known.trusts(answered_at) && (known.reach.addresses.is_some() || answered_at >= began) {
                    return known.reach.clone();
                }
                self.call(&mut known, None);
            }
            news.await;
        }
    }

    /// Whether its agent says that it writes, or has yet to answer. A silent one holds nobody up. It wakes nothing.
    pub fn may_be_a_writer(self: &Arc<Self>) -> bool {
        let mut known = lock(&self.known);
        let is_trusted = known.trusts(known.quiet.ended_at.max(known.waking.ended_at));
        if !is_trusted {
            self.call(&mut known, None);
        }
        known.was_seen_writing || (known.line.is_some() && !is_trusted && !known.is_silent)
    }

    /// Waits for as long as it takes.
    pub async fn wake(self: &Arc<Self>, cause: Cause) -> Addresses {
        loop {
            let news = self.news.notified();
            match self.sight(cause) {
                Sight { reach: Reach { addresses: Some(addresses), .. }, is_trusted: true, .. } => return addresses,
                _ => self.ask_again(cause),
            }
            news.await;
        }
    }

    /// The engine is there, but does not serve.
    pub fn doubt(&self) {
        lock(&self.known).doubted_at = Some(Instant::now());
    }

    /// Nothing answers at `addresses`.
    pub fn forget(&self, addresses: Addresses) {
        let mut known = lock(&self.known);
        if known.reach.addresses == Some(addresses) {
            (known.reach, known.doubted_at) = (Reach::default(), Some(Instant::now()));
        }
    }

    fn call(self: &Arc<Self>, known: &mut Known, cause: Option<Cause>) {
        let Some(line) = known.line.clone() else { return };
        if std::mem::replace(&mut known.calls(cause).is_under_way, true) {
            return;
        }
        // A known answer is only confirmed. An agent that waited would be taken for silent, and that answer trusted.
        let is_settled = match known.reach.service {
            Service::Writes | Service::Full(_) => true,
            Service::Reads => !known.is_writer,
            Service::Nothing | Service::Soon | Service::Paused => false,
        };
        let call = Call { cause, awaits_writer: cause.is_some() && known.is_writer && !is_settled };
        let is_known = known.reach.addresses.is_some() && (is_settled || cause.is_none());
        let deadline = if is_known { CONFIRM_DEADLINE } else { AGENT_DEADLINE };
        let due = known.calls(cause).ended_at.map(|at| at + ASK_AGAIN_AFTER).filter(|due| *due > Instant::now());
        let (lease, generation) = (self.clone(), known.generation);
        tokio::spawn(async move {
            if let Some(due) = due {
                sleep_until(due).await;
            }
            lease.take_in(generation, cause, line.ask(&lease.instance, &call, deadline).await);
        });
    }

    fn take_in(&self, generation: u64, cause: Option<Cause>, answer: Option<Reach>) {
        let mut known = lock(&self.known);
        if known.generation == generation {
            *known.calls(cause) = Calls { is_under_way: false, ended_at: Some(Instant::now()) };
            known.is_silent = answer.is_none();
            if let Some(reach) = answer {
                known.was_seen_writing = matches!(reach.service, Service::Writes | Service::Full(_));
                known.reach = reach;
            }
        }
        drop(known);
        self.news.notify_waiters();
    }
}
