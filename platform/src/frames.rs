//! A long stream whose reader can tell its true end from a broken connection, and learns why its writer gave up.
//!
//! Each frame is a length of four bytes and its content. An empty one is followed by a line with the outcome.

use std::io::{self, Read, Write};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::switchboard;

pub const LARGEST_FRAME: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Sha256(String),
    Failed(String),
}

pub struct FrameWriter<W> {
    out: W,
    digest: Context,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, digest: Context::new(&SHA256) }
    }

    /// Gives `outcome` back, unless it was a success that could not be told.
    pub fn finish(mut self, outcome: io::Result<()>) -> io::Result<()> {
        let told = match &outcome {
            Ok(()) => Outcome::Sha256(hex::encode(self.digest.finish())),
            Err(cause) => Outcome::Failed(cause.to_string().chars().take(500).collect()),
        };
        let sent = self.out.write_all(&[0; 4]).and_then(|()| switchboard::send(&mut self.out, &told));
        outcome.and(sent).and_then(|()| self.out.flush())
    }
}

impl<W: Write> Write for FrameWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let content = &bytes[..bytes.len().min(LARGEST_FRAME)];
        if !content.is_empty() {
            self.out.write_all(&[&content.len().to_le_bytes()[..4], content].concat())?;
            self.digest.update(content);
        }
        Ok(content.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// It ends without an error only if it has given all that was written, unchanged.
pub struct FrameReader<R> {
    source: R,
    left: usize,
    digest: Context,
    has_ended: bool,
}

impl<R: Read> FrameReader<R> {
    pub fn new(source: R) -> Self {
        Self { source, left: 0, digest: Context::new(&SHA256), has_ended: false }
    }

    fn read_frame(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 {
            let mut length = [0; 4];
            self.source.read_exact(&mut length)?;
            self.left = u32::from_le_bytes(length) as usize;
        }
        if self.left == 0 {
            self.has_ended = match switchboard::receive(&mut self.source)? {
                Outcome::Sha256(theirs) if theirs == hex::encode(self.digest.clone().finish()) => true,
                Outcome::Sha256(_) => return Err(io::Error::other("the copy was changed on its way")),
                Outcome::Failed(cause) => return Err(io::Error::other(cause)),
            };
            return Ok(0);
        }
        let wanted = buffer.len().min(self.left);
        match self.source.read(&mut buffer[..wanted])? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            count => {
                self.left -= count;
                self.digest.update(&buffer[..count]);
                Ok(count)
            }
        }
    }
}

impl<R: Read> Read for FrameReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended || buffer.is_empty() {
            return Ok(0);
        }
        self.read_frame(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => io::Error::other("the copy was cut short"),
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => io::Error::other("the copy has stalled"),
            _ => error,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(outcome: io::Result<()>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = FrameWriter::new(&mut bytes);
        ["high ", "", "tide"].iter().for_each(|piece| writer.write_all(piece.as_bytes()).unwrap());
        writer.finish(outcome).ok();
        bytes
    }

    fn read(bytes: &[u8]) -> io::Result<String> {
        io::read_to_string(FrameReader::new(bytes))
    }

    #[test]
    fn no_cut_and_no_changed_byte_passes_for_the_whole() {
        let whole = framed(Ok(()));
        assert_eq!(read(&whole).unwrap(), "high tide");
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            assert!(read(&whole[..at]).is_err() && read(&changed).is_err(), "at {at}");
        }
    }

    #[test]
    fn the_reader_learns_why_the_writer_gave_up() {
        assert_eq!(read(&framed(Err(io::Error::other("no space")))).unwrap_err().to_string(), "no space");
    }
}
