//! One task owns each instance on a host, and brings it to what its order says.
//!
//! ```text
//! Refused <-> Reserved -> Starting -> Running -> Stopping -> Stopped, or Paused
//!                            ^           |                       |
//!                            +- Restarting                       |
//!                            +-----------------------------------+  a cancelled move, or a wake
//! ```

mod backoff;
mod link;
mod pause;
mod reservation;
mod status;
mod stopping;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::protocol::gateway::Call;
use tidepool_model::protocol::host::{Assignment, Intent, Standing};
use tidepool_model::protocol::manager::{Claim, Sizing, ToAgent, ToManager};
use tidepool_model::{Acu, InstanceId, Span};
use tokio::sync::{Notify, watch};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use self::backoff::Backoff;
use self::link::Link;
use self::pause::Idleness;
use crate::driver::{Bounds, Presence};
use crate::host::{Host, Order, Slot, Status};

const RETRY_EVERY: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_millis(5);
/// A manager reports every second. One that is silent for this long is replaced.
const MANAGER_DEADLINE: Duration = Duration::from_secs(15);

pub fn spawn(host: Arc<Host>, id: InstanceId, order: Order) -> Slot {
    let (orders_in, orders) = watch::channel(order.clone());
    let (status, status_out) = watch::channel(Status::default());
    let raised = Arc::new(Notify::new());
    let span = tracing::info_span!("instance", %id);
    let (calls_in, calls) = watch::channel(None);
    let owner = Owner {
        paused: host.dirs.is_paused(&id),
        idleness: Idleness::new(),
        calls,
        host,
        id,
        orders,
        order,
        status,
        raised: raised.clone(),
        standing: Standing::Starting,
        problem: None,
        port: None,
        link: None,
        claim: None,
        granted: None,
        bounds: None,
        sizing: None,
        has_data: false,
        stopped_at: None,
        backoff: Backoff::default(),
    };
    tokio::spawn(owner.run().instrument(span));
    Slot { order: orders_in, status: status_out, raised, calls: calls_in }
}

struct Owner {
    host: Arc<Host>,
    id: InstanceId,
    orders: watch::Receiver<Order>,
    /// The one being acted on.
    order: Order,
    status: watch::Sender<Status>,
    raised: Arc<Notify>,
    calls: watch::Receiver<Option<Call>>,
    /// It is paused, or on its way there.
    paused: bool,
    idleness: Idleness,
    standing: Standing,
    problem: Option<String>,
    port: Option<u16>,
    link: Option<Link>,
    claim: Option<Claim>,
    /// The last grant sent on this link.
    granted: Option<(u64, Acu)>,
    /// What the driver was last seen to apply.
    bounds: Option<Bounds>,
    sizing: Option<Sizing>,
    has_data: bool,
    stopped_at: Option<std::time::Instant>,
    backoff: Backoff,
}

impl Owner {
    async fn run(mut self) {
        loop {
            self.order = self.orders.borrow_and_update().clone();
            let Some(assignment) = self.order.assignment.clone().filter(|_| !self.order.shutting_down) else {
                self.stop().await;
                if self.leave() {
                    return;
                }
                continue;
            };
            let pause = match assignment.intent {
                Intent::Run if self.paused => {
                    self.sleep_until_needed(&assignment).await;
                    continue;
                }
                Intent::Run => self.keep_running(&assignment).await,
                Intent::Reserve => {
                    self.stop().await;
                    self.set_paused(assignment.start == Acu::ZERO);
                    self.hold_room(&assignment)
                }
                Intent::Stop => {
                    self.stop().await;
                    // After a restart of the agent, the room for going back is taken again if it is there.
                    self.admit(&assignment).ok();
                    self.stand(Standing::Stopped, None);
                    Duration::MAX
                }
            };
            timeout(pause, self.orders.changed()).await.ok();
        }
    }

    /// Gives the time to wait before looking again.
    fn hold_room(&mut self, assignment: &Assignment) -> Duration {
        match self.host.volumes.check(&self.id, assignment.has_data).and_then(|()| self.admit(assignment)) {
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
        if let Err(error) = self.admit(assignment) {
            self.stand(Standing::Refused, Some(error.to_string()));
            return RETRY_EVERY;
        }
        let began = Instant::now();
        let Err(failure) = self.serve(assignment).await else { return Duration::ZERO };
        self.link = None;
        block_in_place(|| self.host.driver.kill_manager(&self.id));
        while self.presence().manager && self.orders.has_changed().is_ok_and(|changed| !changed) {
            sleep(POLL_EVERY).await;
        }
        let pause = self.backoff.after_failure(began.elapsed());
        let (kind, message) = if self.presence().engine {
            ("manager_restarted", format!("Its instance manager failed, and the engine runs on: {failure}."))
        } else {
            self.ended();
            self.stand(Standing::Restarting, Some(failure.to_string()));
            ("engine_failed", format!("The engine failed, and starts again in {}: {failure}.", Span(pause)))
        };
        tracing::warn!("{message}");
        self.host.in_journal(|journal| journal.event(&self.id, kind, message));
        metrics::counter!("tidepool_agent_failures_total", "kind" => kind).increment(1);
        pause
    }

    async fn serve(&mut self, assignment: &Assignment) -> io::Result<()> {
        if !self.presence().any() {
            self.ended();
            self.stand(Standing::Starting, self.problem.clone());
            let (capacity, bounds) = self.starting_size()?;
            block_in_place(|| self.host.driver.start(assignment, &self.order.rules, capacity, bounds))?;
            self.bounds = Some(bounds);
        }
        self.connect().await?;
        self.configure().await?;
        let (began, mut heard_at) = (Instant::now(), Instant::now());
        loop {
            let deadline = self.order.rules.moves.start_deadline;
            if self.standing != Standing::Running && began.elapsed() > *deadline {
                block_in_place(|| self.host.driver.kill(&self.id));
                return Err(io::Error::other(format!("it did not start within {deadline}")));
            }
            let Some(link) = &mut self.link else { return Ok(()) };
            tokio::select! {
                message = link.receive() => {
                    heard_at = Instant::now();
                    let lost = |_| io::Error::other(self.host.driver.last_words(&self.id));
                    let message = message.map_err(lost)?;
                    self.hear(message)?;
                }
                _ = self.orders.changed() => {
                    let order = self.orders.borrow_and_update().clone();
                    if order.shutting_down || order.assignment.as_ref().is_none_or(|next| next.intent != Intent::Run) {
                        return Ok(());
                    }
                    self.order = order;
                    self.configure().await?;
                }
                () = self.raised.notified() => {}
                _ = self.calls.changed() => self.idleness.called(),
                () = sleep(RETRY_EVERY) => {
                    if heard_at.elapsed() > MANAGER_DEADLINE {
                        return Err(io::Error::other("it stopped answering"));
                    }
                }
            }
            if let Some(grant) = self.balance() {
                self.send(&grant).await?;
            }
            if self.begin_pause_if_idle() {
                return Ok(());
            }
            self.publish();
        }
    }

    fn hear(&mut self, message: ToAgent) -> io::Result<()> {
        match message {
            ToAgent::Ready { port } => {
                tracing::info!(port, "running");
                self.port = Some(port);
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
    async fn connect(&mut self) -> io::Result<()> {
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
                Err(error) if began.elapsed() > MANAGER_DEADLINE => return Err(error),
                Err(_) => sleep(POLL_EVERY).await,
            }
        }
    }

    async fn configure(&mut self) -> io::Result<()> {
        let Some(assignment) = &self.order.assignment else { return Ok(()) };
        self.send(&ToManager::Configure { range: assignment.range, scaling: self.order.rules.scaling.clone() }).await
    }

    async fn send(&mut self, message: &ToManager) -> io::Result<()> {
        match &mut self.link {
            Some(link) => link.send(message).await,
            None => Ok(()),
        }
    }

    /// Ends the task, unless a new order has come meanwhile.
    fn leave(&mut self) -> bool {
        if self.order.assignment.is_none()
            && let Err(error) = block_in_place(|| self.host.dirs.remove(&self.id))
        {
            tracing::warn!(%error, "cannot clean up");
        }
        self.host.in_ledger(|ledger| ledger.release(&self.id));
        let mut books = self.host.books();
        let unchanged = *self.orders.borrow() == self.order;
        if unchanged {
            books.slots.remove(&self.id);
            self.host.news.notify_one();
        }
        unchanged
    }

    fn presence(&self) -> Presence {
        self.host.driver.presence(&self.id)
    }
}
