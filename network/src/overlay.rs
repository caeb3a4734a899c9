//! A machine's bridge, and its tunnel to the other machines. An agent and a gateway on one machine share them.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::Mutex;

use tidepool_model::settings::Settings;
use tidepool_platform::process::is_root;
use tidepool_platform::{Doing, lock, tool};

use crate::{Addresses, MTU, Mac, Namespace, QUICK_RETRANSMISSION};

pub(crate) const BRIDGE: &str = "tidepool0";
const TUNNEL: &str = "tidepool-vxlan";
const TUNNEL_OPTIONS: &str = "id 5520 dstport 4789";

pub struct Overlay {
    pub namespace: Namespace,
    pub addresses: Addresses,
    /// This machine's end of the tunnel.
    pub local: Ipv4Addr,
    peers: Mutex<BTreeSet<Ipv4Addr>>,
}

/// Fails, with the remedy, unless this machine can make the guests' network.
pub fn check_tools() -> io::Result<()> {
    if !is_root() {
        return Err(io::Error::other("the QEMU driver needs root, to make the guests' network and users"));
    }
    let needed = [("ip", "iproute2"), ("tc", "iproute2"), ("bridge", "iproute2"), ("nft", "nftables")];
    needed.into_iter().try_for_each(|(program, package)| tool::command(program, package).map(drop))
}

impl Overlay {
    /// Makes what is missing, and disturbs no guest that is running.
    pub fn join(Settings { network, host, .. }: &Settings) -> io::Result<Self> {
        check_tools()?;
        let local = match (network.address, host.address) {
            (Some(address), _) | (None, IpAddr::V4(address)) => address,
            (None, IpAddr::V6(_)) => return Err(io::Error::other("guests need an IPv4 address in network.address")),
        };
        let (namespace, addresses) = (Namespace::open(network.namespace.as_deref())?, Addresses(network.guests));
        if addresses.contains(local) {
            return Err(io::Error::other(format!("network.guests holds this machine's address {local}; move it")));
        }
        namespace.inside(|| UdpSocket::bind((local, 0))).doing(format!("use {local} for the guests' traffic"))?;
        // Without an IPv6 address of its own, a host offers its guests nothing.
        for (name, kind) in [(BRIDGE, "bridge".to_owned()), (TUNNEL, format!("vxlan {TUNNEL_OPTIONS}"))] {
            let added =
                namespace.batch("ip", &format!("link add {name} type {kind}\nlink set {name} addrgenmode none"));
            if added.is_err() && !namespace.has_device(name) {
                added?;
            }
        }
        let script = format!(
            "link set {TUNNEL} type vxlan local {local}
             link set {TUNNEL} mtu {MTU} master {BRIDGE} up
             link set {BRIDGE} mtu {MTU} up"
        );
        namespace.batch("ip", &script)?;
        Ok(Self { namespace, addresses, local, peers: Mutex::default() })
    }

    /// Gives this machine an address from which to connect to guests.
    pub fn attach_gateway(&self) -> io::Result<()> {
        let address = self.addresses.gateway(self.local);
        let (mac, guests) = (Mac(address), Addresses::opposite(address));
        let script = format!(
            "link set {BRIDGE} address {mac}
             address replace {address}/32 dev {BRIDGE}
             route replace {guests} dev {BRIDGE} src {address} {QUICK_RETRANSMISSION}"
        );
        self.namespace.batch("ip", &script).map(drop)
    }

    /// Broadcasts reach these machines from now on. None is forgotten, since a short list may only be an early one.
    pub fn reach(&self, machines: impl IntoIterator<Item = Ipv4Addr>) -> io::Result<()> {
        let mut peers = lock(&self.peers);
        let new: BTreeSet<_> = machines.into_iter().filter(|it| *it != self.local && !peers.contains(it)).collect();
        if !new.is_empty() {
            let append = |peer| format!("fdb append 00:00:00:00:00:00 dev {TUNNEL} dst {peer}\n");
            self.namespace.batch("bridge", &new.iter().map(append).collect::<String>())?;
            peers.extend(new);
        }
        Ok(())
    }
}
