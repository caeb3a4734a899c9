//! One task owns each instance on a host, and brings it to what its order says.
//!
//! ```text
//! Refused <-> Reserved -> Starting -> Running -> Stopping -> Stopped, or Paused
//!                            ^           |                       |
//!                            +- Restarting                       |
//!                            +-----------------------------------+  a cancelled move, or a wake
//! ```
//!
//! It is Starting again while its manager seeds it anew, or restarts its engine in place.
//!
//! In a live move the source goes from Running to Departed, and the destination from Reserved to Running. In a
//! copy the source is Stopping until it has Departed.

mod arrival;
mod backoff;
mod copying;
mod departure;
mod hearing;
mod link;
mod ownership;
mod pause;
mod reservation;
mod service;
mod serving;
mod status;
mod stopping;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::protocol::charter::{Charter, Condition, Duty};
use tidepool_model::protocol::gateway::Addresses;
use tidepool_model::protocol::host::{Assignment, GuestFigures, Intent, Standing};
use tidepool_model::protocol::manager::{Claim, Sizing};
use tidepool_model::{Acu, InstanceId, Span};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use self::arrival::is_turned_away;
use self::backoff::Backoff;
use self::hearing::NoticeBudget;
use self::link::Link;
use self::pause::Idleness;
use self::reservation::Resize;
pub use self::service::Terms;
use crate::driver::{Presence, release};
use crate::host::{Calls, Host, Order, Slot, Status};
use crate::peers::Approach;
use crate::state::Paused;

const RETRY_EVERY: Duration = Duration::from_millis(500);
/// The engine of a fenced host may hold the volume's lock for a while, and its end should be noticed soon.
const RETRY_LOCK_WITHIN: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(5);
/// The work that has waited for a guest to wake or arrive is done on cold caches.
const BOOST_AFTER_THAW: Duration = Duration::from_secs(2);

pub fn spawn(host: Arc<Host>, id: InstanceId, order: Order) -> Slot {
    let (orders_in, orders) = watch::channel(order.clone());
    let (status, status_out) = watch::channel(Status::default());
    let raised = Arc::new(Notify::new());
    let span = tracing::info_span!("instance", %id);
    let (calls_in, calls) = watch::channel(Calls::default());
    let (approaches_in, approaches) = mpsc::channel(1);
    let paused = host.dirs.paused(&id);
    let owner = Owner {
        condition: paused.as_ref().and_then(|paused| paused.condition.clone()),
        paused,
        has_data: host.dirs.has_served(&id),
        used_at: std::time::Instant::now(),
        duty: None,
        ordered_epoch: 0,
        checked_epoch: None,
        least_revision: 0,
        preparing: None,
        notices: NoticeBudget::default(),
        is_booting: false,
        unready_beats: 0,
        idleness: Idleness::new(),
        calls,
        approaches,
        packing: false,
        gave_up: None,
        boosted_until: Instant::now(),
        guest: None,
        host,
        id,
        orders,
        order,
        status,
        raised: raised.clone(),
        standing: Standing::Starting,
        problem: None,
        addresses: None,
        link: None,
        claim: None,
        granted: None,
        resize: None,
        sizing: None,
        stopped_at: None,
        beats: 0,
        backoff: Backoff::default(),
    };
    tokio::spawn(owner.run().instrument(span));
    Slot { order: orders_in, status: status_out, raised, calls: calls_in, approaches: approaches_in }
}

struct Owner {
    host: Arc<Host>,
    id: InstanceId,
    orders: watch::Receiver<Order>,
    /// The one being acted on.
    order: Order,
    /// As the fleet gave it. In `order` it may be ahead of that.
    ordered_epoch: i64,
    /// The last in which the volume of a running engine was seen to be this host's.
    checked_epoch: Option<i64>,
    status: watch::Sender<Status>,
    raised: Arc<Notify>,
    calls: watch::Receiver<Calls>,
    approaches: mpsc::Receiver<Approach>,
    /// It is due to pause, and first shrinks so that its memory is quick to save and needs little room to wake.
    packing: bool,
    /// The passage that was tried and failed, and why.
    gave_up: Option<(i64, String)>,
    boosted_until: Instant,
    guest: Option<GuestFigures>,
    /// It is paused, or on its way there.
    paused: Option<Paused>,
    idleness: Idleness,
    standing: Standing,
    problem: Option<String>,
    /// Where its engine was last heard to listen.
    addresses: Option<Addresses>,
    condition: Option<Condition>,
    /// What its manager does while the engine takes no connections.
    preparing: Option<String>,
    /// Of the latest charter that it was given.
    duty: Option<Duty>,
    /// The charter with which it started, or got that duty. Under an older one it serves no client.
    least_revision: i64,
    /// When its engine last had a client.
    used_at: std::time::Instant,
    notices: NoticeBudget,
    link: Option<Link>,
    claim: Option<Claim>,
    /// The last grant sent on this link.
    granted: Option<(u64, Acu)>,
    resize: Option<Resize>,
    sizing: Option<Sizing>,
    has_data: bool,
    stopped_at: Option<std::time::Instant>,
    /// It was started here, and has said nothing yet.
    is_booting: bool,
    beats: u32,
    /// Since it was started, or last said that it is preparing.
    unready_beats: u32,
    backoff: Backoff,
}

impl Owner {
    async fn run(mut self) {
        loop {
            let departed = match block_in_place(|| self.take_order()) {
                Ok(departed) => departed,
                Err(error) => {
                    tracing::error!(%error, "cannot tell which host owns the volume");
                    // In a live move, any answer could have the fleet manager cancel what has been done.
                    if self.order.assignment.as_ref().is_some_and(|it| it.passage.is_none()) {
                        self.stand(Standing::Refused, Some(error.to_string()));
                    }
                    sleep(RETRY_EVERY).await;
                    continue;
                }
            };
            let Some(assignment) = self.order.assignment.clone().filter(|_| !self.order.shutting_down) else {
                if self.order.assignment.is_none() {
                    self.abandon().await
                } else {
                    self.stop().await
                }
                if self.leave() {
                    return;
                }
                continue;
            };
            let pause = match (assignment.intent, &assignment.passage) {
                (_, Some(passage)) if departed => self.stay_departed(&assignment, passage).await,
                (Intent::Reserve, Some(passage)) if passage.cold => self.await_volume(&assignment, passage).await,
                (Intent::Reserve, Some(passage)) => self.await_arrival(&assignment, passage).await,
                (Intent::Send, Some(passage)) if passage.cold && self.why_not_departed().is_none() => {
                    self.send_volume(&assignment, passage).await
                }
                (Intent::Send, Some(passage)) if passage.cold && !assignment.resumable => {
                    self.stay_stopped(&assignment).await
                }
                (Intent::Send, Some(passage)) if self.is_ready_to_depart() => self.depart(&assignment, passage).await,
                (Intent::Run | Intent::Send, _) if self.paused.is_some() => {
                    self.sleep_until_needed(&assignment).await;
                    continue;
                }
                (Intent::Run | Intent::Send, _) => self.keep_running(&assignment).await,
                (Intent::Reserve, None) => {
                    self.stop().await;
                    self.set_paused(assignment.start == Acu::ZERO);
                    self.hold_room(&assignment)
                }
                _ if is_turned_away(&assignment, &self.host.peers.own_id) => self.turn_away().await,
                (Intent::Stop, _) => self.stay_stopped(&assignment).await,
            };
            timeout(pause, self.orders.changed()).await.ok();
        }
    }

    async fn stay_stopped(&mut self, assignment: &Assignment) -> Duration {
        self.stop().await;
        // After a restart of the agent, the room for going back is taken again if it is there.
        if assignment.resumable {
            self.admit(assignment).ok();
        }
        self.stand(Standing::Stopped, None);
        Duration::MAX
    }

    /// Gives the time to wait before looking again.
    fn hold_room(&mut self, assignment: &Assignment) -> Duration {
        let check_volume = || block_in_place(|| self.host.volumes.check(&self.id, assignment.has_data));
        let fits = self.check_engine(assignment).and_then(|()| check_volume());
        match fits.and_then(|()| self.admit(assignment)) {
            Ok(()) => {
                self.stand(Standing::Reserved, None);
                Duration::MAX
            }
            Err(error) => {
                self.stand(Standing::Refused, Some(error.to_string()));
                RETRY_EVERY
            }
        }
    }

    /// Returns when the order no longer says to run, or after a failure, with the time to wait.
    async fn keep_running(&mut self, assignment: &Assignment) -> Duration {
        self.stopped_at = None;
        if let Err(error) = self.check_engine(assignment).and_then(|()| self.admit(assignment)) {
            self.stand(Standing::Refused, Some(error.to_string()));
            return RETRY_EVERY;
        }
        let Err(failure) = self.serve(assignment).await else { return Duration::ZERO };
        self.link = None;
        if self.orders.borrow().assignment.is_none() {
            return Duration::ZERO;
        }
        block_in_place(|| self.host.driver.kill_manager(&self.id));
        while self.presence().manager && self.orders.has_changed().is_ok_and(|changed| !changed) {
            sleep(POLL_EVERY).await;
        }
        let (mut pause, cause) = (self.backoff.after_failure(self.age()), Some(failure.to_string()));
        (self.beats, self.unready_beats) = (0, 0);
        if failure.kind() == io::ErrorKind::ResourceBusy && !self.presence().engine {
            pause = pause.min(RETRY_LOCK_WITHIN);
            // It has been told once.
            if self.problem == cause {
                self.stand(Standing::Restarting, cause);
                return pause;
            }
        }
        let (kind, message) = if self.presence().engine {
            ("manager_restarted", format!("Its instance manager failed, and the engine runs on: {failure}."))
        } else {
            self.ended();
            self.stand(Standing::Restarting, cause);
            ("engine_failed", format!("The engine failed, and starts again in {}: {failure}.", Span(pause)))
        };
        tracing::warn!("{message}");
        self.host.in_journal(|journal| journal.event(&self.id, kind, message));
        metrics::counter!("tidepool_agent_failures_total", "kind" => kind).increment(1);
        pause
    }

    /// What runs already goes on, whatever has been installed since.
    fn check_engine(&self, Assignment { engine, version, .. }: &Assignment) -> io::Result<()> {
        match release(&self.host.facts.engines, |it| it, *engine, version.as_deref()) {
            Err(lacking) if !self.presence().any() => Err(lacking),
            _ => Ok(()),
        }
    }

    fn charter(&self) -> Option<&Charter> {
        self.order.assignment.as_ref().map(|assignment| &assignment.charter)
    }

    fn presence(&self) -> Presence {
        self.host.driver.presence(&self.id)
    }
}
