//! Brings each machine forward by what the store, its host and its provider show.

use std::collections::BTreeSet;

use tidepool_model::api::MachinePhase::{self, Booting, Emptying, Launching, Returned, Returning, Serving};
use tidepool_model::api::Phase;
use tidepool_model::settings::SizingMode;
use tidepool_model::{HostId, Timestamp};
use tidepool_platform::now;

use super::supplier::Stock;
use super::{enter, holdings};
use crate::domains::Domains;
use crate::manager::Manager;
use crate::observed::Observed;
use crate::store::hosts::{self, Host, Schedule};
use crate::store::machines::{self, Machine};
use crate::store::members::{self, Member};
use crate::store::migrations::{self, Migration};
use crate::store::{Db, Result, usage};

struct Step<'a> {
    manager: &'a Manager,
    now: Timestamp,
    observed: Observed,
    members: &'a [Member],
    /// As far back as any emptying goes.
    moves: Vec<Migration>,
    domains: Domains<'a>,
    stock: Option<&'a Stock>,
    surveyors: BTreeSet<HostId>,
    warnings: &'a mut Vec<String>,
}

/// Says whether anything changed.
pub(super) async fn advance(
    manager: &Manager,
    db: &mut Db,
    stock: Option<&Stock>,
    warnings: &mut Vec<String>,
) -> Result<bool> {
    let (now, machines) = (now(), machines::recent(db, Timestamp(i64::MAX)).await?);
    let members = if machines.is_empty() { Vec::new() } else { members::all(db).await? };
    let (hosts, observed) = (hosts::all(db).await?, manager.observed().clone());
    let (domains, surveyors) = (Domains::of(&hosts), BTreeSet::new());
    let emptying = machines.iter().filter(|it| it.shown.phase == Emptying).map(|it| it.shown.phase_since);
    let moves = migrations::recent(db, emptying.min().unwrap_or(now)).await?;
    let mut step = Step { manager, now, observed, members: &members, moves, domains, stock, surveyors, warnings };
    let (mut changed, mut has_removed) = (false, false);
    for mut machine in machines {
        let host = hosts.iter().find(|host| host.id == machine.shown.host);
        let Some((phase, reason)) = step.next(&mut machine, host) else { continue };
        match (host, machine.shown.phase, phase) {
            // One at a time, since each may have been judged safe because of the other.
            (Some(_), _, Returning) if std::mem::replace(&mut has_removed, true) => continue,
            (Some(host), _, Returning) => {
                usage::end_all_on(db, &host.id, host.metered_until).await?;
                hosts::remove(db, &host.id).await?;
                manager.observed().forget_host(&host.id);
                manager.verdicts().refused_at.remove(&host.id);
            }
            (Some(host), Emptying, Serving) => reopen(db, host).await?,
            _ => {}
        }
        enter(db, &mut machine, phase, reason, now).await?;
        changed = true;
    }
    let mut verdicts = manager.verdicts();
    changed |= verdicts.surveyors != step.surveyors;
    verdicts.surveyors = step.surveyors;
    Ok(changed)
}

/// An operator's cordon stands.
pub(super) async fn reopen(db: &mut Db, host: &Host) -> Result<()> {
    let schedule = if host.schedule == Schedule::Draining { Schedule::Open } else { host.schedule };
    hosts::save(db, &Host { schedule, ..host.clone() }).await
}

impl Step<'_> {
    fn next(&mut self, machine: &mut Machine, host: Option<&Host>) -> Option<(MachinePhase, String)> {
        let limits = &self.manager.settings.fleet_size;
        let listed = self.stock.and_then(|stock| stock.listed(&machine.shown));
        let has_ended = listed.is_some_and(|listed| listed.has_ended);
        let is_gone = self.stock.is_some_and(|stock| stock.is_gone(&machine.shown));
        // An outage of this process is not the machine's lateness.
        let waited = |since: Timestamp| self.now.since(since.max(self.manager.started_at));
        let shown = &mut machine.shown;
        match (shown.phase, host) {
            (Launching, _) if let Some(listed) = listed => {
                shown.provider_id = Some(listed.id.clone());
                Some((Booting, format!("The provider has it as {}.", listed.id)))
            }
            (Launching | Booting, Some(_)) => Some((Serving, "It has joined the fleet.".into())),
            (Booting, None) if has_ended => Some((Returned, "The provider ended it before it had joined.".into())),
            (Launching | Booting, None) if waited(shown.phase_since) >= *limits.join_deadline => {
                Some((Returning, format!("It did not join within {}.", limits.join_deadline)))
            }
            (Serving | Emptying, Some(host)) if is_gone && self.observed.host(&host.id).is_none() => {
                let Some(held) = holdings::by_intent(host, self.members, &self.domains) else {
                    return Some((Returning, "It is silent and gone from the provider, and held nothing.".into()));
                };
                self.warnings.push(format!("{} is silent and gone from the provider, and {held}", host.id));
                None
            }
            (Emptying, Some(host)) => {
                let is_late = waited(shown.phase_since) >= *limits.empty_deadline;
                let given_up = match self.what_it_holds(host) {
                    _ if host.schedule != Schedule::Draining => "An operator ended its drain.".into(),
                    _ if limits.mode != SizingMode::Act => "fleet_size.mode is no longer act.".into(),
                    None => return Some((Returning, "It holds no instance, and no only copy of a volume.".into())),
                    Some(_) if let Some(cause) = self.obstacle(host, shown.phase_since) => cause,
                    Some(held) if is_late => format!("After {}, {held}.", limits.empty_deadline),
                    Some(held) => {
                        self.warnings.push(format!("{} is not yet returned: {held}", host.id));
                        return None;
                    }
                };
                machine.spared_until = Some(self.now + *limits.empty_deadline);
                Some((Serving, given_up))
            }
            _ => None,
        }
    }

    /// What makes it better to keep the host than to go on.
    fn obstacle(&self, host: &Host, since: Timestamp) -> Option<String> {
        let is_failed_copy = |it: &&Migration| {
            it.from == host.id && it.way.is_copy() && it.phase == Phase::Cancelled && it.phase_since >= since
        };
        if let Some(failed) = self.moves.iter().find(is_failed_copy) {
            return Some(format!(
                "A copy failed, and each stops a database: {}.",
                failed.error.as_deref().unwrap_or("?")
            ));
        }
        let waits = |it: &Member| it.is_live() && self.domains.stranding(it) == Some(&host.facts.storage_domain);
        self.members.iter().any(waits).then(|| "A cluster whose volume is on it has been restored.".into())
    }

    fn what_it_holds(&mut self, host: &Host) -> Option<String> {
        holdings::by_intent(host, self.members, &self.domains).or_else(|| {
            let witness = holdings::witness(host, &self.observed, &self.domains);
            self.surveyors.extend(witness.into_iter().chain([host]).map(|host| host.id.clone()));
            holdings::by_report(host, &self.observed, &self.domains)
        })
    }
}
