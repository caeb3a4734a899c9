//! Ports on loopback that no other test takes, in any process, even while nothing listens on them.

use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use socket2::{Domain, Socket, Type};

fn claim(port: u16) -> Option<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("tidepool-test-port-{port}")).unwrap()).ok()
}

pub struct Port {
    pub number: u16,
    _claim: UnixDatagram,
}

impl Port {
    pub fn claim() -> Self {
        let claim_if_free = |number: u16| {
            let claim = claim(number)?;
            // It does not listen, since another test's fork could keep that up for a moment.
            let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            probe.set_reuse_address(true).unwrap();
            let address = std::net::SocketAddr::from(([127, 0, 0, 1], number));
            probe.bind(&address.into()).is_ok().then_some(Self { number, _claim: claim })
        };
        // Below the clusters' ports, and the kernel's own.
        (19_000..20_000).find_map(claim_if_free).expect("no port is free")
    }
}

/// For one fleet's endpoints. In a shared range, another fleet can draw a deleted or a stopped cluster's port.
pub struct PortBlock {
    ports: RangeInclusive<u16>,
    _claim: UnixDatagram,
}

impl PortBlock {
    const SIZE: u16 = 250;

    /// `None` while they are all taken.
    pub fn claim() -> Option<Self> {
        let mut firsts = (10_000..18_000).step_by(Self::SIZE.into());
        firsts.find_map(|first| Some(Self { ports: first..=first + Self::SIZE - 1, _claim: claim(first)? }))
    }

    pub fn flags(&self) -> [String; 2] {
        [("first", self.ports.start()), ("last", self.ports.end())]
            .map(|(end, port)| format!("--set=endpoints.default.{end}_port={port}"))
    }
}
