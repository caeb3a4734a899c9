//! Moves an instance within its storage domain.
//!
//! ```text
//! reserving --> stopping ==> starting --> completed
//!     |            |            |
//!     +--> cancelled <--+       +--> failed
//! ```
//!
//! `==>` is the point of no return: one transaction gives the volume to the destination in a new epoch. Before it,
//! any failure sends the source back to running. After it, the source never resumes.

use std::time::Duration;

use tidepool_model::Timestamp;
use tidepool_model::api::Phase;
use tidepool_model::protocol::host::{Intent, Standing};
use tidepool_model::settings::Moves;
use tidepool_policy::Move;

use super::Pass;
use super::placement::take_ownership;
use crate::store::events::{self, About};
use crate::store::members::Member;
use crate::store::migrations::{self, Migration};
use crate::store::{Db, Result, clusters, instances, placements};

/// Beyond the source's own deadline, at which it kills the engine and says so.
const STOP_SLACK: Duration = Duration::from_secs(10);

/// One end of a move, as far as is known.
#[derive(Clone, Debug, PartialEq)]
enum End {
    Silent,
    /// It is alive, and has not answered its latest order.
    Unanswered,
    At(Standing, Option<String>),
}

#[derive(Clone, Debug)]
struct Situation {
    phase: Phase,
    waited: Duration,
    source: End,
    destination: End,
    deleted: bool,
}

/// The next phase, and why if it is a bad one. Pure.
fn next_phase(situation: &Situation, moves: &Moves) -> Option<(Phase, Option<String>)> {
    use {End::*, Phase::*};
    let Situation { phase, waited, source, destination, deleted } = situation;
    let give_up = |why: &str| Some((if *phase == Starting { Failed } else { Cancelled }, Some(why.to_owned())));
    let stop_deadline = *moves.session_grace + *moves.stop_deadline + STOP_SLACK;
    match (phase, source, destination) {
        (Completed | Cancelled | Failed, ..) => None,
        (Starting, _, At(Standing::Running | Standing::Paused, _)) => Some((Completed, None)),
        _ if *deleted => give_up("the cluster was deleted"),
        (Starting, ..) if *waited < *moves.start_deadline => None,
        (Starting, _, At(_, Some(problem))) => give_up(&format!("the engine does not start there: {problem}")),
        (Starting, ..) => give_up("the destination did not start the engine in time"),

        (_, _, Silent) => give_up("the destination went silent"),
        (_, _, At(Standing::Refused, why)) => {
            give_up(&format!("the destination refused: {}", why.as_deref().unwrap_or("?")))
        }
        // Silence does not prove that the source has stopped.
        (_, Silent, _) => give_up("the source went silent"),
        (Reserving, _, At(Standing::Reserved, _)) => Some((Stopping, None)),
        (Reserving, ..) if *waited >= *moves.reserve_deadline => give_up("the destination did not reserve in time"),
        (Stopping, At(Standing::Stopped, _), At(Standing::Reserved, _)) => Some((Starting, None)),
        (Stopping, ..) if *waited >= stop_deadline => give_up("the source did not stop in time"),
        (Reserving | Stopping, ..) => None,
    }
}

/// Stores a planned move, which reserves its destination before anything else. Gives its number.
pub async fn begin(db: &mut Db, planned: &Move, now: Timestamp) -> Result<i64> {
    let instance = instances::find(db, &planned.instance).await?.ok_or(sqlx::Error::RowNotFound)?;
    let cluster = clusters::get(db, &instance.cluster).await?;
    placements::reserve(db, &instance.id, &planned.to.host, planned.to.reserve, now).await?;
    let message = format!("Moving from {} to {}. {}", planned.from, planned.to.host, planned.to.reason);
    events::record(db, now, About::Cluster(&cluster, Some(&planned.from)), "migration_started", &message).await?;
    migrations::insert(db, planned, now).await
}

pub(super) async fn advance(pass: &Pass<'_>, db: &mut Db, member: &Member, moving: &Migration) -> Result<bool> {
    let Migration { seq, instance, from, to, .. } = moving;
    let end = |host| match member.placement_on(host).and_then(|placement| pass.observed.answer(placement)) {
        Some(answer) => End::At(answer.standing, answer.problem.clone()),
        None if pass.observed.host(host).is_some() => End::Unanswered,
        None => End::Silent,
    };
    let situation = Situation {
        phase: moving.phase,
        waited: pass.waited_since(moving.phase_since),
        source: end(from),
        destination: end(to),
        deleted: !member.cluster.is_live(),
    };
    let Some((phase, error)) = next_phase(&situation, &pass.manager.settings.moves) else { return Ok(false) };
    match phase {
        Phase::Reserving => {}
        Phase::Stopping => placements::intend(db, instance, from, Intent::Stop, pass.now).await?,
        Phase::Starting => {
            take_ownership(pass, db, member, member.placement_on(to).ok_or(sqlx::Error::RowNotFound)?).await?;
            let stored = migrations::get(db, *seq).await?;
            let reason = format!("It moved here from {from}. {}", stored.reason);
            instances::set_host_reason(db, instance, &reason, &stored.decision).await?;
        }
        Phase::Completed | Phase::Failed => placements::remove(db, instance, from).await?,
        Phase::Cancelled => {
            placements::remove(db, instance, to).await?;
            if member.cluster.is_live() {
                placements::intend(db, instance, from, Intent::Run, pass.now).await?;
            }
        }
    }
    if phase.has_ended() {
        let message = match &error {
            None => format!("Moved from {from} to {to}."),
            Some(why) => format!("The move from {from} to {to} ended as {phase}: {why}."),
        };
        let about = About::Cluster(&member.cluster, Some(to));
        events::record(db, pass.now, about, &format!("migration_{phase}"), &message).await?;
        metrics::counter!("tidepool_migrations_total", "outcome" => phase.as_str()).increment(1);
    }
    migrations::enter_phase(db, *seq, phase, error, pass.now).await?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every combination: there are few enough.
    fn situations() -> Vec<Situation> {
        use Standing::*;
        let standings = [Refused, Reserved, Starting, Running, Restarting, Paused, Stopping, Stopped];
        let ends: Vec<_> =
            standings.map(|it| End::At(it, None)).into_iter().chain([End::Silent, End::Unanswered]).collect();
        let mut all = Vec::new();
        for phase in [Phase::Reserving, Phase::Stopping, Phase::Starting] {
            for (source, destination) in ends.iter().flat_map(|source| ends.iter().map(move |other| (source, other))) {
                for (seconds, deleted) in [(0, false), (0, true), (3600, false), (3600, true)] {
                    let (source, destination) = (source.clone(), destination.clone());
                    all.push(Situation { phase, waited: Duration::from_secs(seconds), source, destination, deleted });
                }
            }
        }
        all
    }

    #[test]
    fn no_situation_breaks_a_safety_rule() {
        let at = |standing| End::At(standing, None);
        for situation in situations() {
            let next = next_phase(&situation, &Moves::default()).map(|(phase, _)| phase);
            let Situation { phase, source, destination, waited, .. } = situation.clone();
            let safe = match next {
                None => waited.is_zero(),
                Some(Phase::Reserving) => false,
                Some(Phase::Stopping) => phase == Phase::Reserving && destination == at(Standing::Reserved),
                Some(Phase::Starting) => {
                    phase == Phase::Stopping && source == at(Standing::Stopped) && destination == at(Standing::Reserved)
                }
                Some(Phase::Cancelled) => phase != Phase::Starting,
                Some(Phase::Failed) => phase == Phase::Starting,
                Some(Phase::Completed) => {
                    phase == Phase::Starting && [at(Standing::Running), at(Standing::Paused)].contains(&destination)
                }
            };
            assert!(safe, "{situation:?} led to {next:?}");
        }
    }
}
