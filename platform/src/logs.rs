//! Log files that other processes append to, kept to a bounded size.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::Doing;

const LIMIT_BYTES: u64 = 4 << 20;
const TAIL_BYTES: u64 = 16 << 10;

pub fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path).doing(format!("open {}", path.display()))
}

/// Copies a full log to `NAME.1` and empties it in place, since its writer keeps it open.
pub fn trim(path: &Path) {
    if length(path) <= LIMIT_BYTES {
        return;
    }
    // It is emptied even if there is no room for the copy.
    let copied = fs::copy(path, path.with_added_extension("1"));
    if let Err(error) = open(path).and_then(|log| log.set_len(0)).and(copied) {
        tracing::warn!(%error, "cannot trim {}", path.display());
    }
}

pub fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

/// The end of what was written after `offset`. Empty if it cannot be read.
pub fn tail(path: &Path, offset: u64) -> String {
    let mut text = Vec::new();
    let start = offset.max(length(path).saturating_sub(TAIL_BYTES));
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(start))?;
        file.take(TAIL_BYTES).read_to_end(&mut text)
    });
    read.map(|_| String::from_utf8_lossy(&text).trim().to_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_writer_carries_on_in_a_trimmed_log() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("engine.log");
        let mut writer = open(&path).unwrap();
        writer.write_all(&vec![b'x'; 5 << 20]).unwrap();
        trim(&path);
        writer.write_all(b"after").unwrap();
        assert_eq!(tail(&path, 0), "after");
        assert_eq!(length(&dir.path().join("engine.log.1")), 5 << 20);
    }
}
