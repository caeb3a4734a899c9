//! How an instance deals with the others of its cluster, always through a gateway's switchboard.

pub mod lag;
pub mod pulses;
pub mod relay;
pub mod service;

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tidepool_model::protocol::charter::Charter;
use tidepool_model::protocol::switchboard::{Request, Want};
use tidepool_platform::switchboard::{self, Line};

const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// `None` if it is paused.
pub fn dial_writer(charter: &Charter, want: Want, patience: Duration) -> io::Result<Option<Line>> {
    let Charter { cluster, secret, writer, switchboards, .. } = charter;
    let request = Request { cluster: cluster.clone(), secret: secret.clone(), instance: writer.clone(), want };
    switchboard::dial(switchboards, &request, patience)
}

/// Passes bytes both ways until either side ends, or one write to the line takes longer than `patience`. A line that
/// has gone dead is noticed by the engine, which then closes its side.
fn join(engine: &TcpStream, line: &Line, patience: Duration) -> io::Result<()> {
    engine.set_nodelay(true)?;
    line.set_patience(None, patience)?;
    let out = || {
        io::copy(&mut &*engine, &mut &*line).ok();
        line.cut();
    };
    thread::scope(|scope| {
        thread::Builder::new().name("pipe".into()).spawn_scoped(scope, out)?;
        io::copy(&mut &*line, &mut &*engine).ok();
        engine.shutdown(Shutdown::Both).ok();
        Ok(())
    })
}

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
