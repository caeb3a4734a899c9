use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tidepool_model::settings::{Layers, Settings};
use tidepool_model::{Acu, HostId, Span};
use tidepool_simulator::{Incident, Mishap, Policy, Setup, Shape};

use super::TraceFlags;
use crate::configuration::Sources;

pub const DEFAULT_HOST: Acu = Acu::whole(256);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Arguments {
    /// A file, a folder or a compressed archive.
    #[arg(long, value_name = "PATH", group = "source", requires = "hosts")]
    pub trace: Option<PathBuf>,
    /// Start from a live fleet, as `tidepool snapshot` wrote it.
    #[arg(long, value_name = "FILE", group = "source")]
    #[arg(conflicts_with_all = ["hosts", "host_acu", "copies", "shift", "size", "step", "unit", "decimal", "dates", "align"])]
    pub snapshot: Option<PathBuf>,
    /// With a snapshot, let this much of its history happen again, such as 24h. Otherwise present demand holds.
    #[arg(long, value_name = "DURATION", conflicts_with = "trace")]
    pub replay: Option<Span>,
    #[arg(long, value_name = "N", help = "How many hosts, named host-1 and so on")]
    pub hosts: Option<usize>,
    /// Their size. With several, such as 256,128, the hosts take them in turn. [default: 256]
    #[arg(long, value_name = "ACU", value_delimiter = ',')]
    host_acu: Vec<f64>,
    /// tidepool, aurora, static, spread, neon or proxmox. [default: fleet.policy]
    #[arg(long, value_name = "NAME")]
    policy: Option<Policy>,
    /// The policy's threshold, in place of its usual one. Hosts still pace growth by fleet.hot_threshold.
    #[arg(long, value_name = "SHARE")]
    threshold: Option<f64>,
    /// How long to simulate. [default: the whole trace]
    #[arg(long, value_name = "D")]
    pub days: Option<f64>,
    /// Decides the order in which instances are placed.
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Drain hosts: host-3, host-3@2h, or host-3@2h+30m for one that returns after 30m.
    #[arg(long, value_name = "HOST[@TIME[+FOR]]", value_delimiter = ',')]
    drain: Vec<Outage>,
    /// Lose hosts, likewise.
    #[arg(long, value_name = "HOST[@TIME[+FOR]]", value_delimiter = ',')]
    fail: Vec<Outage>,
    /// With --set harvest.enabled=true, the size of each task that fills what hosts lend. [default: 2]
    #[arg(long, value_name = "ACU")]
    task_acu: Option<f64>,
    /// Likewise, how long each runs. [default: 1h]
    #[arg(long, value_name = "DURATION")]
    task_length: Option<Span>,
    /// Write a line of JSON for each change of an instance's host, capacity or reservation.
    #[arg(long, value_name = "FILE")]
    pub events: Option<PathBuf>,
    /// Write one page with charts and a heat map of hosts.
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    pub load: TraceFlags,
}

#[derive(Clone)]
struct Outage {
    host: HostId,
    at: Duration,
    lasts: Option<Duration>,
}

impl std::str::FromStr for Outage {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (host, when) = text.split_once('@').unwrap_or((text, "0s"));
        let (at, lasts) = when.split_once('+').map_or((when, None), |(at, lasts)| (at, Some(lasts)));
        let duration = |text: &str| text.parse::<Span>().map(|span| *span);
        Ok(Self { host: host.parse()?, at: duration(at)?, lasts: lasts.map(duration).transpose()? })
    }
}

impl Arguments {
    pub fn settings(&self, mut layers: Layers) -> Result<Settings> {
        self.sources.add_to(&mut layers)?;
        Ok(layers.settings()?)
    }

    pub fn shape(&self) -> Result<Shape> {
        self.load.shape(self.days)
    }

    pub fn host_sizes(&self, settings: &Settings) -> Result<Vec<Acu>> {
        let size = |acu: &f64| Acu::on_step("--host-acu", *acu, Acu::whole(1), Acu::whole(100_000));
        let sizes = self.host_acu.iter().map(size).collect::<Result<Vec<_>, _>>()?;
        Ok(if sizes.is_empty() { vec![settings.host.acu.unwrap_or(DEFAULT_HOST)] } else { sizes })
    }

    pub fn adjust(&self, setup: &mut Setup) -> Result<()> {
        (setup.policy, setup.threshold, setup.seed) = (self.policy.unwrap_or(setup.policy), self.threshold, self.seed);
        let (is_shaped, task) = (self.task_acu.is_some() || self.task_length.is_some(), &mut setup.task);
        ensure!(
            !is_shaped || setup.settings.harvest.enabled,
            "--task-acu and --task-length need --set harvest.enabled=true"
        );
        task.size =
            self.task_acu.map_or(Ok(task.size), |acu| Acu::on_step("--task-acu", acu, Acu::STEP, Acu::LARGEST))?;
        task.length = self.task_length.map_or(task.length, |length| *length);
        ensure!(!task.length.is_zero(), "--task-length must be more than zero");
        for (outages, mishap) in [(&self.drain, Mishap::Drain), (&self.fail, Mishap::Fail)] {
            for Outage { host, at, lasts } in outages {
                let incident = |at, mishap| Incident { at, host: host.clone(), mishap };
                setup.incidents.push(incident(*at, mishap));
                setup.incidents.extend(lasts.map(|lasts| incident(at.saturating_add(lasts), Mishap::Return)));
            }
        }
        Ok(setup.check()?)
    }
}
