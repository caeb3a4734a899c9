//! Gives a new or restored instance a host. The host has the last word, so it owns the volume only once it has reserved.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidepool_model::api::Stuck;
use tidepool_model::protocol::host::{Intent, Standing};
use tidepool_policy::Fleet;

use super::Pass;
use crate::domains::Domains;
use crate::store::events::{self, About};
use crate::store::members::Member;
use crate::store::placements::{self, Placement};
use crate::store::{Db, Result, instances};

/// A refusal stands this long, so that an instance with only one possible host does not spin.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);
const STRANDED: &str = "its volume is on a host that is draining, and must first be copied to another";

pub(super) async fn place_pending(pass: &Pass<'_>, db: &mut Db, members: &[Member], fleet: &mut Fleet) -> Result<bool> {
    let (mut changed, mut pending) = (false, BTreeMap::new());
    let domains = Domains::of(&pass.hosts);
    // A reader is seeded from its writer.
    let founded: BTreeSet<_> = members.iter().filter(|it| it.instance.has_data).map(|it| &it.cluster.id).collect();
    let needs_host =
        |it: &&Member| it.is_live() && it.placements.is_empty() && (it.is_writer() || founded.contains(&it.cluster.id));
    for member @ Member { cluster, instance, .. } in members.iter().filter(needs_host) {
        let stranded = || Stuck { reason: STRANDED.into(), decision: Box::default() };
        match if domains.stranding(member).is_some() { Err(stranded()) } else { fleet.place(&instance.id) } {
            Ok(chosen) => {
                placements::reserve(db, &instance.id, &chosen.host, chosen.reserve, pass.now).await?;
                instances::set_host_reason(db, &instance.id, &chosen.reason, &chosen.decision).await?;
                changed = true;
            }
            Err(stuck) => {
                if !pass.manager.verdicts().pending.contains_key(&instance.id) {
                    let message = format!("The {} is pending: {}.", member.role(), stuck.reason);
                    events::record(db, pass.now, About::Cluster(cluster, None), "instance_pending", &message).await?;
                    pass.manager.shortage.notify_one();
                    changed = true;
                }
                pending.insert(instance.id.clone(), stuck);
            }
        }
    }
    pass.manager.verdicts().pending = pending;
    Ok(changed)
}

/// A client is usually waiting for these, so they do not wait for the next round.
pub(super) async fn rehome_refused(
    pass: &Pass<'_>,
    db: &mut Db,
    members: &[Member],
    fleet: &mut Fleet,
) -> Result<bool> {
    let mut changed = false;
    for member in members.iter().filter(|member| member.is_live()) {
        let answer = member.home().and_then(|home| pass.observed.answer(home));
        if answer.is_some_and(|answer| answer.standing == Standing::Refused)
            && let Some(planned) = fleet.start_elsewhere(&member.instance.id)
        {
            super::migration::begin(db, &planned, pass.now).await?;
            changed = true;
        }
    }
    Ok(changed)
}

pub(super) async fn advance(pass: &Pass<'_>, db: &mut Db, member: &Member) -> Result<bool> {
    let Some(asked) = member.placements.first() else { return Ok(false) };
    let patience = match pass.observed.answer(asked).map(|answer| answer.standing) {
        Some(Standing::Reserved) => {
            take_ownership(pass, db, member, asked, Intent::Run).await?;
            let (reason, _) = instances::host_reason(db, &member.instance.id).await?;
            let about = About::Cluster(&member.cluster, Some(&asked.host));
            events::record(db, pass.now, about, "instance_placed", &reason.unwrap_or_default()).await?;
            return Ok(true);
        }
        Some(Standing::Refused) => REFUSAL_STANDS,
        _ => *pass.manager.settings.moves.reserve_deadline,
    };
    if pass.waited_since(asked.since) < patience {
        return Ok(false);
    }
    placements::remove(db, &asked.instance, &asked.host).await?;
    pass.manager.verdicts().refused_at.insert(asked.host.clone(), pass.now);
    Ok(true)
}

/// Begins a new epoch, in which only this placement's host may open the volume.
pub(super) async fn take_ownership(
    pass: &Pass<'_>,
    db: &mut Db,
    member: &Member,
    owner: &Placement,
    intent: Intent,
) -> Result<()> {
    let host = pass.hosts.iter().find(|host| host.id == owner.host).ok_or(sqlx::Error::RowNotFound)?;
    let mut instance = member.instance.clone();
    instance.host = Some(host.id.clone());
    instance.storage_domain = Some(host.facts.storage_domain.clone());
    instance.epoch += 1;
    instances::update(db, &instance).await?;
    placements::intend(db, &instance.id, &host.id, intent, pass.now).await
}
