//! The one thread that talks to the engine. It starts it, samples it, and carries out changes one at a time.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tidepool_model::Bytes;
use tidepool_model::protocol::charter::{Charter, Duty, Progress};
use tidepool_model::protocol::manager::Notice;
use tidepool_model::protocol::switchboard::Want;
use tidepool_platform::process::Signal;
use tidepool_sizing::{CacheStep, MemoryPlan};

use crate::board::Board;
use crate::control::Event;
use crate::engine::{self, Engine, Session, Upheaval};
use crate::engine_process::EngineProcess;
use crate::{snapshot, volume};

const CONNECT_EVERY: Duration = Duration::from_millis(5);
const SLOWEST_CONNECT: Duration = Duration::from_millis(500);
/// Each reader and each kind of request has at most one in flight.
const QUEUE_SIZE: usize = 64;
/// The writer, or the gateway, may be starting too.
const FETCH_FOR: Duration = Duration::from_secs(5);
const FETCH_EVERY: Duration = Duration::from_millis(500);
/// A copy is a burden on the writer, so this doubles while they follow each other, up to the second figure.
const BETWEEN_RESEEDS: Duration = Duration::from_secs(30);
const MOST_BETWEEN_RESEEDS: Duration = Duration::from_hours(1);
/// For a stop that the host agent did not ask for, and so does not watch.
const RESTART_DEADLINE: Duration = Duration::from_secs(120);

pub(crate) enum Request {
    /// Answered by `Event::Sampled`. First marks this much of the cache as in use, if given.
    Sample {
        protect: Option<Bytes>,
    },
    /// Answered by `Event::CacheResized`.
    ResizeCache(CacheStep),
    /// Applies the present terms. Answered by `Event::Attended`.
    Attend,
    Position(SyncSender<u64>),
    /// Stops the engine, listing this much of the cache for its next start.
    Stop {
        keep: Bytes,
    },
}

/// A charter that is in force, and how far the engine has got under it.
pub(crate) struct Attended {
    pub charter: Arc<Charter>,
    pub progress: Progress,
}

struct Keeper<'a> {
    board: &'a Board,
    engine: &'a dyn Engine,
    requests: Receiver<Request>,
    events: &'a SyncSender<Event>,
    /// As on the volume.
    kept: Option<Charter>,
    /// What the charter said when the engine started.
    restarts: i64,
    /// When it last was, and how long the next time has to wait.
    reseeded: Option<(Instant, Duration)>,
}

/// `kept` is the charter that the volume holds.
pub(crate) fn spawn(
    board: Arc<Board>,
    kept: Option<Charter>,
    events: SyncSender<Event>,
) -> io::Result<SyncSender<Request>> {
    let (sender, requests) = mpsc::sync_channel(QUEUE_SIZE);
    thread::Builder::new().name("engine".into()).spawn(move || {
        let (board, events, engine) = (&*board, &events, engine::of(&board));
        let restarts = kept.as_ref().unwrap_or(&board.plan.charter).restarts;
        let ending = Keeper { board, engine: &*engine, requests, events, kept, restarts, reseeded: None }.run();
        events.send(Event::EngineEnded(ending.unwrap_or_else(|error| error.to_string()))).ok();
    })?;
    Ok(sender)
}

fn manager_ending() -> io::Error {
    io::Error::other("the instance manager is ending")
}

fn logged<T>(what: &str, outcome: io::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| tracing::warn!(%error, "cannot {what}")).ok()
}

impl Keeper<'_> {
    /// Returns how the engine ended.
    fn run(&mut self) -> io::Result<String> {
        let Board { plan, dir, .. } = self.board;
        let mut process = if plan.adopt { EngineProcess::adopt(dir)? } else { self.start()? };
        loop {
            self.tell(Event::EngineSpawned(process.running.clone()))?;
            let (ending, upheaval) = self.serve(&mut process)?;
            match upheaval {
                None => {
                    self.engine.after_stop();
                    return Ok(ending);
                }
                // Without the volume's lock it cannot start another. The host agent does.
                Some(Upheaval::Restart(why) | Upheaval::Reseed(why)) if plan.adopt => {
                    return Ok(format!("the engine was stopped for a restart: {why}"));
                }
                Some(Upheaval::Restart(why)) => {
                    self.notice(Notice::Restarted, format!("The engine restarts: {why}."))?
                }
                Some(Upheaval::Reseed(why)) => {
                    self.notice(Notice::Stale, format!("The reader cannot catch up, and is seeded again: {why}."))?;
                    self.board.release_engine();
                    // If that fails, what it has is still worth having: its writer may be lost.
                    let lately = self.reseeded.filter(|(at, wait)| at.elapsed() < *wait * 2);
                    let wait = lately.map_or(BETWEEN_RESEEDS, |(_, wait)| (wait * 2).min(MOST_BETWEEN_RESEEDS));
                    logged("seed the reader again", self.fetch(Want::Snapshot));
                    self.reseeded = Some((Instant::now(), wait));
                }
            }
            self.board.release_engine();
            process = self.start()?;
        }
    }

    fn tell(&self, event: Event) -> io::Result<()> {
        self.events.send(event).map_err(|_| manager_ending())
    }

    fn notice(&self, kind: Notice, message: String) -> io::Result<()> {
        tracing::info!("{message}");
        self.tell(Event::Notice(kind, message))
    }

    fn cache(&self) -> Bytes {
        MemoryPlan::at_start(self.board.plan.acu).cache_for(self.board.capacity())
    }

    fn start(&mut self) -> io::Result<EngineProcess> {
        let plan = &self.board.plan;
        if !volume::open(plan)? {
            self.fill_volume()?;
        }
        let terms = self.board.terms();
        self.keep(&terms.charter)?;
        self.restarts = terms.charter.restarts;
        volume::write_identity(plan, &terms.charter.identity)?;
        if !self.board.claim_engine() {
            return Err(manager_ending());
        }
        EngineProcess::start(self.engine, self.board, &terms, self.cache())
    }

    fn fill_volume(&self) -> io::Result<()> {
        let (plan, charter) = (&self.board.plan, self.board.charter());
        let want = match charter.duty {
            Duty::Write if volume::is_discarded(plan) => return Err(io::Error::other("its data was being replaced")),
            Duty::Write if charter.restores => Want::Backup,
            Duty::Write => {
                volume::fresh_directory(plan, volume::DRAFT_DIR)?;
                let installed = self.engine.install().and_then(|()| volume::adopt_draft(plan));
                return installed.map_err(|error| io::Error::other(format!("cannot create the database: {error}")));
            }
            Duty::Follow | Duty::Detach => Want::Snapshot,
        };
        let began = Instant::now();
        loop {
            match self.fetch(want) {
                Err(error) if began.elapsed() < FETCH_FOR => tracing::info!("{error}"),
                outcome => return outcome,
            }
            sleep(FETCH_EVERY);
        }
    }

    fn fetch(&self, want: Want) -> io::Result<()> {
        let (kind, source) =
            if want == Want::Backup { (Notice::Restored, "its backup") } else { (Notice::Seeded, "the writer") };
        self.tell(Event::Preparing(format!("copying its data from {source}")))?;
        let began = Instant::now();
        let fetched = snapshot::fetch(self.board, want);
        fetched.map_err(|error| io::Error::other(format!("cannot copy the data from {source}: {error}")))?;
        self.notice(kind, format!("Its data was copied from {source} in {:.1} s.", began.elapsed().as_secs_f64()))
    }

    fn keep(&mut self, charter: &Charter) -> io::Result<()> {
        if self.kept.as_ref() != Some(charter) {
            volume::keep_charter(&self.board.plan, charter)?;
            self.kept = Some(charter.clone());
        }
        Ok(())
    }

    /// Returns when the engine has ended: how, and what it was stopped for.
    fn serve(&mut self, process: &mut EngineProcess) -> io::Result<(String, Option<Upheaval>)> {
        let (board, engine) = (self.board, self.engine);
        let (mut is_warm, mut stopped_at, mut has_served) = (board.plan.adopt, None, false);
        let (mut pause, mut upheaval) = (CONNECT_EVERY, None);
        loop {
            if let Some(ending) = process.ending(&board.dir) {
                let is_reader = board.charter().duty == Duty::Follow;
                if !has_served && stopped_at.is_none() && is_reader && self.reseeded.is_none() {
                    upheaval = engine.staleness(&process.log(&board.dir)).map(Upheaval::Reseed);
                }
                // Processes of an engine that was killed may still write, and only the host agent waits for them.
                return Ok((ending, upheaval.filter(|_| !process.was_killed())));
            }
            if upheaval.is_some() && stopped_at.is_some_and(|at: Instant| at.elapsed() > RESTART_DEADLINE) {
                process.running.process.signal(Signal::SIGKILL);
            }
            let session = stopped_at.is_none().then(|| engine.connect(process.running.port, self.cache()));
            let session =
                session.map(|it| it.inspect_err(|error| tracing::debug!(%error, "the engine does not answer")));
            if let Some(Ok(mut session)) = session {
                if !std::mem::replace(&mut is_warm, true) {
                    logged("load the hot pages", session.warm_up());
                }
                let mut request = Request::Attend;
                let keep = loop {
                    match self.carry_out(&mut *session, request)? {
                        Next::Request => (pause, has_served) = (CONNECT_EVERY, true),
                        Next::Session => break None,
                        Next::Stop(keep) => break Some(keep),
                        Next::Upheave(needed) => {
                            upheaval = Some(needed);
                            self.tell(Event::Preparing("restarting its engine".into()))?;
                            break Some(self.cache());
                        }
                    }
                    // An engine that has ended fails its next sample.
                    request = self.requests.recv().map_err(|_| manager_ending())?;
                };
                if let Some(keep) = keep {
                    logged("list the hot pages", session.list_hot_pages(keep));
                    process.running.process.signal(engine.stop_signal());
                    stopped_at = Some(Instant::now());
                }
            }
            sleep(pause);
            // Crash recovery can take minutes.
            pause = pause.mul_f64(1.05).min(SLOWEST_CONNECT);
        }
    }

    fn carry_out(&mut self, session: &mut dyn Session, request: Request) -> io::Result<Next> {
        let (is_healthy, event) = match request {
            Request::Sample { protect } => {
                let sample = protect.map_or(Ok(()), |head| session.protect(head)).and_then(|()| session.sample());
                let sample = logged("sample the engine", sample);
                (sample.is_some(), Some(Event::Sampled(sample)))
            }
            Request::ResizeCache(step) => {
                let size = logged("resize the cache", session.resize_cache(step));
                (size.is_some(), Some(Event::CacheResized(size)))
            }
            Request::Attend => match logged("apply the cluster's settings", self.attend(session)) {
                Some(Err(upheaval)) => return self.tell(Event::Attended(None)).map(|()| Next::Upheave(upheaval)),
                attended => (attended.is_some(), Some(Event::Attended(attended.and_then(Result::ok)))),
            },
            Request::Position(answer) => {
                let position = logged("read the log's position", session.position());
                (position.map(|position| answer.try_send(position)).is_some(), None)
            }
            Request::Stop { keep } => return Ok(Next::Stop(keep)),
        };
        event.map(|event| self.tell(event)).transpose()?;
        Ok(if is_healthy { Next::Request } else { Next::Session })
    }

    fn attend(&mut self, session: &mut dyn Session) -> io::Result<Result<Attended, Upheaval>> {
        let terms = self.board.terms();
        self.keep(&terms.charter)?;
        if terms.charter.restarts != self.restarts {
            return Ok(Err(Upheaval::Restart("that was asked for".into())));
        }
        let is_too_soon = self.reseeded.is_some_and(|(at, wait)| at.elapsed() < wait);
        let progress = match session.attend(&terms)? {
            Err(Upheaval::Reseed(_)) if is_too_soon => Ok(Progress::default()),
            other => other,
        };
        Ok(progress.map(|progress| Attended { charter: terms.charter, progress }))
    }
}

enum Next {
    Request,
    /// This one has failed.
    Session,
    Stop(Bytes),
    Upheave(Upheaval),
}
