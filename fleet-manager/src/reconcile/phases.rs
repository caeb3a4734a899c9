//! When a move goes on to its next phase. Pure.
//!
//! ```text
//! by a restart:  reserving --> stopping ==> starting --> completed, or failed
//!                    +------------+--> cancelled
//!
//! live, or copy: reserving --> copying ===> starting --> completed, or failed
//!                    |            |            ^
//!                    |        cancelling ======+
//!                    +------------+--> cancelled
//! ```
//!
//! `==>` is the point of no return, where the volume goes to the destination in a new epoch. Before it, any failure
//! leaves the source running. After it, the source never resumes.
//!
//! A restart passes it here, in one transaction. A live move passes it on the source, and is only learnt of here. So a
//! live move is never cancelled on silence, but only when its source answers that it has kept the instance. A
//! copy of a volume is the same in this. If the source is fenced it will never answer. Where both ends see one volume,
//! the destination is then stopped, and the instance is placed afresh. Otherwise the move waits for the source.

use std::time::Duration;

use tidepool_model::api::Phase;
use tidepool_model::protocol::host::Standing;
use tidepool_model::settings::Moves;

/// Beyond the source's own deadline, at which it gives up and says so.
const SLACK: Duration = Duration::from_secs(10);

/// One end of a move, as far as is known.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum End {
    Silent,
    /// It is silent, and writes to no volume.
    Fenced,
    /// It is alive, and has not answered its latest order.
    Unanswered,
    At(Standing, Option<String>),
}

#[derive(Clone, Debug)]
pub(super) struct Situation {
    pub phase: Phase,
    /// It is live or a copy, and so the source hands it over.
    pub has_passage: bool,
    pub takes_volume: bool,
    pub waited: Duration,
    pub source: End,
    pub destination: End,
    pub deleted: bool,
    /// It is only a deleted cluster's volume.
    pub arrives_stopped: bool,
    /// It is a guest whose restart was planned only because it was paused.
    pub must_stay_paused: bool,
}

impl Situation {
    /// Whether its source has handed it over will never be known, and need not be.
    pub fn is_abandoned(&self) -> bool {
        self.phase == Phase::Cancelling && self.source == End::Fenced && !self.takes_volume
    }
}

/// The next phase, and why if it is a bad one.
pub(super) fn next_phase(situation: &Situation, moves: &Moves) -> Option<(Phase, Option<String>)> {
    use {End::*, Phase::*};
    let Situation {
        phase, has_passage, waited, source, destination, deleted, arrives_stopped, must_stay_paused, ..
    } = situation;
    let given_up = match phase {
        Starting => Failed,
        Copying => Cancelling,
        _ => Cancelled,
    };
    let give_up = |why: &str| Some((given_up, Some(why.to_owned())));
    let stop_deadline = *moves.session_grace + *moves.stop_deadline + SLACK;
    match (phase, source, destination) {
        (Completed | Cancelled | Failed, ..) => None,
        (Starting, _, At(Standing::Running | Standing::Paused, _)) => Some((Completed, None)),
        (Starting, _, At(Standing::Stopped, _)) if *arrives_stopped => Some((Completed, None)),
        (Copying | Cancelling, At(Standing::Departed, _), _)
        | (Copying | Cancelling, _, At(Standing::Starting | Standing::Running | Standing::Restarting, _)) => {
            Some((Starting, None))
        }
        (Cancelling, At(..), _) => Some((Cancelled, None)),
        (_, _, At(Standing::Stopped, _) | Fenced) if situation.is_abandoned() => Some((Cancelled, None)),
        (Cancelling, ..) => None,
        (Starting, _, Fenced) => give_up("the destination was fenced"),
        _ if *deleted => give_up("the cluster was deleted"),
        (Starting, ..) if *waited < *moves.start_deadline => None,
        (Starting, _, At(_, Some(problem))) => give_up(&format!("the engine does not start there: {problem}")),
        (Starting, ..) => give_up("the destination did not start the engine in time"),

        (Copying, At(_, Some(problem)), _) => give_up(problem),
        (_, _, Silent | Fenced) => give_up("the destination went silent"),
        (_, _, At(Standing::Refused, why)) => {
            give_up(&format!("the destination refused: {}", why.as_deref().unwrap_or("?")))
        }
        // Silence does not prove that the source has stopped.
        (_, Silent | Fenced, _) => give_up("the source went silent"),
        (Reserving, At(Standing::Starting | Standing::Running, _), _) if *must_stay_paused => {
            give_up("it was woken, and must now move live")
        }
        (Reserving, _, At(Standing::Reserved, _)) => Some((if *has_passage { Copying } else { Stopping }, None)),
        (Reserving, ..) if *waited >= *moves.reserve_deadline => give_up("the destination did not reserve in time"),
        (Stopping, At(Standing::Stopped, _), At(Standing::Reserved, _)) => Some((Starting, None)),
        (Stopping, ..) if *waited >= stop_deadline => give_up("the source did not stop in time"),
        (Copying, ..) if *waited >= *moves.copy_deadline + SLACK => give_up("the source did not copy it in time"),
        (Reserving | Stopping | Copying, ..) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every combination: there are few enough.
    fn situations() -> Vec<Situation> {
        use Standing::*;
        let standings = [Refused, Reserved, Starting, Running, Restarting, Paused, Stopping, Stopped, Departed];
        let answers = standings.into_iter().flat_map(|it| [End::At(it, None), End::At(it, Some("trouble".into()))]);
        let ends: Vec<_> = answers.chain([End::Silent, End::Fenced, End::Unanswered]).collect();
        let by_restart = [Phase::Reserving, Phase::Stopping, Phase::Starting].map(|phase| (phase, false));
        let live = [Phase::Reserving, Phase::Copying, Phase::Cancelling, Phase::Starting].map(|phase| (phase, true));
        let mut all = Vec::new();
        for (phase, live) in by_restart.into_iter().chain(live) {
            for (source, destination) in ends.iter().flat_map(|source| ends.iter().map(move |other| (source, other))) {
                for (seconds, deleted) in [(0, false), (0, true), (3600, false), (3600, true)] {
                    let (source, destination) = (source.clone(), destination.clone());
                    all.push(Situation {
                        phase,
                        has_passage: live,
                        takes_volume: live && deleted,
                        arrives_stopped: live && seconds == 0,
                        waited: Duration::from_secs(seconds),
                        source,
                        destination,
                        deleted,
                        must_stay_paused: false,
                    });
                }
            }
        }
        all
    }

    #[test]
    fn a_guest_that_wakes_is_not_restarted_as_if_it_were_paused() {
        let next = |source| {
            let (source, destination) = (End::At(source, None), End::At(Standing::Reserved, None));
            let (phase, waited) = (Phase::Reserving, Duration::ZERO);
            let situation = Situation {
                phase,
                has_passage: false,
                takes_volume: false,
                waited,
                source,
                destination,
                deleted: false,
                arrives_stopped: false,
                must_stay_paused: true,
            };
            next_phase(&situation, &Moves::default()).unwrap().0
        };
        assert_eq!([Standing::Paused, Standing::Running].map(next), [Phase::Stopping, Phase::Cancelled]);
    }

    #[test]
    fn no_situation_breaks_a_safety_rule() {
        use Phase::*;
        let standing = |end: &End| if let End::At(standing, _) = end { Some(*standing) } else { None };
        for situation in situations() {
            let next = next_phase(&situation, &Moves::default()).map(|(phase, _)| phase);
            let (source, destination) = (standing(&situation.source), standing(&situation.destination));
            let Situation { phase, has_passage: live, waited, arrives_stopped, .. } = situation;
            let reserved = destination == Some(Standing::Reserved);
            let handed_over = source == Some(Standing::Departed)
                || matches!(destination, Some(Standing::Starting | Standing::Running | Standing::Restarting));
            let safe = match next {
                // Only an unknown outcome is waited on without end.
                None => waited.is_zero() || (phase == Cancelling && source.is_none()),
                Some(Reserving) => false,
                Some(Stopping) => phase == Reserving && reserved && !live,
                Some(Copying) => phase == Reserving && reserved && live,
                Some(Cancelling) => phase == Copying && !handed_over,
                Some(Starting) if live => [Copying, Cancelling].contains(&phase) && handed_over,
                Some(Starting) => phase == Stopping && source == Some(Standing::Stopped) && reserved,
                Some(Cancelled) if situation.source == End::Fenced && phase == Cancelling => {
                    let has_stopped = destination == Some(Standing::Stopped) || situation.destination == End::Fenced;
                    has_stopped && !situation.takes_volume
                }
                Some(Cancelled) if phase == Cancelling => source.is_some() && !handed_over,
                Some(Cancelled) => [Reserving, Stopping].contains(&phase),
                Some(Failed) => phase == Starting,
                Some(Completed) => {
                    let is_put_away = arrives_stopped && destination == Some(Standing::Stopped);
                    phase == Starting
                        && (is_put_away || matches!(destination, Some(Standing::Running | Standing::Paused)))
                }
            };
            assert!(safe, "{situation:?} led to {next:?}");
        }
    }
}
