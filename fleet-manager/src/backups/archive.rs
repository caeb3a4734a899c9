//! The stored format: numbered parts, each compressed alone, and then a manifest with their digests. It blocks.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use tidepool_model::api::Backup;
use tidepool_model::{BackupId, Bytes, ClusterId, EngineKind, Timestamp};
use tidepool_platform::secret;
use tidepool_platform::stored::Stored;

use super::shelf::Shelf;

/// Before it is compressed.
const PART: usize = 16 << 20;
const MANIFEST: &str = "manifest.json";
const LARGEST_MANIFEST: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    id: BackupId,
    cluster: ClusterId,
    cluster_name: String,
    engine: EngineKind,
    engine_version: String,
    started_at: Option<Timestamp>,
    parts: Vec<Part>,
}

impl Stored for Manifest {
    const FORMAT: u32 = 1;
}

/// As it is stored.
#[derive(Serialize, Deserialize)]
struct Part {
    bytes: u64,
    sha256: String,
}

#[derive(Debug)]
pub struct Written {
    /// Of the manifest. It is kept outside the store, so that nothing there can vouch for itself.
    pub digest: String,
    pub size: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Damage(String),
    /// It says nothing of the backup.
    #[error(transparent)]
    Other(#[from] io::Error),
}

fn part_name(number: usize) -> String {
    format!("{number:08}.zst")
}

/// Only a `content` that ends without an error gets a manifest. `proceed` is told how much has been read.
pub fn write(
    shelf: &Shelf,
    backup: &Backup,
    mut content: impl Read,
    proceed: impl Fn(Bytes) -> io::Result<()>,
) -> io::Result<Written> {
    shelf.make_room_for(&backup.id)?;
    let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    let (mut parts, mut piece, mut total) = (Vec::new(), Vec::with_capacity(PART), Bytes::ZERO);
    while content.by_ref().take(PART as u64).read_to_end(&mut piece)? > 0 {
        total = total + Bytes(piece.len() as u64);
        proceed(total)?;
        let packed = compressor.compress(&piece)?;
        shelf.put(&backup.id, &part_name(parts.len()), &packed)?;
        parts.push(Part { bytes: packed.len() as u64, sha256: secret::hash(&packed) });
        piece.clear();
    }
    if parts.is_empty() {
        return Err(io::Error::other("the writer sent an empty copy"));
    }
    let size = Bytes(parts.iter().map(|part| part.bytes).sum());
    let Backup { id, cluster, cluster_name, engine, engine_version, started_at, .. } = backup.clone();
    let manifest = Manifest { id, cluster, cluster_name, engine, engine_version, started_at, parts }.encode()?;
    shelf.put(&backup.id, MANIFEST, &manifest)?;
    Ok(Written { digest: secret::hash(&manifest), size })
}

/// Gives `take` the content, piece by piece, and no piece that has not been checked.
pub fn read(
    shelf: &Shelf,
    id: &BackupId,
    digest: &str,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), Fault> {
    let checked = |name: &str, most: u64, digest: &str| match shelf.get(id, name, most)? {
        Some(content) if secret::hash(&content) == digest => Ok(content),
        Some(_) => Err(Fault::Damage(format!("{name} is not what was written"))),
        None => Err(Fault::Damage(format!("{name} is missing"))),
    };
    for (number, part) in decode(&checked(MANIFEST, LARGEST_MANIFEST, digest)?)?.parts.iter().enumerate() {
        let name = part_name(number);
        // One byte more, to see one that has grown.
        let piece = zstd::bulk::decompress(&checked(&name, part.bytes + 1, &part.sha256)?, PART);
        take(&piece.map_err(|error| Fault::Damage(format!("{name} cannot be unpacked: {error}")))?)?;
    }
    Ok(())
}

fn decode(manifest: &[u8]) -> io::Result<Manifest> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    match serde_json::from_slice(manifest)? {
        Header { format: ..=Manifest::FORMAT } => Ok(serde_json::from_slice(manifest)?),
        Header { format } => Err(io::Error::other(format!("it has format {format}, from a newer Tidepool"))),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tidepool_model::api::BackupState;
    use tidepool_platform::frames::{FrameReader, FrameWriter};

    use super::*;
    use crate::backups::example;

    fn shelved() -> (tempfile::TempDir, Shelf, Backup) {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::Directory(dir.path().join("fleet"));
        (dir, shelf, example(1, BackupState::Running).shown)
    }

    fn content(shelf: &Shelf, backup: &Backup, digest: &str) -> Result<Vec<u8>, Fault> {
        let mut all = Vec::new();
        read(shelf, &backup.id, digest, |piece| io::Write::write_all(&mut all, piece)).map(|()| all)
    }

    #[test]
    fn what_is_written_comes_back_and_plain_zstd_reads_it() {
        let (dir, shelf, backup) = shelved();
        let given = [&vec![7; PART][..], b"the rest"].concat();
        let written = write(&shelf, &backup, &given[..], |_| Ok(())).unwrap();
        assert!(content(&shelf, &backup, &written.digest).unwrap() == given);
        let joined = [0, 1].map(|it| fs::read(dir.path().join("fleet/1").join(part_name(it))).unwrap()).concat();
        assert_eq!(written.size, Bytes(joined.len() as u64));
        assert!(zstd::decode_all(&joined[..]).unwrap() == given);
    }

    #[test]
    fn a_copy_that_is_cut_short_empty_or_stopped_gets_no_manifest() {
        let (dir, shelf, backup) = shelved();
        let mut unfinished = Vec::new();
        io::Write::write_all(&mut FrameWriter::new(&mut unfinished), b"high").unwrap();
        let outcomes = [
            (write(&shelf, &backup, FrameReader::new(&unfinished[..]), |_| Ok(())), "cut short"),
            (write(&shelf, &backup, io::empty(), |_| Ok(())), "empty"),
            (write(&shelf, &backup, io::repeat(0), |_| Err(io::Error::other("too large"))), "too large"),
        ];
        for (outcome, cause) in outcomes {
            assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
        }
        assert!(!dir.path().join("fleet/1").join(MANIFEST).exists());
    }

    #[test]
    fn any_change_to_any_file_is_damage() {
        let (dir, shelf, backup) = shelved();
        let digest = write(&shelf, &backup, &b"high tide"[..], |_| Ok(())).unwrap().digest;
        for name in [MANIFEST, &part_name(0)] {
            let path = dir.path().join("fleet/1").join(name);
            let is_damaged =
                || matches!(content(&shelf, &backup, &digest), Err(Fault::Damage(it)) if it.contains(name));
            let whole = fs::read(&path).unwrap();
            let flipped = [&whole[..9], &[whole[9] ^ 1], &whole[10..]].concat();
            for changed in [flipped, whole[..whole.len() - 1].to_vec(), [&whole[..], b" "].concat()] {
                fs::write(&path, changed).unwrap();
                assert!(is_damaged(), "{name}");
            }
            fs::remove_file(&path).unwrap();
            assert!(is_damaged(), "{name}");
            fs::write(&path, whole).unwrap();
        }
        assert_eq!(content(&shelf, &backup, &digest).unwrap(), b"high tide");
    }

    #[test]
    fn a_store_that_is_gone_and_a_newer_format_are_not_damage() {
        let (dir, shelf, backup) = shelved();
        let is_unreadable = |digest: &str, cause: &str| match content(&shelf, &backup, digest) {
            Err(Fault::Other(error)) => error.to_string().contains(cause),
            _ => false,
        };
        let newer = br#"{"format":2}"#;
        shelf.make_room_for(&backup.id).unwrap();
        shelf.put(&backup.id, MANIFEST, newer).unwrap();
        assert!(is_unreadable(&secret::hash(newer), "newer Tidepool"));
        fs::rename(dir.path().join("fleet"), dir.path().join("unmounted")).unwrap();
        assert!(is_unreadable(&secret::hash(newer), "mounted"));
    }
}
