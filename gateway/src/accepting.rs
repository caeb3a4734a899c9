//! Gives each connection to a listener a task.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// For when the process has run out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// Dropping it closes the listener. Connections that are open go on.
pub struct Accepting {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Accepting {
    pub fn start<F: Future<Output = ()> + Send + 'static>(
        listener: TcpListener,
        serve: impl Fn(TcpStream, SocketAddr) -> F + Send + 'static,
    ) -> io::Result<Self> {
        // Connections inherit both. Without keepalive a client that vanished would keep its locks for hours, because
        // the engine sees only the gateway.
        let (socket, address) = (SockRef::from(&listener), listener.local_addr()?);
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.set_tcp_nodelay(true)?;
        let task = tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, from)) => drop(tokio::spawn(serve(stream, from))),
                    Err(error) => {
                        tracing::warn!(%error, %address, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                }
            }
        });
        Ok(Self { address, task })
    }
}

impl Drop for Accepting {
    fn drop(&mut self) {
        self.task.abort();
    }
}
