//! Drops and loads parts of PostgreSQL's files in the page cache.
//!
//! A lower bound alone would have the kernel choose, and it keeps what was once hot over what is in use now.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::fcntl::{OFlag, PosixFadviseAdvice, posix_fadvise};
use serde::{Deserialize, Serialize};
use tidepool_model::Bytes;
use tidepool_platform::stored::Stored;
use walkdir::WalkDir;

use super::LOG_DIR;
use crate::Plan;
use crate::engine::DATA_DIR;

/// A database and a table's or index's file in it.
pub(super) type Relation = (u32, u32);
pub(super) type Extent = (Relation, Range<u64>);

/// A relation is kept in files of this size.
const SEGMENT: u64 = 1 << 30;
const DROPPED_AT_ONCE: u64 = 16 << 20;
/// The many small files of the catalogues are cheap to keep, and every new session reads them.
const LEAST_FILE: u64 = 1 << 20;
const HOT_LIST: &str = "hot-pages.json";

#[derive(Serialize, Deserialize)]
pub(super) struct HotList {
    pub extents: Vec<Extent>,
}

impl Stored for HotList {
    const FORMAT: u32 = 1;
}

impl HotList {
    pub fn path(plan: &Plan) -> PathBuf {
        plan.volume.join(HOT_LIST)
    }
}

/// Cuts extents into pieces of at most `most`, each within one file, which is named from the data directory.
pub(super) fn pieces(extents: &[Extent], most: Bytes) -> impl Iterator<Item = (String, Range<u64>)> {
    extents.iter().flat_map(move |((database, file), range)| {
        let mut at = range.start;
        std::iter::from_fn(move || {
            let (segment, start) = (at / SEGMENT, at % SEGMENT);
            let length = range.end.checked_sub(at).filter(|left| *left > 0)?.min(most.0).min(SEGMENT - start);
            at += length;
            let suffix = if segment == 0 { String::new() } else { format!(".{segment}") };
            Some((format!("base/{database}/{file}{suffix}"), start..start + length))
        })
    })
}

/// Drops what is not in `hot`, the log first, until `is_enough`. Pages that are yet to be written stay.
pub(super) fn drop_cold(plan: &Plan, hot: &[Extent], mut is_enough: impl FnMut() -> bool) {
    let data = plan.volume.join(DATA_DIR);
    let mut kept: HashMap<PathBuf, Vec<Range<u64>>> = HashMap::new();
    pieces(hot, Bytes(SEGMENT)).for_each(|(file, range)| kept.entry(data.join(file)).or_default().push(range));
    let mut unchecked = 0;
    for entry in [LOG_DIR, "base"].into_iter().flat_map(|dir| WalkDir::new(data.join(dir))).flatten() {
        let length = entry.metadata().ok().filter(|it| it.is_file()).map_or(0, |it| it.len());
        let mut options = OpenOptions::new();
        options.read(true).custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits());
        let Some(Ok(file)) = (length >= LEAST_FILE).then(|| options.open(entry.path())) else { continue };
        for cold in gaps(kept.get(entry.path()).map_or(&[], Vec::as_slice), length) {
            let (start, length) = (cold.start.cast_signed(), (cold.end - cold.start).cast_signed());
            posix_fadvise(&file, start, length, PosixFadviseAdvice::POSIX_FADV_DONTNEED).ok();
            unchecked += cold.end - cold.start;
            if unchecked >= DROPPED_AT_ONCE && is_enough() {
                return;
            }
            unchecked %= DROPPED_AT_ONCE;
        }
    }
}

/// What lies between `kept`, which are in order, in pieces of a bounded size.
fn gaps(kept: &[Range<u64>], length: u64) -> impl Iterator<Item = Range<u64>> {
    let starts = std::iter::once(0).chain(kept.iter().map(|range| range.end));
    let ends = kept.iter().map(move |range| range.start.min(length)).chain([length]);
    starts.zip(ends).flat_map(|(start, end)| {
        let starts = std::iter::successors(Some(start), |at| Some(at + DROPPED_AT_ONCE));
        starts.take_while(move |at| *at < end).map(move |at| at..end.min(at + DROPPED_AT_ONCE))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extent_is_cut_where_its_file_ends() {
        let found: Vec<_> = pieces(&[((5, 77), SEGMENT - 10..SEGMENT + 30)], Bytes(20)).collect();
        let (first, second) = ("base/5/77".to_owned(), "base/5/77.1".to_owned());
        assert_eq!(found, [(first, SEGMENT - 10..SEGMENT), (second.clone(), 0..20), (second, 20..30)]);
    }

    #[test]
    fn only_what_is_not_kept_is_dropped() {
        let step = DROPPED_AT_ONCE;
        let found: Vec<_> = gaps(&[0..10, 20..30, 9 * step..10 * step], step + 40).collect();
        assert_eq!(found, [10..20, 30..step + 30, step + 30..step + 40]);
    }
}
