//! Takes each cluster as a whole a step forward: its version, its synchronous replication, and who its writer is.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_model::api::PromotionPhase;
use tidepool_model::{ClusterId, InstanceId, Timestamp};

use super::promotion::{self, Occasion};
use super::{Pass, deletion};
use crate::replication::synchrony::{self, Situation};
use crate::replication::{Peer, Peers, State, fitness};
use crate::store::clusters::{self, Cluster, Synchrony};
use crate::store::events::{self, About};
use crate::store::members::{self, Member};
use crate::store::{Db, Result, hosts, promotions};

/// After a promotion that did not complete, a drain restarts the writer instead.
const DRAIN_COOLDOWN: Duration = Duration::from_secs(300);

/// How long each writer's troubles have lasted. A restart of this process counts them afresh.
#[derive(Default)]
pub(super) struct Watches(BTreeMap<ClusterId, Watch>);

#[derive(Default)]
struct Watch {
    writer: Option<InstanceId>,
    lost_since: Option<Timestamp>,
    is_loss_announced: bool,
    deserted_since: Option<Timestamp>,
}

pub(super) async fn advance_all(
    pass: &Pass<'_>,
    db: &mut Db,
    members: &[Member],
    watches: &mut Watches,
) -> Result<bool> {
    let (clusters, mut changed) = (members::by_cluster(members), false);
    watches.0.retain(|id, _| clusters.get(id).is_some_and(|members| members[0].cluster.is_live()));
    for members in clusters.values() {
        changed |= advance(pass, db, members, watches).await?;
    }
    Ok(changed)
}

async fn advance(pass: &Pass<'_>, db: &mut Db, members: &[&Member], watches: &mut Watches) -> Result<bool> {
    let Some(writer) = members.iter().find(|member| member.is_writer()) else { return Ok(false) };
    let Member { cluster, promotion, .. } = writer;
    if promotion.is_none() && !cluster.is_live() {
        return deletion::expire(pass, db, cluster, members).await;
    }
    if cluster.engine_version.is_none()
        && let engine_version @ Some(_) = hosts::newest_version(&pass.hosts, cluster.engine)
    {
        return clusters::update(db, &mut Cluster { engine_version, ..cluster.clone() }).await.map(|()| true);
    }
    if cluster.readers == 0 {
        return Ok(false);
    }
    let Some(peers) = Peers::of(members.iter().copied(), &pass.observed, &pass.hosts) else { return Ok(false) };
    let (mut cluster, watch) = (cluster.clone(), watches.0.entry(cluster.id.clone()).or_default());
    if watch.writer.as_ref() != Some(&cluster.writer) {
        *watch = Watch { writer: Some(cluster.writer.clone()), ..Watch::default() };
    }
    if let Some(promotion) = promotion {
        // Should it be cancelled, the waits begin again.
        (watch.lost_since, watch.deserted_since) = (None, None);
        return promotion::advance(pass, db, &mut cluster, &peers, promotion.clone()).await;
    }
    let situation = Situation {
        peers: &peers,
        is_wanted: cluster.synchronous,
        is_deserted: watch.is_deserted(pass, writer, &peers),
        has_straggler: members.iter().any(|it| it.instance.is_retired() && !it.instance.lost && it.home().is_some()),
        max_lag: cluster.max_lag(),
        next_revision: cluster.next_revision(),
        now: pass.now,
    };
    Ok(synchronise(pass, db, &mut cluster, &situation).await?
        || fail_over(pass, db, &mut cluster, &peers, watch).await?
        || step_aside(pass, db, &mut cluster, &peers, writer).await?)
}

impl Watch {
    /// Readers also lose a writer whose host is on its way to being silent, which is no reason to stop waiting for them.
    fn is_deserted(&mut self, pass: &Pass<'_>, writer: &Member, peers: &Peers) -> bool {
        let is_heard = writer.home().is_some_and(|home| pass.observed.is_reporting(&home.host));
        let is_alone =
            is_heard && peers.writer.state == State::Running && !peers.readers.iter().any(Peer::is_streaming);
        self.deserted_since = is_alone.then(|| self.deserted_since.unwrap_or(pass.now));
        self.deserted_since.is_some_and(|since| pass.now.since(since) >= *pass.manager.settings.readers.wait_for_reader)
    }

    /// Attempts to start do not end the count, and none is cut short.
    fn is_lost(&mut self, pass: &Pass<'_>, writer: &Peer) -> bool {
        if writer.is_well() {
            (self.lost_since, self.is_loss_announced) = (None, false);
        }
        matches!(writer.state, State::Silent | State::Down)
            && pass.now.since(*self.lost_since.get_or_insert(pass.now)) >= *pass.manager.settings.readers.failover_after
    }
}

async fn synchronise(pass: &Pass<'_>, db: &mut Db, cluster: &mut Cluster, situation: &Situation<'_>) -> Result<bool> {
    let next = synchrony::next(cluster.synchrony, situation);
    if next == cluster.synchrony {
        return Ok(false);
    }
    cluster.synchrony = next;
    clusters::update(db, cluster).await?;
    let (kind, message) = match next {
        Synchrony::Proven => {
            ("synchronous_proven", "Every commit is on a reader, so a lost writer would be replaced unasked.".into())
        }
        Synchrony::Off if cluster.synchronous => {
            let wait = pass.manager.settings.readers.wait_for_reader;
            let message = format!("No reader has been connected for {wait}. Commits go on without one until one is.");
            ("synchronous_relaxed", message)
        }
        _ => return Ok(true),
    };
    events::record(db, pass.now, About::Cluster(cluster, None), kind, &message).await.map(|()| true)
}

async fn fail_over(
    pass: &Pass<'_>,
    db: &mut Db,
    cluster: &mut Cluster,
    peers: &Peers,
    watch: &mut Watch,
) -> Result<bool> {
    if !watch.is_lost(pass, &peers.writer) || !peers.writer.has_data {
        return Ok(false);
    }
    let successor = match cluster.synchrony {
        Synchrony::Proven => fitness::for_failover(peers),
        _ => Err("replication was not synchronous".to_owned()),
    };
    match successor {
        Ok(successor) => promotion::begin(db, cluster, &successor.id, Occasion::Loss, pass.now).await.map(|_| true),
        Err(_) if std::mem::replace(&mut watch.is_loss_announced, true) => Ok(false),
        Err(why) => {
            let message =
                format!("The writer {} is lost. Only an operator can promote a reader: {why}.", cluster.writer);
            events::record(db, pass.now, About::Cluster(cluster, None), "writer_lost", &message).await.map(|()| true)
        }
    }
}

/// A switchover is gentler than a restart, but not than a live move.
async fn step_aside(
    pass: &Pass<'_>,
    db: &mut Db,
    cluster: &mut Cluster,
    peers: &Peers,
    writer: &Member,
) -> Result<bool> {
    let Some(successor) = fitness::for_drain(peers, cluster.max_lag()) else { return Ok(false) };
    let host = writer.home().and_then(|home| hosts::among(&pass.hosts, &home.host));
    let Some(host) = host.filter(|host| cluster.allow_disruptive_moves && host.facts.hypervisor.is_none()) else {
        return Ok(false);
    };
    let failed = promotions::latest(db, &cluster.id).await?.filter(|it| it.phase != PromotionPhase::Completed);
    if failed.is_some_and(|it| pass.now.since(it.phase_since) < DRAIN_COOLDOWN) {
        return Ok(false);
    }
    promotion::begin(db, cluster, &successor.id, Occasion::Drain(&host.id), pass.now).await.map(|_| true)
}
