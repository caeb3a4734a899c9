//! When a promotion goes on to its next phase.
//!
//! ```text
//! switchover:        preparing --> fencing ==> promoting --> completed, or failed
//! failover, forced:      |         fencing ==> promoting --> completed, or failed
//!                        +------------+--> cancelled
//! ```
//!
//! `==>` is the point of no return, where the cluster's writer changes. Before it the old writer can acknowledge no
//! more: in a switchover it has said so itself, in a failover no reader listens to it, and in a forced promotion it has
//! stopped. Until then no other instance has taken a write, so cancelling is always safe.

use std::cmp::Reverse;
use std::time::Duration;

use tidepool_model::api::{PromotionKind, PromotionPhase};
use tidepool_model::protocol::charter::Duty;
use tidepool_model::settings::Settings;
use tidepool_model::{InstanceId, Span};

use super::{Peer, Peers, State, fitness};
use crate::store::promotions::Promotion;

/// New connections wait while the reader makes up this much.
const NEARLY_CURRENT: Span = Span(Duration::from_millis(500));

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Fence,
    /// The `lost` cannot follow it, since they may have commits that it has not.
    Promote {
        to: InstanceId,
        lost: Vec<InstanceId>,
    },
    Complete,
    GiveUp(String),
}

/// `waited` is the time in its present phase.
pub fn next(promotion: &Promotion, peers: &Peers, waited: Duration, settings: &Settings) -> Option<Step> {
    let is_late = waited >= *settings.readers.switchover_deadline;
    let progress = match (promotion.phase, promotion.kind, peers.reader(&promotion.to)) {
        (PromotionPhase::Promoting, ..) => {
            return promoting(promotion, &peers.writer, waited >= *settings.moves.start_deadline);
        }
        (phase, ..) if phase.has_ended() => return None,
        (.., None) => return Some(Step::GiveUp("the reader was removed".into())),
        (_, PromotionKind::Switchover, Some(successor)) => {
            let is_gone = |it: &&Peer| it.is_moving || matches!(it.state, State::Silent | State::Unplaced);
            if let Some(gone) = [&peers.writer, successor].into_iter().find(is_gone) {
                return Some(Step::GiveUp(format!("{} {}", gone.id, fitness::why_unwell(gone)?)));
            }
            switchover(promotion, &peers.writer, successor)
        }
        (_, PromotionKind::Failover, _) => failover(promotion, peers),
        (_, PromotionKind::Forced, Some(successor)) => forced(promotion, peers, successor, is_late),
    };
    progress.map_or_else(|awaited| is_late.then_some(Step::GiveUp(awaited)), Some)
}

/// The error is why to give up, if the time is over.
type Progress = Result<Step, String>;

fn switchover(promotion: &Promotion, writer: &Peer, successor: &Peer) -> Progress {
    let revision = promotion.revision;
    let behind = || format!("{} did not catch up in time", successor.id);
    if promotion.phase == PromotionPhase::Preparing {
        writer.under(revision).ok_or("the writer did not answer in time")?;
        let is_ready = successor.under(revision).is_some() && successor.keeps_within(NEARLY_CURRENT);
        return is_ready.then_some(Step::Fence).ok_or_else(behind);
    }
    let last = writer.at_rest(revision).ok_or("the writer did not come to rest in time")?.progress.position;
    successor.running().filter(|it| it.progress.position >= last).ok_or_else(behind)?;
    Ok(Step::Promote { to: successor.id.clone(), lost: Vec::new() })
}

fn not_at_rest(reader: &Peer) -> String {
    format!("{} did not come to rest in time", reader.id)
}

fn failover(promotion: &Promotion, peers: &Peers) -> Progress {
    let mut rested = Vec::new();
    for reader in peers.readers.iter().filter(|reader| !reader.is_blank()) {
        let condition = reader.at_rest(promotion.revision).ok_or_else(|| not_at_rest(reader))?;
        if !condition.is_intact {
            return Ok(Step::GiveUp(format!("{} may have lost commits that it had acknowledged", reader.id)));
        }
        rested.push((condition.progress.position, reader));
    }
    let best = rested.into_iter().min_by_key(|(position, reader)| (Reverse(*position), fitness::rank(reader)));
    let (_, successor) = best.ok_or("no reader has any data")?;
    Ok(Step::Promote { to: successor.id.clone(), lost: vec![peers.writer.id.clone()] })
}

fn forced(promotion: &Promotion, Peers { writer, readers }: &Peers, successor: &Peer, is_late: bool) -> Progress {
    let has_stopped = matches!(writer.state, State::Stopped | State::Unplaced) && !writer.is_moving;
    if !has_stopped && !promotion.vouched {
        return Err("the old writer was not seen to stop".into());
    }
    let position = |reader: &Peer| reader.at_rest(promotion.revision).map(|it| it.progress.position);
    let reached = position(successor).ok_or_else(|| not_at_rest(successor))?;
    let may_answer = |it: &&Peer| it.has_data && (it.is_well() || it.state == State::Changing);
    if let Some(slow) = readers.iter().filter(may_answer).find(|it| position(it).is_none() && !is_late) {
        return Err(not_at_rest(slow));
    }
    let may_be_ahead = |it: &&Peer| !it.is_blank() && position(it).is_none_or(|position| position > reached);
    let lost = [writer].into_iter().chain(readers.iter().filter(may_be_ahead));
    Ok(Step::Promote { to: successor.id.clone(), lost: lost.map(|it| it.id.clone()).collect() })
}

fn promoting(promotion: &Promotion, writer: &Peer, is_late: bool) -> Option<Step> {
    match writer.state {
        _ if writer.under(promotion.revision).is_some_and(|it| it.duty == Duty::Write) => Some(Step::Complete),
        State::Silent => Some(Step::GiveUp("the new writer's host went silent".into())),
        _ => is_late.then(|| Step::GiveUp("the new writer did not take writes in time".into())),
    }
}
