//! What happens when a host is gone.
//!
//! ```text
//! reporting -> suspect -> lost -> fenced -> its instances are placed again
//!     ^-----------+--------+--------+       a host that was fenced, or may have been, comes back cordoned
//! ```
//!
//! Silence proves nothing, so only a fence frees a host's volumes.

use std::time::Duration;

use tidepool_model::HostId;
use tidepool_model::api::FencedBy;
use tidepool_model::settings;

use super::membership;
use crate::control::{Control, intake};
use crate::replication::{Peer, synchrony};
use crate::state::{Change, Member, Record, State};
use crate::store::clusters::Cluster;
use crate::store::events::About;
use crate::store::hosts::{Fence, Host, Schedule};
use crate::store::instances::Instance;
use crate::store::tokens::Part;

/// Recoveries are saved up for this long at most.
const BURST: Duration = Duration::from_secs(6);

pub struct Recovery {
    /// So much of the fleet is silent that the fault is more likely the network's, or this leader's.
    pub is_stopped: bool,
    /// That is so, or may turn out to be once every host has had its time to report.
    is_wary: bool,
    /// When recovery last went on again. The hosts of a network that has healed do not all come back at once.
    resumed_at: Option<Duration>,
    /// The instances that may be recovered now.
    credit: f64,
    credited_at: Duration,
}

impl Recovery {
    pub fn new(settings: &settings::Recovery) -> Self {
        let credit = earned(settings, BURST).max(1.0);
        Self { is_stopped: false, is_wary: true, resumed_at: None, credit, credited_at: Duration::ZERO }
    }
}

fn earned(settings: &settings::Recovery, time: Duration) -> f64 {
    f64::from(settings.instances_per_minute) * time.as_secs_f64() / 60.0
}

pub fn is_lost(control: &Control, host: &HostId) -> bool {
    control.observed.silence(host) >= *control.settings.fleet.silent_after + *control.settings.recovery.lost_after
}

pub(super) fn round(control: &mut Control) {
    let Control { recovery, observed, settings, state, .. } = control;
    let limits = &settings.recovery;
    let since = observed.clock - std::mem::replace(&mut recovery.credited_at, observed.clock);
    let most = earned(limits, BURST.max(*settings.fleet.interval)).max(1.0);
    recovery.credit = (recovery.credit + earned(limits, since)).min(most);

    let holds_any = |host: &Host| host.recounts || state.clusters.resident_ids(&host.id).next().is_some();
    // One that was emptied and then switched off says nothing of the network.
    let in_use = || state.hosts.iter().filter(|host| host.schedule == Schedule::Open || holds_any(host));
    let silent: Vec<_> = in_use().filter(|it| it.fenced_by().is_none() && observed.host(&it.id).is_none()).collect();
    let (count, all) = (silent.len(), in_use().count());
    let unasked: Vec<_> = silent.into_iter().filter(|host| host.fence.is_none() && holds_any(host)).cloned().collect();
    let is_too_many = count > 1 && count as f64 > limits.most_silent * all as f64;
    let is_sure = observed.clock >= *settings.fleet.silent_after;
    recovery.is_wary = is_too_many;
    if is_sure && std::mem::replace(&mut recovery.is_stopped, is_too_many) != is_too_many {
        recovery.resumed_at = Some(observed.clock);
        let (kind, outcome) = match is_too_many {
            true => ("recovery_stopped", "nothing is fenced or recovered unless an operator fences its host"),
            false => ("recovery_resumed", "recovery goes on"),
        };
        state.event(About::Fleet, kind, &format!("{count} of {all} hosts are silent and not fenced, so {outcome}."));
    }
    for host in unasked {
        if may_cut_off(control, &host.id) {
            control.state.put_host(Host { fence: Some(Fence::Asked), ..Host::clone(&host) });
        }
    }
}

fn may_cut_off(control: &Control, host: &HostId) -> bool {
    let Control { recovery, observed, settings, .. } = control;
    let is_calm = recovery.resumed_at.is_none_or(|at| observed.clock >= at + *settings.recovery.lost_after);
    settings.recovery.fence_command.is_some() && !recovery.is_wary && is_calm && is_lost(control, host)
}

/// The hosts that the fencing command is to be run for, once that has been stored.
pub fn to_fence(control: &Control) -> impl Iterator<Item = &Host> {
    let asked = control.state.hosts.iter().filter(|host| host.fence == Some(Fence::Asked));
    asked.filter(|host| may_cut_off(control, &host.id)).map(|host| &**host)
}

pub fn fence(state: &mut State, host: &Host, by: FencedBy) {
    let how = match by {
        FencedBy::Command => "The fencing command has cut it off",
        FencedBy::Provider => "Its provider has terminated it",
        FencedBy::Operator => "An operator has said that it writes to no volume",
    };
    let message = format!("{} is fenced. {how}, so its instances may start elsewhere.", host.id);
    state.event(About::Host(&host.id), "host_fenced", &message);
    state.put_host(Host { fence: Some(Fence::Done(by)), ..host.clone() });
}

/// A fence proves nothing of a host that runs. It may still be cut off from its storage, which only an operator knows.
pub fn hear_from(state: &mut State, host: &mut Host) {
    if host.fence.take().is_some() {
        host.schedule = if host.schedule == Schedule::Open { Schedule::Cordoned } else { host.schedule };
        let message = format!("{} reports again after its fence. Uncordon it once it has its storage back.", host.id);
        state.event(About::Host(&host.id), "host_cordoned", &message);
    }
}

/// For a live instance that is doing nothing else, and whose only placement is on this fenced host.
pub(super) fn recover(control: &mut Control, member: &Member, host: &Host) {
    let Control { state, observed, recovery, settings, .. } = control;
    if recovery.credit < 1.0 || (recovery.is_wary && host.fenced_by() != Some(FencedBy::Operator)) {
        return;
    }
    let in_reach = state.hosts.of_domain(&host.facts.storage_domain).any(|other| other.fenced_by().is_none());
    if in_reach {
        recovery.credit -= 1.0;
        let message = format!("{} was on {}, which is fenced. It starts again elsewhere.", member.instance.id, host.id);
        state.event(About::Cluster(&member.cluster, Some(&host.id)), "instance_recovering", &message);
        return release(control, member, member.instance.epoch);
    }
    let writer = state.clusters.writer_of(&member.cluster.id).filter(|_| !member.is_writer());
    if writer.is_some_and(|writer| Peer::of(writer, observed, &state.hosts).is_well()) {
        recovery.credit -= 1.0;
        let mut cluster = Cluster::clone(&member.cluster);
        membership::replace_lost(state, &cluster, &member.instance.id, *settings.retention.deleted_volumes);
        cluster.synchrony = synchrony::after_change(cluster.synchrony, true, cluster.next_revision());
        state.put_cluster(&mut cluster);
    }
}

/// Takes it off its hosts, each of which is fenced or has stopped it. Its next owner's epoch is above `epoch`.
pub(super) fn release(control: &mut Control, member: &Member, epoch: i64) {
    let instance = &member.instance;
    for placement in &member.placements {
        if let Some(host) = control.state.hosts.get(&placement.host).filter(|host| host.fenced_by().is_some()) {
            let at = intake::metered_until(control, host);
            control.state.record(Record::Capacity {
                instance: instance.id.clone(),
                host: placement.host.clone(),
                at,
                next: None,
            });
        }
        control.state.remove_placement(&instance.id, &placement.host);
    }
    control.state.put_instance(Instance { host: None, epoch, ..instance.clone() });
}

/// It must hold nothing. Its certificate ends with it.
pub fn forget(control: &mut Control, host: &Host) {
    intake::end_usage(control, host);
    let tokens = control.state.access.tokens_for(&Part::Host(host.id.clone())).map(|token| token.id.clone());
    tokens.collect::<Vec<_>>().into_iter().for_each(|id| control.state.put(Change::NoToken(id)));
    control.state.put(Change::NoHost(host.id.clone()));
    control.observed.forget_host(&host.id);
    control.metered.remove(&host.id);
}
