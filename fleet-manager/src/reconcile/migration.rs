//! Moves an instance: stores each phase that `phases` decides on, with the orders that it implies.

use tidepool_model::api::Phase;
use tidepool_model::protocol::host::{Intent, Standing};
use tidepool_model::{Acu, Timestamp};
use tidepool_policy::{Move, Way};

use super::Pass;
use super::phases::{End, Situation, next_phase};
use super::placement::take_ownership;
use crate::store::events::{self, About};
use crate::store::members::Member;
use crate::store::migrations::{self, Migration};
use crate::store::placements::Placement;
use crate::store::{Db, Result, clusters, instances, placements};

/// Stores a planned move, which reserves its destination before anything else. Gives its number.
pub async fn begin(db: &mut Db, planned: &Move, now: Timestamp) -> Result<i64> {
    let mut instance = instances::find(db, &planned.instance).await?.ok_or(sqlx::Error::RowNotFound)?;
    let cluster = clusters::get(db, &instance.cluster).await?;
    // A volume that is on no host is first given to the one that will send it.
    if instance.host.is_none() {
        (instance.host, instance.epoch) = (Some(planned.from.clone()), instance.epoch + 1);
        instances::update(db, &instance).await?;
        placements::reserve(db, &instance.id, &planned.from, Acu::ZERO, now).await?;
        placements::intend(db, &instance.id, &planned.from, Intent::Stop, now).await?;
    }
    placements::reserve(db, &instance.id, &planned.to.host, planned.to.reserve, now).await?;
    let how = match planned.to.way {
        Way::Restart => "",
        Way::Copy { .. } => " its volume, with the engine stopped,",
        Way::Live { mirror: false, .. } => " live",
        Way::Live { mirror: true, .. } => " live, with its volume,",
    };
    let message = format!("Moving{how} from {} to {}. {}", planned.from, planned.to.host, planned.to.reason);
    events::record(db, now, About::Cluster(&cluster, Some(&planned.from)), "migration_started", &message).await?;
    migrations::insert(db, planned, instance.epoch + 1, now).await
}

pub(super) async fn advance(pass: &Pass<'_>, db: &mut Db, member: &Member, moving: &Migration) -> Result<bool> {
    let Migration { seq, instance, from, to, .. } = moving;
    let end = |host| match member.placement_on(host).and_then(|placement| pass.observed.answer(placement)) {
        Some(answer) => End::At(answer.standing, answer.problem.clone()),
        None if pass.observed.host(host).is_some() => End::Unanswered,
        None => End::Silent,
    };
    // A deleted cluster's volume is copied all the same, and its engine is never started.
    let is_retained = !member.is_live() && moving.way.is_copy();
    let afterwards = if is_retained { Intent::Stop } else { Intent::Run };
    let situation = Situation {
        phase: moving.phase,
        has_passage: moving.way != Way::Restart,
        waited: pass.waited_since(moving.phase_since),
        source: end(from),
        destination: end(to),
        deleted: !member.is_live() && !is_retained,
        arrives_stopped: member.placement_on(to).is_some_and(|there| there.intent == Intent::Stop),
        must_stay_paused: member.placement_on(to).is_some_and(|there| there.start == Acu::ZERO)
            && pass.hosts.iter().any(|host| host.id == *from && host.facts.hypervisor.is_some()),
    };
    let Some((phase, error)) = next_phase(&situation, &pass.manager.settings.moves) else { return Ok(false) };
    // It is called off in one phase, and known to be in the next.
    let error = error.or(moving.error.clone().filter(|_| phase == Phase::Cancelled));
    match phase {
        Phase::Reserving => {}
        Phase::Copying => placements::intend(db, instance, from, Intent::Send, pass.now).await?,
        Phase::Cancelling => placements::intend(db, instance, from, afterwards, pass.now).await?,
        Phase::Stopping => placements::intend(db, instance, from, Intent::Stop, pass.now).await?,
        Phase::Starting => {
            placements::intend(db, instance, from, Intent::Stop, pass.now).await?;
            take_ownership(pass, db, member, member.placement_on(to).ok_or(sqlx::Error::RowNotFound)?, afterwards)
                .await?;
            let stored = migrations::get(db, *seq).await?;
            let reason = format!("It moved here from {from}. {}", stored.reason);
            instances::set_host_reason(db, instance, &reason, &stored.decision).await?;
        }
        Phase::Failed if moving.way.takes_volume() => {}
        Phase::Completed | Phase::Failed => placements::remove(db, instance, from).await?,
        Phase::Cancelled => {
            placements::remove(db, instance, to).await?;
            if member.is_live() {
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

/// After a failed move between storage domains, the source keeps its copy until the destination has run the instance.
pub(super) async fn release_old_copy(pass: &Pass<'_>, db: &mut Db, member: &Member, home: &Placement) -> Result<bool> {
    let has_run =
        pass.observed.answer(home).is_some_and(|it| matches!(it.standing, Standing::Running | Standing::Paused));
    let Some(old) = member.placements.iter().find(|it| has_run && it.host != home.host) else { return Ok(false) };
    placements::remove(db, &old.instance, &old.host).await.map(|()| true)
}
