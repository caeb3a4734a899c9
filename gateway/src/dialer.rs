//! Connects to engines, wherever they are.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tidepool_model::protocol::switchboard::GUESTS_PORTS;
use tidepool_model::settings::{DriverKind, Settings};
use tidepool_network::Overlay;
use tidepool_platform::part_server::listen;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::accepting::Spare;

/// A guest or a host that has gone refuses nothing, so its agent must be asked again.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
/// Nor does a guest close its connections. It resets them at the first probe after its next boot.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(5)).with_interval(Duration::from_secs(5)).with_retries(24);

type Order = oneshot::Sender<io::Result<TcpSocket>>;

pub struct Dialer {
    /// With the thread that makes sockets in the guests' namespace. Each held connection has one order at most.
    guests: Option<(Overlay, mpsc::Sender<Order>)>,
}

impl Dialer {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        if settings.host.driver != DriverKind::Qemu {
            return Ok(Self { guests: None });
        }
        let overlay = Overlay::join(settings)?;
        overlay.attach_gateway()?;
        let (namespace, (orders, inbox)) = (overlay.namespace.clone(), mpsc::channel::<Order>());
        std::thread::Builder::new().name("sockets".into()).spawn(move || {
            namespace.enter().map(|()| inbox.iter().for_each(|order| drop(order.send(TcpSocket::new_v4()))))
        })?;
        Ok(Self { guests: Some((overlay, orders)) })
    }

    pub fn guests_via(&self) -> Option<Ipv4Addr> {
        self.guests.as_ref().map(|(overlay, _)| overlay.local)
    }

    pub fn reach(&self, hosts: BTreeSet<Ipv4Addr>) -> io::Result<()> {
        match &self.guests {
            Some((overlay, _)) => overlay.reach(hosts),
            None if hosts.is_empty() => Ok(()),
            None => Err(io::Error::other("the gateway needs host.driver = \"qemu\" to reach guests")),
        }
    }

    /// In the guests' network, if it has joined that. It keeps the port of the last run if that is free.
    pub fn listen_for_guests(&self, before: Option<u16>, spare: &mut Spare) -> io::Result<Option<Arc<TcpListener>>> {
        let Some((overlay, _)) = &self.guests else { return Ok(None) };
        let (address, runtime) = (overlay.addresses.gateway(overlay.local), Handle::current());
        if let Some(listener) = before.and_then(|port| spare.take((address, port).into())) {
            return Ok(Some(listener));
        }
        overlay.namespace.inside(|| {
            let _runtime = runtime.enter();
            listen_on_a_guests_port(address, before).map(Arc::new).map(Some)
        })
    }

    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let is_guest = |overlay: &Overlay| matches!(address.ip(), IpAddr::V4(ip) if overlay.addresses.contains(ip));
        let stream = match self.guests.as_ref().filter(|(overlay, _)| is_guest(overlay)) {
            None => timeout(CONNECT_DEADLINE, TcpStream::connect(address)).await??,
            Some((_, orders)) => {
                let (order, made) = oneshot::channel();
                orders.send(order).map_err(io::Error::other)?;
                let socket = made.await.map_err(io::Error::other)??;
                SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
                timeout(CONNECT_DEADLINE, socket.connect(address)).await??
            }
        };
        stream.set_nodelay(true).map(|()| stream)
    }
}

pub fn listen_on_a_guests_port(address: Ipv4Addr, before: Option<u16>) -> io::Result<TcpListener> {
    for port in before.into_iter().filter(|port| GUESTS_PORTS.contains(port)).chain(GUESTS_PORTS) {
        match listen((address, port).into()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            settled => return settled,
        }
    }
    let (first, last) = GUESTS_PORTS.into_inner();
    Err(io::Error::other(format!("cannot listen for guests on {address}: ports {first} to {last} are all in use")))
}
