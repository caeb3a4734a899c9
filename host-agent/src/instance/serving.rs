//! Starts an instance or takes it over, and then keeps up the conversation with its manager.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tidepool_model::protocol::host::{Assignment, Standing};
use tidepool_model::protocol::manager::{ToAgent, ToManager};
use tidepool_model::protocol::peer::Handover;
use tidepool_model::{Acu, Span};
use tidepool_platform::now;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until};

use super::link::Link;
use super::pause::Idleness;
use super::{BOOST_AFTER_THAW, Owner, POLL_EVERY, RETRY_EVERY};
use crate::driver::Bounds;
use crate::peers::Approach;

const BEAT: Duration = Duration::from_secs(1);
const BEATS_TO_MEASURE: u32 = 2;
/// Measuring how fast a guest changes memory slows it a little, so it is rare until its host nears the hot threshold.
const BEATS_TO_RESAMPLE: u32 = 30;
const BEATS_TO_RESAMPLE_WHEN_WARM: u32 = 4;
const WARM_SHARE: f64 = 0.8;
const BEATS_TO_SET_CLOCK: u32 = 60;
/// A silent guest may be sound, and only its link at fault.
const SILENT_BEATS_TO_RECONNECT: u32 = 20;

impl Owner {
    /// Returns when something else is to be done. An error is a failure of the instance.
    pub(super) async fn serve(&mut self, assignment: &Assignment) -> io::Result<()> {
        let starts = !self.presence().any();
        if starts { self.start(assignment) } else { self.resume().await }?;
        self.connect().await?;
        let boost = self.boosted_until.saturating_duration_since(Instant::now());
        if !boost.is_zero() {
            self.send(&ToManager::Boost { length: Span(boost) }).await?;
        }
        self.configure().await?;
        // Time is counted in beats, so that a spell in which this process was stopped is not held against the instance.
        let (mut next_beat, mut silent_beats) = (Instant::now() + BEAT, 0);
        loop {
            let deadline = self.order.rules.moves.start_deadline;
            if self.standing != Standing::Running && self.age() > *deadline {
                block_in_place(|| self.host.driver.kill(&self.id));
                return Err(io::Error::other(format!("it did not start within {deadline}")));
            }
            let wake_at = self.resize.and_then(|resize| resize.retry_at).map_or(next_beat, |at| at.min(next_beat));
            let Some(link) = &mut self.link else { return Ok(()) };
            tokio::select! {
                message = link.receive() => {
                    silent_beats = 0;
                    let lost = |_| io::Error::other(self.host.driver.last_words(&self.id));
                    let message = message.map_err(lost)?;
                    if matches!(message, ToAgent::Ready { .. }) {
                        self.send(&ToManager::Clock { now: now() }).await?;
                    }
                    self.hear(assignment, message)?;
                }
                _ = self.orders.changed() => return Ok(()),
                () = self.raised.notified() => {}
                Some(approach) = self.approaches.recv() => {
                    // Its last host asks until it hears that the instance has been taken.
                    if let Approach::Handover(Handover { done: true, .. }, reply) = approach {
                        reply.send(Ok(())).ok();
                    }
                }
                _ = self.calls.changed() => self.idleness.called(),
                () = sleep_until(wake_at) => {}
            }
            if Instant::now() >= next_beat {
                (next_beat, self.beats) = (Instant::now() + BEAT, self.beats.saturating_add(1));
                // A guest says nothing while it boots, and only the deadline for starting holds.
                silent_beats += u32::from(!starts || self.claim.is_some() || self.host.driver.live().is_none());
                if BEAT * silent_beats > self.host.driver.patience() {
                    return Err(io::Error::other("it stopped answering"));
                }
                if silent_beats == SILENT_BEATS_TO_RECONNECT && self.host.driver.live().is_some() {
                    self.link = None;
                    self.thaw().await?;
                    self.connect().await?;
                    self.configure().await?;
                }
                self.beat().await?;
            }
            if let Some(grant) = self.balance() {
                self.send(&grant).await?;
            }
            if self.pack_or_unpack() {
                self.configure().await?;
            }
            if self.begin_pause_if_idle() || self.is_ready_to_depart() {
                return Ok(());
            }
            self.publish();
        }
    }

    async fn resume(&mut self) -> io::Result<()> {
        if self.standing != Standing::Running {
            self.standing = Standing::Starting;
        }
        if self.link.is_none() { self.thaw().await } else { Ok(()) }
    }

    /// A guest is killed if this fails, so trouble that may pass is waited out.
    pub(super) async fn thaw(&self) -> io::Result<()> {
        let (Some(live), began) = (self.host.driver.live(), Instant::now()) else { return Ok(()) };
        loop {
            match block_in_place(|| live.resume(&self.id)) {
                Ok(verdict) => return verdict.map_err(io::Error::other),
                Err(_) if !self.presence().any() => {
                    return Err(io::Error::other(self.host.driver.last_words(&self.id)));
                }
                Err(error) if began.elapsed() > self.host.driver.patience() => return Err(error),
                Err(error) => tracing::warn!(%error, "cannot resume it yet"),
            }
            sleep(RETRY_EVERY).await;
        }
    }

    fn start(&mut self, assignment: &Assignment) -> io::Result<()> {
        self.ended();
        self.stand(Standing::Starting, self.problem.clone());
        let (capacity, bounds) = self.starting_size()?;
        if let Some(cause) = block_in_place(|| self.host.driver.start(assignment, &self.order.rules, capacity, bounds))?
        {
            let message = format!("Its saved memory could not be used, so it boots: {cause}.");
            tracing::warn!("{message}");
            self.host.in_journal(|journal| journal.event(&self.id, "restore_failed", message));
        }
        if self.host.driver.live().is_some() {
            self.boosted_until = Instant::now() + BOOST_AFTER_THAW;
        }
        Ok(())
    }

    /// For how long it has been served since it last started or failed.
    pub(super) fn age(&self) -> Duration {
        BEAT * self.beats
    }

    async fn beat(&mut self) -> io::Result<()> {
        let (Some(live), beats) = (self.host.driver.live(), self.beats) else { return Ok(()) };
        if beats.is_multiple_of(BEATS_TO_MEASURE) || self.guest.is_none() {
            let heat = self.host.books().ledger.total_reserved().share_of(self.host.facts.size);
            let warm = heat > WARM_SHARE * self.order.rules.fleet.hot_threshold;
            let every = if warm { BEATS_TO_RESAMPLE_WHEN_WARM } else { BEATS_TO_RESAMPLE };
            let resample = self.standing == Standing::Running && beats % every == BEATS_TO_MEASURE;
            let measured = block_in_place(|| live.measure(&self.id, self.guest.unwrap_or_default(), resample));
            self.guest = measured.inspect_err(|error| tracing::debug!(%error, "no measurement")).ok().or(self.guest);
        }
        if beats.is_multiple_of(BEATS_TO_SET_CLOCK) {
            self.send(&ToManager::Clock { now: now() }).await?;
        }
        Ok(())
    }

    pub(super) fn hear(&mut self, assignment: &Assignment, message: ToAgent) -> io::Result<()> {
        match message {
            ToAgent::Ready { port } => {
                tracing::info!(port, "running");
                self.address = Some(SocketAddr::new(self.host.driver.address(assignment), port));
                self.has_data = true;
                self.idleness = Idleness::new();
                (self.standing, self.problem) = (Standing::Running, None);
            }
            ToAgent::Claim(claim) => self.claim = Some(claim),
            ToAgent::Sizing(sizing) => {
                self.idleness.measured(sizing.unused);
                self.sizing = Some(sizing);
            }
            ToAgent::Failed { cause } => return Err(io::Error::other(cause)),
        }
        Ok(())
    }

    /// Opens the link, and first gives a running engine a manager if it has none.
    pub(super) async fn connect(&mut self) -> io::Result<()> {
        if self.link.is_some() {
            return Ok(());
        }
        if !self.presence().manager {
            let (capacity, Bounds { reserved, .. }) = self.starting_size()?;
            // Above the maximum there is no headroom: all that is reserved may be in use.
            let on_loan = self.order.assignment.as_ref().is_some_and(|assignment| reserved > assignment.range.max);
            block_in_place(|| self.host.driver.restart_manager(&self.id, if on_loan { reserved } else { capacity }))?;
        }
        let began = Instant::now();
        loop {
            match self.host.driver.connect(&self.id) {
                Ok(stream) => {
                    (self.link, self.claim, self.granted) = (Some(Link::new(stream)?), None, None);
                    return Ok(());
                }
                Err(_) if !self.presence().manager => {
                    return Err(io::Error::other(self.host.driver.last_words(&self.id)));
                }
                Err(error) if began.elapsed() > self.host.driver.patience() => return Err(error),
                Err(_) => sleep(POLL_EVERY).await,
            }
        }
    }

    async fn configure(&mut self) -> io::Result<()> {
        let Some(mut range) = self.order.assignment.as_ref().map(|assignment| assignment.range) else { return Ok(()) };
        if self.packing {
            (range.min, range.max) = (Acu::STEP, Acu::STEP);
        }
        self.send(&ToManager::Configure { range, scaling: self.order.rules.scaling.clone() }).await
    }

    pub(super) async fn send(&mut self, message: &ToManager) -> io::Result<()> {
        match &mut self.link {
            Some(link) => link.send(message).await,
            None => Ok(()),
        }
    }
}
