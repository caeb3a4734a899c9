//! Whether a cluster's commits wait for a reader, and whether a failover may count on that.
//!
//! ```text
//! off --> asked --> waiting --> proven      and from any of them back to off
//! ```
//!
//! Commits from before the writer began to wait may be on no reader, so nothing is proven until one has them all.

use tidepool_model::{Span, Timestamp};

use super::{Peer, Peers};
use crate::store::clusters::Synchrony;

pub struct Situation<'a> {
    pub peers: &'a Peers,
    pub is_wanted: bool,
    /// The writer has run without any reader for `readers.wait_for_reader`.
    pub is_deserted: bool,
    /// A reader that was removed has not been seen to stop, and may still acknowledge commits.
    pub has_straggler: bool,
    pub max_lag: Span,
    pub next_revision: i64,
    pub now: Timestamp,
}

pub fn next(state: Synchrony, situation: &Situation<'_>) -> Synchrony {
    let Peers { writer, readers } = situation.peers;
    match state {
        _ if !situation.is_wanted || situation.is_deserted || readers.is_empty() => Synchrony::Off,
        Synchrony::Off if readers.iter().any(|reader| reader.keeps_within(situation.max_lag)) => {
            Synchrony::Asked { revision: situation.next_revision }
        }
        Synchrony::Asked { revision } if !situation.has_straggler => writer
            .under(revision)
            .map_or(state, |it| Synchrony::Waiting { position: it.progress.position, since: situation.now }),
        Synchrony::Waiting { position, since } => {
            let mut conditions = readers.iter().filter_map(Peer::running).filter(|it| it.is_intact);
            let has_all = conditions.any(|it| it.progress.position >= position && it.current_at > Some(since));
            if has_all { Synchrony::Proven } else { state }
        }
        _ => state,
    }
}

/// A proof is for one writer and one set of readers. Commits go on waiting if some reader is left to wait for.
pub fn after_change(state: Synchrony, keeps_a_reader: bool, next_revision: i64) -> Synchrony {
    if state != Synchrony::Off && keeps_a_reader {
        Synchrony::Asked { revision: next_revision }
    } else {
        Synchrony::Off
    }
}
