//! The calling end of a gateway's switchboard. It blocks.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepool_model::protocol::switchboard::{Answer, LONGEST_LINE, Request};

use crate::Doing;

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

/// `None` if the instance is paused. `patience` is for the answer, and for each read and write after it.
pub fn dial(address: Option<SocketAddr>, request: &Request, patience: Duration) -> io::Result<Option<TcpStream>> {
    let address = address.ok_or_else(|| io::Error::other("the cluster's gateway has not reported yet"))?;
    let ask = || {
        let stream = TcpStream::connect_timeout(&address, CONNECT_DEADLINE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        send(&stream, request)?;
        receive(&stream).map(|answer| (answer, stream))
    };
    match ask().doing("reach the cluster's gateway")? {
        (Answer::Connected, stream) => Ok(Some(stream)),
        (Answer::Paused, _) => Ok(None),
        (Answer::Refused(cause), _) => Err(io::Error::other(cause)),
    }
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// Reads nothing past the line's end.
pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" && line.len() < LONGEST_LINE {
        from.read_exact(&mut byte)?;
        line.push(byte[0]);
    }
    Ok(serde_json::from_slice(&line)?)
}
