//! Brings the store's intents forward as hosts answer them, and runs the fleet policy.
//!
//! A pass is one transaction, and works only from the store and the latest reports. So a pass is safe to repeat, and
//! recovery from a crash is the ordinary path.

mod cluster;
mod deletion;
pub mod membership;
pub mod migration;
mod notices;
mod phases;
mod placement;
pub mod planner;
pub mod promotion;
mod retention;
pub mod snapshot;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepool_model::Timestamp;
use tidepool_model::protocol::host::Intent;
use tidepool_platform::now;

use self::cluster::Watches;
use self::notices::Notices;
use crate::manager::Manager;
use crate::observed::Observed;
use crate::store::hosts::{self, Host};
use crate::store::members::{self, Member};
use crate::store::{Db, Result, instances, placements};

const BETWEEN_PASSES: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const FORGET_EVERY: Duration = Duration::from_secs(600);

/// What one pass works from.
struct Pass<'a> {
    manager: &'a Manager,
    now: Timestamp,
    observed: Observed,
    hosts: Vec<Host>,
}

impl Pass<'_> {
    /// Time in which this process could have seen an answer. An outage of its own is nobody else's lateness.
    fn waited_since(&self, since: Timestamp) -> Duration {
        self.now.since(since.max(self.manager.started_at))
    }
}

pub async fn run(manager: Arc<Manager>) {
    // A large fleet's history takes a while to read, and no pass waits for it.
    let recalling = async {
        while let Err(error) = planner::recall(&manager).await {
            tracing::error!(%error, "cannot read the instances' history, and will try again");
            tokio::time::sleep(RETRY_AFTER).await;
        }
    };
    tokio::join!(recalling, keep_passing(&manager));
}

async fn keep_passing(manager: &Manager) {
    manager.warmed_up().await;
    let (mut notices, mut watches) = (Notices::default(), Watches::default());
    let (mut next_round, mut next_forgetting) = (Instant::now(), Instant::now());
    loop {
        let round_due = Instant::now() >= next_round;
        if round_due {
            next_round = Instant::now() + *manager.settings.fleet.interval;
        }
        let mut outcome = pass(manager, &mut watches, round_due.then_some(&mut notices)).await;
        if outcome.is_ok() && Instant::now() >= next_forgetting {
            next_forgetting = Instant::now() + FORGET_EVERY;
            outcome = retention::forget_expired(manager).await;
        }
        metrics::counter!("tidepool_reconcile_passes_total", "outcome" => if outcome.is_ok() { "ok" } else { "failed" })
            .increment(1);
        if let Err(error) = outcome {
            tracing::error!(%error, "a reconciling pass failed, and will be repeated");
            tokio::time::sleep(RETRY_AFTER).await;
        }
        tokio::time::sleep(BETWEEN_PASSES).await;
        tokio::time::timeout_at(next_round.into(), manager.work.notified()).await.ok();
    }
}

/// With `notices`, it is also a round of the fleet loop.
async fn pass(manager: &Manager, watches: &mut Watches, notices: Option<&mut Notices>) -> Result<()> {
    let mut db = manager.store.write().await?;
    let observed = manager.observed().clone();
    let pass = Pass { manager, now: now(), observed, hosts: hosts::all(&mut db).await? };

    let mut members = members::all(&mut db).await?;
    let mut changed = false;
    for member in &mut members {
        changed |= advance(&pass, &mut db, member).await?;
    }
    if changed {
        members = members::all(&mut db).await?;
    }
    if cluster::advance_all(&pass, &mut db, &members, watches).await? {
        (members, changed) = (members::all(&mut db).await?, true);
    }

    let snapshot = snapshot::take(manager, &mut db, &members, &pass.hosts).await?;
    let mut planner = manager.planner.lock().await;
    let fleet = planner.at(snapshot);
    changed |= placement::rehome_refused(&pass, &mut db, &members, fleet).await?;
    changed |= placement::place_pending(&pass, &mut db, &members, fleet).await?;
    if let Some(notices) = notices {
        let round = fleet.round();
        changed |= notices.record(&pass, &mut db, fleet, &round).await?;
        for planned in &round.moves {
            migration::begin(&mut db, planned, pass.now).await?;
            changed = true;
        }
        let mut verdicts = manager.verdicts();
        changed |= verdicts.ration != round.ration;
        (verdicts.stuck, verdicts.ration) = (round.stuck, round.ration);
    }
    if changed { manager.commit(db).await } else { Ok(()) }
}

/// Takes one instance a step towards what its cluster should be. Says whether anything changed.
async fn advance(pass: &Pass<'_>, db: &mut Db, member: &mut Member) -> Result<bool> {
    let reports = member.placements.iter().filter_map(|placement| pass.observed.last_report(placement));
    let learnt = !member.instance.has_data && reports.into_iter().any(|report| report.has_data);
    if learnt {
        member.instance.has_data = true;
        instances::update(db, &member.instance).await?;
    }
    let intent = if member.must_stop() { Intent::Stop } else { Intent::Run };
    let stepped = match (&member.migration, member.home()) {
        (Some(moving), _) => migration::advance(pass, db, member, moving).await?,
        (None, _) if !member.is_live() => deletion::advance(pass, db, member).await?,
        (None, None) => placement::advance(pass, db, member).await?,
        // It is being fenced, or no longer is, or was restored before it had stopped.
        (None, Some(home)) if home.intent != intent => {
            placements::intend(db, &home.instance, &home.host, intent, pass.now).await?;
            true
        }
        (None, Some(home)) => migration::release_old_copy(pass, db, member, home).await?,
    };
    Ok(learnt || stepped)
}
