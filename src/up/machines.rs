//! Gives each part of a fleet with guests a network namespace, as if it were on a machine of its own.

use std::io;
use std::sync::Mutex;

use tidepool_model::settings::{DriverKind, Settings};
use tidepool_network::Switch;

/// The settings that only one part has, each as `KEY=VALUE`.
pub type OwnSettings = Vec<String>;

pub struct Machines {
    pub hosts: Vec<OwnSettings>,
    pub gateways: Vec<OwnSettings>,
    switch: Option<Mutex<Switch>>,
}

impl Machines {
    pub fn make(settings: &Settings, hosts: u8) -> io::Result<Self> {
        let has_guests = settings.host.driver == DriverKind::Qemu;
        let switch = has_guests.then(|| Switch::new(&settings.network).map(Mutex::new)).transpose()?;
        let mut machines = Self { hosts: Vec::new(), gateways: Vec::new(), switch };
        // Gateways first, so that their addresses do not depend on the number of hosts.
        machines.gateways = settings.endpoints.keys().map(|_| machines.add()).collect::<io::Result<_>>()?;
        machines.hosts = (0..hosts).map(|_| machines.add()).collect::<io::Result<_>>()?;
        Ok(machines)
    }

    pub fn add(&self) -> io::Result<OwnSettings> {
        let Some(switch) = &self.switch else { return Ok(Vec::new()) };
        let (namespace, address) = tidepool_platform::lock(switch).add_machine()?;
        Ok(vec![format!("network.namespace={}", namespace.path().display()), format!("network.address={address}")])
    }
}
