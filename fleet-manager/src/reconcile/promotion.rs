//! Changes a cluster's writer: enters each phase that `replication::phases` decides on. The charters follow from it.

use std::sync::Arc;

use tidepool_model::api::{PromotionKind, PromotionPhase};
use tidepool_model::{HostId, InstanceId};

use super::membership;
use crate::control::Control;
use crate::replication::phases::{self, Step};
use crate::replication::{Peers, synchrony};
use crate::state::{Change, State};
use crate::store::clusters::Cluster;
use crate::store::events::About;
use crate::store::promotions::Promotion;

/// Why a promotion is begun.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Request,
    Drain(&'a HostId),
    Loss,
    Operator { vouched: bool },
}

pub fn begin(state: &mut State, cluster: &mut Cluster, to: &InstanceId, occasion: Occasion<'_>) -> Arc<Promotion> {
    let (kind, reason) = match occasion {
        Occasion::Request => (PromotionKind::Switchover, "It was asked for.".to_owned()),
        Occasion::Drain(host) => (PromotionKind::Switchover, format!("The writer's host, {host}, is draining.")),
        Occasion::Loss => (PromotionKind::Failover, "The writer is lost, and replication was synchronous.".to_owned()),
        Occasion::Operator { .. } => {
            (PromotionKind::Forced, "An operator accepted that commits may be lost.".to_owned())
        }
    };
    state.put_cluster(cluster);
    let promotion = Arc::new(Promotion {
        seq: state.next_number(),
        cluster: cluster.id.clone(),
        kind,
        from: cluster.writer.clone(),
        to: to.clone(),
        vouched: matches!(occasion, Occasion::Operator { vouched: true }),
        phase: if kind == PromotionKind::Switchover { PromotionPhase::Preparing } else { PromotionPhase::Fencing },
        revision: cluster.revision,
        reason,
        error: None,
        started_at: state.now,
        phase_since: state.now,
    });
    state.put(Change::Promotion(promotion.clone()));
    let message = format!("Promoting {to} in place of {}. {}", cluster.writer, promotion.reason);
    state.event(About::Cluster(cluster, None), "promotion_started", &message);
    promotion
}

pub(super) fn advance(control: &mut Control, cluster: &mut Cluster, peers: &Peers, mut promotion: Promotion) {
    let step = if cluster.is_live() {
        phases::next(&promotion, peers, control.waited_since(promotion.phase_since), &control.settings)
    } else {
        Some(Step::GiveUp("the cluster was deleted".into()))
    };
    let Control { state, settings, .. } = control;
    promotion.phase = match step {
        None => return,
        Some(Step::Fence) => PromotionPhase::Fencing,
        Some(Step::Promote { to, lost }) => {
            lost.iter()
                .for_each(|id| membership::replace_lost(state, cluster, id, *settings.retention.deleted_volumes));
            let mut others = peers.readers.iter().chain([&peers.writer]).filter(|it| it.id != to && it.has_data);
            let keeps_a_reader = others.any(|it| !lost.contains(&it.id));
            cluster.synchrony = synchrony::after_change(cluster.synchrony, keeps_a_reader, cluster.next_revision());
            (cluster.writer, promotion.to) = (to.clone(), to);
            PromotionPhase::Promoting
        }
        Some(Step::Complete) => PromotionPhase::Completed,
        Some(Step::GiveUp(why)) => {
            promotion.error = Some(why);
            if promotion.phase == PromotionPhase::Promoting {
                PromotionPhase::Failed
            } else {
                PromotionPhase::Cancelled
            }
        }
    };
    state.put_cluster(cluster);
    (promotion.revision, promotion.phase_since) = (cluster.revision, state.now);
    state.put(Change::Promotion(Arc::new(promotion.clone())));

    let Promotion { kind, from, to, phase, error, .. } = promotion;
    if phase.has_ended() {
        let message = match error {
            None => format!("{to} is the writer, in place of {from}."),
            Some(why) => format!("The promotion of {to} ended as {phase}: {why}. The writer is {}.", cluster.writer),
        };
        state.event(About::Cluster(cluster, None), &format!("promotion_{phase}"), &message);
        metrics::counter!("tidepool_promotions_total", "kind" => kind.as_str(), "outcome" => phase.as_str())
            .increment(1);
    }
}
