//! Finds the parts of a file that hold data, and archives those alone.
//!
//! Space that is allocated and was never written, as most of a new InnoDB log, is reported as data while it is cached
//! and as a hole otherwise. So the answers change under a file that does not, and `tar`'s own search fails on that.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

/// In an archive, each run but the last is whole records.
const RECORD: u64 = 512;

/// In order. All that lies between them reads as zeros.
pub fn data_runs(file: &File, length: u64) -> io::Result<Vec<Range<u64>>> {
    let next = |from: u64, kind| match lseek(file, from.cast_signed(), kind) {
        Ok(offset) => Ok(offset.cast_unsigned()),
        Err(Errno::ENXIO) => Ok(length),
        Err(error) => Err(io::Error::from(error)),
    };
    let (mut runs, mut at) = (Vec::new(), 0);
    while at < length {
        let data = next(at, Whence::SeekData)?;
        if data >= length {
            break;
        }
        at = next(data, Whence::SeekHole)?.max(data + 1).next_multiple_of(RECORD).min(length);
        runs.push(data - data % RECORD..at);
    }
    Ok(runs)
}

/// As a sparse entry in GNU's format, whose list of runs begins in the header and goes on in records before the data.
pub fn append(archive: &mut tar::Builder<impl Write>, file: &File, name: &Path) -> io::Result<()> {
    let metadata = file.metadata()?;
    let mut runs = data_runs(file, metadata.len())?;
    // The list must reach the end of the file, even if a hole is there.
    if runs.last().is_none_or(|last| last.end < metadata.len()) {
        runs.push(metadata.len()..metadata.len());
    }
    let mut header = Header::new_gnu();
    header.set_metadata(&metadata);
    header.set_entry_type(EntryType::GNUSparse);
    header.set_size(runs.iter().map(|run| run.end - run.start).sum());

    let (mut unlisted, mut records) = (runs.iter(), Vec::new());
    let mut list_and_say_if_more = |slots: &mut [GnuSparseHeader]| {
        for (slot, run) in slots.iter_mut().zip(&mut unlisted) {
            slot.set_offset(run.start);
            slot.set_length(run.end - run.start);
        }
        unlisted.len() > 0
    };
    let gnu = header.as_gnu_mut().ok_or_else(|| io::Error::other("the header is not GNU's"))?;
    gnu.set_real_size(metadata.len());
    let mut has_more = list_and_say_if_more(&mut gnu.sparse);
    gnu.set_is_extended(has_more);
    while has_more {
        let mut record = GnuExtSparseHeader::new();
        has_more = list_and_say_if_more(record.sparse_mut());
        record.set_is_extended(has_more);
        records.extend(record.as_bytes());
    }
    archive.append_data(&mut header, name, records.chain(Runs { file, unread: &mut runs }))
}

/// Reads them one after another.
struct Runs<'a> {
    file: &'a File,
    unread: &'a mut [Range<u64>],
}

impl Read for Runs<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.first().is_some_and(Range::is_empty) {
            self.unread.split_off_first_mut();
        }
        let Some(run) = self.unread.first_mut() else { return Ok(0) };
        let count = usize::try_from(run.end - run.start).unwrap_or(usize::MAX).min(buffer.len());
        self.file.read_exact_at(&mut buffer[..count], run.start)?;
        run.start += count as u64;
        Ok(count)
    }
}
