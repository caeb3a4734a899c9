//! Which reader may be promoted, and which is best.

use tidepool_model::{InstanceId, Span};

use super::{Peer, Peers, State};

/// Why it cannot take writes at all.
pub fn why_unwell(peer: &Peer) -> Option<&'static str> {
    match peer.state {
        State::Unplaced => Some("has no host"),
        State::Silent => Some("is on a host that is silent"),
        _ if peer.is_moving => Some("is moving"),
        State::Down => Some("cannot start"),
        _ if !peer.has_data => Some("has no data yet"),
        State::Changing | State::Stopped => Some("is not running yet"),
        State::Running | State::Paused => None,
    }
}

/// Why it cannot be counted on to catch up. A paused reader is tried, and so is any whose writer is paused.
pub fn why_unfit(reader: &Peer, writer: &Peer, max_lag: Span) -> Option<String> {
    match (why_unwell(reader), reader.lag()) {
        (Some(cause), _) => Some(cause.to_owned()),
        _ if reader.state == State::Paused || writer.state == State::Paused => None,
        (_, Some(lag)) if lag <= max_lag => None,
        _ if !reader.is_streaming() => Some("is not connected to the writer".to_owned()),
        (_, None) => Some("has not caught up yet".to_owned()),
        (_, Some(lag)) => Some(format!("is {:.1} s behind, more than max_reader_lag_seconds", lag.as_secs_f64())),
    }
}

/// The lowest is the best.
pub(super) fn rank(reader: &Peer) -> impl Ord {
    (reader.is_on_draining_host, reader.tier, reader.state != State::Running, reader.lag())
}

/// The named reader or the best, or else what is wrong with each.
pub fn for_switchover<'a>(peers: &'a Peers, named: Option<&InstanceId>, max_lag: Span) -> Result<&'a Peer, String> {
    if named == Some(&peers.writer.id) {
        return Err(format!("{} is the writer already", peers.writer.id));
    }
    let considered = || peers.readers.iter().filter(|reader| named.is_none_or(|named| reader.id == *named));
    let cause = |reader: &Peer| Some(format!("{} {}", reader.id, why_unfit(reader, &peers.writer, max_lag)?));
    considered().filter(|reader| cause(reader).is_none()).min_by_key(|reader| rank(reader)).ok_or_else(|| {
        let causes: Vec<_> = considered().filter_map(cause).collect();
        if causes.is_empty() { "the cluster has no readers".to_owned() } else { causes.join("; ") }
    })
}

/// A reader that can take over at once from a running writer whose host is draining.
pub fn for_drain(peers: &Peers, max_lag: Span) -> Option<&Peer> {
    let Peers { writer, readers } = peers;
    let is_leaving = writer.is_on_draining_host && writer.state == State::Running && !writer.is_moving;
    let is_ready = |it: &&Peer| is_leaving && !it.is_on_draining_host && !it.is_moving && it.keeps_within(max_lag);
    readers.iter().filter(is_ready).min_by_key(|reader| rank(reader))
}

/// The likely successor of a lost writer. Any reader may alone have a commit, so each must be able to answer.
pub fn for_failover(peers: &Peers) -> Result<&Peer, String> {
    let readers = || peers.readers.iter().filter(|reader| !reader.is_blank());
    if let Some(cause) = readers().find_map(|reader| Some(format!("{} {}", reader.id, why_unwell(reader)?))) {
        return Err(cause);
    }
    if let Some(reader) = readers().find(|it| it.condition.as_ref().is_some_and(|condition| !condition.is_intact)) {
        return Err(format!("{} may have lost commits that it had acknowledged", reader.id));
    }
    readers().min_by_key(|reader| rank(reader)).ok_or_else(|| "no reader has any data".to_owned())
}

/// The readers that would be missed least come first.
pub fn by_least_use(peers: &Peers) -> Vec<&Peer> {
    let mut readers: Vec<_> = peers.readers.iter().collect();
    readers.sort_by_key(|reader| (!reader.is_well(), reader.tier));
    readers.reverse();
    readers
}
