//! Calls through a gateway's switchboard. Both hops are mutual TLS 1.3, keyed from the cluster's secret.
//!
//! ```text
//! caller == Key::of_gateway ==> gateway == Key::of_manager ==> instance manager
//! ```

mod key;
mod line;
mod messages;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use key::{Key, cluster_named_in};
pub use line::Line;
pub use messages::{receive, receive_async, send, send_async};
use tidepool_model::protocol::switchboard::{Answer, Request};

use crate::{lock, secret};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
/// The kernel accepts connections for a gateway that hangs, so only its greeting shows that it is there.
const GREETING_AMONG_SEVERAL: Duration = Duration::from_secs(2);
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(300);

/// When each switchboard last failed this process.
static FAILURES: Mutex<BTreeMap<SocketAddr, Instant>> = Mutex::new(BTreeMap::new());

/// Tries each of `addresses` until one puts the call through, those that have failed lately last. It blocks.
///
/// `None` if the instance is paused. `patience` is for the answer, and for each read and write after it.
pub fn dial(addresses: &[SocketAddr], request: &Request, patience: Duration) -> io::Result<Option<Line>> {
    if addresses.is_empty() {
        return Err(io::Error::other("the cluster's gateway has not reported yet"));
    }
    let key = Key::of_gateway(&secret::hash(&request.secret))?;
    let greeting = if addresses.len() > 1 { patience.min(GREETING_AMONG_SEVERAL) } else { patience };
    let ask = |address| {
        let socket = TcpStream::connect_timeout(&address, CONNECT_DEADLINE)?;
        let line = Line::open(socket, key.calling(&request.cluster)?, greeting)?;
        line.set_patience(Some(patience), patience)?;
        send(&line, request)?;
        receive(&line).map(|answer| (answer, line))
    };
    let mut causes = Vec::new();
    for address in best_first(addresses) {
        causes.push(match ask(address) {
            Ok((Answer::Connected, line)) => return Ok(Some(line)),
            Ok((Answer::Paused, _)) => return Ok(None),
            // Another may have later routes, or a way to the instance's host.
            Ok((Answer::Refused(cause), _)) => cause,
            Err(error) => format!("cannot reach the cluster's gateway at {address}: {}", explained(&error)),
        });
        lock(&FAILURES).insert(address, Instant::now());
    }
    causes.dedup();
    Err(io::Error::other(causes.join("; ")))
}

fn best_first(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let (mut ordered, mut failures) = (addresses.to_vec(), lock(&FAILURES));
    failures.retain(|_, at| at.elapsed() < FAILURE_COUNTS_FOR);
    ordered.sort_by_key(|address| failures.get(address).copied());
    ordered
}

fn explained(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "it does not answer".into(),
        io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ if key::is_mismatch(error) => "it has no cluster with this id and secret".into(),
        _ => error.to_string(),
    }
}
