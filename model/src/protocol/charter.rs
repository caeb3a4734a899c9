//! An instance's part in its cluster, and how far it has got with that.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Bytes, ClusterId, InstanceId, Span, Timestamp, words};

/// The tenant's login. Only the engine's own hash of the password leaves the fleet manager.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub database: String,
    pub username: String,
    pub password_hash: String,
}

/// What an endpoint proves itself with, in PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TlsIdentity {
    pub certificate: String,
    pub key: String,
}

words! {
    Duty {
        Write = "write",
        /// Take no writes, and replicate from the writer.
        Follow = "follow",
        /// Take no writes, and replicate from nobody, so that its position comes to rest.
        Detach = "detach",
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Charter {
    /// Rises with each change to the cluster. An instance never goes back to an earlier one.
    pub revision: i64,
    pub cluster: ClusterId,
    pub instance: InstanceId,
    /// Differs between a cluster's instances.
    pub server_id: u32,
    pub duty: Duty,
    pub writer: InstanceId,
    /// The reader that is to be promoted, while this instance has a part in that.
    pub successor: Option<InstanceId>,
    pub account: Account,
    pub identity: TlsIdentity,
    /// What the cluster's instances prove themselves to each other with.
    pub secret: String,
    /// Those of its group's gateways. Any of them will do.
    #[serde(default)]
    pub switchboards: Vec<SocketAddr>,
    /// The engine refuses a tenant's login that does not come over TLS.
    #[serde(default)]
    pub requires_tls: bool,
    /// A commit waits for a reader to have it.
    pub synchronous: bool,
    /// A reader that has at least the writer's capacity.
    pub matches_writer: bool,
    /// A reader that is awake whenever the writer is.
    pub pauses_with_writer: bool,
    /// A reader that is further behind gets no new connections.
    pub max_lag: Span,
    /// How much of its log is kept for readers that are behind.
    pub kept_log: Bytes,
    /// A writer without data takes it from a backup.
    pub restores: bool,
    /// The engine restarts when this changes.
    pub restarts: i64,
    pub storage_limit: Bytes,
}

/// An instance manager's word on an engine that serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub engine_port: u16,
    pub manager_port: u16,
    /// Of the charter that is in force.
    pub revision: i64,
    pub duty: Duty,
    pub is_switching: bool,
    pub progress: Progress,
    /// How far a reader is behind. Unknown until it has first caught up.
    pub lag: Option<Span>,
    /// It has every commit from before this time.
    pub current_at: Option<Timestamp>,
    /// It has lost nothing that it ever told its writer it had.
    pub is_intact: bool,
    pub storage: Option<Storage>,
}

/// What the engine says of its place in the cluster's log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// What it has written, or applied. It only rises.
    pub position: u64,
    /// A reader that is connected to its writer.
    pub is_streaming: bool,
    /// It is detached, and has applied all that it was sent.
    pub is_at_rest: bool,
    /// The setting that only a restart brings in line with `max_acu`.
    pub pending_restart: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    pub used: Bytes,
    /// The cluster's, or less on a disk that could not hold that.
    pub limit: Bytes,
}

impl Storage {
    pub fn is_full(self) -> bool {
        self.used >= self.limit
    }
}

impl Condition {
    /// What somebody may be waiting for. The rest can go with the next heartbeat.
    pub fn headline(&self) -> impl PartialEq + use<> {
        let Progress { position, is_streaming, is_at_rest, .. } = self.progress;
        (self.revision, is_streaming, is_at_rest, self.is_switching.then_some((position, self.lag)))
    }
}
