//! PostgreSQL does not count what it sends and receives, so the kernel is asked about its sockets.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use tidepool_model::Bytes;

/// What a connection moves between the last look and its end is not counted.
#[derive(Default)]
pub(super) struct Traffic {
    sockets: Option<HashMap<[u8; 8], u64>>,
    pub total: Bytes,
}

impl Traffic {
    pub fn look(&mut self, address: IpAddr, port: u16) -> io::Result<()> {
        let present = sockets(address, port)?;
        if let Some(before) = &self.sockets {
            let since = |(cookie, bytes): (_, &u64)| bytes.saturating_sub(before.get(cookie).copied().unwrap_or(0));
            self.total = self.total + Bytes(present.iter().map(since).sum());
        }
        self.sockets = Some(present);
        Ok(())
    }
}

fn sockets(address: IpAddr, port: u16) -> io::Result<HashMap<[u8; 8], u64>> {
    let (family, any) = if address.is_ipv4() { (AF_INET, SocketId::new_v4()) } else { (AF_INET6, SocketId::new_v6()) };
    let (extensions, states) = (ExtensionFlags::INFO, StateFlags::ESTABLISHED);
    let socket_id = SocketId { source_port: port, ..any };
    let request = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
    let mut message = NetlinkMessage::new(NetlinkHeader::default(), SockDiagMessage::InetRequest(request).into());
    message.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    let socket = Socket::new(NETLINK_SOCK_DIAG)?;
    socket.send(&bytes, 0)?;

    let mut found = HashMap::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let answer = NetlinkMessage::<SockDiagMessage>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((answer.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            let response = match answer.payload {
                NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => response,
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                _ => return Ok(found),
            };
            for attribute in response.nlas.iter().filter(|_| response.header.socket_id.source_address == address) {
                if let Nla::TcpInfo(info) = attribute {
                    found.insert(response.header.socket_id.cookie, info.bytes_acked + info.bytes_received);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_the_engines_side_of_its_connections_counts() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, mut traffic) = (listener.local_addr().unwrap(), Traffic::default());
        traffic.look(address.ip(), address.port()).unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        client.write_all(&[0; 5000]).unwrap();
        server.read_exact(&mut [0; 5000]).unwrap();
        for _ in 0..2 {
            traffic.look(address.ip(), address.port()).unwrap();
            assert_eq!(traffic.total, Bytes(5000));
        }
    }
}
