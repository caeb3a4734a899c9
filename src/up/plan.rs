//! Settles what `up` will run, and refuses bad input before anything is changed.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use tidepool_host_agent::machine::{self, Means};
use tidepool_host_agent::{assigned_instances, check_driver};
use tidepool_model::settings::{DriverKind, Layers, ProviderKind, Settings};
use tidepool_model::{Acu, AcuSize};
use tidepool_platform::part_server::listen_error;
use tidepool_platform::secret;
use tidepool_platform::state_dir::{StateDir, create_private};
use tidepool_platform::stored::{self, Stored};

use super::Arguments;
use super::layout::{Layout, host_id};
use super::machines::Machines;
use crate::client::Api;

const DEFAULT_HOSTS: u8 = 2;
/// Between the clusters' ports and the kernel's ephemeral ones, so that nothing takes it during a restart.
const API_PORTS: Range<u16> = 30_000..32_700;

/// The flags of the last run.
#[derive(Serialize, Deserialize)]
struct Remembered {
    listen: SocketAddr,
    hosts: u8,
    host_acu: Acu,
    acu: AcuSize,
    driver: DriverKind,
    local_disks: bool,
}

impl Stored for Remembered {
    const FORMAT: u32 = 1;
}

pub struct Plan {
    pub layout: Layout,
    pub listen: SocketAddr,
    pub hosts: u8,
    pub settings: Settings,
    pub means: Means,
    pub machines: Machines,
    local_disks: bool,
    _lock: StateDir,
}

impl Plan {
    pub fn make(arguments: &Arguments) -> Result<Self> {
        let given = Layout(arguments.dir.clone());
        let before = if arguments.dir.is_dir() { Remembered::load(&given.remembered())? } else { None };
        let hosts = arguments.hosts.or(before.as_ref().map(|before| before.hosts)).unwrap_or(DEFAULT_HOSTS);
        let (mut layers, means) = layers(arguments, before.as_ref(), hosts)?;
        let settings = layers.settings()?;
        let local_disks = before.as_ref().map_or(arguments.local_disks, |before| before.local_disks);
        if arguments.local_disks && !local_disks {
            bail!("--local-disks is fixed when a fleet is created, and this one's hosts share their volumes");
        }
        if local_disks && (settings.host.volumes.is_some() || settings.host.storage_domain.is_some()) {
            bail!("--local-disks gives each host its own host.volumes and host.storage_domain, so neither may be set");
        }
        let machines = Machines::make(&settings, hosts)?;
        if let Some(file) = given.foreign_file() {
            bail!("{} is not Tidepool's, and would be overwritten; give --dir a directory of its own", file.display());
        }
        // A directory in use explains a port in use, so that is said first. A new one is made only after the port is seen.
        let early_lock = before.as_ref().map(|_| StateDir::open(&arguments.dir)).transpose()?;
        let listen = choose_address(arguments.listen, before.as_ref().map(|before| before.listen), &settings)?;
        let lock = early_lock.map_or_else(|| StateDir::open(&arguments.dir), Ok)?;
        let layout = Layout(lock.path().to_owned());
        if let Some(before) = &before {
            check_against(before, &settings, hosts, &layout)?;
        }

        if let Means::Qemu(_) = means {
            crate::image::build(&settings, false)?;
        }

        if settings.host.volumes.is_none() && !local_disks {
            let volumes = layout.volumes();
            layers.value("--dir", "host.volumes", volumes.to_str().context("--dir must be valid UTF-8")?)?;
        }
        if settings.backups.directory.is_none() && settings.backups.s3_url.is_none() {
            let backups = layout.backups();
            layers.value("--dir", "backups.directory", backups.to_str().context("--dir must be valid UTF-8")?)?;
        }
        if settings.host.storage_domain.is_none() && !local_disks {
            layers.value("up", "host.storage_domain", "local")?;
        }
        stored::remove(&layout.env())?;
        create_private(&layout.logs())?;
        let text = format!("# Written by `tidepool up` at each start.\n{}", layers.to_toml());
        stored::write_private(&layout.configuration(), text.as_bytes())?;
        Ok(Self { layout, listen, hosts, settings: layers.settings()?, means, machines, local_disks, _lock: lock })
    }

    /// Where this machine reaches the fleet manager.
    fn address(&self) -> SocketAddr {
        if self.listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, self.listen.port()).into() } else { self.listen }
    }

    /// For people.
    pub fn url(&self) -> String {
        if self.address().ip().is_loopback() { format!("http://{}", self.address()) } else { self.parts_url() }
    }

    pub fn parts_url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// What clients on other machines must trust, if there can be any.
    pub fn authority(&self) -> Option<PathBuf> {
        (!self.listen.ip().is_loopback() && self.settings.api.certificate.is_none()).then(|| self.layout.authority())
    }

    /// Connects as the operator. It blocks, and so must what it gives.
    pub fn connector(&self) -> impl Fn() -> Result<Api> + Clone + Send + 'static {
        let (url, token_file, authority) = (self.url(), self.layout.operator_token(), self.authority());
        move || Api::trusting(&url, &secret::read(&token_file)?, authority.as_deref())
    }

    pub fn remember(&self) -> Result<()> {
        let (acu, host_acu) = (self.settings.acu, self.settings.host.acu.unwrap_or_default());
        let (driver, &Self { listen, hosts, local_disks, .. }) = (self.settings.host.driver, self);
        Ok(Remembered { listen, hosts, host_acu, acu, driver, local_disks }.save(&self.layout.remembered())?)
    }
}

fn layers(arguments: &Arguments, before: Option<&Remembered>, hosts: u8) -> Result<(Layers, Means)> {
    let mut layers = Layers::default();
    layers.value("up", "fleet_size.provider", ProviderKind::Local.as_str())?;
    if let Some(Remembered { acu, host_acu, driver, .. }) = before {
        for (key, size) in [("acu.memory", acu.memory), ("acu.network", acu.network), ("acu.disk", acu.disk)] {
            layers.value("up.json", key, size.0.cast_signed())?;
        }
        layers.value("up.json", "acu.cpu", acu.cpu)?;
        layers.value("up.json", "host.acu", host_acu.as_f64())?;
        layers.value("up.json", "host.driver", driver.as_str())?;
    }
    arguments.sources.add_to(&mut layers)?;
    arguments.acu_memory.map(|size| layers.value("--acu-memory", "acu.memory", size.0.to_string())).transpose()?;
    arguments.acu_cpu.map(|cpu| layers.value("--acu-cpu", "acu.cpu", cpu)).transpose()?;
    arguments.host_acu.map(|acu| layers.value("--host-acu", "host.acu", acu)).transpose()?;
    arguments.driver.map(|driver| layers.value("--driver", "host.driver", driver.as_str())).transpose()?;

    let settings = layers.settings()?;
    let means = Means::find(&settings)?;
    if settings.host.acu.is_none() {
        let share = machine::acu_by_memory(settings.acu, settings.host.overhead, &means)?.times(1.0 / f64::from(hosts));
        layers.value("up", "host.acu", share.step_down().max(Acu::whole(2)).as_f64())?;
    }
    Ok((layers, means))
}

fn choose_address(given: Option<SocketAddr>, before: Option<SocketAddr>, settings: &Settings) -> Result<SocketAddr> {
    let ip = given.or(before).map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip());
    if settings.api.certificate.is_some() && !ip.is_loopback() && !ip.is_unspecified() {
        bail!("`up` reaches its fleet on loopback when api.certificate is set, so give --listen 0.0.0.0:PORT");
    }
    let free = |port| TcpListener::bind((ip, port)).map(|_| SocketAddr::new(ip, port));
    if let Some(given) = given.filter(|given| given.port() != 0) {
        return free(given.port()).map_err(|error| listen_error(given, &error).into());
    }
    let random = (0..100).map(|_| rand::rng().random_range(API_PORTS));
    let mut ports = before.map(|before| before.port()).into_iter().chain(random);
    ports
        .find_map(|port| free(port).ok())
        .ok_or_else(|| anyhow!("cannot find a free port on {ip}; give one with --listen"))
}

fn check_against(before: &Remembered, settings: &Settings, hosts: u8, layout: &Layout) -> Result<()> {
    before.acu.check_unchanged(settings.acu).map_err(anyhow::Error::msg)?;
    let added = layout.requests().list()?.into_iter().map(|machine| machine.host.to_string());
    (1..=before.hosts)
        .map(host_id)
        .chain(added)
        .try_for_each(|id| check_driver(&layout.host(&id), settings.host.driver))?;
    for host in (hosts + 1..=before.hosts).map(host_id) {
        if assigned_instances(&layout.host(&host))? > 0 {
            bail!(
                "--hosts {hosts} would leave out {host}, which has instances; run `tidepool host drain {host}` first"
            );
        }
    }
    Ok(())
}
