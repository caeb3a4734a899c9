//! Passes connections from a listener on the host's network to a port on the sandbox's loopback.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// Further ones wait their turn.
const MOST_CONNECTIONS: usize = 128;
const WAIT: Duration = Duration::from_millis(20);

pub fn begin(listener: TcpListener, port: u16) {
    thread::spawn(move || {
        let open = Arc::new(());
        loop {
            let accepted = (Arc::strong_count(&open) <= MOST_CONNECTIONS).then(|| listener.accept());
            let Some(Ok((client, _))) = accepted else {
                thread::sleep(WAIT);
                continue;
            };
            let counted = open.clone();
            thread::Builder::new().spawn(move || (connect(&client, port), drop(counted))).ok();
        }
    });
}

fn connect(client: &TcpStream, port: u16) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    // A client that has vanished must not keep its place for good.
    nix::sys::socket::setsockopt(client, nix::sys::socket::sockopt::KeepAlive, &true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pass(client, &server))?;
        pass(&server, client);
        Ok(())
    })
}

fn pass(mut from: &TcpStream, mut to: &TcpStream) {
    to.set_nodelay(true).ok();
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    to.shutdown(how).ok();
}
