//! The fleet that a workload is run on.

use std::fmt;
use std::time::Duration;

use tidepool_model::protocol::host::Hypervisor;
use tidepool_model::settings::{Accelerator, DriverKind, Layers, PolicyName, Settings, SettingsError, SizingMode};
use tidepool_model::{Acu, Bytes, ClusterId, EngineKind, HostId, InstanceId, PerResource, Span, Timestamp};
use tidepool_policy::{Activity, Host, Instance, Peaks, Schedule, Weights};

use crate::{Error, TaskShape, Workload, ensure};

pub const MOST_HOSTS: usize = 100_000;

/// Unless they are set otherwise, simulated hosts run guests, and move them over a link of 10 Gbit/s.
pub fn simulated_defaults() -> Result<Layers, SettingsError> {
    let mut layers = Layers::default();
    layers.assignment("host.driver=qemu")?;
    layers.assignment("host.move_bandwidth=1.25GB")?;
    Ok(layers)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// One that a live fleet can run.
    Product(PolicyName),
    Static,
    Spread,
    Neon,
    Proxmox,
}

impl Policy {
    pub const ALL: [Self; 6] = [
        Self::Product(PolicyName::Tidepool),
        Self::Product(PolicyName::Aurora),
        Self::Static,
        Self::Spread,
        Self::Neon,
        Self::Proxmox,
    ];
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Product(name) => name.as_str(),
            Self::Static => "static",
            Self::Spread => "spread",
            Self::Neon => "neon",
            Self::Proxmox => "proxmox",
        })
    }
}

impl std::str::FromStr for Policy {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::ALL.into_iter().find(|policy| policy.to_string() == text);
        named.ok_or_else(|| format!("it must be one of: {}", Self::ALL.map(|policy| policy.to_string()).join(", ")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Drain,
    Fail,
    /// It comes back empty, and takes instances.
    Return,
}

#[derive(Clone, Debug)]
pub struct Incident {
    pub at: Duration,
    pub host: HostId,
    pub mishap: Mishap,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub settings: Settings,
    pub policy: Policy,
    /// The policy's own, in place of its usual one. The ledger goes by the settings all the same.
    pub threshold: Option<f64>,
    /// The share of the imbalance that a move must take away, for `proxmox`.
    pub margin: f64,
    /// For `tidepool`.
    pub weights: Weights,
    pub hosts: Vec<Host>,
    pub incidents: Vec<Incident>,
    pub seed: u64,
    /// With `harvest.enabled`.
    pub task: TaskShape,
    pub(crate) start: Timestamp,
    /// From a live fleet, one for each instance of the workload. Otherwise none.
    pub(crate) adopted: Vec<(Instance, Peaks)>,
}

impl Setup {
    /// Empty hosts, which take these sizes in turn, and all see the same volumes.
    pub fn new(hosts: usize, sizes: &[Acu], settings: &Settings) -> Result<Self, Error> {
        ensure((1..=MOST_HOSTS).contains(&hosts), || format!("--hosts must be 1 to {MOST_HOSTS}, not {hosts}"))?;
        let hypervisor = (settings.host.driver == DriverKind::Qemu).then(|| Hypervisor {
            version: [0; 3],
            accelerator: Accelerator::Kvm,
            cpu: String::new(),
            cannot_migrate: None,
            address: settings.network.guests,
        });
        let host = |(number, &size): (usize, &Acu)| {
            Ok(Host {
                id: format!("host-{number}").parse().map_err(Error::Invalid)?,
                size,
                limits: settings.acu.host_limits(size, settings.host.network, settings.host.disk),
                alive: true,
                schedule: Schedule::Open,
                storage_domain: String::new(),
                failure_domain: String::new(),
                engines: vec![EngineKind::MariaDb],
                versions: Vec::new(),
                free_disk: Bytes(u64::MAX),
                hypervisor: hypervisor.clone(),
                move_bandwidth: settings.host.move_bandwidth,
                failed_lately: false,
            })
        };
        let hosts = (1..=hosts).zip(sizes.iter().cycle()).map(host).collect::<Result<_, Error>>()?;
        Ok(Self::on(hosts, settings))
    }

    pub(crate) fn on(hosts: Vec<Host>, settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            policy: Policy::Product(settings.fleet.policy),
            threshold: None,
            margin: 0.1,
            weights: Weights::default(),
            hosts,
            incidents: Vec::new(),
            seed: 0,
            task: TaskShape::default(),
            start: Timestamp(0),
            adopted: Vec::new(),
        }
    }

    pub fn threshold(&self) -> Option<f64> {
        match self.policy {
            Policy::Static => None,
            Policy::Product(PolicyName::Tidepool) => self.threshold.or(Some(self.settings.fleet.critical_threshold)),
            Policy::Product(PolicyName::Aurora) | Policy::Spread => {
                self.threshold.or(Some(self.settings.fleet.hot_threshold))
            }
            Policy::Neon => self.threshold.or(Some(0.9)),
            Policy::Proxmox => self.threshold.or(Some(0.3)),
        }
    }

    pub(crate) fn sizes_fleet(&self) -> bool {
        self.settings.fleet_size.mode == SizingMode::Act
    }

    /// An incident after the end would pass for one that did no harm.
    pub fn check_times(&self, workload: &Workload) -> Result<(), Error> {
        let last_step = workload.time_of(workload.steps.saturating_sub(1));
        let late = self.incidents.iter().find(|incident| incident.mishap != Mishap::Return && incident.at > last_step);
        late.map_or(Ok(()), |Incident { host, at, .. }| {
            Err(Error::Invalid(format!("{host}@{} is after the last step, at {}", Span(*at), Span(last_step))))
        })
    }

    pub fn check(&self) -> Result<(), Error> {
        let threshold = self.threshold.unwrap_or(1.0);
        ensure((0.01..=1.0).contains(&threshold), || format!("--threshold must be 0.01 to 1, not {threshold}"))?;
        ensure(self.adopted.is_empty() || matches!(self.policy, Policy::Product(_)), || {
            format!("a live fleet runs tidepool or aurora; {} knows nothing of its domains and opt-outs", self.policy)
        })?;
        ensure(!self.sizes_fleet() || matches!(self.policy, Policy::Product(_)), || {
            format!("fleet_size.mode = act needs the policy tidepool or aurora, not {}", self.policy)
        })?;
        let is_known = |host: &HostId| self.hosts.iter().any(|known| known.id == *host);
        match (self.incidents.iter().find(|incident| !is_known(&incident.host)), self.hosts.first(), self.hosts.last())
        {
            (_, None, _) | (_, _, None) => Err(Error::Invalid("the fleet has no host".into())),
            (Some(Incident { host, .. }), Some(first), Some(last)) => {
                Err(Error::Invalid(format!("there is no host {host}; the hosts are {} to {}", first.id, last.id)))
            }
            _ => Ok(()),
        }
    }
}

/// A cluster's only instance, with a connection open and no host yet.
pub fn plain_instance(alias: usize) -> Instance {
    Instance {
        id: InstanceId::numbered(alias),
        cluster: ClusterId::numbered(alias),
        engine: EngineKind::MariaDb,
        version: None,
        storage_domain: None,
        host: None,
        moving_to: None,
        departing: false,
        reserved: Acu::ZERO,
        capacity: Acu::ZERO,
        wanted: Acu::ZERO,
        max: Acu::ZERO,
        used: PerResource::default(),
        connections: 1,
        activity: Activity::Awake,
        dirtied: Bytes::ZERO,
        volume: Bytes::ZERO,
        reader: false,
        opted_out: false,
        can_converge: true,
        moves: 0,
        moved_at: None,
        move_failed_at: None,
        shunned: Vec::new(),
    }
}
