//! How an instance deals with the others of its cluster, always through their gateway's switchboard.

pub mod lag;
pub mod pulses;
pub mod relay;
pub mod service;

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// Gives each connection a thread, and closes those beyond the `most` at a time.
fn serve(
    name: &'static str,
    listener: TcpListener,
    most: usize,
    handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<()> {
    let handle = Arc::new(handle);
    let accept = move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                thread::sleep(ACCEPT_AGAIN_AFTER);
                continue;
            };
            if Arc::strong_count(&handle) <= most {
                let handle = handle.clone();
                let outcome = move || handle(stream).inspect_err(|error| tracing::debug!(%error, "{name} has ended"));
                thread::Builder::new().name(name.into()).spawn(outcome).ok();
            }
        }
    };
    thread::Builder::new().name(name.into()).spawn(accept).map(drop)
}
