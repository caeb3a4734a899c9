//! The instance loop: a thin shell that feeds samples to `sizing` and carries out its steps.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use tidepool_model::protocol::manager::{Sizing, ToAgent, ToManager};
use tidepool_model::{Acu, Bytes};
use tidepool_platform::logs;
use tidepool_platform::process::Signal;

use crate::agent_link::AgentLink;
use crate::confinement::Confinement;
use crate::engine_thread::Request;
use crate::{Plan, RunDir, RunningEngine};
use tidepool_sizing::{EngineSample, InstanceSizer, Step};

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
    EngineReady,
    Sampled(Option<EngineSample>),
    CacheResized(Option<Bytes>),
    MaximumFollowed(Option<Acu>),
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
    dir: RunDir,
    confinement: Confinement,
    sizer: InstanceSizer,
    agent: AgentLink,
    requests: SyncSender<Request>,
    engine: Option<RunningEngine>,
    ready: bool,
    own_thread: Option<i32>,
    stopping: Option<Stopping>,
    sample_in_flight: bool,
    sample_asked_at: Duration,
    /// The maximum that the engine's settings follow, or are about to.
    followed_maximum: Option<Acu>,
    follow_in_flight: bool,
    reported: Option<(Duration, Sizing)>,
    next_beat: Duration,
    boosted_until: Duration,
}

impl Control {
    pub fn new(plan: Arc<Plan>, dir: RunDir, confinement: Confinement, requests: SyncSender<Request>) -> Self {
        Self {
            started: Instant::now(),
            dir,
            confinement,
            sizer: InstanceSizer::new(plan.acu, plan.range, plan.scaling.clone(), plan.start),
            agent: AgentLink::default(),
            requests,
            engine: None,
            ready: false,
            own_thread: None,
            stopping: None,
            sample_in_flight: false,
            sample_asked_at: Duration::ZERO,
            followed_maximum: None,
            follow_in_flight: false,
            reported: None,
            next_beat: Duration::ZERO,
            boosted_until: Duration::ZERO,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Event>) -> io::Result<()> {
        let mut next_tick = Duration::ZERO;
        loop {
            match inbox.recv_timeout(next_tick.saturating_sub(self.now())) {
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
            if self.stopping.is_some() {
                self.advance_stop();
            } else if self.ready {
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
                self.reported = None;
                self.announce();
                self.agent.send(&ToAgent::Claim(self.sizer.claim()));
            }
            Event::Agent(ToManager::Configure { range, scaling }) => self.sizer.configure(range, scaling),
            Event::Agent(ToManager::Grant { claim, reserved }) => self.sizer.granted(claim, reserved),
            Event::Agent(ToManager::Boost { length }) => self.boosted_until = now + *length,
            Event::Agent(ToManager::Stop { grace }) => {
                self.stopping.get_or_insert(Stopping { asked_at: now, grace: *grace, ordered_at: None });
            }
            Event::EngineSpawned(engine) => self.engine = Some(engine),
            Event::EngineReady => {
                self.ready = true;
                self.bound_rates();
                self.announce();
            }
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
            Event::MaximumFollowed(max) => (self.followed_maximum, self.follow_in_flight) = (max, false),
            Event::Agent(ToManager::Clock { .. }) | Event::EngineEnded(_) => {}
        }
    }

    fn announce(&mut self) {
        if let Some(engine) = self.engine.as_ref().filter(|_| self.ready) {
            self.agent.send(&ToAgent::Ready { port: engine.port });
        }
    }

    fn observe_kernel(&mut self) {
        let Some(engine) = &self.engine else { return };
        let sample = self.confinement.sample(engine.process.pid, self.own_thread);
        self.sizer.observe_kernel(self.now(), sample.inspect_err(|error| tracing::debug!(%error, "no sample")).ok());
    }

    fn tick(&mut self) {
        if !self.ready {
            return;
        }
        let now = self.now();
        #[cfg(feature = "pinned-sizing")]
        if let Some(capacity) = self.dir.pinned_capacity() {
            self.sizer.pin(capacity);
        }
        self.observe_kernel();

        let interval = if self.is_busy() { BUSY_ENGINE_SAMPLE } else { IDLE_ENGINE_SAMPLE };
        let first = self.sample_asked_at.is_zero();
        if !self.sample_in_flight && (first || now >= self.sample_asked_at + interval) {
            self.sample_asked_at = now;
            self.sample_in_flight = self.ask(Request::Sample { protect: self.sizer.protected() });
        }
        let max = self.sizer.range().max;
        if !self.follow_in_flight && self.followed_maximum != Some(max) {
            self.follow_in_flight = self.ask(Request::FollowMaximum(max));
        }
    }

    fn resize(&mut self) {
        let now = self.now();
        while let Some(step) = self.sizer.next_step(now) {
            match step {
                Step::Bound(capacity) => match self.confinement.bound_memory(capacity) {
                    Ok(()) => {
                        tracing::info!(%capacity, "resized");
                        self.sizer.bounded(capacity);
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
        self.report(now);
    }

    /// A lowered maximum holds for CPU and disk at once, even while memory is still being given back.
    fn bound_rates(&mut self) {
        let capacity = self.sizer.capacity().min(self.sizer.range().max);
        if let Err(error) = self.confinement.bound_rates((self.now() >= self.boosted_until).then_some(capacity)) {
            tracing::warn!(%error, "cannot set the engine's bounds");
        }
    }

    fn report(&mut self, now: Duration) {
        let sizer = &self.sizer;
        let current = self.reported.as_ref().is_some_and(|(at, sent)| {
            let same = (sent.capacity, sent.target, sent.connections);
            now < *at + REPORT_EVERY && same == (sizer.capacity(), sizer.target(), sizer.connections())
        });
        if !current && sizer.is_measured() {
            let sizing = self.sizer.account(now);
            self.agent.send(&ToAgent::Sizing(sizing.clone()));
            self.reported = Some((now, sizing));
        }
    }

    /// Tells the agent that this process is alive, whatever the engine is doing.
    fn beat(&mut self) {
        self.next_beat = self.now() + REPORT_EVERY;
        self.agent.send(&ToAgent::Claim(self.sizer.claim()));
        logs::trim(&self.dir.engine_log());
        logs::trim(&self.dir.manager_log());
    }

    fn advance_stop(&mut self) {
        let now = self.now();
        let (Some(stopping), Some(engine)) = (&mut self.stopping, &self.engine) else { return };
        match stopping.ordered_at {
            None => {
                let waited = now.saturating_sub(stopping.asked_at);
                let empty = self.sizer.empty_at().is_some_and(|at| at >= stopping.asked_at + LAST_ARRIVALS);
                if !self.ready || empty || waited >= stopping.grace {
                    stopping.ordered_at = Some(now);
                    // Flushing at a small instance's quota would keep its clients waiting.
                    if let Err(error) = self.confinement.bound_rates(None) {
                        tracing::warn!(%error, "stopping within the present bounds");
                    }
                    self.ask(Request::Stop { keep: self.sizer.hot_pages() });
                }
            }
            Some(at) if now >= at + SIGNAL_AFTER => {
                stopping.ordered_at = Some(now);
                engine.process.signal(Signal::SIGTERM);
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
