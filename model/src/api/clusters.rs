use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Instance, Promotion, given, sizes};
use crate::{Acu, BackupId, Bytes, ClusterId, EngineKind, Timestamp, words};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "orders", "engine": "mariadb", "min_acu": 0.5, "max_acu": 8})))]
pub struct CreateCluster {
    /// Unique within a tenant, whatever its case.
    #[schema(pattern = "^[A-Za-z][A-Za-z0-9-]{0,62}$")]
    pub name: String,
    pub engine: EngineKind,
    /// A major version, such as "15" or "10.11". The default is the newest that a host has.
    #[schema(max_length = 16, pattern = "^[0-9]+(\\.[0-9]+)*$")]
    pub engine_version: Option<String>,
    /// Begin with the data of this backup.
    pub backup: Option<BackupId>,
    #[schema(minimum = 0, maximum = 256, multiple_of = 0.5)]
    pub min_acu: f64,
    /// At least `min_acu`.
    #[schema(minimum = 1, maximum = 256, multiple_of = 0.5)]
    pub max_acu: f64,
    /// Only with `min_acu` 0. The default is 300.
    #[schema(minimum = 5, maximum = 86400)]
    pub auto_pause_seconds: Option<i64>,
    #[schema(minimum = 0, maximum = 15)]
    pub readers: Option<i64>,
    /// A commit waits until a reader has it, so that a lost writer can be replaced unasked. The default is false.
    pub synchronous: Option<bool>,
    /// The reader endpoint skips a reader that is further behind. The default is 5.
    #[schema(minimum = 1, maximum = 3600)]
    pub max_reader_lag_seconds: Option<i64>,
    #[schema(schema_with = sizes::storage_limit_or_null)]
    pub storage_limit_bytes: Option<Bytes>,
    /// How many scheduled backups are kept. The default is 7.
    #[schema(minimum = 1, maximum = 1000)]
    pub backups_kept: Option<i64>,
    /// Without one, no backup is made unasked.
    #[schema(minimum = 5, maximum = 31622400)]
    pub backup_interval_seconds: Option<i64>,
    pub deletion_protection: Option<bool>,
    /// Whether the fleet may make a move that breaks open connections. The default is true.
    pub allow_disruptive_moves: Option<bool>,
}

/// Fields that are left out keep their values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(examples(json!({"max_acu": 16})))]
pub struct ChangeCluster {
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 0, maximum = 256, multiple_of = 0.5)]
    pub min_acu: Option<f64>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 1, maximum = 256, multiple_of = 0.5)]
    pub max_acu: Option<f64>,
    /// Null goes back to the default.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<i64>, minimum = 5, maximum = 86400)]
    pub auto_pause_seconds: Option<Option<i64>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 0, maximum = 15)]
    pub readers: Option<i64>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub synchronous: Option<bool>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 1, maximum = 3600)]
    pub max_reader_lag_seconds: Option<i64>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = sizes::storage_limit)]
    pub storage_limit_bytes: Option<Bytes>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 1, maximum = 1000)]
    pub backups_kept: Option<i64>,
    /// Null ends the schedule.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<i64>, minimum = 5, maximum = 31622400)]
    pub backup_interval_seconds: Option<Option<i64>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub deletion_protection: Option<bool>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub allow_disruptive_moves: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreCluster {
    /// A new name, if another cluster has taken the old one.
    #[schema(pattern = "^[A-Za-z][A-Za-z0-9-]{0,62}$")]
    pub name: Option<String>,
}

words! {
    /// Whether a connection would be served. New values may be added.
    ClusterStatus {
        Creating = "creating",
        Available = "available",
        Unavailable = "unavailable",
        /// Connections are refused until `storage_limit_bytes` is raised.
        StorageFull = "storage_full",
        /// Its host or its gateway has not been heard from.
        Unknown = "unknown",
        Deleted = "deleted",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub id: ClusterId,
    pub name: String,
    pub engine: EngineKind,
    /// Null until it has had a host.
    pub engine_version: Option<String>,
    pub min_acu: Acu,
    pub max_acu: Acu,
    pub auto_pause_seconds: Option<i64>,
    pub readers: u32,
    pub synchronous: bool,
    pub max_reader_lag_seconds: i64,
    pub storage_limit_bytes: Bytes,
    /// The writer's data and temporary files. Null until it has been measured.
    pub storage_used_bytes: Option<Bytes>,
    pub backup_interval_seconds: Option<i64>,
    pub backups_kept: u32,
    pub deletion_protection: bool,
    pub allow_disruptive_moves: bool,
    pub status: ClusterStatus,
    pub database: String,
    pub username: String,
    pub pending_changes: Vec<PendingChange>,
    pub endpoint: Endpoint,
    pub reader_endpoint: Option<Endpoint>,
    /// The endpoint, without the password.
    pub url: String,
    pub reader_url: Option<String>,
    /// In PEM. It vouches for this cluster's endpoints, and for nothing else.
    pub ca_certificate: String,
    /// The writer comes first.
    pub instances: Vec<Instance>,
    /// The latest change of writer, which may be under way.
    pub promotion: Option<Promotion>,
    pub created_at: Timestamp,
    /// For a deleted cluster whose volume is still kept.
    pub restorable_until: Option<Timestamp>,
    /// Only in the answers to creating it and to rotating its password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
}

/// A field whose stored value is not yet in force.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PendingChange {
    pub field: String,
    pub reason: String,
    /// It waits until the engine next starts, which Tidepool does not cause for this alone.
    pub needs_restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}
