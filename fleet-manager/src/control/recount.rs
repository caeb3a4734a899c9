//! After the state has been restored from a backup, takes from each host's first report what has happened since.
//!
//! Only then is a host believed about what it owns. Nothing is decided or ordered until all have been heard or fenced.

use std::sync::Arc;

use tidepool_model::api::{Phase, PromotionPhase};
use tidepool_model::protocol::charter::{Condition, Duty};
use tidepool_model::protocol::host::{InstanceReport, Intent, Standing};

use super::Control;
use crate::state::{Change, Member, State};
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::events::About;
use crate::store::hosts::Host;
use crate::store::instances::Instance;
use crate::store::migrations::Migration;
use crate::store::promotions::Promotion;

const CAUSE: &str = "the fleet's state was restored from a backup";

pub(super) fn take_newer(control: &mut Control, host: &Host, reports: &[InstanceReport]) {
    let kept_for = *control.settings.retention.deleted_volumes;
    let state = &mut control.state;
    for report in reports {
        let Some(member) = state.clusters.member(&report.instance).cloned() else {
            let message =
                format!("{} is newer than the restored state. It is stopped, and its volume is kept.", report.instance);
            state.event(About::Host(&host.id), "instance_unknown", &message);
            continue;
        };
        if report.epoch > member.instance.epoch && report.standing != Standing::Departed {
            take_owner(state, &member, host, report);
        }
        let Some(condition) = report.condition.as_ref().filter(|it| it.revision > member.cluster.revision) else {
            continue;
        };
        let mut cluster = Cluster::clone(&member.cluster);
        if cluster.lifecycle == Lifecycle::Deleted {
            // It may have been restored since, so its tenant gets the time to do that again.
            cluster.purge_after = Some(state.now + kept_for);
        }
        // Any other would be told to write under a revision that it has yet to see.
        if condition.duty == Duty::Write && !member.instance.is_retired() {
            take_writer(state, &member, cluster, condition);
        } else if cluster.lifecycle == Lifecycle::Deleted {
            state.put(Change::Cluster(Arc::new(cluster)));
        }
    }
}

fn take_owner(state: &mut State, member: &Member, host: &Host, report: &InstanceReport) {
    let id = &member.instance.id;
    if let Some(moving) = member.migration.as_deref() {
        let (phase, error) = (Phase::Cancelled, Some(CAUSE.into()));
        state.put(Change::Migration(Arc::new(Migration { phase, error, phase_since: state.now, ..moving.clone() })));
    }
    member.placements.iter().for_each(|placement| state.remove_placement(id, &placement.host));
    let (storage_domain, has_data) =
        (Some(host.facts.storage_domain.clone()), member.instance.has_data || report.has_data);
    let instance = member.instance.clone();
    state.put_instance(Instance {
        host: Some(host.id.clone()),
        epoch: report.epoch,
        storage_domain,
        has_data,
        ..instance
    });
    state.reserve(id, &host.id, member.cluster.range.floor());
    state.intend(id, &host.id, Intent::Run);
    let message = format!("{id} was found on {}, after {CAUSE}.", host.id);
    state.event(About::Cluster(&member.cluster, Some(&host.id)), "instance_found", &message);
}

fn take_writer(state: &mut State, member: &Member, mut cluster: Cluster, condition: &Condition) {
    if let Some(promotion) = member.promotion.as_deref() {
        let (phase, error) = (PromotionPhase::Cancelled, Some(CAUSE.into()));
        state.put(Change::Promotion(Arc::new(Promotion { phase, error, phase_since: state.now, ..promotion.clone() })));
    }
    let id = &member.instance.id;
    if cluster.writer != *id {
        // Any of the others may have been lost in a failover, with commits that this one never had.
        let live = state.clusters.members_of(&cluster.id).filter(|other| !other.instance.is_retired());
        for instance in live.map(|other| other.instance.clone()).collect::<Vec<_>>() {
            state.put_instance(Instance { lost: instance.id != *id, ..instance });
        }
    }
    // The revision stays the one reported, so that a writer of the next still counts as later.
    (cluster.writer, cluster.revision) = (id.clone(), condition.revision);
    state.put(Change::Cluster(Arc::new(cluster)));
}
