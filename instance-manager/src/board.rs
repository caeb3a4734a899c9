//! What the instance manager's threads share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tidepool_model::protocol::charter::{Charter, Duty};
use tidepool_model::{Acu, Bytes};
use tidepool_platform::lock;

use crate::{Plan, RunDir};

/// While a copy is made and caught up, this many times as much of the log is kept.
pub(crate) const LOG_FOR_COPIES: f64 = 8.0;
const LEAST_CATCHING_UP: Duration = Duration::from_secs(10);

/// All that an engine's settings follow.
#[derive(Clone)]
pub(crate) struct Terms {
    pub charter: Arc<Charter>,
    pub max: Acu,
    pub capacity: Acu,
    /// It has reached its storage limit.
    pub is_full: bool,
    pub is_being_copied: bool,
    /// On loopback. It leads to the writer's engine.
    pub relay_port: u16,
}

impl Terms {
    pub fn kept_log(&self) -> Bytes {
        self.charter.kept_log.times(if self.is_being_copied { LOG_FOR_COPIES } else { 1.0 })
    }

    /// It is the writer, and is handing that over.
    pub fn is_yielding(&self) -> bool {
        self.charter.duty == Duty::Detach && self.charter.writer == self.charter.instance
    }
}

#[derive(Default)]
pub(crate) struct Live {
    /// Of an engine that serves.
    pub port: Option<u16>,
    pub has_clients: bool,
    /// What a reader has applied, or zero while it is not being served.
    pub position: u64,
    /// The most that any of a writer's readers has said it has, since this was last taken.
    pub readers_position: u64,
    pub copies: u32,
    /// When a restart was last asked for.
    pub restarted_at: Option<Instant>,
    catching_up_until: Option<Instant>,
}

impl Live {
    /// A reader is given as long to unpack its copy as that took to make.
    pub fn copy_ended(&mut self, took: Duration) {
        self.copies -= 1;
        self.catching_up_until = self.catching_up_until.max(Some(Instant::now() + took.max(LEAST_CATCHING_UP)));
    }
}

pub(crate) struct Board {
    pub plan: Plan,
    pub dir: RunDir,
    pub live: Mutex<Live>,
    terms: Mutex<Terms>,
    engine_claimed: AtomicBool,
}

impl Board {
    pub fn new(plan: Plan, dir: RunDir, charter: Charter, relay_port: u16) -> Self {
        let (charter, max, capacity) = (Arc::new(charter), plan.range.max, plan.start);
        let terms = Terms { charter, max, capacity, is_full: false, is_being_copied: false, relay_port };
        Self { engine_claimed: plan.adopt.into(), plan, dir, live: Mutex::default(), terms: Mutex::new(terms) }
    }

    pub fn terms(&self) -> Terms {
        let is_being_copied = self.is_being_copied();
        Terms { is_being_copied, ..lock(&self.terms).clone() }
    }

    pub fn is_being_copied(&self) -> bool {
        let live = lock(&self.live);
        live.copies > 0 || live.catching_up_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn capacity(&self) -> Acu {
        lock(&self.terms).capacity
    }

    pub fn charter(&self) -> Arc<Charter> {
        lock(&self.terms).charter.clone()
    }

    /// Sets one of the terms, and says whether that changed it.
    pub fn amend<T: PartialEq>(&self, term: impl FnOnce(&mut Terms) -> &mut T, value: T) -> bool {
        let mut terms = lock(&self.terms);
        let term = term(&mut terms);
        std::mem::replace(term, value) != *term
    }

    /// Whoever has this may start an engine, or end the manager knowing that none is being started.
    pub fn claim_engine(&self) -> bool {
        !self.engine_claimed.swap(true, Ordering::SeqCst)
    }

    pub fn release_engine(&self) {
        self.engine_claimed.store(false, Ordering::SeqCst);
    }
}
