//! Finds the files of a trace in a folder or an archive. Nothing is ever unpacked to disk.

use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use tidepool_model::Bytes;

use crate::TraceError;
use crate::error::Problem;

pub(crate) const LARGEST_FILE: Bytes = Bytes::gib(1);
const LARGEST_TRACE: Bytes = Bytes::gib(8);
const MOST_FILES: usize = 200_000;
/// A tar inside an xz counts as two.
const DEEPEST_NESTING: u32 = 4;
const TAR_HEADER: u64 = 512;
const PACKED: [&str; 9] = ["bz2", "gz", "tar", "tbz2", "tgz", "txz", "xz", "zip", "zst"];
const PLAIN: [&str; 4] = ["csv", "json", "tsv", "txt"];

pub(crate) struct File {
    /// Its path, through any archives.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl File {
    /// Its name without the folders, and without extensions such as `.csv.gz`.
    pub fn stem(&self) -> &str {
        let mut name = self.name.rsplit('/').next().unwrap_or_default();
        while let Some((stem, extension)) = name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()) {
            name = stem;
            if !is_among(extension, &PACKED) {
                break;
            }
        }
        name
    }
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Hands each file to `take` until that declines. Gives the names of those that are no part of a trace.
pub(crate) fn find(path: &Path, take: &mut dyn FnMut(File) -> bool) -> Result<Vec<String>, TraceError> {
    let mut finder = Finder { take, declined: false, files: 0, bytes: 0, skipped: Vec::new() };
    let name = path.display().to_string();
    if !path.is_dir() {
        finder.open(path)?;
        return Ok(finder.skipped);
    }
    for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| unreadable(&name, error))?;
        let inside = entry.path().strip_prefix(path).unwrap_or(entry.path()).to_string_lossy();
        if entry.file_type().is_file() && finder.wants(&name, &inside)? {
            finder.open(entry.path())?;
        }
    }
    Ok(finder.skipped)
}

fn unreadable(name: &str, error: impl std::fmt::Display) -> TraceError {
    Problem::new(format!("cannot be read: {error}")).in_file(name)
}

fn too_large(name: &str, limit: Bytes, what: &str) -> TraceError {
    Problem::new(format!("it is past the limit of {limit} for {what}, unpacked")).in_file(name)
}

struct Finder<'a> {
    take: &'a mut dyn FnMut(File) -> bool,
    declined: bool,
    files: usize,
    bytes: u64,
    skipped: Vec<String>,
}

impl Finder<'_> {
    fn open(&mut self, path: &Path) -> Result<(), TraceError> {
        let name = path.display().to_string();
        let file = std::fs::File::open(path).map_err(|error| unreadable(&name, error))?;
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        self.unpack(&name, &mut BufReader::new(file), length, 0)
    }

    /// Whether a member of a folder or an archive belongs to the trace.
    fn wants(&mut self, container: &str, member: &str) -> Result<bool, TraceError> {
        self.files += 1;
        if self.files > MOST_FILES {
            return Err(Problem::new(format!("it is past the limit of {MOST_FILES} files")).in_file(container));
        }
        let hidden = member.split('/').any(|part| part == "__MACOSX" || (part.starts_with('.') && part.len() > 2));
        let (stem, extension) = member.rsplit('/').next().and_then(|name| name.rsplit_once('.')).unwrap_or_default();
        let is_data = (is_among(extension, &PLAIN) || is_among(extension, &PACKED))
            && !is_among(stem, &["readme", "license", "licence", "notes"]);
        if !hidden && !is_data {
            self.skipped.push(member.to_owned());
        }
        Ok(!hidden && is_data && !self.declined)
    }

    /// `length` is zero where it is not known beforehand.
    fn unpack(&mut self, name: &str, source: &mut dyn Read, length: u64, depth: u32) -> Result<(), TraceError> {
        if depth > DEEPEST_NESTING {
            return Err(Problem::new(format!("archives are nested over {DEEPEST_NESTING} deep")).in_file(name));
        }
        let broken = |error: io::Error| unreadable(name, error);
        let mut head = Vec::new();
        source.take(TAR_HEADER).read_to_end(&mut head).map_err(broken)?;
        let whole = head.as_slice().chain(source);
        let mut unpacked: Box<dyn Read> = match head.as_slice() {
            _ if head.get(257..262) == Some(b"ustar") => return self.untar(name, whole, depth + 1),
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(liblzma::read::XzDecoder::new_multi_decoder(whole)),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(bzip2::read::MultiBzDecoder::new(whole)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(whole).map_err(broken)?),
            [b'P', b'K', 3, 4, ..] => return self.unzip(name, load(name, whole, length)?, depth + 1),
            _ => {
                let bytes = load(name, whole, length)?;
                self.count(name, bytes.len() as u64)?;
                self.declined = !(self.take)(File { name: name.to_owned(), bytes });
                return Ok(());
            }
        };
        self.unpack(name, &mut unpacked, 0, depth + 1)
    }

    fn count(&mut self, name: &str, bytes: u64) -> Result<(), TraceError> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > LARGEST_TRACE.0 { Err(too_large(name, LARGEST_TRACE, "a trace")) } else { Ok(()) }
    }

    fn untar(&mut self, name: &str, source: impl Read, depth: u32) -> Result<(), TraceError> {
        let broken = |error: io::Error| unreadable(name, error);
        let mut archive = tar::Archive::new(source);
        for entry in archive.entries().map_err(broken)? {
            let mut entry = entry.map_err(broken)?;
            let (member, length) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
            if entry.header().entry_type().is_file() && self.wants(name, &member)? {
                self.unpack(&format!("{name}/{member}"), &mut entry, length, depth)?;
            } else {
                // What is passed over must be unpacked too.
                self.count(name, length.saturating_add(TAR_HEADER))?;
            }
            if self.declined {
                return Ok(());
            }
        }
        // A compressed stream's checksum comes after the archive's end.
        io::copy(&mut archive.into_inner().take(Bytes::mib(1).0), &mut io::sink()).map(drop).map_err(broken)
    }

    fn unzip(&mut self, name: &str, bytes: Vec<u8>, depth: u32) -> Result<(), TraceError> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| unreadable(name, error))?;
        if ["[Content_Types].xml", "mimetype"].iter().any(|part| archive.index_for_name(part).is_some()) {
            return Err(Problem::new("this is a workbook; save its sheet as CSV").in_file(name));
        }
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).map_err(|error| unreadable(name, error))?;
            let (member, length) = (String::from_utf8_lossy(entry.name_raw()).replace('\\', "/"), entry.size());
            if entry.is_file() && self.wants(name, &member)? {
                self.unpack(&format!("{name}/{member}"), &mut entry, length, depth)?;
            }
        }
        Ok(())
    }
}

fn load(name: &str, source: impl Read, length: u64) -> Result<Vec<u8>, TraceError> {
    let mut bytes = Vec::new();
    if length <= LARGEST_FILE.0 {
        bytes.reserve(usize::try_from(length).unwrap_or_default());
        source.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(name, error))?;
    }
    match bytes.len() as u64 {
        read if read.max(length) > LARGEST_FILE.0 => Err(too_large(name, LARGEST_FILE, "one file")),
        read if read < length => Err(unreadable(name, "it is cut short")),
        _ => Ok(bytes),
    }
}
