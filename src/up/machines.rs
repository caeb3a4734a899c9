//! Gives each part of a fleet with guests a network namespace, as if it were on a machine of its own.

use std::io;

use tidepool_model::settings::{DriverKind, Settings};
use tidepool_network::Switch;

/// The settings that only one part has, each as `KEY=VALUE`.
pub type OwnSettings = Vec<String>;

pub struct Machines {
    pub hosts: Vec<OwnSettings>,
    pub gateways: Vec<OwnSettings>,
    _switch: Option<Switch>,
}

impl Machines {
    pub fn make(settings: &Settings, hosts: u8) -> io::Result<Self> {
        let has_guests = settings.host.driver == DriverKind::Qemu;
        let mut switch = has_guests.then(|| Switch::new(&settings.network)).transpose()?;
        let mut next = || {
            let Some((namespace, address)) = switch.as_mut().map(Switch::add_machine).transpose()? else {
                return Ok(Vec::new());
            };
            Ok(vec![format!("network.namespace={}", namespace.path().display()), format!("network.address={address}")])
        };
        // Gateways first, so that their addresses do not depend on the number of hosts.
        let gateways = settings.endpoints.keys().map(|_| next()).collect::<io::Result<_>>()?;
        let hosts = (0..hosts).map(|_| next()).collect::<io::Result<_>>()?;
        Ok(Self { hosts, gateways, _switch: switch })
    }
}
