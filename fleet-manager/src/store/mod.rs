//! The fleet's state, in SQL that SQLite and PostgreSQL both run. Most submodules hold one table's row and queries.
//!
//! The leader reads what the fleet intends once, with `load`, and from then on only writes it, a `batch` at a time.
//! Histories, certificates and backups are too large to keep in memory, and are read from here.

pub mod audit;
pub mod backups;
pub mod batch;
pub mod certificates;
pub mod clusters;
mod columns;
pub mod demand;
pub mod events;
pub mod gateways;
pub mod hosts;
pub mod idempotency;
pub mod identity;
pub mod instances;
pub mod jobs;
pub mod lease;
pub mod load;
pub mod machines;
pub mod migrations;
pub mod peaks;
pub mod placements;
pub mod promotions;
pub mod retention;
pub mod rows;
pub mod tenants;
#[cfg(test)]
mod tests;
pub mod tokens;
pub mod transfer;
pub mod usage;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, ConnectOptions, Transaction};
use tidepool_model::settings;
use tidepool_platform::secret;

pub type Result<T> = sqlx::Result<T>;
pub type Db = AnyConnection;

pub const SQLITE_FILE: &str = "fleet.db";
pub static SCHEMA: Migrator = sqlx::migrate!("../migrations");
const ACQUIRE_DEADLINE: Duration = Duration::from_secs(10);
/// A longer log has fewer checkpoints, each of which writes a page once however often it has changed. A statement for many
/// rows has a journal of its own, which would otherwise go to a file.
const SQLITE_SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 4000; \
    PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY";

pub struct Store {
    pool: AnyPool,
    /// Apart, so that slow readers cannot keep a leader from renewing its lease.
    writing: AnyPool,
    /// Other fleet managers may be using it.
    pub is_shared: bool,
}

fn cannot_open(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot open the fleet's store: {cause}"))
}

fn url(dir: &Path, settings: &settings::Store, client: &str) -> io::Result<String> {
    const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');
    let Some(url) = &settings.url else {
        let file = dir.join(SQLITE_FILE);
        if !file.exists() && dir.join(transfer::MOVED_FILE).exists() {
            return Err(cannot_open("it has been moved to PostgreSQL; set store.url"));
        }
        // Made here so that it is private. SQLite gives its other files the same mode.
        tidepool_platform::logs::open(&file)?;
        return Ok(format!("sqlite://{}", percent_encode(file.as_os_str().as_bytes(), IN_PATH)));
    };
    let mut url = reqwest::Url::parse(url).map_err(|error| cannot_open(format!("store.url: {error}")))?;
    url.query_pairs_mut().append_pair("application_name", client);
    if let Some(file) = &settings.password_file {
        url.query_pairs_mut().append_pair("password", &secret::read(file)?);
    }
    Ok(url.into())
}

impl Store {
    /// Brings it to the present schema. `client` is how PostgreSQL lists the connections.
    pub async fn open(dir: &Path, settings: &settings::Store, client: &str) -> io::Result<Self> {
        let store = Self::connect(dir, settings, client).await?;
        store.migrate().await.map(|()| store)
    }

    /// Leaves its schema as it is.
    pub async fn connect(dir: &Path, settings: &settings::Store, client: &str) -> io::Result<Self> {
        sqlx::any::install_default_drivers();
        let target: AnyConnectOptions = url(dir, settings, client)?.parse().map_err(cannot_open)?;
        let (target, is_shared) = (target.disable_statement_logging(), settings.url.is_some());
        let options = AnyPoolOptions::new().max_connections(8).acquire_timeout(ACQUIRE_DEADLINE);
        let options = options.test_before_acquire(is_shared).after_connect(|db, _| {
            Box::pin(async move {
                if is_sqlite(db) {
                    sqlx::raw_sql(SQLITE_SETTINGS).execute(db).await?;
                }
                Ok(())
            })
        });
        // A pool would retry, and then report only that it timed out.
        let trial = tokio::time::timeout(ACQUIRE_DEADLINE, target.connect()).await;
        drop(trial.map_err(|_| cannot_open("it does not answer"))?.map_err(cannot_open)?);
        // A follower keeps one open, so that it can take over without logging in.
        let writing =
            options.clone().max_connections(2).min_connections(is_shared.into()).connect_lazy_with(target.clone());
        Ok(Self { pool: options.connect_with(target).await.map_err(cannot_open)?, writing, is_shared })
    }

    pub async fn migrate(&self) -> io::Result<()> {
        SCHEMA.run(&self.pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => {
                cannot_open(format!("it has schema {version}, from a newer Tidepool"))
            }
            MigrateError::VersionMismatch(version) => {
                cannot_open(format!("its schema {version} is from an unreleased build"))
            }
            other => cannot_open(other),
        })
    }

    /// For a single query.
    pub async fn read(&self) -> Result<PoolConnection<Any>> {
        self.pool.acquire().await
    }

    /// For several queries that must agree with each other.
    pub async fn snapshot(&self) -> Result<Transaction<'static, Any>> {
        let mut transaction = self.pool.begin().await?;
        if !is_sqlite(&transaction) {
            sqlx::query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }

    /// A leader's transactions begin with `lease::renew`.
    pub async fn begin(&self) -> Result<Transaction<'static, Any>> {
        self.writing.begin().await
    }

    /// Copies SQLite's log into its file, while writes go on.
    pub async fn checkpoint(&self) -> Result<()> {
        sqlx::raw_sql("PRAGMA wal_checkpoint(PASSIVE)").execute(&self.pool).await.map(drop)
    }

    pub async fn close(&self) {
        self.writing.close().await;
        self.pool.close().await;
    }
}

fn is_sqlite(db: &Db) -> bool {
    db.backend_name() == "SQLite"
}

/// A stretch of a list: up to `limit` rows past the one numbered `after`.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub after: Option<i64>,
    pub limit: i64,
}
