//! Takes a cluster as a whole a step forward: its version, its synchronous replication, and who its writer is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::api::PromotionPhase;
use tidepool_model::{ClusterId, InstanceId};

use super::promotion::{self, Occasion};
use super::{deletion, membership};
use crate::control::Control;
use crate::replication::synchrony::{self, Situation};
use crate::replication::{Peer, Peers, State, fitness};
use crate::state::Member;
use crate::store::clusters::{Cluster, Synchrony};
use crate::store::events::About;
use crate::store::promotions::Promotion;

/// After a promotion that did not complete, a drain restarts the writer instead.
const DRAIN_COOLDOWN: Duration = Duration::from_secs(300);

/// How long each writer's troubles have lasted. A new leader counts them afresh.
#[derive(Default)]
pub(super) struct Watches(BTreeMap<ClusterId, Watch>);

/// Its times are by the clock of `Observed`.
#[derive(Default)]
struct Watch {
    writer: Option<InstanceId>,
    lost_since: Option<Duration>,
    is_loss_announced: bool,
    deserted_since: Option<Duration>,
}

pub(super) fn advance(control: &mut Control, id: &ClusterId, members: &[Arc<Member>]) {
    let watch = control.agenda.watches.0.remove(id);
    let Some(writer) = members.iter().find(|member| member.is_writer()) else { return };
    let Member { cluster, promotion, .. } = &**writer;
    if promotion.is_none() && !cluster.is_live() {
        return deletion::expire(control, cluster, members);
    }
    if cluster.engine_version.is_none()
        && let engine_version @ Some(_) = control.state.hosts.newest_version(cluster.engine)
    {
        return control.state.put_cluster(&mut Cluster { engine_version, ..Cluster::clone(cluster) });
    }
    // Only a recount leaves one so.
    if let Some(doubtful) = members.iter().find(|member| member.instance.lost && member.is_live()) {
        let kept_for = *control.settings.retention.deleted_volumes;
        membership::replace_lost(&mut control.state, cluster, &doubtful.instance.id, kept_for);
        return control.state.put_cluster(&mut Cluster::clone(cluster));
    }
    let Some(peers) = (cluster.readers > 0).then(|| Peers::of(control, id)).flatten() else { return };
    let mut cluster = Cluster::clone(cluster);
    // Should it be cancelled, the waits begin again.
    if let Some(promotion) = promotion {
        return promotion::advance(control, &mut cluster, &peers, Promotion::clone(promotion));
    }
    let watch = watch.filter(|watch| watch.writer.as_ref() == Some(&cluster.writer));
    let mut watch = watch.unwrap_or_else(|| Watch { writer: Some(cluster.writer.clone()), ..Watch::default() });
    let situation = Situation {
        peers: &peers,
        is_wanted: cluster.synchronous,
        is_deserted: watch.is_deserted(control, writer, &peers),
        has_straggler: members.iter().any(|it| it.instance.is_retired() && !it.instance.lost && it.home().is_some()),
        max_lag: cluster.max_lag(),
        next_revision: cluster.next_revision(),
        now: control.now(),
    };
    if !synchronise(control, &mut cluster, &situation) && !fail_over(control, &mut cluster, &peers, &mut watch) {
        step_aside(control, &mut cluster, &peers, writer);
    }
    control.agenda.watches.0.insert(id.clone(), watch);
}

impl Watch {
    /// Readers also lose a writer whose host is on its way to being silent, which is no reason to stop waiting for them.
    fn is_deserted(&mut self, Control { observed, settings, .. }: &Control, writer: &Member, peers: &Peers) -> bool {
        let is_heard = writer.home().is_some_and(|home| observed.is_reporting(&home.host));
        let is_alone =
            is_heard && peers.writer.state == State::Running && !peers.readers.iter().any(Peer::is_streaming);
        self.deserted_since = is_alone.then(|| self.deserted_since.unwrap_or(observed.clock));
        self.deserted_since.is_some_and(|since| observed.clock - since >= *settings.readers.wait_for_reader)
    }

    /// Attempts to start do not end the count, and none is cut short. One that has data and no host has lost its own.
    fn is_lost(&mut self, Control { observed, settings, .. }: &Control, writer: &Peer) -> bool {
        if writer.is_well() {
            (self.lost_since, self.is_loss_announced) = (None, false);
        }
        matches!(writer.state, State::Silent | State::Down | State::Unplaced)
            && writer.has_data
            && observed.clock - *self.lost_since.get_or_insert(observed.clock) >= *settings.readers.failover_after
    }
}

/// Says whether it changed.
fn synchronise(control: &mut Control, cluster: &mut Cluster, situation: &Situation<'_>) -> bool {
    let next = synchrony::next(cluster.synchrony, situation);
    if next == cluster.synchrony {
        return false;
    }
    cluster.synchrony = next;
    control.state.put_cluster(cluster);
    let (kind, message) = match next {
        Synchrony::Proven => {
            ("synchronous_proven", "Every commit is on a reader, so a lost writer would be replaced unasked.".into())
        }
        Synchrony::Off if cluster.synchronous => {
            let wait = control.settings.readers.wait_for_reader;
            let message = format!("No reader has been connected for {wait}. Commits go on without one until one is.");
            ("synchronous_relaxed", message)
        }
        _ => return true,
    };
    control.state.event(About::Cluster(cluster, None), kind, &message);
    true
}

/// Says whether the writer is lost.
fn fail_over(control: &mut Control, cluster: &mut Cluster, peers: &Peers, watch: &mut Watch) -> bool {
    if !watch.is_lost(control, &peers.writer) {
        return false;
    }
    let successor = match cluster.synchrony {
        Synchrony::Proven => fitness::for_failover(peers),
        _ => Err("replication was not synchronous".to_owned()),
    };
    match successor {
        Ok(successor) => {
            promotion::begin(&mut control.state, cluster, &successor.id, Occasion::Loss);
            *watch = Watch::default();
        }
        Err(_) if std::mem::replace(&mut watch.is_loss_announced, true) => {}
        Err(why) => {
            let message =
                format!("The writer {} is lost. Only an operator can promote a reader: {why}.", cluster.writer);
            control.state.event(About::Cluster(cluster, None), "writer_lost", &message);
        }
    }
    true
}

/// A switchover is gentler than a restart, but not than a live move.
fn step_aside(Control { state, .. }: &mut Control, cluster: &mut Cluster, peers: &Peers, writer: &Member) {
    let Some(successor) = fitness::for_drain(peers, cluster.max_lag()) else { return };
    let host = writer.home().and_then(|home| state.hosts.get(&home.host)).cloned();
    let Some(host) = host.filter(|host| cluster.allow_disruptive_moves && host.facts.hypervisor.is_none()) else {
        return;
    };
    let failed = state.clusters.latest_promotion(&cluster.id).filter(|it| it.phase != PromotionPhase::Completed);
    if failed.is_none_or(|it| state.now.since(it.phase_since) >= DRAIN_COOLDOWN) {
        promotion::begin(state, cluster, &successor.id, Occasion::Drain(&host.id));
    }
}
