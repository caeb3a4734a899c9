//! The files of the binary log.
//!
//! A full disk or a power cut can leave half a transaction at the log's end. The engine rolls that transaction back but
//! leaves it in the log, where no reader gets past it, and synchronous commits then wait for ever.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;

const MAGIC: &[u8] = b"\xfebin";
const HEADER_LENGTH: usize = 19;
/// A flag of a file's first event, which the engine clears when it closes the file.
const IN_USE: u8 = 1;
/// A flag of a GTID event, and where the event's body has it: one statement follows, and no commit.
const STANDALONE: u8 = 1;
const GTID_FLAGS_AT: usize = 12;
/// Enough of a statement's end for `ROLLBACK`, the zero before it, and the checksum.
const TAIL_LENGTH: usize = 13;

const GTID: u8 = 162;
const STATEMENTS: [u8; 2] = [2, 165];
/// Rows of each version, plain and compressed, their table map and annotation, and the values that a statement uses.
const NEVER_LAST: [u8; 17] = [23, 24, 25, 30, 31, 32, 166, 167, 168, 169, 170, 171, 19, 160, 5, 13, 14];

/// Names and sizes, oldest first. `SHOW BINARY LOGS` would queue behind commits that wait for a reader.
pub(super) fn files(data: &Path) -> io::Result<Vec<(String, u64)>> {
    let file = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let name = entry.file_name().into_string().ok()?;
        Some((name.strip_prefix("binlog.")?.parse::<u64>().ok()?, (name, entry.metadata().ok()?.len())))
    };
    let files: BTreeMap<_, _> = fs::read_dir(data)?.filter_map(file).collect();
    Ok(files.into_values().collect())
}

/// Nothing that is cut was acknowledged or sent to a reader: both wait until the whole transaction is on disk.
pub(super) fn cut_unfinished(data: &Path) -> io::Result<()> {
    let Some((name, length)) = files(data)?.pop() else { return Ok(()) };
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits());
    let file = options.open(data.join(&name))?;
    let finished = finished_length(&mut BufReader::new(&file), length)?;
    if finished < length {
        tracing::warn!(file = name, bytes = length - finished, "cutting an unfinished transaction off the log");
        file.set_len(finished).and_then(|()| file.sync_all())?;
    }
    Ok(())
}

fn finished_length(log: &mut (impl Read + Seek), length: u64) -> io::Result<u64> {
    let mut opening = [0; MAGIC.len() + HEADER_LENGTH];
    if length < opening.len() as u64 {
        return Ok(length);
    }
    log.read_exact(&mut opening)?;
    if !opening.starts_with(MAGIC) || opening[MAGIC.len() + 17] & IN_USE == 0 {
        return Ok(length);
    }
    let (mut at, mut is_standalone) = (MAGIC.len() as u64, false);
    let mut finished = log.seek(io::SeekFrom::Start(at))?;
    while let Some(event) = Event::read(log, length - at)? {
        let start = at;
        at += event.length;
        if event.kind == GTID {
            (finished, is_standalone) = (start, event.head[GTID_FLAGS_AT] & STANDALONE != 0);
        } else if event.may_be_last(is_standalone) {
            finished = at;
        }
    }
    Ok(finished)
}

struct Event {
    kind: u8,
    length: u64,
    /// The first bytes of a GTID event's body, and the last of a statement's.
    head: [u8; GTID_FLAGS_AT + 1],
    tail: [u8; TAIL_LENGTH],
}

impl Event {
    /// Nothing, if the `left` bytes hold no whole event.
    fn read(log: &mut (impl Read + Seek), left: u64) -> io::Result<Option<Self>> {
        let mut header = [0; HEADER_LENGTH];
        if left < HEADER_LENGTH as u64 {
            return Ok(None);
        }
        log.read_exact(&mut header)?;
        let length = u64::from(u32::from_le_bytes([header[9], header[10], header[11], header[12]]));
        if !(HEADER_LENGTH as u64..=left).contains(&length) {
            return Ok(None);
        }
        let mut event = Self { kind: header[4], length, head: [0; _], tail: [0; _] };
        let mut unread = length - HEADER_LENGTH as u64;
        if event.kind == GTID && unread >= event.head.len() as u64 {
            log.read_exact(&mut event.head)?;
            unread -= event.head.len() as u64;
        } else if STATEMENTS.contains(&event.kind) && unread >= TAIL_LENGTH as u64 {
            log.seek_relative((unread - TAIL_LENGTH as u64).cast_signed())?;
            return log.read_exact(&mut event.tail).map(|()| Some(event));
        }
        log.seek_relative(unread.cast_signed()).map(|()| Some(event))
    }

    /// A kind that is not known may be: the engine recovers commits from the log, so cutting a whole one would lose it.
    fn may_be_last(&self, is_standalone: bool) -> bool {
        if STATEMENTS.contains(&self.kind) && !is_standalone {
            let ends_with = |word: &[u8]| self.tail.windows(word.len()).any(|it| it == word);
            return ends_with(b"\0COMMIT") || ends_with(b"\0ROLLBACK");
        }
        !NEVER_LAST.contains(&self.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHECKSUM: &[u8] = b"\x01\x02\x03\x04";

    fn event(kind: u8, flags: u8, body: &[u8]) -> Vec<u8> {
        let length = u32::try_from(HEADER_LENGTH + body.len() + CHECKSUM.len()).unwrap();
        [&[0; 4][..], &[kind], &[0; 4], &length.to_le_bytes(), &[0; 4], &[flags, 0], body, CHECKSUM].concat()
    }

    fn opening(flags: u8) -> Vec<u8> {
        [MAGIC, &event(15, flags, &[7; 200])].concat()
    }

    fn gtid(flags: u8) -> Vec<u8> {
        event(GTID, 0, &[&[9; 12][..], &[flags], &[0; 6]].concat())
    }

    fn statement(text: &str) -> Vec<u8> {
        event(2, 0, &[&[0; 13][..], b"app\0", text.as_bytes()].concat())
    }

    fn kept_of(log: &[u8]) -> usize {
        finished_length(&mut io::Cursor::new(log), log.len() as u64).unwrap().try_into().unwrap()
    }

    #[test]
    fn a_log_that_ends_anywhere_keeps_each_whole_transaction_and_no_more() {
        let rows = [event(160, 0, b"INSERT"), event(19, 0, &[1; 30]), event(23, 0, b"\0COMMIT")].concat();
        let wholes = [
            [gtid(0), rows.clone(), event(16, 0, &[5; 8])].concat(),
            [gtid(STANDALONE), statement("CREATE TABLE kept (id INT)")].concat(),
            event(161, 0, b"binlog.000001"),
            [gtid(0), rows.clone(), statement("SAVEPOINT `COMMIT`"), rows.clone(), statement("COMMIT")].concat(),
            [gtid(0), rows.clone(), statement("ROLLBACK TO `a`"), statement("ROLLBACK")].concat(),
            [gtid(0), rows.clone(), statement("XA END X'61',X'',1"), event(38, 0, &[0; 14])].concat(),
            [gtid(0), rows, event(250, 0, b"from a later release")].concat(),
        ];
        let mut log = opening(IN_USE);
        for whole in wholes {
            let before = log.len();
            log.extend(whole);
            (before..log.len()).for_each(|end| assert_eq!(kept_of(&log[..end]), before, "ending at {end}"));
            assert_eq!(kept_of(&log), log.len());
            assert_eq!(kept_of(&[&log[..], &[0; 4096]].concat()), log.len(), "with a page that was never written");
        }
    }

    #[test]
    fn a_closed_log_and_a_file_that_is_none_stay_as_they_are() {
        for log in [[opening(0), gtid(0)].concat(), vec![IN_USE; 100], MAGIC.to_vec(), vec![]] {
            assert_eq!(kept_of(&log), log.len());
        }
    }
}
