//! The fleet's state, in SQL that SQLite and PostgreSQL both run. Each submodule holds one table's rows and queries.

pub mod backups;
pub mod certificates;
pub mod clusters;
mod columns;
pub mod events;
pub mod gateways;
pub mod hosts;
pub mod idempotency;
pub mod identity;
pub mod instances;
pub mod machines;
pub mod members;
pub mod migrations;
pub mod peaks;
pub mod placements;
pub mod promotions;
pub mod tenants;
pub mod usage;

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::MigrateError;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Transaction};
use tokio::sync::{Mutex, MutexGuard};

pub type Result<T> = sqlx::Result<T>;
pub type Db = AnyConnection;

const ACQUIRE_DEADLINE: Duration = Duration::from_secs(10);

pub struct Store {
    pool: AnyPool,
    /// This process's writers queue here, since SQLite would have them poll.
    writer: Mutex<()>,
}

/// The one transaction that may write. Dropping it changes nothing.
pub struct Writing<'a> {
    transaction: Transaction<'static, Any>,
    _turn: MutexGuard<'a, ()>,
}

impl Store {
    pub async fn open_sqlite(file: &Path) -> io::Result<Self> {
        const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');
        // Made here so that it is private. SQLite gives its other files the same mode.
        tidepool_platform::logs::open(file)?;
        Self::open(&format!("sqlite://{}", percent_encode(file.as_os_str().as_bytes(), IN_URL))).await
    }

    pub async fn open(url: &str) -> io::Result<Self> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().max_connections(8).acquire_timeout(ACQUIRE_DEADLINE);
        let options = options.after_connect(|db, _| {
            Box::pin(async move {
                if db.backend_name() == "SQLite" {
                    sqlx::raw_sql("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL").execute(db).await?;
                }
                Ok(())
            })
        });
        let failed =
            |error: &dyn std::fmt::Display| io::Error::other(format!("cannot open the fleet's store: {error}"));
        // A pool would retry, and then report only that it timed out.
        drop(<Db as sqlx::Connection>::connect(url).await.map_err(|error| failed(&error))?);
        let pool = options.connect(url).await.map_err(|error| failed(&error))?;
        sqlx::migrate!("../migrations").run(&pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => failed(&format!("it has schema {version}, from a newer Tidepool")),
            MigrateError::VersionMismatch(version) => {
                failed(&format!("its schema {version} is from an unreleased build"))
            }
            other => failed(&other),
        })?;
        Ok(Self { pool, writer: Mutex::new(()) })
    }

    /// For a single query.
    pub async fn read(&self) -> Result<PoolConnection<Any>> {
        self.pool.acquire().await
    }

    /// For several queries that must agree with each other.
    pub async fn snapshot(&self) -> Result<Transaction<'static, Any>> {
        let mut transaction = self.pool.begin().await?;
        if transaction.backend_name() != "SQLite" {
            sqlx::query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }

    pub async fn write(&self) -> Result<Writing<'_>> {
        let turn = self.writer.lock().await;
        let mut transaction = self.pool.begin().await?;
        // Takes SQLite's write lock, or PostgreSQL's row lock, before anything is read.
        sqlx::query("UPDATE fleet SET last_number = last_number").execute(&mut *transaction).await?;
        Ok(Writing { transaction, _turn: turn })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

impl Writing<'_> {
    pub async fn commit(self) -> Result<()> {
        self.transaction.commit().await
    }
}

impl Deref for Writing<'_> {
    type Target = Db;
    fn deref(&self) -> &Db {
        &self.transaction
    }
}

impl DerefMut for Writing<'_> {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self.transaction
    }
}

/// Higher than any before it. The two databases spell their own sequences differently.
async fn next_number(db: &mut Db) -> Result<i64> {
    sqlx::query_scalar("UPDATE fleet SET last_number = last_number + 1 RETURNING last_number").fetch_one(db).await
}

/// A stretch of a list: up to `limit` rows past the one numbered `after`.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub after: Option<i64>,
    pub limit: i64,
}
