//! Listeners, and a task for each of their connections.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tidepool_platform::part_server::{listen, listen_as_before};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// For when the process has run out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// Listeners that are open and have no use yet. Dropping it closes those that nobody took.
#[derive(Default)]
pub struct Spare(BTreeMap<SocketAddr, Arc<TcpListener>>);

impl Spare {
    pub fn inherit(sockets: impl IntoIterator<Item = OwnedFd>) -> io::Result<Self> {
        let inherit = |socket: OwnedFd| {
            let listener = TcpListener::from_std(socket.into())?;
            Ok((listener.local_addr()?, Arc::new(listener)))
        };
        sockets.into_iter().map(inherit).collect::<io::Result<_>>().map(Self)
    }

    pub fn keep(&mut self, accepting: Accepting) {
        self.0.insert(accepting.address, accepting.listener.clone());
    }

    pub fn take(&mut self, address: SocketAddr) -> Option<Arc<TcpListener>> {
        self.0.remove(&address)
    }

    pub fn listen(&mut self, address: SocketAddr) -> io::Result<Arc<TcpListener>> {
        self.take(address).map_or_else(|| listen(address).map(Arc::new), Ok)
    }

    /// With port 0, keeps the port of the last run if it can.
    pub fn listen_as_before(&mut self, address: SocketAddr, before: Option<u16>) -> io::Result<Arc<TcpListener>> {
        let port = before.filter(|_| address.port() == 0).unwrap_or(address.port());
        let spare = self.take(SocketAddr::new(address.ip(), port));
        spare.map_or_else(|| listen_as_before(address, before).map(Arc::new), Ok)
    }
}

/// All of a gateway's listeners and connections.
#[derive(Default)]
pub struct Traffic(watch::Sender<()>);

impl Traffic {
    pub fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: Arc<TcpListener>,
        serve: impl Fn(TcpStream, SocketAddr) -> F + Send + 'static,
    ) -> io::Result<Accepting> {
        // Connections inherit both. Without keepalive a client that vanished would keep its locks for hours, because
        // the engine sees only the gateway.
        let (socket, address) = (SockRef::from(&*listener), listener.local_addr()?);
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.set_tcp_nodelay(true)?;
        let (door, presence) = (listener.clone(), self.0.subscribe());
        let task = tokio::spawn(async move {
            loop {
                match door.accept().await {
                    Ok((stream, from)) => {
                        let (serving, presence) = (Box::pin(serve(stream, from)), presence.clone());
                        tokio::spawn(async move {
                            serving.await;
                            drop(presence);
                        });
                    }
                    Err(error) => {
                        tracing::warn!(%error, %address, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                }
            }
        });
        Ok(Accepting { address, listener, task })
    }

    /// Returns once nothing accepts, and every connection has ended.
    pub async fn ended(&self) {
        self.0.closed().await;
    }
}

/// Dropping it closes the listener. Connections that are open go on.
pub struct Accepting {
    pub address: SocketAddr,
    pub listener: Arc<TcpListener>,
    task: JoinHandle<()>,
}

impl Drop for Accepting {
    fn drop(&mut self) {
        self.task.abort();
    }
}
