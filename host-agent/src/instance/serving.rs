//! Starts an instance or takes it over, and then keeps up the conversation with its manager.

use std::io;
use std::time::Duration;

use tidepool_model::protocol::charter::Duty;
use tidepool_model::protocol::host::{Assignment, Standing};
use tidepool_model::protocol::manager::ToManager;
use tidepool_model::protocol::peer::Handover;
use tidepool_model::{Acu, Span};
use tidepool_platform::now;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until};

use super::link::Link;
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
        if self.presence().any() { self.resume(assignment.epoch).await } else { self.start(assignment) }?;
        self.take_charter();
        self.connect().await?;
        self.boost_for_switchover();
        self.send_boost().await?;
        self.configure().await?;
        // Time is counted in beats, so that a spell in which this process was stopped is not held against the instance.
        let (mut next_beat, mut silent_beats) = (Instant::now() + BEAT, 0);
        loop {
            let deadline = self.order.rules.moves.start_deadline;
            if self.standing != Standing::Running && BEAT * self.unready_beats > *deadline {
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
                    if let Some(message) = link.once_clock_is_set(message).await? {
                        self.hear(assignment, message)?;
                    }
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
                self.unready_beats += u32::from(self.standing != Standing::Running);
                // A guest says nothing while it boots, and only the deadline for starting holds.
                silent_beats += u32::from(!self.is_booting || self.host.driver.live().is_none());
                if BEAT * silent_beats > self.host.driver.patience() {
                    return Err(io::Error::other("it stopped answering"));
                }
                if silent_beats == SILENT_BEATS_TO_RECONNECT && self.host.driver.live().is_some() {
                    self.link = None;
                    self.thaw().await?;
                    self.connect().await?;
                    self.configure().await?;
                }
                if self.boost_for_switchover() {
                    self.send_boost().await?;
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

    /// Comes before the manager is told, so that no new client meets an engine that is giving up its duty.
    pub(super) fn take_charter(&mut self) {
        let Some((duty, revision)) = self.charter().map(|charter| (charter.duty, charter.revision)) else { return };
        let is_running = self.standing == Standing::Running;
        // A reader that is promoted has its writer's clients' work, which may be in no backup yet.
        if duty == Duty::Write && self.duty.is_some_and(|before| before != duty) {
            self.used_at = std::time::Instant::now();
        }
        if self.duty.replace(duty) != Some(duty) || !is_running {
            self.least_revision = revision;
        }
        if is_running {
            self.publish();
        }
    }

    /// Says whether one is under way. The fleet's word counts for that, and not a guest's.
    fn boost_for_switchover(&mut self) -> bool {
        let is_switching = self.charter().is_some_and(|charter| charter.successor.is_some());
        if is_switching {
            self.boosted_until = Instant::now() + BEAT * 2;
        }
        is_switching
    }

    async fn send_boost(&mut self) -> io::Result<()> {
        let length = Span(self.boosted_until.saturating_duration_since(Instant::now()));
        if length.is_zero() { Ok(()) } else { self.send(&ToManager::Boost { length }).await }
    }

    async fn resume(&mut self, epoch: i64) -> io::Result<()> {
        // The agent, or its link to the fleet manager, may have been away while the host was fenced.
        if self.checked_epoch.replace(epoch) != Some(epoch) && self.has_lost_volume() {
            self.kill().await;
            return Err(io::Error::other("the volume belongs to another host"));
        }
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
        self.is_booting = true;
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
                    let link = Link::new(stream, self.host.driver.live().is_some())?;
                    (self.link, self.claim, self.granted) = (Some(link), None, None);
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

    pub(super) async fn configure(&mut self) -> io::Result<()> {
        let Some(assignment) = &self.order.assignment else { return Ok(()) };
        let (mut range, charter) = (assignment.range, Box::new(assignment.charter.clone()));
        if self.packing {
            (range.min, range.max) = (Acu::STEP, Acu::STEP);
        }
        self.send(&ToManager::Configure { range, scaling: self.order.rules.scaling.clone(), charter }).await
    }

    pub(super) async fn send(&mut self, message: &ToManager) -> io::Result<()> {
        match &mut self.link {
            Some(link) => link.send(message).await,
            None => Ok(()),
        }
    }
}
