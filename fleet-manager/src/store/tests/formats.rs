//! Stores that earlier releases wrote. A new migration needs the rows of a fleet at the schema before it, in `formats/`.

use std::fs;

use sqlx::Connection;
use tidepool_model::Timestamp;
use tidepool_model::api::{Phase, PromotionPhase, TokenRole};
use tidepool_platform::secret;

use super::samples::{ALL, loaded};
use super::site::Site;
use crate::store::clusters::Lifecycle;
use crate::store::transfer::back_up;
use crate::store::transfer::layout::newest_schema;
use crate::store::{SCHEMA, Store, backups, certificates, events, identity, instances, migrations, usage};

on_both!(each_earlier_format_opens_whole, a_newer_schema_is_refused);

/// Of each migration that has been followed by another. Stores have it, so that it can never change.
const CHECKSUMS: [&str; 3] = [
    "e9d91d96172b58aedccbc9cb609432edd1026c5f30f7c05ccc60ec6e66c3279d",
    "1b69783e09d96e14780371ed41ed7fc63995e56b18566aeb6190112abeedb26d",
    "3cf816e00c0030e04e93169b8c9a108dd2e53798657530beed0b22436de3ba19",
];

pub async fn at_schema(site: &Site, schema: i64) {
    let path = format!("{}/src/store/tests/formats/{schema}.sql", env!("CARGO_MANIFEST_DIR"));
    let rows = fs::read_to_string(&path).unwrap_or_else(|error| panic!("schema {schema} needs {path}: {error}"));
    let mut db = site.connect().await;
    SCHEMA.run_to(schema, &mut db).await.unwrap();
    db.close().await.unwrap();
    site.run(&rows).await;
}

#[test]
fn no_earlier_migration_has_changed() {
    let earlier = SCHEMA.iter().filter(|migration| migration.version < newest_schema());
    assert_eq!(Vec::from_iter(earlier.map(|migration| secret::hash(migration.sql.as_str()))), CHECKSUMS);
}

/// Each copy is of a fleet with this history: the tenant acme has `shop`, and the default tenant has `ledger`, with a
/// reader, a switchover and a backup, and `blog`, which was moved and deleted. From schema 3 it has a job.
async fn each_earlier_format_opens_whole(site: Site) {
    for schema in 1..newest_schema() {
        let site = site.another().await;
        at_schema(&site, schema).await;
        let store = site.open().await;
        let (state, db) = (loaded(&store).await, &mut *store.read().await.unwrap());
        assert_eq!(identity::load(db).await.unwrap().unwrap().acu.cpu, 0.125);
        let [default, acme] = ["default", "acme"].map(|name| state.access.tenant_named(name).unwrap().seq);
        let token = state.access.tokens_of(Some(acme)).next().unwrap();
        assert!(token.role == TokenRole::Tenant && token.hash.len() == 64 && token.is_valid(state.now));
        assert_eq!((state.hosts.count(), state.clusters.members_count(), state.clusters.census.live), (2, 4, 3));

        let shop = state.clusters.named(acme, "shop").unwrap();
        let ledger = state.clusters.named(default, "ledger").unwrap();
        let blog = state.clusters.of_tenant(default, Lifecycle::Deleted, 0).next().unwrap();
        let promotion = state.clusters.latest_promotion(&ledger.id).unwrap();
        assert_eq!((promotion.phase, &promotion.to), (PromotionPhase::Completed, &ledger.writer));
        for member in state.clusters.members_of(&ledger.id).chain(state.clusters.members_of(&shop.id)) {
            assert!(member.home().is_some() && member.instance.has_data);
            assert!(instances::host_reason(db, &member.instance.id).await.unwrap().1.is_some());
        }
        let (_, moved) = migrations::list(db, ALL).await.unwrap().remove(0);
        assert_eq!((moved.phase, &moved.cluster), (Phase::Completed, &blog.id));
        assert_eq!(certificates::of(db, &[&shop.id, &ledger.id, &blog.id]).await.unwrap().len(), 3);
        assert_eq!(backups::of_cluster(db, &ledger.id).await.unwrap().len(), 1);
        assert!(events::list(db, events::Scope::Everything, ALL).await.unwrap().len() > 10);
        assert_eq!(state.jobs.tasks_count(), if schema >= 3 { 2 } else { 0 });
        assert_eq!(usage::extent_since(db, Timestamp(0)).await.unwrap().0, 4);
    }
}

async fn a_newer_schema_is_refused(site: Site) {
    at_schema(&site, 1).await;
    site.run(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         SELECT 9999, description, success, checksum, 0 FROM _sqlx_migrations",
    )
    .await;
    let opened = Store::open(site.dir(), &site.settings, "test").await.map(drop);
    let backed_up = back_up(site.dir(), &site.settings, &site.dir().join("backup")).await.map(drop);
    for refusal in [opened, backed_up].map(Result::unwrap_err) {
        assert!(refusal.to_string().contains("schema 9999, from a newer Tidepool"), "{refusal}");
    }
    assert_eq!(site.rows("SELECT version FROM _sqlx_migrations").await, ["1", "9999"]);
}
