//! A stopped instance's files on their way to another storage domain, and the proof that they arrived whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::fcntl::{OFlag, PosixFadviseAdvice, posix_fadvise};
use ring::digest::{Context, SHA256};
use tidepool_instance_manager::engine::SCRATCH_DIR;
use tidepool_model::Bytes;
use tidepool_platform::{Doing, secret, stored};
use walkdir::WalkDir;

use crate::sparse;
use crate::volumes::is_bookkeeping;

const BLOCK: usize = 64 << 10;
const SLOW_START: Duration = Duration::from_secs(10);
/// A paused guest's memory counts only if its disk's time is the same to the nanosecond, which tar's own field lacks.
const MODIFIED: &str = "TIDEPOOL.modified";

fn is_left_behind(relative: &Path) -> bool {
    relative == Path::new(SCRATCH_DIR) || is_bookkeeping(relative)
}

/// Each with its path within the volume, parents first.
fn contents(volume: &Path) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
    let within = |path: &Path| path.strip_prefix(volume).unwrap_or(path).to_owned();
    let entries = WalkDir::new(volume).min_depth(1).sort_by_file_name().into_iter();
    let describe = |entry: Result<walkdir::DirEntry, walkdir::Error>| {
        let entry = entry?;
        Ok((within(entry.path()), entry.path().symlink_metadata()?))
    };
    entries.filter_entry(|entry| !is_left_behind(&within(entry.path()))).map(describe).collect()
}

/// What it takes on disk.
pub fn size(volume: &Path) -> io::Result<Bytes> {
    Ok(Bytes(contents(volume)?.iter().map(|(_, metadata)| metadata.blocks() * 512).sum()))
}

/// What a link leads to would stay behind, and be lost with the host.
pub fn check(volume: &Path) -> io::Result<()> {
    let odd = contents(volume)?.into_iter().find(|(_, metadata)| !metadata.is_file() && !metadata.is_dir());
    odd.map_or(Ok(()), |(path, _)| Err(io::Error::other(format!("{} in its volume is no plain file", path.display()))))
}

/// In a second.
#[derive(Clone, Copy)]
pub struct Pace {
    pub most: Bytes,
    /// A slower copy would not end in time, and is given up before the database has been down for long.
    pub least: Bytes,
}

/// As a tar archive. Holes stay holes.
pub fn pack(volume: &Path, out: impl Write, pace: Pace) -> io::Result<()> {
    check(volume)?;
    let paced = Paced { out, pace, began: Instant::now(), written: 0 };
    let mut archive = tar::Builder::new(io::BufWriter::with_capacity(4 * BLOCK, paced));
    for (path, metadata) in contents(volume)? {
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string();
        archive.append_pax_extensions([(MODIFIED, modified.as_bytes())])?;
        let appended = if metadata.is_dir() {
            archive.append_dir(&path, volume.join(&path))
        } else {
            open_plain(&volume.join(&path)).and_then(|file| sparse::append(&mut archive, &file, &path))
        };
        appended.doing(format!("send {}", path.display()))?;
    }
    archive.into_inner()?.flush()
}

/// Durable once it returns. Files belong to this process's user, and get their owner when the instance starts.
pub fn unpack(archive: impl Read, volume: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(io::BufReader::with_capacity(4 * BLOCK, archive));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let is_within = path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        if !is_within || is_left_behind(&path) || !(kind.is_file() || kind.is_dir() || kind.is_gnu_sparse()) {
            return Err(io::Error::other(format!("{} is no part of a volume", path.display())));
        }
        let modified = entry.pax_extensions()?.into_iter().flatten().flatten().find(|it| it.key() == Ok(MODIFIED));
        let modified = modified.and_then(|it| it.value().ok()?.parse().ok()).unwrap_or_default();
        entry.unpack_in(volume).map_err(|error| io::Error::other(tidepool_platform::root_cause(&error)))?;
        File::open(volume.join(path))?.set_modified(UNIX_EPOCH + Duration::from_nanos(modified))?;
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    for (path, _) in contents(volume)? {
        let file = File::open(volume.join(path))?;
        file.sync_all()?;
        // So that the fingerprint is of what the disk holds.
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).ok();
    }
    File::open(volume)?.sync_all()?;
    stored::sync_parent(volume)
}

/// Of every name and every byte. A hole counts as the zeros that it reads as.
pub fn fingerprint(volume: &Path, is_cancelled: impl Fn() -> bool) -> io::Result<String> {
    let (mut digest, mut block, zeros) = (Context::new(&SHA256), vec![0; BLOCK], vec![0; BLOCK]);
    for (path, metadata) in contents(volume)? {
        digest.update(path.as_os_str().as_bytes());
        digest.update(&[0, metadata.is_dir().into()]);
        if metadata.is_dir() {
            continue;
        }
        let (file, length) = (open_plain(&volume.join(&path))?, metadata.len());
        // Found first: reading ahead would turn all the unwritten space after a run into data.
        let runs = sparse::data_runs(&file, length)?.into_iter();
        let blocks = runs.flat_map(|run| (run.start - run.start % BLOCK as u64..run.end).step_by(BLOCK));
        let mut previous = None;
        for at in blocks.filter(|at| previous.replace(*at) != Some(*at)) {
            if is_cancelled() {
                return Err(io::Error::other("it was called off"));
            }
            let block = &mut block[..usize::try_from(length - at).unwrap_or(BLOCK).min(BLOCK)];
            file.read_exact_at(block, at).doing(format!("read {}", path.display()))?;
            if *block != zeros[..block.len()] {
                digest.update(&at.to_le_bytes());
                digest.update(block);
            }
        }
        digest.update(&length.to_le_bytes());
    }
    Ok(secret::hash(digest.finish()))
}

fn open_plain(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(OFlag::O_NOFOLLOW.bits()).open(path)
}

struct Paced<W> {
    out: W,
    pace: Pace,
    began: Instant,
    written: usize,
}

impl<W: Write> Write for Paced<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let due = Duration::from_secs_f64(self.written as f64 / self.pace.most.as_f64().max(1.0));
        let (taken, least) = (self.began.elapsed(), self.pace.least);
        if taken > SLOW_START && (self.written as f64) < least.as_f64() * (taken - SLOW_START).as_secs_f64() {
            return Err(io::Error::other(format!(
                "it goes at under {least} a second, and would pass moves.copy_deadline"
            )));
        }
        std::thread::sleep(due.saturating_sub(self.began.elapsed()));
        self.out.write(bytes).inspect(|count| self.written += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use nix::fcntl::posix_fallocate;

    use super::*;

    const FAST: Pace = Pace { most: Bytes::gib(1), least: Bytes::ZERO };

    fn print(volume: &Path) -> String {
        fingerprint(volume, || false).unwrap()
    }

    fn volume() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        let long = dir.path().join("data").join("t".repeat(200));
        for directory in [&long, &dir.path().join("data/empty"), &dir.path().join(SCRATCH_DIR)] {
            fs::create_dir_all(directory).unwrap();
        }
        fs::write(long.join("rows é.ibd"), vec![7; 3 * BLOCK + 5]).unwrap();
        for name in ["lock", "owner.json", "scratch/sort", "data/lock"] {
            fs::write(dir.path().join(name), name).unwrap();
        }
        stored::write_private(&dir.path().join("admin.secret"), b"word").unwrap();
        let disk = File::create(dir.path().join("disk")).unwrap();
        disk.set_len(1 << 34).and_then(|()| disk.write_all_at(b"far", (1 << 33) + 17)).unwrap();
        dir
    }

    fn packed(volume: &Path) -> Vec<u8> {
        let mut archive = Vec::new();
        pack(volume, &mut archive, FAST).unwrap();
        archive
    }

    #[test]
    fn a_copy_keeps_names_bytes_holes_modes_and_times_and_leaves_the_bookkeeping() {
        let (source, copy) = (volume(), tempfile::tempdir().unwrap());
        let archive = packed(source.path());
        unpack(&archive[..], copy.path()).unwrap();
        assert_eq!(print(copy.path()), print(source.path()));
        assert!(archive.len() < 1 << 20 && size(copy.path()).unwrap() < Bytes::mib(1));

        let present =
            ["lock", "owner.json", SCRATCH_DIR, "data/lock", "data/empty"].map(|it| copy.path().join(it).exists());
        assert_eq!(present, [false, false, false, true, true]);
        let [before, after] =
            [&source, &copy].map(|dir| dir.path().join("disk").metadata().unwrap().modified().unwrap());
        assert_eq!(before, after);
        assert_eq!(copy.path().join("admin.secret").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_file_of_any_number_of_runs_arrives_whole() {
        let (source, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        // A header lists four runs, and each further record twenty-one.
        let shapes = [0, 1, 3, 4, 5, 24, 25, 26, 60].into_iter().flat_map(|runs| [(runs, 0), (runs, 9001)]);
        let names = shapes.map(|(runs, last_hole)| {
            let name = format!("{runs} runs and {last_hole}");
            let file = File::create(source.path().join(&name)).unwrap();
            (0..runs).for_each(|run| file.write_all_at(&[run + 1; 700], u64::from(run) * 20_000).unwrap());
            file.set_len(file.metadata().unwrap().len() + last_hole).unwrap();
            name
        });
        let names: Vec<_> = names.collect();
        unpack(&packed(source.path())[..], copy.path()).unwrap();
        for name in names {
            let [before, after] = [&source, &copy].map(|dir| fs::read(dir.path().join(&name)).unwrap());
            assert!(before == after, "{name}");
        }
    }

    #[test]
    fn unwritten_space_is_sent_while_it_enters_and_leaves_the_cache() {
        const LENGTH: u64 = 1 << 20;
        let source = tempfile::tempdir().unwrap();
        let log = File::create_new(source.path().join("log")).unwrap();
        posix_fallocate(&log, 0, LENGTH.cast_signed()).unwrap();
        let places = || (0..LENGTH).step_by(8192);
        places().for_each(|at| log.write_all_at(b"entry", at).unwrap());
        log.sync_all().unwrap();
        let send = || (0..200).map(|_| packed(source.path())).fold(Vec::new(), |_, latest| latest);
        let archive = std::thread::scope(|scope| {
            let sending = scope.spawn(send);
            while !sending.is_finished() {
                posix_fadvise(&log, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
                places().for_each(|at| log.read_exact_at(&mut [0], at + 4096).unwrap());
            }
            sending.join().unwrap()
        });
        let copy = tempfile::tempdir().unwrap();
        unpack(&archive[..], copy.path()).unwrap();
        assert_eq!(print(copy.path()), print(source.path()));
    }

    #[test]
    fn taking_the_fingerprint_does_not_make_unwritten_space_worth_sending() {
        let source = tempfile::tempdir().unwrap();
        let log = File::create(source.path().join("log")).unwrap();
        posix_fallocate(&log, 0, 128 << 20).unwrap();
        log.write_all_at(&vec![7; 4 * BLOCK], 0).unwrap();
        log.sync_all().unwrap();
        posix_fadvise(&log, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
        print(source.path());
        assert!(packed(source.path()).len() < 64 << 20);
    }

    #[test]
    fn any_difference_changes_the_fingerprint_but_written_zeros_do_not() {
        fn disk(volume: &Path) -> File {
            File::options().write(true).open(volume.join("disk")).unwrap()
        }
        let changes: [fn(&Path) -> io::Result<()>; 6] = [
            |volume| disk(volume).write_all_at(b"g", (1 << 33) + 17),
            |volume| disk(volume).write_all_at(&[1], 5),
            |volume| disk(volume).set_len((1 << 34) - 1),
            |volume| fs::remove_dir(volume.join("data/empty")),
            |volume| fs::rename(volume.join("data/lock"), volume.join("data/lick")),
            |volume| disk(volume).write_all_at(&[0; 9000], 100),
        ];
        let is_noticed = |change: fn(&Path) -> io::Result<()>| {
            let volume = volume();
            let before = print(volume.path());
            change(volume.path()).unwrap();
            print(volume.path()) != before
        };
        assert_eq!(changes.map(is_noticed), [true, true, true, true, true, false]);
    }

    #[test]
    fn an_archive_that_is_cut_short_never_passes_for_the_volume() {
        let source = volume();
        let archive = packed(source.path());
        for length in [0, 512, 2560, archive.len() / 2, archive.len() - 1024 - 512] {
            let copy = tempfile::tempdir().unwrap();
            assert!(
                unpack(&archive[..length], copy.path()).is_err() || print(copy.path()) != print(source.path()),
                "{length}"
            );
        }
    }

    #[test]
    fn a_copy_that_falls_behind_is_given_up() {
        let after_a_minute = |written| {
            let (pace, began) = (Pace { least: Bytes::mib(1), ..FAST }, Instant::now() - Duration::from_secs(60));
            Paced { out: io::sink(), pace, began, written }.write(b"more").is_ok()
        };
        assert_eq!([40 << 20, 200 << 20].map(after_a_minute), [false, true]);
    }

    #[test]
    fn a_link_is_neither_sent_nor_taken_and_nor_is_an_owner_record() {
        let source = volume();
        symlink("elsewhere", source.path().join("data/link")).unwrap();
        let refusal = pack(source.path(), io::sink(), FAST).unwrap_err();
        assert_eq!(refusal.to_string(), "data/link in its volume is no plain file");
        for name in ["data/link", "owner.json"] {
            let (mut archive, copy) = (tar::Builder::new(Vec::new()), tempfile::tempdir().unwrap());
            archive.follow_symlinks(false);
            archive.append_path_with_name(source.path().join(name), name).unwrap();
            let refusal = unpack(&archive.into_inner().unwrap()[..], copy.path()).unwrap_err();
            assert_eq!(refusal.to_string(), format!("{name} is no part of a volume"));
        }
    }
}
