//! Stands in for the network between machines, when they are all on one. It touches only namespaces of its own.

use std::io;
use std::net::Ipv4Addr;

use tidepool_model::Bytes;
use tidepool_model::settings::{Network, Settings};

use crate::{Addresses, Namespace, Overlay, Tap, check_tools};

/// Each machine's link to the switch.
pub const UPLINK: &str = "uplink";

pub struct Switch {
    namespace: Namespace,
    first_address: Ipv4Addr,
    machines: Vec<Namespace>,
}

impl Switch {
    pub fn new(settings: &Network) -> io::Result<Self> {
        check_tools()?;
        let namespace = Namespace::create()?;
        namespace.batch("ip", "link add switch type bridge\nlink set switch up")?;
        let usual = Ipv4Addr::new(10, 191, 0, 1);
        let first_address = if Addresses(settings.guests).contains(usual) { Ipv4Addr::new(10, 0, 0, 1) } else { usual };
        Ok(Self { namespace, first_address, machines: Vec::new() })
    }

    /// Gives the new machine's namespace and address.
    pub fn add_machine(&mut self) -> io::Result<(Namespace, Ipv4Addr)> {
        let (machine, number) = (Namespace::create()?, u32::try_from(self.machines.len()).map_err(io::Error::other)?);
        let address = Ipv4Addr::from_bits(self.first_address.to_bits() + number);
        let cable = format!(
            "link add port{number} type veth peer name {UPLINK} netns {}
             link set port{number} master switch up",
            machine.path().display()
        );
        self.namespace.batch("ip", &cable)?;
        machine.batch("ip", &format!("link set lo up\naddress add {address}/16 dev {UPLINK}\nlink set {UPLINK} up"))?;
        self.machines.push(machine.clone());
        Ok((machine, address))
    }
}

/// Makes one of everything that a host needs, where it harms nothing.
pub fn try_out() -> io::Result<()> {
    let mut settings = Settings::default();
    let mut switch = Switch::new(&settings.network)?;
    let (machine, address) = switch.add_machine()?;
    (settings.network.namespace, settings.network.address) = (Some(machine.path()), Some(address));
    let overlay = Overlay::join(&settings)?;
    overlay.add_tap(Tap(overlay.addresses.guest(1)), 0, Bytes::mib(1))
}
