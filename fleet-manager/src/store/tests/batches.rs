//! What a batch writes is what a load reads, in whatever batches the changes come.

use std::sync::Arc;

use tidepool_model::api::{FencedBy, MachinePhase, Phase, PromotionPhase, TokenRole};
use tidepool_model::protocol::gateway::Switchboard;
use tidepool_model::protocol::host::Intent;
use tidepool_model::{Acu, Bytes, ClusterId, GatewayId, HostId, InstanceId, Timestamp, TokenId};
use tidepool_policy::Way;

use super::samples::*;
use super::site::Site;
use crate::state::{Change, State};
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::gateways::Gateway;
use crate::store::hosts::{Fence, Host, Schedule, Upgrade};
use crate::store::instances::Instance;
use crate::store::migrations::Migration;
use crate::store::tenants::Tenant;
use crate::store::tokens::{Part, Token};
use crate::store::{Store, batch, load};

on_both!(
    every_kind_of_row_comes_back_as_it_was,
    changes_keep_their_order_within_a_batch,
    more_rows_than_a_statement_or_a_page_takes_come_back,
    a_batch_that_fails_stores_nothing,
);

/// Gives the loaded state, once it is known to be what a leader that made these changes has in memory.
async fn stored(store: &Store, changes: &[Change], at_a_time: usize) -> State {
    let mut expected = State::new(NOW, 0, 0);
    beginning().into_iter().chain(changes.iter().cloned()).for_each(|change| expected.apply(change));
    for some in changes.chunks(at_a_time) {
        write(store, some.to_vec()).await;
    }
    let found = loaded(store).await;
    assert_eq!((&found.access, &found.hosts), (&expected.access, &expected.hosts));
    assert_eq!((&found.gateways, &found.machines), (&expected.gateways, &expected.machines));
    assert_eq!((&found.clusters, &found.jobs), (&expected.clusters, &expected.jobs));
    found
}

fn gateway(number: usize) -> Change {
    let switchboard = Switchboard { address: ([127, 0, 0, 1], 1).into(), for_guests: Some(([127, 0, 0, 2], 2).into()) };
    Change::Gateway(Gateway { id: GatewayId::numbered(number), group: "default".into(), switchboard })
}

async fn every_kind_of_row_comes_back_as_it_was(site: Site) {
    let quota = Some(Acu::from_milli(16_000));
    let joined = Token {
        part: Some(Part::Host(HostId::numbered(1))),
        expires_at: Some(Timestamp(4)),
        joined: Some((Timestamp(5), "key".into())),
        ..token(2, TokenRole::Host)
    };
    let of_gateway = Some(Part::Gateway { group: "east".into(), id: GatewayId::numbered(1) });
    let upgrade = Some(Upgrade { run: 6, since: Timestamp(7) });
    let fence = Some(Fence::Done(FencedBy::Provider));
    let bare = Cluster {
        engine_version: None,
        auto_pause_seconds: None,
        backup_interval_seconds: None,
        restored_from: None,
        reader_port: None,
        synchronous: false,
        lifecycle: Lifecycle::Deleted,
        purge_after: Some(Timestamp(8)),
        ..cluster(4)
    };
    let retired = Instance {
        cluster: ClusterId::numbered(1),
        lifecycle: Lifecycle::Deleted,
        lost: true,
        purge_after: Some(Timestamp(9)),
        storage_domain: None,
        host: None,
        has_data: false,
        ..instance(5)
    };
    let mut changes = vec![
        Change::Tenant(Tenant {
            seq: 2,
            name: "Other".into(),
            quota,
            harvest: Some(allowance()),
            created_at: Timestamp(3),
        }),
        Change::Token(Token { revoked: true, ..token(1, TokenRole::Operator) }.into()),
        Change::Token(joined.into()),
        Change::Token(Token { part: of_gateway, ..token(3, TokenRole::Gateway) }.into()),
        Change::Host(Host { schedule: Schedule::Draining, fence: Some(Fence::Asked), upgrade, ..host(3) }.into()),
        Change::Host(Host { schedule: Schedule::Cordoned, fence, recounts: true, ..host(4) }.into()),
        gateway(1),
        machine(9, MachinePhase::Emptying, NOW),
    ];
    changes.extend([cluster(1), cluster(2), cluster(3), bare].into_iter().flat_map(with_writer));
    changes.extend([Change::Instance(retired), placement(1, 1, Intent::Send), placement(1, 2, Intent::Reserve)]);
    let bandwidth = Bytes(1 << 33);
    let ways = [Way::Live { bandwidth, mirror: false }, Way::Live { bandwidth, mirror: true }, Way::Copy { bandwidth }];
    changes.push(Change::Migration(migration(9, 1, Phase::Failed, NOW).into()));
    for (way, (seq, instance)) in ways.into_iter().zip([(10, 1), (11, 2), (12, 3)]) {
        changes.push(Change::Migration(Migration { way, ..migration(seq, instance, Phase::Copying, NOW) }.into()));
    }
    changes.extend([promotion(1, 1, PromotionPhase::Fencing, NOW), promotion(2, 2, PromotionPhase::Failed, NOW)]);

    changes.extend([1, 2].into_iter().flat_map(launched_job).chain([Change::NoJob(1), Change::NoFramework(101)]));

    let state = stored(&fleet(&site).await, &changes, usize::MAX).await;
    assert_eq!((state.jobs.tasks_count(), state.jobs.frameworks.len()), (2, 1));
    assert_eq!((state.access.tokens.len(), state.hosts.count(), state.clusters.members_count()), (3, 4, 5));
    assert_eq!((state.clusters.census.moving, state.clusters.all_past_moves().count()), (3, 1));
}

async fn changes_keep_their_order_within_a_batch(site: Site) {
    let changed = |cluster: Cluster| Change::Cluster(Arc::new(cluster));
    let (first, second) = (cluster(1), cluster(2));
    let mut changes = Vec::from(with_writer(first.clone()));
    changes.extend([placement(1, 1, Intent::Run), Change::Host(host(3).into())]);
    let begun = changes.len();
    // A name is freed and taken again. Then so are a port and a user id.
    changes.push(changed(Cluster { lifecycle: Lifecycle::Deleted, ..first.clone() }));
    changes.extend(with_writer(Cluster { name: first.name.to_uppercase(), ..second }));
    changes.extend([
        Change::NoPlacement(InstanceId::numbered(1), HostId::numbered(1)),
        Change::Instance(Instance { user_slot: None, host: None, ..instance(1) }),
        changed(Cluster { lifecycle: Lifecycle::Purged, ..first.clone() }),
        changed(Cluster { port: first.port, ..cluster(3) }),
        Change::Instance(Instance { user_slot: instance(1).user_slot, host: Some(HostId::numbered(3)), ..instance(3) }),
        // A host goes once nothing refers to it, and another goes and comes back.
        Change::Instance(Instance { user_slot: instance(1).user_slot, ..instance(3) }),
        Change::NoHost(HostId::numbered(3)),
        Change::NoHost(HostId::numbered(2)),
        Change::Host(Host { journal_id: "new".into(), ..host(2) }.into()),
        placement(2, 2, Intent::Reserve),
        Change::NoPlacement(InstanceId::numbered(2), HostId::numbered(2)),
        placement(2, 2, Intent::Stop),
        placement(2, 2, Intent::Run),
        Change::Token(token(1, TokenRole::Tenant).into()),
        Change::Token(token(2, TokenRole::Planner).into()),
        Change::NoToken(TokenId::numbered(1)),
        gateway(1),
        gateway(2),
        Change::NoGateway(GatewayId::numbered(1)),
    ]);
    // Only one of each may be in flight.
    let moves = [(1, Phase::Reserving), (1, Phase::Cancelled), (2, Phase::Reserving)];
    changes.extend(moves.map(|(seq, phase)| Change::Migration(migration(seq, 2, phase, NOW).into())));
    let promotions = [(1, PromotionPhase::Preparing), (1, PromotionPhase::Cancelled), (2, PromotionPhase::Preparing)];
    changes.extend(promotions.map(|(seq, phase)| promotion(seq, 2, phase, NOW)));

    for at_a_time in [1, begun, usize::MAX] {
        let site = site.another().await;
        let store = fleet(&site).await;
        let state = stored(&store, &changes, at_a_time).await;
        assert_eq!(state.clusters.named(TENANT, "shop-1").unwrap().id, ClusterId::numbered(2));
        assert_eq!(site.rows("SELECT id, journal_id FROM hosts").await, ["1|journal", "2|new"]);
        let mut db = store.read().await.unwrap();
        let purged = load::purged(&mut db, TENANT, &first.id).await.unwrap().unwrap();
        assert_eq!((purged.cluster.lifecycle, purged.instances.len()), (Lifecycle::Purged, 1));
        assert!(load::purged(&mut db, TENANT + 1, &first.id).await.unwrap().is_none());
    }
}

async fn more_rows_than_a_statement_or_a_page_takes_come_back(site: Site) {
    const COUNT: usize = 2048 + 16 + 4 + 1;
    let mut changes: Vec<_> = (1..=COUNT).map(cluster).flat_map(with_writer).collect();
    changes.extend((1..=100).map(|number| placement(number, 1, Intent::Run)));
    changes.extend((1..=85).map(|number| Change::NoPlacement(InstanceId::numbered(number), HostId::numbered(1))));
    let state = stored(&fleet(&site).await, &changes, usize::MAX).await;
    assert_eq!((state.clusters.members_count(), state.clusters.residents(&HostId::numbered(1)).count()), (COUNT, 15));
}

async fn a_batch_that_fails_stores_nothing(site: Site) {
    let store = fleet(&site).await;
    let before = site.content().await;
    let namesake = Cluster { name: cluster(1).name, ..cluster(2) };
    for bad in [Change::Cluster(namesake.into()), placement(1, 9, Intent::Run)] {
        let mut db = store.begin().await.unwrap();
        assert!(batch::write(&mut db, with_writer(cluster(1)).into_iter().chain([bad]).collect()).await.is_err());
        db.rollback().await.unwrap();
    }
    assert_eq!(site.content().await, before);
}
