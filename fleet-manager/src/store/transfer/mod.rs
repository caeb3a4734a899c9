//! Backs up, restores and moves the state, and replaces a lost sealing key.
//!
//! Each has a connection of its own, since opening a `Store` migrates, and the fleet that is backed up may be older.

mod archive;
mod copying;
mod keys;
pub(super) mod layout;

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use sqlx::Connection;
use tidepool_model::{Timestamp, settings};
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::{Doing, stored};

use self::archive::Header;
use super::clusters::Synchrony;
use super::rows::json;
use super::{Db, SCHEMA, SQLITE_FILE, is_sqlite};

/// What SQLite's file is called once the state is in PostgreSQL.
pub(super) const MOVED_FILE: &str = "fleet.db.moved";
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// More numbers than a fleet can have used since its backup, should the clock be wrong.
const NUMBER_STEP: i64 = 1 << 32;
/// The first with a lease.
const SCHEMA_WITH_LEASE: i64 = 2;
/// SQLite's file, and those that it keeps beside it.
const SQLITE_SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];

/// What was copied.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub fleet: String,
    pub schema: i64,
    pub made_at: Timestamp,
    pub rows: u64,
}

impl From<Header> for Summary {
    fn from(Header { fleet, schema, made_at, tables }: Header) -> Self {
        Self { fleet, schema, made_at, rows: tables.iter().map(|(_, rows)| rows).sum() }
    }
}

/// What a restore does without the fleet's sealing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LostKey {
    Refuse,
    Replace,
}

trait Sql<T> {
    fn sql(self) -> io::Result<T>;
}

impl<T, E: Into<sqlx::Error>> Sql<T> for Result<T, E> {
    fn sql(self) -> io::Result<T> {
        self.map_err(|error| io::Error::other(error.into()))
    }
}

/// It creates no file.
async fn connect(dir: &Path, settings: &settings::Store) -> io::Result<Db> {
    let file = dir.join(SQLITE_FILE);
    if settings.url.is_none() && !file.try_exists().doing(format!("look for {}", file.display()))? {
        return Err(io::Error::other(format!("there is no {}, and store.url is not set", file.display())));
    }
    sqlx::any::install_default_drivers();
    let url = super::url(dir, settings, "tidepool-state")?;
    let connected = tokio::time::timeout(CONNECT_DEADLINE, Db::connect(&url)).await;
    let mut db = connected.map_err(|_| super::cannot_open("it does not answer"))?.map_err(super::cannot_open)?;
    let patience = if is_sqlite(&db) { "PRAGMA busy_timeout = 30000" } else { "SET lock_timeout = '30s'" };
    sqlx::raw_sql(patience).execute(&mut db).await.sql()?;
    Ok(db)
}

/// The fleet may be running. It replaces an earlier backup, and no other file.
pub async fn back_up(dir: &Path, settings: &settings::Store, file: &Path) -> io::Result<Summary> {
    let writing = || format!("write {}", file.display());
    if let Ok(found) = fs::symlink_metadata(file)
        && !(found.is_file()
            && (found.len() == 0 || archive::Reader::begin(&File::open(file).doing(writing())?).is_ok()))
    {
        return Err(io::Error::other(format!("{} exists, and is not an earlier backup to replace", file.display())));
    }
    let mut db = connect(dir, settings).await?;
    let beside = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().prefix(".tidepool-state-").tempfile_in(beside).doing(writing())?;
    let header = copying::dump(&mut db, draft.as_file()).await.doing("back up the store")?;
    db.close().await.ok();
    draft.as_file().sync_all().doing(writing())?;
    draft.persist(file).doing(writing())?;
    stored::sync_parent(file).doing(writing()).map(|()| header.into())
}

/// Into a store that holds no fleet, and all or nothing.
pub async fn restore(dir: &Path, settings: &settings::Store, file: &Path, lost_key: LostKey) -> io::Result<Summary> {
    let restoring = || format!("restore {}", file.display());
    let mut backup = File::open(file).doing(restoring())?;
    layout::tables(archive::verify(&backup).doing(restoring())?.schema).await.doing(restoring())?;
    backup.rewind().doing(restoring())?;
    let dir = StateDir::open(dir)?;
    let is_new = settings.url.is_none() && !dir.join(SQLITE_FILE).try_exists()?;
    if is_new {
        // Made here so that it is private.
        stored::write_private(&dir.join(SQLITE_FILE), b"")?;
    }
    let mut db = connect(dir.path(), settings).await?;
    let outcome = restore_into(&mut db, dir.path(), &backup, lost_key).await;
    db.close().await.ok();
    if outcome.is_err() && is_new {
        stored::remove(&dir.join(SQLITE_FILE))?;
    }
    outcome.map(Summary::from).doing(restoring())
}

async fn restore_into(db: &mut Db, dir: &Path, backup: &File, lost_key: LostKey) -> io::Result<Header> {
    let mut transaction = db.begin().await.sql()?;
    let header = copying::load(&mut transaction, backup).await?;
    // The clock keeps two restores of one backup apart. Terms go by it anyway, and the leader learns revisions and
    // epochs from the hosts.
    let used: i64 = sqlx::query_scalar("SELECT last_number FROM fleet").fetch_one(&mut *transaction).await.sql()?;
    let last_number = used.max(tidepool_platform::now().0 * 1000).saturating_add(NUMBER_STEP);
    let step = sqlx::query("UPDATE fleet SET last_number = $1, leader = NULL, leader_address = NULL");
    step.bind(last_number).execute(&mut *transaction).await.sql()?;
    let recount = sqlx::query("UPDATE hosts SET recounts = 1, upgrade_run = NULL, upgrade_ms = NULL");
    recount.execute(&mut *transaction).await.sql()?;
    // What was proven then may have been relaxed since.
    let unprove = sqlx::query("UPDATE clusters SET synchrony = $1").bind(json(&Synchrony::Off));
    unprove.execute(&mut *transaction).await.sql()?;
    if lost_key == LostKey::Replace {
        keys::replace(&mut transaction, dir).await?;
    } else if let Some(fault) = keys::fault(&mut transaction, dir).await? {
        return Err(io::Error::other(format!("{fault}; copy the fleet's there, or give --rekey if it is lost")));
    }
    transaction.commit().await.sql().map(|()| header)
}

/// From SQLite in `dir` to `store.url`, which holds no fleet.
pub async fn move_to_postgres(dir: &Path, settings: &settings::Store) -> io::Result<Summary> {
    if !settings.url.as_ref().is_some_and(|url| url.starts_with("postgres")) {
        return Err(io::Error::other("set store.url to the PostgreSQL database that the state is to move to"));
    }
    for (name, should_exist, fault) in [(SQLITE_FILE, true, "there is no"), (MOVED_FILE, false, "first remove")] {
        if dir.join(name).try_exists().doing(format!("look in {}", dir.display()))? != should_exist {
            return Err(io::Error::other(format!("cannot move the state: {fault} {}", dir.join(name).display())));
        }
    }
    let dir = StateDir::open(dir)?;
    let mut target = connect(dir.path(), settings).await?;
    let mut source = connect(dir.path(), &settings::Store::default()).await?;
    let mut copy = tempfile::tempfile_in(dir.path()).doing(format!("write in {}", dir.path().display()))?;
    copying::dump(&mut source, &copy).await.doing("move the state")?;
    source.close().await.sql()?;
    copy.rewind()?;
    let mut transaction = target.begin().await.sql()?;
    let header = copying::load(&mut transaction, &copy).await.doing("move the state")?;
    sqlx::query("UPDATE fleet SET leader = NULL, leader_address = NULL").execute(&mut *transaction).await.sql()?;
    transaction.commit().await.sql()?;
    for suffix in SQLITE_SUFFIXES {
        let [old, new] = [SQLITE_FILE, MOVED_FILE].map(|name| dir.join(format!("{name}{suffix}")));
        if old.exists() {
            fs::rename(&old, new).doing(format!("rename {}, whose state is now in PostgreSQL", old.display()))?;
        }
    }
    stored::sync_parent(&dir.join(MOVED_FILE)).map(|()| header.into())
}

/// Gives the fleet's id. The next leader issues every certificate anew.
pub async fn rekey(dir: &Path, settings: &settings::Store) -> io::Result<String> {
    let mut db = connect(dir, settings).await?;
    let fleet = copying::fleet_of(&mut db).await?.ok_or_else(|| io::Error::other("the store holds no fleet"))?;
    let schema = copying::schema_of(&mut db).await?;
    layout::tables(schema).await.doing("use the store")?;
    let dir = StateDir::open(dir)?;
    if schema >= SCHEMA_WITH_LEASE && !is_sqlite(&db) {
        refuse_if_led(&mut db, settings).await?;
    }
    let mut transaction = db.begin().await.sql()?;
    SCHEMA.run(&mut *transaction).await.sql()?;
    keys::replace(&mut transaction, dir.path()).await?;
    transaction.commit().await.sql()?;
    db.close().await.ok();
    Ok(fleet)
}

/// A leader that has crashed is still named, so only a renewal shows that one runs.
async fn refuse_if_led(db: &mut Db, settings: &settings::Store) -> io::Result<()> {
    let lease = || sqlx::query_as::<_, (i64, i64, Option<String>)>("SELECT term, beat, leader_address FROM fleet");
    let before = lease().fetch_one(&mut *db).await.sql()?;
    tokio::time::sleep(settings.lease.0 * 2).await;
    match lease().fetch_one(db).await.sql()? {
        after if after == before => Ok(()),
        (.., address) => {
            let at = address.map(|address| format!(" at {address}")).unwrap_or_default();
            Err(io::Error::other(format!("a fleet manager is running{at}; it has the key, so copy that, or stop it")))
        }
    }
}
