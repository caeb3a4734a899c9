//! The instance loop: a thin shell that feeds samples to `sizing` and carries out its steps.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use tidepool_model::Bytes;
use tidepool_model::protocol::charter::{Condition, Storage};
use tidepool_model::protocol::manager::{Notice, Sizing, ToAgent, ToManager};
use tidepool_platform::{lock, logs};
use tidepool_sizing::{EngineSample, InstanceSizer, Step};

use crate::agent_link::AgentLink;
use crate::board::Board;
use crate::confinement::Confinement;
use crate::engine_thread::{Attended, Request};
use crate::membership::Membership;
use crate::peers::pulses::Heard;
use crate::{RunningEngine, engine};

pub(crate) const INBOX_SIZE: usize = 64;
const BUSY_TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_millis(200);
/// Sampling the engine costs its tenant about half a millisecond of CPU.
const BUSY_ENGINE_SAMPLE: Duration = Duration::from_millis(190);
const IDLE_ENGINE_SAMPLE: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Connections that a gateway made just before it learnt of a stop get this long to arrive.
const LAST_ARRIVALS: Duration = Duration::from_millis(200);
/// If the engine does not take the order to stop, it gets a signal.
const SIGNAL_AFTER: Duration = Duration::from_secs(2);

pub(crate) enum Event {
    AgentConnected(AgentLink),
    Agent(ToManager),
    EngineSpawned(RunningEngine),
    /// The engine does not serve while this is done.
    Preparing(String),
    Notice(Notice, String),
    Sampled(Option<EngineSample>),
    CacheResized(Option<Bytes>),
    /// The engine serves from the first that succeeds.
    Attended(Option<Attended>),
    Heard(Heard),
    ReaderInUse,
    Measured(Storage),
    EngineEnded(String),
}

/// Times are since the manager started.
struct Stopping {
    asked_at: Duration,
    grace: Duration,
    ordered_at: Option<Duration>,
}

pub(crate) struct Control {
    started: Instant,
    board: Arc<Board>,
    membership: Membership,
    confinement: Confinement,
    sizer: InstanceSizer,
    agent: AgentLink,
    requests: SyncSender<Request>,
    engine: Option<RunningEngine>,
    preparing: Option<String>,
    announced: Option<Condition>,
    own_thread: Option<i32>,
    stopping: Option<Stopping>,
    sample_in_flight: bool,
    sample_asked_at: Duration,
    reported: Option<(Duration, Sizing)>,
    next_beat: Duration,
    boosted_until: Duration,
}

impl Control {
    pub fn new(
        board: Arc<Board>,
        membership: Membership,
        confinement: Confinement,
        requests: SyncSender<Request>,
    ) -> Self {
        let plan = &board.plan;
        Self {
            started: Instant::now(),
            membership,
            confinement,
            sizer: InstanceSizer::new(plan.acu, plan.range, plan.scaling.clone(), plan.start),
            agent: AgentLink::default(),
            requests,
            engine: None,
            preparing: None,
            announced: None,
            own_thread: None,
            stopping: None,
            sample_in_flight: false,
            sample_asked_at: Duration::ZERO,
            reported: None,
            next_beat: Duration::ZERO,
            boosted_until: Duration::ZERO,
            board,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Event>) -> io::Result<()> {
        let mut next_tick = Duration::ZERO;
        loop {
            let until_attended = self.membership.attend();
            let event = inbox.recv_timeout(next_tick.saturating_sub(self.now()).min(until_attended));
            let has_heard = event.is_ok();
            match event {
                Ok(Event::EngineEnded(how)) => return self.end(how),
                Ok(event) => self.take(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the engine thread has ended")),
            }
            if self.now() >= next_tick {
                self.tick();
                next_tick =
                    self.now() + if self.is_busy() || self.sizer.connections() > 0 { BUSY_TICK } else { IDLE_TICK };
            }
            if self.now() >= self.next_beat {
                self.beat();
            }
            // Time alone changes only the lag, which is news only during a switchover.
            if has_heard || self.announced.as_ref().is_none_or(|it| it.is_switching) {
                self.announce();
            }
            if self.stopping.is_some() {
                if self.board.claim_engine() {
                    return self.end("it was stopped with no engine running".into());
                }
                self.advance_stop();
            } else if self.membership.is_serving() {
                self.resize();
            }
        }
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn is_busy(&self) -> bool {
        self.stopping.is_some() || self.sizer.is_busy()
    }

    fn take(&mut self, event: Event) {
        let now = self.now();
        match event {
            Event::AgentConnected(link) => {
                self.agent = link;
                (self.reported, self.announced) = (None, None);
                self.membership.agent_connected();
                self.agent.send(&ToAgent::Claim(self.sizer.claim()));
            }
            Event::Agent(ToManager::Configure { range, scaling, charter }) => {
                self.sizer.configure(range, scaling);
                self.membership.accept(*charter);
            }
            Event::Agent(ToManager::Grant { claim, reserved }) => self.sizer.granted(claim, reserved),
            Event::Agent(ToManager::Boost { length }) => self.boosted_until = now + *length,
            Event::Agent(ToManager::Stop { grace }) => {
                self.stopping.get_or_insert(Stopping { asked_at: now, grace: *grace, ordered_at: None });
            }
            Event::EngineSpawned(engine) => {
                self.engine = Some(engine);
                self.confinement.forget_engine();
                self.preparing = None;
            }
            Event::Preparing(work) => {
                self.membership.engine_stopping();
                self.lift_rates();
                (self.preparing, self.next_beat) = (Some(work), now);
            }
            Event::Notice(kind, message) => self.agent.send(&ToAgent::Notice { kind, message }),
            Event::Attended(attended) => self.membership.attended(attended),
            Event::Heard(heard) => self.membership.heard(heard),
            Event::ReaderInUse => self.membership.reader_in_use(),
            Event::Measured(storage) => self.membership.measured(storage),
            Event::Sampled(sample) => {
                self.sample_in_flight = false;
                self.own_thread = sample.and_then(|sample| sample.own_thread);
                sample.into_iter().for_each(|sample| self.sizer.observe_engine(now, sample));
            }
            Event::CacheResized(size) => {
                self.sizer.cache_resized(now, size);
                self.confinement.forget_sample();
                self.observe_kernel();
            }
            Event::Agent(ToManager::Clock { .. }) | Event::EngineEnded(_) => {}
        }
    }

    fn announce(&mut self) {
        let condition = self.engine.as_ref().and_then(|engine| self.membership.condition(engine.port));
        lock(&self.board.live).port = condition.as_ref().map(|it| it.engine_port);
        let news = |it: &Condition| (it.headline(), it.lag.is_some(), it.storage.map(Storage::is_full));
        if self.announced.as_ref().map(news) != condition.as_ref().map(news) {
            condition.iter().for_each(|it| self.agent.send(&ToAgent::Ready(it.clone())));
            self.announced = condition;
        }
    }

    fn observe_kernel(&mut self) {
        let Some(engine) = &self.engine else { return };
        let sample = self.confinement.sample(engine.process.pid, self.own_thread);
        self.sizer.observe_kernel(self.now(), sample.inspect_err(|error| tracing::debug!(%error, "no sample")).ok());
    }

    fn tick(&mut self) {
        if !self.membership.is_serving() {
            return;
        }
        let now = self.now();
        #[cfg(feature = "pinned-sizing")]
        if let Some(capacity) = self.board.dir.pinned_capacity() {
            self.sizer.pin(capacity);
        }
        self.sizer.match_writer(self.membership.floor());
        self.observe_kernel();

        let interval = if self.is_busy() { BUSY_ENGINE_SAMPLE } else { IDLE_ENGINE_SAMPLE };
        let first = self.sample_asked_at.is_zero();
        if !self.sample_in_flight && (first || now >= self.sample_asked_at + interval) {
            self.sample_asked_at = now;
            self.sample_in_flight = self.ask(Request::Sample { protect: self.sizer.protected() });
        }
    }

    fn resize(&mut self) {
        let now = self.now();
        while let Some(step) = self.sizer.next_step(now) {
            match step {
                Step::Bound(capacity) => match self.confinement.bound_memory(capacity) {
                    Ok(()) => {
                        self.sizer.bounded(capacity);
                        tracing::info!(%capacity, reason = self.sizer.account(now).reason, "resized");
                    }
                    Err(error) => {
                        tracing::warn!(%error, %capacity, "cannot resize yet");
                        self.sizer.step_failed(now);
                        break;
                    }
                },
                Step::Cache(step) if self.ask(Request::ResizeCache(step)) => self.sizer.cache_resizing(),
                Step::Cache(_) => self.sizer.step_failed(now),
            }
        }
        // Before the claim: the host cannot lower its own bound beneath this one.
        self.bound_rates();
        if let Some(claim) = self.sizer.new_claim() {
            self.agent.send(&ToAgent::Claim(claim));
        }
        self.membership.follow_size(self.sizer.capacity(), self.sizer.range().max, self.sizer.connections() > 0);
        self.report(now);
    }

    /// A lowered maximum holds for CPU and disk at once, even while memory is still being given back.
    fn bound_rates(&mut self) {
        let capacity = self.sizer.capacity().min(self.sizer.range().max);
        if let Err(error) = self.confinement.bound_rates((self.now() >= self.boosted_until).then_some(capacity)) {
            tracing::warn!(%error, "cannot set the engine's bounds");
        }
    }

    /// Flushing at a small instance's quota would keep its clients waiting.
    fn lift_rates(&mut self) {
        if let Err(error) = self.confinement.bound_rates(None) {
            tracing::warn!(%error, "stopping within the present bounds");
        }
    }

    fn report(&mut self, now: Duration) {
        let sizer = &self.sizer;
        let current = self.reported.as_ref().is_some_and(|(at, sent)| {
            let same = (sent.capacity, sent.target, sent.connections);
            now < *at + REPORT_EVERY && same == (sizer.capacity(), sizer.target(), sizer.connections())
        });
        if !current && sizer.is_measured() {
            let sizing = self.membership.complete(self.sizer.account(now));
            self.agent.send(&ToAgent::Sizing(sizing.clone()));
            self.reported = Some((now, sizing));
        }
    }

    /// Tells the agent that this process is alive, whatever the engine is doing.
    fn beat(&mut self) {
        self.next_beat = self.now() + REPORT_EVERY;
        self.agent.send(&ToAgent::Claim(self.sizer.claim()));
        self.preparing.clone().into_iter().for_each(|work| self.agent.send(&ToAgent::Preparing { work }));
        self.announced = None;
        logs::trim(&self.board.dir.engine_log());
        logs::trim(&self.board.dir.manager_log());
    }

    fn advance_stop(&mut self) {
        let now = self.now();
        let (Some(stopping), Some(engine)) = (&mut self.stopping, &self.engine) else { return };
        match stopping.ordered_at {
            None => {
                let waited = now.saturating_sub(stopping.asked_at);
                let empty = self.sizer.empty_at().is_some_and(|at| at >= stopping.asked_at + LAST_ARRIVALS);
                if !self.membership.is_serving() || empty || waited >= stopping.grace {
                    stopping.ordered_at = Some(now);
                    self.lift_rates();
                    self.ask(Request::Stop { keep: self.sizer.hot_pages() });
                }
            }
            Some(at) if now >= at + SIGNAL_AFTER => {
                stopping.ordered_at = Some(now);
                engine.process.signal(engine::of(&self.board).stop_signal());
            }
            Some(_) => {}
        }
    }

    fn ask(&self, request: Request) -> bool {
        self.requests.try_send(request).is_ok()
    }

    fn end(mut self, how: String) -> io::Result<()> {
        if self.stopping.is_some() {
            tracing::info!("{how}");
            return Ok(());
        }
        let cause = if self.confinement.ran_out_of_memory() {
            format!("the engine ran out of memory at {} ACU", self.sizer.capacity())
        } else {
            how
        };
        self.agent.send(&ToAgent::Failed { cause: cause.clone() });
        Err(io::Error::other(cause))
    }
}
