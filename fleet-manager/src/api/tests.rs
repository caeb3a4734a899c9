//! The handlers, the store and the reconciler together, with hosts that only pretend to do as they are told.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidepool_model::api::{Cluster, PromotionKind, PromotionPhase};
use tidepool_model::protocol::charter::{Charter, Duty};
use tidepool_model::protocol::host::{Assignment, Intent};
use tidepool_model::settings::Settings;
use tidepool_model::{HostId, InstanceId, Span};
use tidepool_platform::now;

use super::auth::{Caller, Operator};
use super::request::{Body, Named};
use super::*;
use crate::{intake, orders, reconcile};

/// The tenant `default` takes the first number.
const CALLER: Caller = Caller { tenant: 1, is_operator: true };

struct Fleet {
    manager: Shared,
    /// Those that report.
    hosts: Vec<HostId>,
    /// Of the instances that they run.
    charters: BTreeMap<InstanceId, Charter>,
    purged: Vec<InstanceId>,
    _dir: tempfile::TempDir,
}

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn shop() -> Named {
    Named("shop".into())
}

#[track_caller]
fn assert_refused<T>(answer: Result<T, ApiError>, words: &str) {
    let refusal = format!("{:?}", answer.err());
    assert!(refusal.contains(words), "{refusal}");
}

fn obey(Assignment { instance, intent, generation, charter, .. }: &Assignment) -> Value {
    let runs = *intent == Intent::Run;
    let progress = json!({"position": 7, "is_streaming": charter.duty == Duty::Follow, "is_at_rest": charter.duty == Duty::Detach});
    let condition = json!({
        "engine_port": 1, "manager_port": 2, "revision": charter.revision, "duty": charter.duty, "is_switching": false,
        "progress": progress, "lag": "0s", "current_at": now(), "is_intact": true,
    });
    json!({
        "instance": instance, "generation": generation, "has_data": runs, "condition": runs.then_some(condition),
        "standing": if runs { "running" } else if *intent == Intent::Reserve { "reserved" } else { "stopped" },
        "reach": {"service": "nothing"}, "unused_for": "0s", "capacity": 0.5, "reserved": 0.5,
    })
}

impl Fleet {
    async fn with_cluster(readers: u32, synchronous: bool) -> (Self, Cluster) {
        let (dir, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        settings.fleet.interval = Span(Duration::from_millis(20));
        settings.fleet.silent_after = Span::seconds(3);
        settings.readers.failover_after = Span::seconds(1);
        let manager = Arc::new(Manager::open(dir.path(), settings).await.unwrap());
        tokio::spawn(reconcile::run(manager.clone()));
        let hosts = (0..3).map(HostId::numbered).collect();
        let mut fleet =
            Self { manager: State(manager), hosts, charters: BTreeMap::new(), purged: Vec::new(), _dir: dir };
        fleet.report().await;
        let request = json!({
            "name": "shop", "engine": "postgres", "min_acu": 0.5, "max_acu": 2, "readers": readers,
            "synchronous": synchronous,
        });
        let created = clusters::create_cluster(fleet.manager.clone(), CALLER, HeaderMap::new(), Body(parse(request)));
        assert!(created.await.unwrap().1.reader_endpoint.is_some());
        let cluster = fleet.until(|_, cluster| cluster.pending_changes.is_empty()).await;
        (fleet, cluster)
    }

    async fn report(&mut self) {
        self.charters.clear();
        for host in &self.hosts {
            let orders = orders::for_host(&self.manager, host).await.unwrap();
            let facts = json!({
                "address": "127.0.0.1:1", "size": 16, "network": "1GiB", "disk": "1GiB", "move_bandwidth": "1GiB",
                "driver": "process", "storage_domain": "shared", "failure_domain": host,
                "engines": [{"engine": "postgres", "version": "15.4"}],
            });
            let report = json!({
                "fleet_id": self.manager.identity.id, "facts": facts, "free_disk": "1TiB", "purged": orders.purge,
                "instances": orders.assignments.iter().map(obey).collect::<Vec<_>>(),
                "journal": {"journal_id": "only", "entries": [], "complete_until": now()},
            });
            intake::take_report(&self.manager, host, parse(report)).await.unwrap();
            self.purged.extend(orders.purge);
            let running = orders.assignments.into_iter().filter(|it| it.intent == Intent::Run);
            self.charters.extend(running.map(|it| (it.instance, it.charter)));
        }
    }

    async fn until(&mut self, holds: impl Fn(&Self, &Cluster) -> bool) -> Cluster {
        for _ in 0..3000 {
            self.report().await;
            let Json(cluster) = clusters::get_cluster(self.manager.clone(), CALLER, shop()).await.unwrap();
            if holds(self, &cluster) {
                return cluster;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("it never came about: {:#?}", clusters::get_cluster(self.manager.clone(), CALLER, shop()).await);
    }

    async fn until_promoted(&mut self, kind: PromotionKind) -> Cluster {
        let cluster = self.until(|_, it| it.promotion.as_ref().is_some_and(|it| it.phase.has_ended())).await;
        let promotion = cluster.promotion.unwrap();
        assert_eq!((promotion.kind, promotion.phase), (kind, PromotionPhase::Completed), "{promotion:?}");
        let follows = |it: &Charter| it.writer == promotion.to && it.successor.is_none();
        let cluster =
            self.until(|fleet, it| it.pending_changes.is_empty() && fleet.charters.values().all(follows)).await;
        let writers = self.charters.values().filter(|it| it.duty == Duty::Write).map(|it| &it.instance);
        assert_eq!(writers.collect::<Vec<_>>(), [&cluster.instances[0].id]);
        cluster
    }

    async fn change(&self, change: Value) -> Answer<Cluster> {
        clusters::change_cluster(self.manager.clone(), CALLER, shop(), Body(parse(change))).await
    }
}

#[tokio::test]
async fn a_drain_switches_over_and_nothing_else_changes_the_cluster_meanwhile() {
    let (mut fleet, before) = Fleet::with_cluster(1, false).await;
    assert_eq!(before.engine_version.as_deref(), Some("15"));
    let host = Named(before.instances[0].host.as_ref().unwrap().to_string());
    assert!(hosts::drain_host(fleet.manager.clone(), Operator(CALLER), host).await.is_ok());
    fleet.until(|_, cluster| cluster.promotion.is_some()).await;
    assert_refused(fleet.change(json!({"readers": 0})).await, "promotion_under_way");
    let again = promotions::switch_over(fleet.manager.clone(), CALLER, shop(), Body(parse(json!({}))));
    assert_refused(again.await, "promotion_under_way");

    let after = fleet.until_promoted(PromotionKind::Switchover).await;
    assert_eq!([&after.instances[1].id, &after.instances[0].id], [&before.instances[0].id, &before.instances[1].id]);
    let routes = orders::for_gateway(&fleet.manager, "default").await.unwrap();
    assert_eq!(
        (&routes[0].writer, routes[0].holds, routes[0].port),
        (&after.instances[0].id, false, before.endpoint.port)
    );
    fleet.until(|_, cluster| cluster.instances.iter().all(|it| it.host != before.instances[0].host)).await;
}

#[tokio::test]
async fn a_synchronous_cluster_replaces_a_silent_writer_which_is_stopped_when_it_is_back() {
    let (mut fleet, before) = Fleet::with_cluster(2, true).await;
    let lost = &before.instances[0];
    assert!(fleet.charters[&lost.id].synchronous);
    fleet.hosts.retain(|host| Some(host) != lost.host.as_ref());
    let after = fleet.until_promoted(PromotionKind::Failover).await;
    assert_eq!(after.instances.iter().filter(|it| it.id != lost.id).count(), 3);

    let orders = orders::for_host(&fleet.manager, lost.host.as_ref().unwrap()).await.unwrap();
    let [Assignment { intent: Intent::Stop, resumable: false, charter, .. }] = &orders.assignments[..] else {
        panic!("{orders:?}");
    };
    assert_eq!((charter.duty, orders.purge), (Duty::Detach, Vec::new()));
}

#[tokio::test]
async fn an_asynchronous_cluster_waits_for_an_operator_to_accept_the_loss_and_vouch_for_the_fence() {
    let (mut fleet, before) = Fleet::with_cluster(1, false).await;
    let manager = fleet.manager.clone();
    let promote = |request| {
        let reader = Named(before.instances[1].id.to_string());
        promotions::promote_instance(manager.clone(), Operator(CALLER), reader, Body(parse(request)))
    };
    assert_refused(promote(json!({"confirm_loss": true, "fenced": true})).await, "writer_not_lost");
    fleet.hosts.retain(|host| Some(host) != before.instances[0].host.as_ref());
    fleet.until(|_, cluster| cluster.instances[0].reason.is_some()).await;
    assert_refused(promote(json!({"fenced": true})).await, "commits made after");
    assert_refused(promote(json!({"confirm_loss": true})).await, "writer_not_fenced");
    assert!(promote(json!({"confirm_loss": true, "fenced": true})).await.is_ok());
    assert_eq!(fleet.until_promoted(PromotionKind::Forced).await.instances[0].id, before.instances[1].id);
}

#[tokio::test]
async fn a_removed_reader_loses_its_volume_and_a_restored_cluster_has_the_rest() {
    let (mut fleet, before) = Fleet::with_cluster(2, false).await;
    assert_refused(fleet.change(json!({"readers": 16})).await, "readers must be 0 to 15");
    assert_eq!(fleet.change(json!({"readers": 1})).await.unwrap().instances.len(), 2);
    fleet.until(|fleet, _| !fleet.purged.is_empty()).await;

    assert!(clusters::delete_cluster(fleet.manager.clone(), CALLER, shop()).await.is_ok());
    fleet.report().await;
    let id = Named(before.id.to_string());
    assert!(clusters::restore_cluster(fleet.manager.clone(), CALLER, id, Body(parse(json!({})))).await.is_ok());
    let after =
        fleet.until(|fleet, cluster| cluster.instances.iter().all(|it| fleet.charters.contains_key(&it.id))).await;
    assert_eq!((after.instances.len(), after.reader_endpoint), (2, before.reader_endpoint));
    assert!(fleet.purged.iter().all(|id| *id == before.instances[2].id), "{:?}", fleet.purged);
}
