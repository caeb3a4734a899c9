//! What each host is to do for each instance.

use sqlx::any::AnyRow;
use tidepool_model::protocol::host::Intent;
use tidepool_model::{Acu, HostId, InstanceId, Timestamp};

use super::Result;
use super::columns::Columns;
use super::rows::{Row, row};

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub instance: InstanceId,
    pub host: HostId,
    pub intent: Intent,
    pub generation: i64,
    pub start: Acu,
    /// When the intent last changed.
    pub since: Timestamp,
}

impl Placement {
    pub(super) fn row(&self) -> Row {
        row![
            instance: &self.instance, host: &self.host, intent: self.intent.as_str(), generation: self.generation,
            start_milli: self.start, since_ms: self.since,
        ]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Placement> {
    Ok(Placement {
        instance: row.word("instance")?,
        host: row.word("host")?,
        intent: row.word("intent")?,
        generation: row.int("generation")?,
        start: row.acu("start_milli")?,
        since: row.time("since_ms")?,
    })
}
