//! The one thread that talks to the engine. It starts it, samples it, and carries out changes one at a time.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use tidepool_model::{Acu, Bytes};

use crate::control::Event;
use crate::engine::{self, Engine, Session};
use crate::engine_process::EngineProcess;
use crate::{Plan, RunDir};
use tidepool_sizing::{CacheStep, MemoryPlan};

const CONNECT_EVERY: Duration = Duration::from_millis(5);
const SLOWEST_CONNECT: Duration = Duration::from_millis(500);
/// Each kind of request has at most one in flight, so this is never reached.
const QUEUE_SIZE: usize = 16;

pub(crate) enum Request {
    /// Answered by `Event::Sampled`. First marks this much of the cache as in use, if given.
    Sample { protect: Option<Bytes> },
    /// Answered by `Event::CacheResized`.
    ResizeCache(CacheStep),
    /// Answered by `Event::MaximumFollowed`.
    FollowMaximum(Acu),
    /// Stops the engine, listing this much of the cache for its next start.
    Stop { keep: Bytes },
}

pub(crate) fn spawn(plan: Arc<Plan>, dir: RunDir, events: SyncSender<Event>) -> io::Result<SyncSender<Request>> {
    let (requests, inbox) = mpsc::sync_channel(QUEUE_SIZE);
    thread::Builder::new().name("engine".into()).spawn(move || {
        let ending = engine::of(&plan).and_then(|engine| serve(&*engine, &plan, &dir, &inbox, &events));
        events.send(Event::EngineEnded(ending.unwrap_or_else(|error| error.to_string()))).ok();
    })?;
    Ok(requests)
}

/// Returns how the engine ended.
fn serve(
    engine: &dyn Engine,
    plan: &Plan,
    dir: &RunDir,
    requests: &Receiver<Request>,
    events: &SyncSender<Event>,
) -> io::Result<String> {
    let manager_ending = || io::Error::other("the instance manager is ending");
    let tell = |event| events.send(event).map_err(|_| manager_ending());
    let mut process = if plan.adopt {
        EngineProcess::adopt(dir)?
    } else {
        EngineProcess::start(engine, plan, dir, MemoryPlan::at_start(plan.acu).cache_for(plan.start))?
    };
    tell(Event::EngineSpawned(process.running.clone()))?;

    let mut announced = false;
    let mut pause = CONNECT_EVERY;
    loop {
        if let Some(ending) = process.ending(dir) {
            return Ok(ending);
        }
        let mut session = match engine.connect() {
            Ok(session) => session,
            Err(error) => {
                tracing::debug!(%error, "the engine does not answer yet");
                thread::sleep(pause);
                // Crash recovery can take minutes.
                pause = pause.mul_f64(1.05).min(SLOWEST_CONNECT);
                continue;
            }
        };
        if !announced {
            if !plan.adopt
                && let Err(error) = session.warm_up()
            {
                tracing::warn!(%error, "cannot load the hot pages");
            }
            tell(Event::EngineReady)?;
            announced = true;
        }
        pause = CONNECT_EVERY;
        // An engine that has ended fails its next sample.
        loop {
            let (event, healthy) = carry_out(&mut *session, requests.recv().map_err(|_| manager_ending())?);
            event.map(tell).transpose()?;
            if !healthy {
                break;
            }
        }
    }
}

/// Gives the answer, and whether the session can be used again.
fn carry_out(session: &mut dyn Session, request: Request) -> (Option<Event>, bool) {
    fn logged<T>(what: &str, outcome: io::Result<T>) -> Option<T> {
        outcome.inspect_err(|error| tracing::warn!(%error, "cannot {what}")).ok()
    }
    match request {
        Request::Sample { protect } => {
            let sample = protect.map_or(Ok(()), |head| session.protect(head)).and_then(|()| session.sample());
            let sample = logged("sample the engine", sample);
            (Some(Event::Sampled(sample)), sample.is_some())
        }
        Request::ResizeCache(step) => {
            let size = logged("resize the cache", session.resize_cache(step));
            (Some(Event::CacheResized(size)), size.is_some())
        }
        Request::FollowMaximum(max) => {
            let done = logged("apply the new maximum", session.follow_maximum(max)).map(|()| max);
            (Some(Event::MaximumFollowed(done)), done.is_some())
        }
        Request::Stop { keep } => {
            logged("stop the engine", session.stop(keep));
            (None, false)
        }
    }
}
