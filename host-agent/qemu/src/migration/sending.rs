//! The source's side of a copy: first the volume, if it must go, and then the memory.

use std::io;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tidepool_model::{Bytes, Span};

use super::convergence::{Convergence, FIRST_THROTTLE, MOST_THROTTLE, Sample};
use super::{Course, KEY, Landing, configure, course, cut_links, end, install_key, mirror};
use crate::{Monitor, Vm};

const LOOK_EVERY: Duration = Duration::from_millis(20);
/// A cut link says nothing, and may be holding up the guest's writes.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub struct Terms<'a> {
    pub landing: Landing,
    pub key: &'a str,
    /// Per second.
    pub bandwidth: Bytes,
    pub longest_freeze: Duration,
    pub deadline: Span,
    pub cancelled: &'a dyn Fn() -> bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub memory: Bytes,
    /// In percent.
    pub throttle: u64,
    pub frozen_at: Instant,
}

/// On success the destination has all of the guest, and it is frozen here. On failure it may be left frozen.
pub fn send(vm: &Vm, terms: &Terms) -> io::Result<Sent> {
    let mut monitor = vm.migration_monitor()?;
    monitor.patience = LONGEST_SILENCE;
    let mut watch = Watch { terms, began: Instant::now(), progress: 0, progress_at: Instant::now() };
    let outcome = install_key(vm, &mut monitor, terms.key, "client").and_then(|()| {
        if let Some(volume) = terms.landing.volume {
            copy_volume(&mut monitor, &mut watch, volume)?;
        }
        copy_memory(&mut monitor, &mut watch)
    });
    if outcome.is_err()
        && let Err(error) = cut_links(&mut monitor).and_then(|()| end(&mut monitor))
    {
        tracing::warn!(%error, "cannot end the move yet");
    }
    outcome
}

/// Ends a copy that is no longer wanted, or gets nowhere.
struct Watch<'a> {
    terms: &'a Terms<'a>,
    began: Instant,
    progress: u64,
    progress_at: Instant,
}

impl Watch<'_> {
    fn check(&mut self, progress: u64) -> io::Result<()> {
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.progress_at = Instant::now();
        }
        let cause = if (self.terms.cancelled)() {
            "it was called off".to_owned()
        } else if self.began.elapsed() > *self.terms.deadline {
            format!("it was not copied within {}", self.terms.deadline)
        } else if self.progress_at.elapsed() > LONGEST_SILENCE {
            format!("nothing reached the destination for {}", Span(LONGEST_SILENCE))
        } else {
            return Ok(());
        };
        Err(io::Error::other(cause))
    }
}

fn copy_volume(monitor: &mut Monitor, watch: &mut Watch, to: std::net::SocketAddrV4) -> io::Result<()> {
    mirror::begin(monitor, to, watch.terms.bandwidth)?;
    loop {
        let progress = mirror::progress(monitor)?;
        if progress.level {
            return Ok(());
        }
        watch.check(progress.copied)?;
        std::thread::sleep(LOOK_EVERY);
    }
}

fn copy_memory(monitor: &mut Monitor, watch: &mut Watch) -> io::Result<Sent> {
    let Terms { landing, bandwidth, longest_freeze, .. } = *watch.terms;
    let mut convergence = Convergence::new(longest_freeze, bandwidth);
    let parameters = json!({
        "tls-creds": KEY, "max-bandwidth": bandwidth.0, "downtime-limit": convergence.freeze.as_millis(),
        "cpu-throttle-initial": FIRST_THROTTLE, "cpu-throttle-increment": FIRST_THROTTLE, "max-cpu-throttle": MOST_THROTTLE,
    });
    let mut capabilities = vec!["events", "return-path", "auto-converge"];
    capabilities.extend(landing.volume.map(|_| "pause-before-switchover"));
    configure(monitor, &capabilities, parameters)?;
    monitor.call("migrate", json!({"uri": format!("tcp:{}", landing.memory)}))?;
    let (mut mirroring, mut frozen_at) = (landing.volume.is_some(), None);
    loop {
        // Any event is a reason to look at once.
        let event = monitor.next_event(LOOK_EVERY)?;
        if event.is_some_and(|event| event["event"] == "STOP") {
            frozen_at = Some(Instant::now());
        }
        let migration = monitor.ask("query-migrate")?;
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        let memory = Bytes(number(&migration["ram"]["transferred"]));
        if course(&migration)? == Course::Completed {
            let by_qemu = Instant::now() - Duration::from_millis(number(&migration["downtime"]));
            let frozen_at = frozen_at.map_or(by_qemu, |seen: Instant| seen.min(by_qemu));
            return Ok(Sent { memory, throttle: convergence.throttle, frozen_at });
        }
        watch.check(memory.0)?;
        if mirroring && migration["status"] == "pre-switchover" {
            mirror::finish(monitor)?;
            mirroring = false;
            monitor.call("migrate-continue", json!({"state": "pre-switchover"}))?;
        } else if mirroring {
            mirror::progress(monitor)?;
        }
        let sample = Sample {
            passes: number(&migration["ram"]["dirty-sync-count"]),
            throttle: number(&migration["cpu-throttle-percentage"]),
            dirtied: Bytes(number(&migration["ram"]["dirty-pages-rate"]).saturating_mul(4096)),
        };
        if convergence.observe(watch.began.elapsed(), sample).map_err(io::Error::other)? {
            monitor.call("migrate-set-parameters", json!({"downtime-limit": convergence.freeze.as_millis()}))?;
        }
    }
}
