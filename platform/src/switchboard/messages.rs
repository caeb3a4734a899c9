//! Each message is one line of JSON. A receiver reads nothing past the line's end.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepool_model::protocol::switchboard::LONGEST_LINE;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&line_of(message)?)
}

pub async fn send_async(mut to: impl AsyncWrite + Unpin, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&line_of(message)?).await?;
    to.flush().await
}

pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while needs_more(&line)? {
        from.read_exact(&mut byte)?;
        line.push(byte[0]);
    }
    parse(&line)
}

pub async fn receive_async<T: DeserializeOwned>(mut from: impl AsyncRead + Unpin) -> io::Result<T> {
    let mut line = Vec::new();
    while needs_more(&line)? {
        line.push(from.read_u8().await?);
    }
    parse(&line)
}

fn line_of(message: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok((serde_json::to_string(message)? + "\n").into())
}

fn needs_more(line: &[u8]) -> io::Result<bool> {
    match line.last() {
        Some(b'\n') => Ok(false),
        _ if line.len() < LONGEST_LINE => Ok(true),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, format!("the line is longer than {LONGEST_LINE} bytes"))),
    }
}

/// The parser's own message could quote a secret.
fn parse<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    let unknown = |_| io::Error::new(io::ErrorKind::InvalidData, "the line is not a message that this version knows");
    serde_json::from_slice(line).map_err(unknown)
}
