use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{BackupId, Bytes, ClusterId, EngineKind, Timestamp, words};

words! {
    /// Only one that is `available` can be restored. New values may be added.
    BackupState {
        Waiting = "waiting",
        Running = "running",
        /// It has been read back from the store, and was whole.
        Available = "available",
        /// It was cut short.
        Failed = "failed",
        /// It was whole, and no longer is.
        Damaged = "damaged",
        Deleting = "deleting",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Backup {
    pub id: BackupId,
    pub cluster: ClusterId,
    pub cluster_name: String,
    pub engine: EngineKind,
    pub engine_version: String,
    /// One that was asked for is kept until it is deleted.
    pub scheduled: bool,
    pub state: BackupState,
    /// Why it failed or is damaged, or why it could not be checked.
    pub error: Option<String>,
    /// As it is stored, compressed.
    pub size_bytes: Option<Bytes>,
    pub created_at: Timestamp,
    /// It has every commit from before this time.
    pub started_at: Option<Timestamp>,
    /// When it was last read from the store, and found whole.
    pub verified_at: Option<Timestamp>,
}
