//! Rows for tests. No two fields of one are alike, so that a swap shows.

use std::sync::Arc;

use serde_json::json;
use tidepool_model::api::{self, MachinePhase, Phase, PromotionKind, PromotionPhase, TokenRole};
use tidepool_model::harvest::Amount;
use tidepool_model::protocol::charter::Account;
use tidepool_model::protocol::host::Intent;
use tidepool_model::settings::Settings;
use tidepool_model::{
    Acu, AcuRange, BackupId, Bytes, ClusterId, Decision, EngineKind, HostId, InstanceId, Timestamp, TokenId,
};
use tidepool_policy::Way;

use super::site::Site;
use crate::state::{Change, Record, State};
use crate::store::certificates::Certificates;
use crate::store::clusters::{Cluster, Lifecycle, Synchrony};
use crate::store::hosts::{Host, Schedule};
use crate::store::idempotency::Kept;
use crate::store::instances::Instance;
use crate::store::machines::Machine;
use crate::store::migrations::Migration;
use crate::store::placements::Placement;
use crate::store::promotions::Promotion;
use crate::store::tenants::Tenant;
use crate::store::tokens::Token;
use crate::store::{Store, Window, audit, batch, events, identity, load};

pub const TENANT: i64 = 1;
pub const NOW: Timestamp = Timestamp(10_000);
pub const ALL: Window = Window { after: None, limit: 1000 };
pub const AWKWARD: &str = "it's \"$1\"; ? \\ 潮";

/// With a fleet, its tenant, and the hosts 1 and 2.
pub async fn fleet(site: &Site) -> Store {
    let store = site.open().await;
    let mut db = store.begin().await.unwrap();
    identity::load_or_create(&mut db, Settings::default().acu).await.unwrap();
    db.commit().await.unwrap();
    write(&store, beginning()).await;
    store
}

pub fn beginning() -> Vec<Change> {
    let tenant = Tenant { seq: TENANT, name: "Acme".into(), quota: None, harvest: None, created_at: Timestamp(2) };
    vec![Change::Tenant(tenant), Change::Host(host(1).into()), Change::Host(host(2).into())]
}

pub async fn write(store: &Store, changes: Vec<Change>) {
    let mut db = store.begin().await.unwrap();
    batch::write(&mut db, changes).await.unwrap();
    db.commit().await.unwrap();
}

pub async fn loaded(store: &Store) -> State {
    load::state(&mut store.snapshot().await.unwrap(), NOW, 0).await.unwrap()
}

pub fn record(record: Record) -> Change {
    Change::Record(Box::new(record))
}

fn seq(number: usize) -> i64 {
    number.try_into().unwrap()
}

pub fn host(number: usize) -> Host {
    let facts = json!({
        "agent_version": "1.2", "address": "127.0.0.1:1", "size": 4, "network": 5, "disk": 6, "driver": "process",
        "storage_domain": "shared", "failure_domain": AWKWARD, "move_bandwidth": 7,
        "engines": [{"engine": "postgres", "version": "15.1"}],
    });
    Host {
        id: HostId::numbered(number),
        facts: serde_json::from_value(facts).unwrap(),
        schedule: Schedule::Open,
        journal_id: "journal".into(),
        journal_seq: 8,
        metered_until: NOW,
        fence: None,
        upgrade: None,
        recounts: false,
    }
}

pub fn token(number: usize, role: TokenRole) -> Token {
    Token {
        id: TokenId::numbered(number),
        hash: format!("hash {number}"),
        role,
        tenant: (!role.is_for_a_part()).then_some(TENANT),
        part: None,
        note: AWKWARD.into(),
        created_at: Timestamp(3),
        expires_at: None,
        joined: None,
        revoked: false,
    }
}

pub fn cluster(number: usize) -> Cluster {
    Cluster {
        id: ClusterId::numbered(number),
        seq: seq(number),
        tenant: TENANT,
        name: format!("Shop-{number}"),
        engine: EngineKind::Postgres,
        engine_version: Some("15".into()),
        range: AcuRange { min: Acu::from_milli(500), max: Acu::from_milli(2000) },
        auto_pause_seconds: Some(11),
        readers: 2,
        synchronous: true,
        max_reader_lag_seconds: 12,
        storage_limit: Bytes(1 << 40),
        backup_interval_seconds: Some(13),
        backups_kept: 14,
        restored_from: Some(BackupId::numbered(15)),
        deletion_protection: false,
        allow_disruptive_moves: true,
        account: Account { database: "app".into(), username: "user".into(), password_hash: AWKWARD.into() },
        gateway_group: "default".into(),
        port: (20_000 + number).try_into().unwrap(),
        reader_port: Some((40_000 + number).try_into().unwrap()),
        writer: InstanceId::numbered(number),
        revision: 18,
        password_revision: 17,
        restart_revision: 16,
        synchrony: Synchrony::Waiting { position: u64::MAX, since: Timestamp(19) },
        lifecycle: Lifecycle::Live,
        created_at: Timestamp(20),
        purge_after: None,
    }
}

/// The writer of the cluster with its number.
pub fn instance(number: usize) -> Instance {
    Instance {
        id: InstanceId::numbered(number),
        seq: seq(number),
        cluster: ClusterId::numbered(number),
        tier: 15,
        lifecycle: Lifecycle::Live,
        lost: false,
        purge_after: None,
        user_slot: Some((100 + number).try_into().unwrap()),
        storage_domain: Some("shared".into()),
        host: Some(HostId::numbered(1)),
        epoch: 21,
        has_data: true,
    }
}

pub fn with_writer(cluster: Cluster) -> [Change; 2] {
    let writer = instance(cluster.seq.try_into().unwrap());
    [Change::Cluster(cluster.into()), Change::Instance(writer)]
}

pub fn placement(instance: usize, host: usize, intent: Intent) -> Change {
    let (instance, host) = (InstanceId::numbered(instance), HostId::numbered(host));
    let start = Acu::from_milli(1500);
    Change::Placement(Placement { instance, host, intent, generation: 22, start, since: Timestamp(23) })
}

pub fn decision() -> Arc<Decision> {
    Arc::new(Decision { policy: AWKWARD.into(), ..Decision::default() })
}

pub fn migration(seq: i64, instance: usize, phase: Phase, at: Timestamp) -> Migration {
    Migration {
        seq,
        instance: InstanceId::numbered(instance),
        from: HostId::numbered(1),
        to: HostId::numbered(2),
        way: Way::Restart,
        epoch: 24,
        phase,
        reason: AWKWARD.into(),
        decision: Some(decision()),
        started_at: Timestamp(25),
        phase_since: at,
        error: phase.has_ended().then(|| "an error".into()),
    }
}

pub fn promotion(seq: i64, cluster: usize, phase: PromotionPhase, at: Timestamp) -> Change {
    Change::Promotion(Arc::new(Promotion {
        seq,
        cluster: ClusterId::numbered(cluster),
        kind: PromotionKind::Forced,
        from: InstanceId::numbered(cluster),
        to: InstanceId::numbered(26),
        vouched: true,
        phase,
        revision: 27,
        reason: AWKWARD.into(),
        error: phase.has_ended().then(|| "an error".into()),
        started_at: Timestamp(28),
        phase_since: at,
    }))
}

pub fn machine(number: usize, phase: MachinePhase, at: Timestamp) -> Change {
    let shown = api::Machine {
        host: HostId::numbered(number),
        provider_id: Some("i-1".into()),
        zone: "zone".into(),
        phase,
        reason: AWKWARD.into(),
        launched_at: Timestamp(29),
        phase_since: at,
    };
    Change::Machine(Machine { shown, emptied_at: Some(Timestamp(30)), spared_until: Some(Timestamp(31)) }.into())
}

pub fn certificates(cluster: usize) -> Certificates {
    let [authority, authority_key, host, leaf, leaf_key] = ["a", "b", "db.example", "d", "e"].map(String::from);
    Certificates { cluster: ClusterId::numbered(cluster), authority, authority_key, host, leaf, leaf_key }
}

pub fn answer(key: &str, created_at: Timestamp) -> Kept {
    Kept {
        tenant: TENANT,
        key_hash: key.into(),
        request_hash: "asked".into(),
        sealed_answer: "said".into(),
        created_at,
    }
}

pub fn event(seq: i64, at: Timestamp, about: events::About<'_>) -> Change {
    record(Record::Event(events::Entry::new(seq, at, about, "kind", "from\0a log")))
}

pub fn audited(seq: i64, at: Timestamp, role: TokenRole) -> Change {
    let [address, method, path] = ["127.0.0.1", "POST", "/v1/x"].map(String::from);
    let (token, tenant, request) = (TokenId::numbered(32), Some(TENANT), Some("{\0}".into()));
    record(Record::Audit(audit::Entry { seq, at, token, role, tenant, address, method, path, request }))
}

pub fn maximum(seq: i64, cluster: usize, at: Timestamp) -> Change {
    record(Record::Maximum { seq, cluster: ClusterId::numbered(cluster), at, max: Acu::from_milli(2000) })
}

/// The span that it opens has its time as its number.
pub fn capacity(instance: usize, host: usize, at: i64, milli: u32) -> Change {
    let next = Some((at, ClusterId::numbered(1), Acu::from_milli(milli)));
    let (instance, host) = (InstanceId::numbered(instance), HostId::numbered(host));
    record(Record::Capacity { instance, host, at: Timestamp(at), next })
}

pub fn allowance() -> api::Allowance {
    api::Allowance { batch: Some(Amount::LEAST_TASK), best_effort: None, weight: 2.5, max_priority: 7 }
}

/// With its framework, and one of its two tasks on host 1. They are written as they are stored, which must not change.
pub fn launched_job(number: usize) -> [Change; 3] {
    let (rank, size) = (json!({"band": "best-effort", "priority": 3}), json!({"cpu": 0.125, "memory": 4}));
    let framework = json!({
        "seq": 100 + number, "tenant": TENANT, "name": "crunch", "rank": rank, "weight": 0.5, "hosts": ["1"],
        "least": size, "wants_offers": true, "failover": "5s", "created_at": NOW, "lost_at": null,
    });
    let health = json!({"command": ["true"], "interval": "6s", "failures": 7, "grace": "8s"});
    let job = json!({
        "id": "jb_1", "seq": number, "tenant": TENANT, "name": "sums", "framework": [100 + number, "crunch"],
        "rank": rank, "work": {"commands": [["echo", AWKWARD]], "size": size, "port": 8080, "health": health},
        "tasks": 2, "retries": 9, "constraints": {"hosts": [], "failure_domains": [AWKWARD], "distinct_hosts": true},
        "user_slot": 10 + number, "created_at": NOW, "is_deleted": false,
    });
    let ending = json!({"kind": "out_of_memory", "exit_status": 137, "message": AWKWARD});
    let task = json!({
        "stage": {"placed": {"run": 20 + number, "host": "1", "stop": AWKWARD}}, "attempts": 13, "failures": 11,
        "evictions": 1, "last": {"run": 10 + number, "host": "2", "ending": ending, "at": NOW},
    });
    [
        Change::Framework(serde_json::from_value(framework).unwrap()),
        Change::Job(serde_json::from_value(job).unwrap()),
        Change::Task((seq(number), 1), serde_json::from_value(task).unwrap()),
    ]
}
