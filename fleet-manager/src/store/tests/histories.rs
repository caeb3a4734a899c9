//! What is read from the store and not from memory, and how it is forgotten.

use std::time::Duration;

use serde_json::json;
use tidepool_model::api::{self, BackupState, MachinePhase, Phase, PromotionPhase, TokenRole};
use tidepool_model::settings::Retention;
use tidepool_model::{Acu, BackupId, Bytes, ClusterId, EngineKind, HostId, InstanceId, Timestamp};

use super::samples::*;
use super::site::Site;
use crate::control::demand::Sample;
use crate::state::{Change, Record};
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::events::{About, Scope};
use crate::store::instances::Instance;
use crate::store::{
    Window, audit, backups, certificates, demand, events, idempotency, instances, migrations, retention, usage,
};

on_both!(
    every_kind_of_record_is_found_by_those_it_is_for,
    a_backup_is_recorded_and_falls_due,
    spans_of_usage_are_the_same_in_whatever_batches_they_come,
    demand_is_read_from_the_sample_that_holds_at_the_start,
    retention_forgets_only_what_is_old_and_has_ended,
);

fn peak(hour: Timestamp, milli: u32) -> Change {
    record(Record::Peak { hour, reserved: Acu::from_milli(milli) })
}

async fn every_kind_of_record_is_found_by_those_it_is_for(site: Site) {
    let (store, shop, writer) = (fleet(&site).await, cluster(1), InstanceId::numbered(1));
    let moved = migration(1, 1, Phase::Completed, NOW);
    let mut changes = Vec::from(with_writer(shop.clone()));
    changes.extend([
        event(1, NOW, About::Fleet),
        event(2, NOW, About::Tenant(TENANT)),
        event(3, NOW, About::Instance(&shop, &writer, &HostId::numbered(2))),
        audited(4, NOW, TokenRole::Tenant),
        audited(5, NOW, TokenRole::Operator),
        record(Record::Certificates(certificates(1))),
        record(Record::Answer(answer("key", NOW))),
        record(Record::HostReason { instance: writer.clone(), reason: AWKWARD.into(), decision: decision() }),
        Change::Migration(moved.clone().into()),
        maximum(6, 1, NOW),
        peak(Timestamp(0), 2000),
        peak(Timestamp(0), 3000),
        peak(Timestamp(0), 1000),
    ]);
    write(&store, changes).await;
    // Its row is written again, without the reason.
    write(&store, vec![Change::Instance(instance(1))]).await;

    let db = &mut *store.read().await.unwrap();
    let scopes = [
        (Scope::Everything, ALL, vec![3, 2, 1]),
        (Scope::Everything, Window { after: Some(3), limit: 1 }, vec![2]),
        (Scope::Tenant(TENANT), ALL, vec![3, 2]),
        (Scope::Tenant(TENANT + 1), ALL, vec![]),
    ];
    for (scope, window, ids) in scopes {
        assert_eq!(Vec::from_iter(events::list(db, scope, window).await.unwrap().iter().map(|it| it.id)), ids);
    }
    assert_eq!(
        json!(events::list(db, Scope::Cluster(&shop.id), ALL).await.unwrap()),
        json!([{"id": 3, "time": NOW, "kind": "kind", "message": "from a log", "cluster": "1", "instance": "1", "host": "2"}])
    );
    assert_eq!(audit::list(db, None, ALL).await.unwrap().len(), 2);
    assert_eq!(
        json!(audit::list(db, Some(TENANT), ALL).await.unwrap()),
        json!([{
            "id": 4, "time": NOW, "token": "32", "role": "tenant", "tenant": "Acme", "address": "127.0.0.1",
            "method": "POST", "path": "/v1/x", "request": "{ }",
        }])
    );
    let found = certificates::of(db, &[&shop.id, &ClusterId::numbered(2)]).await.unwrap();
    assert_eq!(Vec::from_iter(found.into_values()), [certificates(1)]);
    assert_eq!(certificates::misnamed(db, "default", "db.example").await.unwrap(), []);
    assert_eq!(certificates::misnamed(db, "default", "new.example").await.unwrap(), [ClusterId::numbered(1)]);
    assert_eq!(idempotency::find(db, TENANT, "key", NOW).await.unwrap(), Some(answer("key", NOW)));
    assert_eq!(idempotency::find(db, TENANT + 1, "key", NOW).await.unwrap(), None);
    assert_eq!(idempotency::find(db, TENANT, "key", NOW + Duration::from_hours(25)).await.unwrap(), None);
    let reason = (Some(AWKWARD.to_owned()), Some((*decision()).clone()));
    assert_eq!(instances::host_reason(db, &writer).await.unwrap(), reason);
    assert_eq!(json!(migrations::list(db, ALL).await.unwrap()), json!([(1, moved.describe(shop.id.clone()))]));
    assert_eq!(usage::maximums(db, &shop.id).await.unwrap(), [(NOW, shop.range.max)]);
    assert_eq!(site.rows("SELECT * FROM hourly_peaks").await, ["0|3000"]);
}

async fn a_backup_is_recorded_and_falls_due(site: Site) {
    let store = fleet(&site).await;
    write(&store, with_writer(cluster(1)).into()).await;
    let shown = api::Backup {
        id: BackupId::numbered(7),
        cluster: ClusterId::numbered(1),
        cluster_name: "shop".into(),
        engine: EngineKind::MariaDb,
        engine_version: "10.11".into(),
        scheduled: true,
        state: BackupState::Waiting,
        error: None,
        size_bytes: None,
        created_at: Timestamp(2),
        started_at: None,
        verified_at: None,
    };
    let mut backup = backups::Backup { shown, seq: 3, tenant: TENANT, data: None, digest: None, due: Some(NOW) };
    let db = &mut *store.read().await.unwrap();
    backups::insert(db, &backup).await.unwrap();
    assert!(!backups::any_written(db).await.unwrap());
    (backup.shown.state, backup.shown.size_bytes) = (BackupState::Available, Some(Bytes(1 << 40)));
    (backup.shown.started_at, backup.shown.verified_at) = (Some(Timestamp(4)), Some(Timestamp(5)));
    (backup.data, backup.digest) = (Some(Bytes(6)), Some("digest".into()));
    backups::update(db, &backup).await.unwrap();

    let found = [
        Vec::from_iter(backups::find(db, &backup.shown.id).await.unwrap()),
        backups::list(db, TENANT, None, ALL).await.unwrap(),
        backups::list(db, TENANT, Some(&backup.shown.cluster), ALL).await.unwrap(),
        backups::scheduled(db).await.unwrap(),
        backups::due(db, NOW, 9).await.unwrap(),
    ];
    found.iter().for_each(|found| assert_eq!(format!("{found:?}"), format!("[{backup:?}]")));
    assert!(backups::list(db, TENANT + 1, None, ALL).await.unwrap().is_empty());
    assert!(backups::due(db, Timestamp(NOW.0 - 1), 9).await.unwrap().is_empty());
    assert!(backups::any_written(db).await.unwrap());
    backups::forget(db, &backup.shown.id).await.unwrap();
    assert!(backups::of_cluster(db, &backup.shown.cluster).await.unwrap().is_empty());
}

async fn spans_of_usage_are_the_same_in_whatever_batches_they_come(site: Site) {
    let no_usage = |at| record(Record::NoUsage { host: HostId::numbered(1), at: Timestamp(at) });
    let changes = [
        capacity(1, 1, 10, 500),
        capacity(2, 1, 15, 4000),
        capacity(1, 1, 20, 1000),
        capacity(1, 1, 30, 0),
        capacity(1, 1, 40, 1500),
        capacity(1, 2, 45, 2000),
        no_usage(50),
        capacity(2, 1, 60, 2500),
        no_usage(70),
        capacity(2, 1, 80, 3000),
    ];
    // Those that are open last as far as their hosts have metered.
    let expected = [
        (10, 20, 500),
        (15, 50, 4000),
        (20, 30, 1000),
        (40, 50, 1500),
        (45, NOW.0, 2000),
        (60, 70, 2500),
        (80, NOW.0, 3000),
    ];
    let store = fleet(&site).await;
    for at_a_time in 1..=changes.len() {
        site.run("DELETE FROM usage_spans").await;
        for some in changes.chunks(at_a_time) {
            write(&store, some.to_vec()).await;
        }
        let (db, start) = (&mut *store.read().await.unwrap(), Timestamp(0));
        let spans = usage::spans(db, &ClusterId::numbered(1), (start, NOW), (start, 0), 99).await.unwrap();
        let spans: Vec<_> = spans.iter().map(|(_, it)| (it.from.0, it.to.0, it.capacity_acu.milli())).collect();
        assert_eq!(spans, expected, "{at_a_time} at a time");
    }
    let mut starts = Vec::new();
    usage::each_since(&store, Timestamp(50), |span| starts.push(span.from.0)).await.unwrap();
    assert_eq!(starts, [45, 60, 80]);
    let extent = usage::extent_since(&mut store.read().await.unwrap(), Timestamp(50)).await.unwrap();
    assert_eq!(extent, (2, Some(Timestamp(45))));
    let extents = usage::extents(&mut store.read().await.unwrap(), &ClusterId::numbered(1)).await.unwrap();
    assert_eq!(extents.iter().map(|it| (it.first.0, it.last, it.is_open)).min(), Some((expected[0].0, NOW, true)));
}

fn sampled(seq: i64, instance: usize, at: Timestamp) -> Change {
    let sample = Sample { at, demand: Acu::whole(1), reserved: Acu::whole(2), is_connected: true };
    record(Record::Demand { seq, instance: InstanceId::numbered(instance), sample })
}

async fn demand_is_read_from_the_sample_that_holds_at_the_start(site: Site) {
    let store = fleet(&site).await;
    // More than are read at a time.
    let samples = (1..6000).map(|seq| sampled(seq, 1, Timestamp(seq * 10)));
    write(&store, samples.chain([sampled(6000, 2, Timestamp(100))]).collect()).await;
    let (db, mut found) = (&mut *store.read().await.unwrap(), Vec::new());
    demand::each(db, &InstanceId::numbered(1), (Timestamp(25), Timestamp(55_000)), |it| found.push(it)).await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.at.0)), Vec::from_iter((20..55_000).step_by(10)));
    assert_eq!((found[0].demand, found[0].reserved, found[0].is_connected), (Acu::whole(1), Acu::whole(2), true));
}

async fn retention_forgets_only_what_is_old_and_has_ended(site: Site) {
    let (store, old, now) = (fleet(&site).await, Timestamp(100), Timestamp(0) + Duration::from_hours(24 * 1000));
    let purged = |number, at| {
        let cluster = Cluster { lifecycle: Lifecycle::Purged, purge_after: Some(at), ..cluster(number) };
        [Change::Cluster(cluster.into()), Change::Instance(Instance { user_slot: None, ..instance(number) })]
    };
    let retired = |number, user_slot| {
        let cluster = ClusterId::numbered(1);
        Change::Instance(Instance { cluster, user_slot, purge_after: Some(old), ..instance(number) })
    };
    let moved = |seq, instance, phase, at| Change::Migration(migration(seq, instance, phase, at).into());
    let mut changes: Vec<_> = [with_writer(cluster(1)), purged(2, old), purged(3, now)].into_iter().flatten().collect();
    // More than one turn removes.
    changes.extend((1..=2100).map(|seq| event(seq, old, About::Fleet)));
    changes.extend([1, 2, 3].map(|cluster| record(Record::Certificates(certificates(cluster)))));
    changes.extend([event(2101, now, About::Fleet), retired(4, None), retired(5, Some(5))]);
    changes.extend([audited(1, old, TokenRole::Tenant), audited(2, now, TokenRole::Tenant)]);
    changes.extend([answer("old", old), answer("new", now)].map(Record::Answer).map(record));
    changes.extend([
        moved(1, 1, Phase::Failed, old),
        moved(2, 1, Phase::Failed, now),
        moved(3, 1, Phase::Copying, old),
    ]);
    changes.extend([moved(4, 2, Phase::Failed, now), moved(5, 4, Phase::Failed, now)]);
    let promotions = [(1, 1, PromotionPhase::Failed), (2, 1, PromotionPhase::Fencing)];
    changes.extend(promotions.map(|(seq, cluster, phase)| promotion(seq, cluster, phase, old)));
    changes.extend([promotion(3, 2, PromotionPhase::Failed, now), peak(old, 1), peak(now, 2)]);
    changes.extend([machine(1, MachinePhase::Returned, old), machine(2, MachinePhase::Serving, old)]);
    changes.extend([machine(3, MachinePhase::Returned, now), capacity(1, 1, 10, 500), capacity(1, 1, 20, 1000)]);
    changes.extend([sampled(1, 1, old), sampled(2, 1, now)]);
    changes.extend([maximum(1, 1, old), maximum(2, 1, old), maximum(3, 1, now), maximum(4, 2, now)]);
    write(&store, changes).await;

    let db = &mut *store.read().await.unwrap();
    for chore in retention::chores(&Retention::default(), now) {
        while retention::forget_some(db, chore).await.unwrap() {}
    }
    let kept = [
        ("id FROM clusters", "1 3"),
        ("id FROM instances", "1 3 5"),
        ("cluster FROM certificates", "1 3"),
        ("seq FROM events", "2101"),
        ("seq FROM audit", "2"),
        ("seq FROM demand_samples", "2"),
        ("key_hash FROM idempotency_keys", "new"),
        ("seq FROM migrations", "2 3"),
        ("seq FROM promotions", "2"),
        ("peak_milli FROM hourly_peaks", "2"),
        ("host FROM machines", "2 3"),
        ("seq FROM usage_spans", "20"),
        ("seq FROM maximum_changes", "2 3"),
    ];
    for (what, expected) in kept {
        assert_eq!(site.rows(&format!("SELECT {what}")).await.join(" "), expected, "{what}");
    }
}
