//! Asks the policy about the fleet's size, and stores what is to be done about it.

use std::collections::BTreeMap;

use tidepool_forecast::HOUR;
use tidepool_model::api::{self, MachinePhase, SizeAdvice};
use tidepool_model::settings::SizingMode;
use tidepool_model::{Acu, Bytes, HostId, Timestamp};
use tidepool_platform::{now, secret};
use tidepool_policy::{Advice, Sizer, Supply};

use super::supplier::Stock;
use super::{enter, phases};
use crate::domains::Domains;
use crate::manager::Manager;
use crate::reconcile::snapshot;
use crate::store::events::{self, About};
use crate::store::hosts::{self, Host, Schedule};
use crate::store::machines::{self, Machine};
use crate::store::members::{self, Member};
use crate::store::{Db, Result, peaks};

#[derive(Default)]
pub(super) struct Adviser {
    pub sizer: Sizer,
    /// The last difference between the hosts and those wanted that there was an event for, and when.
    announced: Option<(i64, Timestamp)>,
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}

/// The sizes of the volumes that no instance runs on, for each host that has the only copy of some.
fn retained(manager: &Manager, members: &[Member], hosts: &[Host]) -> BTreeMap<HostId, Vec<Bytes>> {
    let (observed, domains, mut retained) = (manager.observed(), Domains::of(hosts), BTreeMap::<_, Vec<_>>::new());
    for Member { instance, .. } in members.iter().filter(|member| member.placements.is_empty()) {
        if let Some([host]) = instance.storage_domain.as_deref().map(|domain| domains.hosts(domain)) {
            let size = observed.host(&host.id).and_then(|seen| *seen.volumes.as_ref()?.get(&instance.id)?);
            retained.entry(host.id.clone()).or_default().push(size.unwrap_or_default());
        }
    }
    retained
}

impl Adviser {
    /// Says whether any part's orders may have changed.
    pub async fn advise(
        &mut self,
        manager: &Manager,
        db: &mut Db,
        stock: Option<&Stock>,
        warnings: &mut Vec<String>,
    ) -> Result<bool> {
        let (now, limits) = (now(), &manager.settings.fleet_size);
        let (members, hosts) = (members::all(db).await?, hosts::all(db).await?);
        let offer = stock.and_then(|stock| stock.offer.as_ref());
        let Some(host_size) = offer.map(|offer| offer.size).or(hosts::commonest(&hosts).map(|host| host.facts.size))
        else {
            return Ok(false);
        };
        let mut machines = machines::recent(db, now - HOUR.max(*limits.boot)).await?;
        let in_phase = |phase| machines.iter().filter(move |machine| machine.shown.phase == phase);
        let is_ours = |machine: &&Machine| stock.is_some_and(|stock| stock.listed(&machine.shown).is_some());
        let returnable = in_phase(MachinePhase::Serving).filter(|it| it.spared_until.is_none_or(|until| until <= now));
        let returnable: Vec<_> = returnable.filter(is_ours).map(|it| &it.shown.host).collect();
        let emptying: Vec<_> = in_phase(MachinePhase::Emptying).map(|it| it.shown.host.clone()).collect();
        let launched = machines.iter().filter(|it| it.shown.phase != MachinePhase::Unavailable);
        let acts = limits.mode == SizingMode::Act;
        let retained = retained(manager, &members, &hosts);
        let supply = Supply {
            host_size,
            booting: count(machines.iter().filter(|it| it.shown.phase.is_coming())),
            returning: count(in_phase(MachinePhase::Returning)),
            emptying: &emptying,
            retained: &retained,
            // Advice alone is of use on any host.
            may_return: &|host| !acts || returnable.contains(&host),
            added: count(launched.filter(|it| now.since(it.shown.launched_at) < HOUR)),
            emptied: count(machines.iter().filter(|it| it.emptied_at.is_some_and(|at| now.since(at) < HOUR))),
        };
        let snapshot = snapshot::take(manager, db, &members, &hosts).await?;
        let advice = {
            let mut planner = manager.planner.lock().await;
            self.sizer.advise(planner.at(snapshot), &supply)
        };
        peaks::record(db, now, Acu::from_f64(advice.load)).await?;

        if acts {
            empty_and_keep(db, &advice, &mut machines, &hosts, now).await?;
            let zones = offer.map_or(&[][..], |offer| &offer.zones);
            // A refusal passes, so it is remembered only for as long as a boot takes.
            let is_short = |it: &&Machine| {
                it.shown.phase == MachinePhase::Unavailable && now.since(it.shown.phase_since) < *limits.boot
            };
            let short: Vec<_> = machines.iter().filter(is_short).collect();
            warnings.extend(
                short.iter().map(|it| format!("{} is passed over for now. {}", it.shown.zone, it.shown.reason)),
            );
            let zones = zones.iter().filter(|zone| short.iter().all(|it| it.shown.zone != **zone));
            add(db, &advice, zones, &machines, now).await?;
        } else {
            self.announce(db, &advice, now).await?;
        }
        let Advice { hosts, wanted_hosts, keep, add, empty, reason, choice, .. } = advice;
        let changed = acts && (empty.is_some() || !keep.is_empty());
        manager.verdicts().advice =
            Some(SizeAdvice { time: now, hosts, wanted_hosts, host_acu: host_size, add, empty, reason, choice });
        Ok(changed)
    }

    /// When the advice changes. While it only wavers, once an hour.
    async fn announce(&mut self, db: &mut Db, advice: &Advice, now: Timestamp) -> Result<()> {
        let difference = i64::from(advice.wanted_hosts) - i64::from(advice.hosts);
        let is_news =
            |(before, at): (i64, Timestamp)| difference > before || (difference != before && now.since(at) >= HOUR);
        if difference != 0 && self.announced.is_none_or(is_news) {
            events::record(db, now, About::Fleet, "fleet_size_advised", &advice.reason).await?;
            self.announced = Some((difference, now));
        } else if difference == 0 {
            self.announced.take_if(|(_, at)| now.since(*at) >= HOUR);
        }
        Ok(())
    }
}

async fn empty_and_keep(
    db: &mut Db,
    advice: &Advice,
    machines: &mut [Machine],
    hosts: &[Host],
    now: Timestamp,
) -> Result<()> {
    for machine in machines {
        let Some(host) = hosts.iter().find(|host| host.id == machine.shown.host) else { continue };
        if advice.keep.contains(&host.id) {
            phases::reopen(db, host).await?;
            enter(db, machine, MachinePhase::Serving, advice.reason.clone(), now).await?;
        } else if advice.empty.as_ref() == Some(&host.id) {
            hosts::save(db, &Host { schedule: Schedule::Draining, ..host.clone() }).await?;
            machine.emptied_at = Some(now);
            enter(db, machine, MachinePhase::Emptying, advice.reason.clone(), now).await?;
        }
    }
    Ok(())
}

/// Each goes to the zone that has the fewest.
async fn add(
    db: &mut Db,
    advice: &Advice,
    zones: impl Iterator<Item = &String>,
    machines: &[Machine],
    now: Timestamp,
) -> Result<()> {
    let in_zone =
        |zone: &String| machines.iter().filter(|it| it.shown.zone == *zone && !it.shown.phase.is_out()).count();
    let mut counts: BTreeMap<_, _> = zones.map(|zone| (zone, in_zone(zone))).collect();
    for _ in 0..advice.add {
        let Some((zone, count)) = counts.iter_mut().min_by_key(|(_, count)| **count) else { break };
        *count += 1;
        let host: HostId = format!("auto-{}", secret::random_text(10)).parse().map_err(sqlx::Error::Protocol)?;
        let (phase, zone, reason) = (MachinePhase::Launching, (*zone).clone(), String::new());
        let shown = api::Machine { host, provider_id: None, zone, phase, reason, launched_at: now, phase_since: now };
        let mut machine = Machine { shown, emptied_at: None, spared_until: None };
        enter(db, &mut machine, phase, advice.reason.clone(), now).await?;
    }
    Ok(())
}
