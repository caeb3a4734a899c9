//! Every address follows from something that is already unique, so none is handed out or stored.

use std::fmt;
use std::net::Ipv4Addr;

use tidepool_model::settings::GUESTS_PREFIX;

const HALF: u32 = 1 << (31 - GUESTS_PREFIX);

/// The range that begins at `network.guests`.
#[derive(Clone, Copy, Debug)]
pub struct Addresses(pub Ipv4Addr);

impl Addresses {
    /// An instance keeps its slot for life, on every host.
    pub fn guest(self, user_slot: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.to_bits() + HALF + user_slot % HALF)
    }

    /// From the last 20 bits of its machine's own address.
    pub fn gateway(self, machine: Ipv4Addr) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.to_bits() + machine.to_bits() % HALF)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        address.to_bits().wrapping_sub(self.0.to_bits()) < 2 * HALF
    }

    /// The half that holds `address`, as a prefix.
    pub fn half_of(address: Ipv4Addr) -> String {
        format!("{}/{}", Ipv4Addr::from_bits(address.to_bits() / HALF * HALF), GUESTS_PREFIX + 1)
    }

    /// The half that does not.
    pub fn opposite(address: Ipv4Addr) -> String {
        Self::half_of(Ipv4Addr::from_bits(address.to_bits() ^ HALF))
    }
}

/// A locally administered address that ends in its owner's IPv4 address.
#[derive(Clone, Copy, Debug)]
pub struct Mac(pub Ipv4Addr);

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("02:54")?;
        self.0.octets().iter().try_for_each(|octet| write!(f, ":{octet:02x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_and_gateways_have_a_half_each() {
        let addresses = Addresses(Ipv4Addr::new(10, 192, 0, 0));
        let (first, last) = (addresses.guest(0), addresses.guest(HALF - 1));
        assert_eq!((first, last), (Ipv4Addr::new(10, 208, 0, 0), Ipv4Addr::new(10, 223, 255, 255)));
        let gateway = addresses.gateway(Ipv4Addr::new(172, 31, 4, 9));
        assert_eq!(gateway, Ipv4Addr::new(10, 207, 4, 9));
        assert_eq!([Addresses::half_of(last), Addresses::opposite(gateway)], ["10.208.0.0/12"; 2]);
        assert_eq!(Mac(gateway).to_string(), "02:54:0a:cf:04:09");
        let outside = [Ipv4Addr::new(10, 191, 255, 255), Ipv4Addr::new(10, 224, 0, 0)];
        assert!(addresses.contains(last) && !outside.into_iter().any(|address| addresses.contains(address)));
    }
}
