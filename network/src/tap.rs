//! One guest's port on the bridge, with its filter and its rate limit.

use std::io;
use std::net::Ipv4Addr;

use tidepool_model::Bytes;
use tidepool_model::protocol::switchboard::GUESTS_PORTS;

use crate::overlay::BRIDGE;
use crate::{Addresses, MTU, Mac, Overlay};

const TABLE: &str = "bridge tidepool";
/// Holds two of the largest packets that a guest may hand over unsplit.
const LEAST_BURST: Bytes = Bytes(128 << 10);

#[derive(Clone, Copy, Debug)]
pub struct Tap(pub Ipv4Addr);

impl Tap {
    pub fn name(self) -> String {
        format!("tpg{:08x}", self.0.to_bits())
    }

    /// Both directions pass through this device, and so share one limit.
    fn shaper(self) -> String {
        format!("tps{:08x}", self.0.to_bits())
    }

    fn elements(self, verb: &str) -> String {
        let (name, mac, address) = (self.name(), Mac(self.0), self.0);
        format!(
            "{verb} element {TABLE} macs {{ {name} . {mac} }}
             {verb} element {TABLE} addresses {{ {name} . {address} }}\n"
        )
    }
}

impl Overlay {
    /// The rules are replaced in one step, and the sets keep the guests that are running.
    fn filter(&self) -> String {
        let gateways = Addresses::half_of(self.addresses.0);
        let first_guest = self.addresses.guest(0);
        let guest_macs = format!("& ff:ff:ff:f0:00:00 == {}", Mac(first_guest));
        let (first_port, last_port) = GUESTS_PORTS.into_inner();
        format!(
            r#"table {TABLE} {{
                set macs {{ type ifname . ether_addr; }}
                set addresses {{ type ifname . ipv4_addr; }}
            }}
            flush table {TABLE}
            table {TABLE} {{
                chain from_guests {{
                    type filter hook prerouting priority -200;
                    iifname != "tpg*" accept
                    iifname . ether saddr != @macs drop
                    ether type 0x8035 accept comment "QEMU announces an arrival by RARP"
                    iifname . arp saddr ether @macs iifname . arp saddr ip @addresses accept
                    ip frag-off & 0x3fff != 0 drop
                    tcp flags & (syn | ack) == syn tcp dport != {first_port}-{last_port} drop
                    iifname . ip saddr @addresses ip daddr {gateways} ip protocol tcp accept
                    drop
                }}
                chain to_guests {{
                    type filter hook postrouting priority -200;
                    oifname != "tpg*" accept
                    ether saddr {guest_macs} drop
                    oifname . ether daddr @macs accept
                    oifname . arp daddr ip @addresses accept
                    drop
                }}
            }}
            "#
        )
    }

    /// Only `uid` may open it. It joins the bridge last, when it is already filtered.
    pub fn add_tap(&self, tap: Tap, uid: u32, rate: Bytes) -> io::Result<()> {
        let (name, shaper) = (tap.name(), tap.shaper());
        self.remove_tap(tap)?;
        self.namespace.nft(&(self.filter() + &tap.elements("add")))?;
        let devices = format!(
            "tuntap add {name} mode tap user {uid} vnet_hdr
             link add {shaper} type ifb
             link set {name} addrgenmode none
             link set {shaper} addrgenmode none
             link set {shaper} up"
        );
        self.namespace.batch("ip", &devices)?;
        let redirect = format!("protocol all u32 match u32 0 0 action mirred egress redirect dev {shaper}");
        let shaping = format!(
            "{}
             qdisc add dev {name} clsact
             filter add dev {name} ingress {redirect}
             filter add dev {name} egress {redirect}",
            limit(tap, rate)
        );
        self.namespace.batch("tc", &shaping)?;
        self.namespace.batch("ip", &format!("link set {name} mtu {MTU} master {BRIDGE} up")).map(drop)
    }

    /// Per second, both directions together.
    pub fn limit_tap(&self, tap: Tap, rate: Bytes) -> io::Result<()> {
        self.namespace.batch("tc", &limit(tap, rate)).map(drop)
    }

    /// Removing what is already gone is a success.
    pub fn remove_tap(&self, tap: Tap) -> io::Result<()> {
        let present = [tap.name(), tap.shaper()].into_iter().filter(|name| self.namespace.has_device(name));
        let script: String = present.map(|name| format!("link delete {name}\n")).collect();
        if !script.is_empty() {
            self.namespace.batch("ip", &script)?;
            // Adding first makes the deletion succeed either way.
            self.namespace.nft(&(self.filter() + &tap.elements("add") + &tap.elements("delete")))?;
        }
        Ok(())
    }
}

fn limit(tap: Tap, rate: Bytes) -> String {
    let burst = rate.times(0.01).clamp(LEAST_BURST, Bytes::mib(64));
    format!("qdisc replace dev {} root handle 1: tbf rate {}bps burst {} latency 50ms", tap.shaper(), rate.0, burst.0)
}
