//! What tenants asked for.

use serde::{Deserialize, Serialize};
use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::protocol::charter::Account;
use tidepool_model::{Acu, AcuRange, BackupId, Bytes, ClusterId, EngineKind, InstanceId, Span, Timestamp, words};

use super::Result;
use super::columns::Columns;
use super::rows::{Row, json, row};

words! {
    /// Only `deleted` can go back to `live`.
    Lifecycle {
        Live = "live",
        Deleted = "deleted",
        /// Its hosts have been told to remove its volumes.
        Purging = "purging",
        /// Only its usage and events are left.
        Purged = "purged",
    }
}

/// How far synchronous replication has got. In any state but `Off`, the writer is told to wait for a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Synchrony {
    Off,
    Asked {
        revision: i64,
    },
    /// The writer waits, and had written this much when that was learnt.
    Waiting {
        position: u64,
        since: Timestamp,
    },
    /// Every acknowledged commit is on some reader.
    Proven,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub id: ClusterId,
    pub seq: i64,
    pub tenant: i64,
    pub name: String,
    pub engine: EngineKind,
    /// The major version. Absent until a host has the engine.
    pub engine_version: Option<String>,
    pub range: AcuRange,
    pub auto_pause_seconds: Option<i64>,
    pub readers: u32,
    pub synchronous: bool,
    pub max_reader_lag_seconds: i64,
    pub storage_limit: Bytes,
    pub backup_interval_seconds: Option<i64>,
    pub backups_kept: u32,
    pub restored_from: Option<BackupId>,
    pub deletion_protection: bool,
    pub allow_disruptive_moves: bool,
    pub account: Account,
    pub gateway_group: String,
    pub port: u16,
    /// Kept from its first reader on.
    pub reader_port: Option<u16>,
    pub writer: InstanceId,
    /// Raised by each change.
    pub revision: i64,
    pub password_revision: i64,
    pub restart_revision: i64,
    pub synchrony: Synchrony,
    pub lifecycle: Lifecycle,
    pub created_at: Timestamp,
    pub purge_after: Option<Timestamp>,
}

impl Cluster {
    pub fn is_live(&self) -> bool {
        self.lifecycle == Lifecycle::Live
    }

    /// The one that its next change gives it.
    pub fn next_revision(&self) -> i64 {
        self.revision + 1
    }

    pub fn max_lag(&self) -> Span {
        Span::seconds(self.max_reader_lag_seconds.unsigned_abs())
    }

    pub fn open_reader_port(&self) -> Option<u16> {
        self.reader_port.filter(|_| self.readers > 0)
    }

    pub fn open_ports(&self) -> impl Iterator<Item = u16> {
        [self.port].into_iter().chain(self.open_reader_port())
    }

    pub fn live_name(&self) -> Option<String> {
        self.is_live().then(|| self.name.to_ascii_lowercase())
    }

    /// What it counts against its tenant's quota while it is live.
    pub fn maximums(&self) -> Acu {
        (0..=self.readers).map(|_| self.range.max).sum()
    }

    pub(super) fn row(&self) -> Row {
        row![
            id: &self.id, seq: self.seq, tenant: self.tenant, name: &self.name, live_name: self.live_name(),
            engine: self.engine.as_str(), engine_version: self.engine_version.as_ref(), min_milli: self.range.min,
            max_milli: self.range.max, auto_pause_seconds: self.auto_pause_seconds, readers: self.readers,
            synchronous: self.synchronous, max_reader_lag_seconds: self.max_reader_lag_seconds,
            storage_limit: self.storage_limit, backup_interval_seconds: self.backup_interval_seconds,
            backups_kept: self.backups_kept, restored_from: self.restored_from.as_ref(),
            deletion_protection: self.deletion_protection, allow_disruptive_moves: self.allow_disruptive_moves,
            database_name: &self.account.database, username: &self.account.username,
            password_hash: &self.account.password_hash, gateway_group: &self.gateway_group, port: self.port,
            reader_port: self.reader_port, writer: &self.writer, revision: self.revision,
            password_revision: self.password_revision, restart_revision: self.restart_revision,
            synchrony: json(&self.synchrony), lifecycle: self.lifecycle.as_str(), created_ms: self.created_at,
            purge_after_ms: self.purge_after,
        ]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Cluster> {
    Ok(Cluster {
        id: row.word("id")?,
        seq: row.int("seq")?,
        tenant: row.int("tenant")?,
        name: row.try_get("name")?,
        engine: row.word("engine")?,
        range: AcuRange { min: row.acu("min_milli")?, max: row.acu("max_milli")? },
        auto_pause_seconds: row.number("auto_pause_seconds")?,
        engine_version: row.text("engine_version")?,
        readers: row.int("readers")?,
        synchronous: row.flag("synchronous")?,
        max_reader_lag_seconds: row.int("max_reader_lag_seconds")?,
        storage_limit: Bytes(row.int("storage_limit")?),
        backup_interval_seconds: row.number("backup_interval_seconds")?,
        backups_kept: row.int("backups_kept")?,
        restored_from: row.maybe_word("restored_from")?,
        deletion_protection: row.flag("deletion_protection")?,
        allow_disruptive_moves: row.flag("allow_disruptive_moves")?,
        account: Account {
            database: row.try_get("database_name")?,
            username: row.try_get("username")?,
            password_hash: row.try_get("password_hash")?,
        },
        gateway_group: row.try_get("gateway_group")?,
        port: row.int("port")?,
        reader_port: row.maybe_int("reader_port")?,
        writer: row.word("writer")?,
        revision: row.int("revision")?,
        password_revision: row.int("password_revision")?,
        restart_revision: row.int("restart_revision")?,
        synchrony: row.json("synchrony")?,
        lifecycle: row.word("lifecycle")?,
        created_at: row.time("created_ms")?,
        purge_after: row.maybe_time("purge_after_ms")?,
    })
}
