//! A backup's file: lines of JSON in zstd. The format, a header, the rows, and the SHA-256 of all those.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use ring::digest::{Context, SHA256};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidepool_model::Timestamp;

use super::layout::Table;

const FORMAT: u32 = 1;
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Mark {
    tidepool_state_format: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub fleet: String,
    pub schema: i64,
    pub made_at: Timestamp,
    /// Each with the number of its rows, which follow in this order.
    pub tables: Vec<(Table, u64)>,
}

#[derive(Serialize, Deserialize)]
struct End {
    sha256: String,
}

/// A real number is kept as text, which is read back exactly.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Integer(i64),
    Text(String),
    Null,
}

pub struct Writer<'a> {
    output: zstd::Encoder<'static, &'a File>,
    digest: Context,
}

impl<'a> Writer<'a> {
    pub fn begin(file: &'a File, header: &Header) -> io::Result<Self> {
        let mut output = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        output.include_checksum(true)?;
        let mut writer = Self { output, digest: Context::new(&SHA256) };
        writer.line(&Mark { tidepool_state_format: FORMAT })?;
        writer.line(header)?;
        Ok(writer)
    }

    pub fn line(&mut self, content: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(content)?;
        line.push(b'\n');
        if line.len() as u64 > LONGEST_LINE {
            return Err(io::Error::other("a row is larger than the 16 MiB that a restore reads"));
        }
        self.digest.update(&line);
        self.output.write_all(&line)
    }

    pub fn end(mut self) -> io::Result<()> {
        self.line(&End { sha256: hex::encode(self.digest.clone().finish()) })?;
        self.output.finish().map(drop)
    }
}

pub struct Reader<'a> {
    input: BufReader<zstd::Decoder<'static, BufReader<&'a File>>>,
    digest: Context,
}

fn damaged(cause: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged or cut short: {cause}"))
}

impl<'a> Reader<'a> {
    pub fn begin(file: &'a File) -> io::Result<(Self, Header)> {
        let mut reader = Self { input: BufReader::new(zstd::Decoder::new(file)?), digest: Context::new(&SHA256) };
        let other = |_| io::Error::other("it is not from `tidepool state backup`, or is damaged or cut short");
        let Mark { tidepool_state_format: format } = reader.line().map_err(other)?;
        if format > FORMAT {
            return Err(io::Error::other(format!(
                "it has format {format}, from a newer Tidepool; this one has {FORMAT}"
            )));
        }
        let header = reader.line()?;
        Ok((reader, header))
    }

    pub fn line<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        self.input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(damaged)?;
        self.digest.update(&line);
        // Serde's own message could quote a secret.
        serde_json::from_slice(&line).map_err(|_| damaged("a line is missing or malformed"))
    }

    /// Nothing that has been read is to be relied on before this.
    pub fn end(mut self) -> io::Result<()> {
        let found = hex::encode(self.digest.clone().finish());
        if self.line::<End>()?.sha256 != found {
            return Err(damaged("its checksum is wrong"));
        }
        if self.input.fill_buf().map_err(damaged)?.is_empty() { Ok(()) } else { Err(damaged("more follows its end")) }
    }
}

/// Reads it through.
pub fn verify(file: &File) -> io::Result<Header> {
    let (mut reader, header) = Reader::begin(file)?;
    for (_, rows) in &header.tables {
        (0..*rows).try_for_each(|_| reader.line::<serde::de::IgnoredAny>().map(drop))?;
    }
    reader.end().map(|()| header)
}
