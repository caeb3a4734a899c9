//! Backing up, restoring, moving and rekeying.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tidepool_platform::state_dir::StateDir;

use super::formats::at_schema;
use super::site::Site;
use crate::SEALING_KEY_FILE;
use crate::sealing::Sealer;
use crate::store::SQLITE_FILE;
use crate::store::transfer::layout::{self, Kind};
use crate::store::transfer::{LostKey, MOVED_FILE, back_up, move_to_postgres, rekey, restore};

on_both!(
    a_backup_is_of_one_moment_while_the_fleet_writes,
    a_refused_restore_changes_nothing,
    a_backup_of_an_earlier_schema_is_migrated,
    a_lost_key_is_replaced_and_a_good_one_is_not,
);

const KEY: &str = "a key for tests";
/// Of the fleet's row and the hosts', all that a restore leaves as it was.
const KEPT: &str =
    "SELECT f.id, acu_cpu, first_uid, authority, authority_key, h.id, facts, fence FROM fleet f, hosts h";

fn give_key(site: &Site, key: &str) {
    fs::write(site.dir().join(SEALING_KEY_FILE), key).unwrap();
}

/// A value in every column of every table. All keys are alike, so every reference holds.
async fn fill(site: &Site) {
    site.open().await.close().await;
    let mut statements = String::from("DELETE FROM fleet;");
    for table in layout::tables(layout::newest_schema()).await.unwrap() {
        let value = |(_, kind): &(String, Kind)| match kind {
            Kind::Integer => "9007199254740993",
            Kind::Real => "0.30000000000000004",
            Kind::Text => "'it''s \"$1\";\n\\ 潮'",
        };
        let values: Vec<_> = table.columns.iter().map(value).collect();
        statements += &format!("INSERT INTO {} VALUES ({});", table.name, values.join(", "));
    }
    let sealed = Sealer::new(KEY).unwrap().seal("authority", b"key".into()).unwrap();
    statements += &format!(
        "UPDATE fleet SET authority_key = '{sealed}';
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 700)
         INSERT INTO events (seq, at_ms, tenant, kind, message) SELECT n, -n, NULLIF(n % 3, 0), '', 'null' FROM numbers"
    );
    site.run(&statements).await;
    give_key(site, KEY);
}

async fn backed_up(site: &Site) -> PathBuf {
    let file = site.dir().join("backup");
    back_up(site.dir(), &site.settings, &file).await.unwrap();
    file
}

async fn restored(site: &Site, file: &Path, lost_key: LostKey) -> Result<(), String> {
    restore(site.dir(), &site.settings, file, lost_key).await.map(drop).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, impl ToString>, cause: &str) {
    let error = outcome.map_err(|error| error.to_string()).unwrap_err();
    assert!(error.contains(cause), "expected {cause:?} in: {error}");
}

#[tokio::test]
async fn a_backup_knows_every_table_and_column_that_postgresql_has() {
    let Some(site) = Site::postgres().await else { return };
    site.open().await.close().await;
    let mut known = Vec::new();
    for table in layout::tables(layout::newest_schema()).await.unwrap() {
        known.extend(table.columns.iter().map(|(column, _)| format!("{}|{column}", table.name)));
    }
    known.sort();
    let present = "SELECT CAST(table_name AS TEXT), CAST(column_name AS TEXT) FROM information_schema.columns
                   WHERE table_schema = 'public' AND table_name <> '_sqlx_migrations'";
    assert_eq!(site.rows(present).await, known);
}

#[tokio::test]
async fn every_column_goes_from_sqlite_to_postgresql_and_back() {
    let Some(postgres) = Site::postgres().await else { return };
    let (first, last) = (Site::sqlite(), Site::sqlite());
    fill(&first).await;
    // Tables without a fleet, and another program's, are no obstacle.
    postgres.open().await.close().await;
    postgres.run("DELETE FROM fleet; CREATE TABLE theirs AS SELECT 'kept' AS word").await;
    for (from, to) in [(&first, &postgres), (&postgres, &last)] {
        let file = backed_up(from).await;
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        give_key(to, KEY);
        restored(to, &file, LostKey::Refuse).await.unwrap();

        assert_eq!(to.rows("SELECT DISTINCT synchrony FROM clusters").await, ["\"off\""]);
        from.run("UPDATE clusters SET synchrony = '\"off\"'").await;
        let (mut before, mut after) = (from.content().await, to.content().await);
        // A restore changes these, as is checked below.
        for changed in ["fleet", "hosts"] {
            assert!(before.remove(changed).is_some() && after.remove(changed).is_some());
        }
        assert_eq!((before, from.rows(KEPT).await), (after, to.rows(KEPT).await));
        assert_eq!(to.rows("SELECT leader, leader_address, recounts FROM fleet, hosts").await, ["NULL|NULL|1"]);
        let last = async |site: &Site| site.rows("SELECT last_number FROM fleet").await[0].parse::<i64>().unwrap();
        assert!(last(to).await > last(from).await + 1_000_000_000);
    }
    assert_eq!(postgres.rows("SELECT word FROM theirs").await, ["kept"]);
}

async fn a_backup_is_of_one_moment_while_the_fleet_writes(site: Site) {
    fill(&site).await;
    site.run("DELETE FROM audit; DELETE FROM usage_spans").await;
    let (store, copy) = (site.open().await, Site::sqlite());
    let write = async |number: i64| {
        let mut db = store.begin().await.unwrap();
        let statements = [
            "INSERT INTO audit VALUES ($1, 0, '', '', NULL, '', '', '', NULL)",
            "INSERT INTO usage_spans VALUES ($1, '', '', '', 0, 0, 0)",
        ];
        for statement in statements {
            sqlx::query(statement).bind(number).execute(&mut *db).await.unwrap();
        }
        db.commit().await.unwrap();
    };
    write(0).await;
    let is_backing_up = std::cell::Cell::new(true);
    let writing = async {
        for number in (1..).take_while(|_| is_backing_up.get()) {
            write(number).await;
        }
    };
    let (file, ()) = tokio::join!(async { (backed_up(&site).await, is_backing_up.set(false)).0 }, writing);
    give_key(&copy, KEY);
    restored(&copy, &file, LostKey::Refuse).await.unwrap();
    let audit = copy.rows("SELECT seq FROM audit").await;
    assert_eq!((audit[0].as_str(), &audit), ("0", &copy.rows("SELECT seq FROM usage_spans").await));
}

async fn a_refused_restore_changes_nothing(site: Site) {
    let source = Site::sqlite();
    assert_refused(back_up(source.dir(), &source.settings, &source.dir().join("backup")).await, "there is no");
    fill(&source).await;
    let key = source.dir().join(SEALING_KEY_FILE);
    assert_refused(back_up(source.dir(), &source.settings, &key).await, "is not an earlier backup");
    backed_up(&source).await;
    let (file, bad) = (backed_up(&source).await, source.dir().join("bad"));

    let whole = fs::read(&file).unwrap();
    let text = String::from_utf8(zstd::decode_all(&whole[..]).unwrap()).unwrap();
    let (content, _) = text.trim_end().rsplit_once('\n').unwrap();
    let packed = |text: String| zstd::encode_all(text.as_bytes(), 0).unwrap();
    let with_checksum = |old: &str, new: &str| {
        let content = content.replacen(old, new, 1) + "\n";
        packed(format!("{content}{{\"sha256\":\"{}\"}}\n", tidepool_platform::secret::hash(&content)))
    };
    let schema = format!("\"schema\":{}", layout::newest_schema());
    let cases = [
        (Vec::new(), "is not from `tidepool state backup`"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        ([&whole[..], &whole[..]].concat(), "more follows its end"),
        (packed(format!("{content}\n")), "cut short"),
        (packed(text.replacen("-699", "-698", 1)), "its checksum is wrong"),
        (with_checksum("format\":1", "format\":2"), "format 2, from a newer Tidepool"),
        (with_checksum(&schema, "\"schema\":9999"), "schema 9999, from a newer Tidepool"),
        (with_checksum("\"events\"", "\"events; DROP TABLE fleet\""), "its tables are not those"),
        (with_checksum("[699,", "[\"699\","), "does not fit the table events"),
    ];
    assert_refused(restored(&site, &file, LostKey::Refuse).await, "sealing.key is missing");
    give_key(&site, "another fleet's");
    assert_refused(restored(&site, &file, LostKey::Refuse).await, "sealing.key is not this fleet's");
    give_key(&site, KEY);
    for (bytes, cause) in cases {
        fs::write(&bad, bytes).unwrap();
        assert_refused(restored(&site, &bad, LostKey::Refuse).await, cause);
        assert!(!site.dir().join(SQLITE_FILE).exists());
    }

    restored(&site, &file, LostKey::Refuse).await.unwrap();
    let before = site.content().await;
    assert_refused(restored(&site, &file, LostKey::Refuse).await, "already holds the fleet");
    assert_eq!(site.content().await, before);
}

async fn a_backup_of_an_earlier_schema_is_migrated(site: Site) {
    at_schema(&site, 1).await;
    let (file, copy) = (backed_up(&site).await, site.another().await);
    assert_eq!(site.rows("SELECT MAX(version) FROM _sqlx_migrations").await, ["1"]);
    give_key(&copy, KEY);
    assert_refused(restored(&copy, &file, LostKey::Refuse).await, "is not this fleet's");
    restored(&copy, &file, LostKey::Replace).await.unwrap();

    site.open().await.close().await;
    let (migrated, restored) = (site.content().await, copy.content().await);
    for table in ["clusters", "instances", "placements", "access_tokens", "promotions", "usage_spans", "events"] {
        assert!(!restored[table].is_empty() && restored[table] == migrated[table], "{table}");
    }
}

async fn a_lost_key_is_replaced_and_a_good_one_is_not(mut site: Site) {
    site.settings.lease.0 /= 400;
    fill(&site).await;
    let token = |role| format!("('{role}', '', '{role}', '', 0, 0)");
    let tokens = ["host", "gateway", "operator"].map(token).join(", ");
    let columns = "id, hash, role, note, created_ms, revoked";
    site.run(&format!("DELETE FROM access_tokens; INSERT INTO access_tokens ({columns}) VALUES {tokens}")).await;
    let before = site.content().await;
    assert_refused(rekey(site.dir(), &site.settings).await, "none is lost");
    give_key(&site, "another fleet's");
    let held = StateDir::open(site.dir()).unwrap();
    assert_refused(rekey(site.dir(), &site.settings).await, "is in use");
    assert_eq!(site.content().await, before);

    drop(held);
    rekey(site.dir(), &site.settings).await.unwrap();
    let left = "SELECT f.authority, f.authority_key, c.host, t.role FROM fleet f, certificates c, access_tokens t";
    assert_eq!(site.rows(left).await, ["NULL|NULL||operator"]);
    let after = site.content().await;
    assert_eq!((after["idempotency_keys"].len(), &after["clusters"]), (0, &before["clusters"]));
    let files = fs::read_dir(site.dir()).unwrap().flatten().filter_map(|file| fs::read_to_string(file.path()).ok());
    assert_eq!(files.filter(|text| text == "another fleet's").count(), 1);
    assert!(fs::read_to_string(site.dir().join(SEALING_KEY_FILE)).unwrap().starts_with("tp_"));
}

#[tokio::test]
async fn a_move_copies_everything_and_retires_the_file() {
    let Some(postgres) = Site::postgres().await else { return };
    let (source, second) = (Site::sqlite(), Site::sqlite());
    fill(&source).await;
    source.run("UPDATE fleet SET leader = NULL, leader_address = NULL").await;
    let (before, held) = (source.content().await, StateDir::open(source.dir()).unwrap());
    assert_refused(move_to_postgres(source.dir(), &postgres.settings).await, "is in use");
    drop(held);
    let moved = move_to_postgres(source.dir(), &postgres.settings).await.unwrap();
    assert_eq!(moved.rows, before.values().flatten().count() as u64);
    assert_eq!(postgres.content().await, before);
    assert_eq!([SQLITE_FILE, MOVED_FILE].map(|name| source.dir().join(name).exists()), [false, true]);

    fill(&second).await;
    assert_refused(move_to_postgres(second.dir(), &postgres.settings).await, "already holds the fleet");
    assert!(second.dir().join(SQLITE_FILE).exists());
}
