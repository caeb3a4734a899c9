//! The source's side of a copy: first the volume, if it must go, and then the memory.

use std::io;
use std::net::{SocketAddrV4, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use socket2::{Socket, TcpKeepalive};
use tidepool_model::settings::Accelerator;
use tidepool_model::{Bytes, Span};
use tidepool_network::Namespace;
use tidepool_platform::Doing;

use super::convergence::{Convergence, FIRST_THROTTLE, MOST_THROTTLE, Sample};
use super::{Course, KEY, LINK, Landing, configure, course, cut_links, end, install_key, mirror};
use crate::{Monitor, RunState, Vm};

const LOOK_EVERY: Duration = Duration::from_millis(20);
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
/// A cut link says nothing, and may be holding up the guest's writes.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub struct Terms<'a> {
    pub namespace: &'a Namespace,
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
        copy_memory(&mut monitor, &mut watch, vm.launch()?.machine.accelerator)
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

/// QEMU's own attempt on a dead link would last for minutes, with the guest's I/O stopped, and cannot be cancelled.
/// The kernel ends this connection when it stalls, even if no agent is left to.
fn connect(monitor: &mut Monitor, namespace: &Namespace, to: SocketAddrV4) -> io::Result<()> {
    let link = namespace.inside(|| TcpStream::connect_timeout(&to.into(), CONNECT_DEADLINE));
    let link = Socket::from(link.doing(format!("reach the destination at {to}"))?);
    link.set_tcp_nodelay(true)?;
    link.set_tcp_keepalive(&TcpKeepalive::new().with_time(CONNECT_DEADLINE).with_interval(CONNECT_DEADLINE))?;
    link.set_tcp_user_timeout(Some(LONGEST_SILENCE * 2))?;
    monitor.pass(LINK, link.as_fd())
}

fn copy_volume(monitor: &mut Monitor, watch: &mut Watch, to: SocketAddrV4) -> io::Result<()> {
    connect(monitor, watch.terms.namespace, to)?;
    mirror::begin(monitor, watch.terms.bandwidth)?;
    loop {
        let progress = mirror::progress(monitor)?;
        if progress.level {
            return Ok(());
        }
        watch.check(progress.copied)?;
        std::thread::sleep(LOOK_EVERY);
    }
}

fn copy_memory(monitor: &mut Monitor, watch: &mut Watch, accelerator: Accelerator) -> io::Result<Sent> {
    let Terms { landing, bandwidth, longest_freeze, .. } = *watch.terms;
    let mut convergence = Convergence::new(longest_freeze, bandwidth);
    let parameters = json!({
        "tls-creds": KEY, "max-bandwidth": bandwidth.0, "downtime-limit": convergence.freeze.as_millis(),
        "cpu-throttle-initial": FIRST_THROTTLE, "cpu-throttle-increment": FIRST_THROTTLE, "max-cpu-throttle": MOST_THROTTLE,
    });
    let mut capabilities = vec!["events", "return-path", "auto-converge"];
    capabilities.extend(landing.volume.map(|_| "pause-before-switchover"));
    configure(monitor, &capabilities, parameters)?;
    // An emulated guest stalls while QEMU sets up its tracking, and for twice as long if its vCPUs get in the way.
    let mut held = accelerator == Accelerator::Emulation;
    if held {
        // Before connecting: this flushes the mirror, and a destination that awaits a handshake answers nothing else.
        monitor.ask("stop")?;
    }
    connect(monitor, watch.terms.namespace, landing.memory)?;
    monitor.call("migrate", json!({"uri": format!("fd:{LINK}")}))?;
    let mut mirroring = landing.volume.is_some();
    loop {
        // Any event is a reason to look at once.
        monitor.next_event(LOOK_EVERY)?;
        let migration = monitor.ask("query-migrate")?;
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        let memory = Bytes(number(&migration["ram"]["transferred"]));
        if course(&migration)? == Course::Completed {
            let frozen_at = Instant::now() - Duration::from_millis(number(&migration["downtime"]));
            // A `cont` that came late would have left the destination with old memory.
            if monitor.run_state()? != RunState::Frozen {
                return Err(io::Error::other("the guest ran on after it had been copied"));
            }
            return Ok(Sent { memory, throttle: convergence.throttle, frozen_at });
        }
        watch.check(memory.0)?;
        if held && migration["status"] == "active" {
            monitor.ask("cont")?;
            held = false;
        }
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
