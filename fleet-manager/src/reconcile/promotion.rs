//! Changes a cluster's writer: stores each phase that `replication::phases` decides on. The charters follow from it.

use tidepool_model::api::{PromotionKind, PromotionPhase};
use tidepool_model::{HostId, InstanceId, Timestamp};

use super::{Pass, membership};
use crate::replication::phases::{self, Step};
use crate::replication::{Peers, synchrony};
use crate::store::clusters::{self, Cluster};
use crate::store::events::{self, About};
use crate::store::promotions::{self, Promotion};
use crate::store::{Db, Result};

/// Why a promotion is begun.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Request,
    Drain(&'a HostId),
    Loss,
    Operator { vouched: bool },
}

pub async fn begin(
    db: &mut Db,
    cluster: &mut Cluster,
    to: &InstanceId,
    occasion: Occasion<'_>,
    now: Timestamp,
) -> Result<Promotion> {
    let (kind, reason) = match occasion {
        Occasion::Request => (PromotionKind::Switchover, "It was asked for.".to_owned()),
        Occasion::Drain(host) => (PromotionKind::Switchover, format!("The writer's host, {host}, is draining.")),
        Occasion::Loss => (PromotionKind::Failover, "The writer is lost, and replication was synchronous.".to_owned()),
        Occasion::Operator { .. } => {
            (PromotionKind::Forced, "An operator accepted that commits may be lost.".to_owned())
        }
    };
    clusters::update(db, cluster).await?;
    let mut promotion = Promotion {
        seq: 0,
        cluster: cluster.id.clone(),
        kind,
        from: cluster.writer.clone(),
        to: to.clone(),
        vouched: matches!(occasion, Occasion::Operator { vouched: true }),
        phase: if kind == PromotionKind::Switchover { PromotionPhase::Preparing } else { PromotionPhase::Fencing },
        revision: cluster.revision,
        reason,
        error: None,
        started_at: now,
        phase_since: now,
    };
    promotions::insert(db, &mut promotion).await?;
    let message = format!("Promoting {to} in place of {}. {}", cluster.writer, promotion.reason);
    events::record(db, now, About::Cluster(cluster, None), "promotion_started", &message).await?;
    Ok(promotion)
}

pub(super) async fn advance(
    pass: &Pass<'_>,
    db: &mut Db,
    cluster: &mut Cluster,
    peers: &Peers,
    mut promotion: Promotion,
) -> Result<bool> {
    let settings = &pass.manager.settings;
    let step = if cluster.is_live() {
        phases::next(&promotion, peers, pass.waited_since(promotion.phase_since), settings)
    } else {
        Some(Step::GiveUp("the cluster was deleted".into()))
    };
    promotion.phase = match step {
        None => return Ok(false),
        Some(Step::Fence) => PromotionPhase::Fencing,
        Some(Step::Promote { to, lost }) => {
            for id in &lost {
                let kept_until = pass.now + *settings.retention.deleted_volumes;
                membership::replace_lost(db, cluster, id, pass.now, kept_until).await?;
            }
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
    clusters::update(db, cluster).await?;
    (promotion.revision, promotion.phase_since) = (cluster.revision, pass.now);
    promotions::update(db, &promotion).await?;

    let Promotion { kind, from, to, phase, error, .. } = promotion;
    if phase.has_ended() {
        let message = match error {
            None => format!("{to} is the writer, in place of {from}."),
            Some(why) => format!("The promotion of {to} ended as {phase}: {why}. The writer is {}.", cluster.writer),
        };
        events::record(db, pass.now, About::Cluster(cluster, None), &format!("promotion_{phase}"), &message).await?;
        metrics::counter!("tidepool_promotions_total", "kind" => kind.as_str(), "outcome" => phase.as_str())
            .increment(1);
    }
    Ok(true)
}
