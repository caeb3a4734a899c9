//! Changes of a cluster's writer.

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::api::{self, PromotionKind, PromotionPhase};
use tidepool_model::{ClusterId, InstanceId, Timestamp};

use super::Result;
use super::columns::Columns;
use super::rows::{Row, row};

#[derive(Clone, Debug, PartialEq)]
pub struct Promotion {
    pub seq: i64,
    pub cluster: ClusterId,
    pub kind: PromotionKind,
    pub from: InstanceId,
    pub to: InstanceId,
    /// An operator has said that the old writer's engine has stopped.
    pub vouched: bool,
    pub phase: PromotionPhase,
    /// The cluster's, when the phase began.
    pub revision: i64,
    pub reason: String,
    pub error: Option<String>,
    pub started_at: Timestamp,
    pub phase_since: Timestamp,
}

impl Promotion {
    fn ended_at(&self) -> Option<Timestamp> {
        self.phase.has_ended().then_some(self.phase_since)
    }

    pub(super) fn row(&self) -> Row {
        row![
            seq: self.seq, cluster: &self.cluster, kind: self.kind.as_str(), from_instance: &self.from,
            to_instance: &self.to, vouched: self.vouched, phase: self.phase.as_str(), revision: self.revision,
            reason: &self.reason, error: self.error.as_ref(), started_ms: self.started_at, phase_ms: self.phase_since,
            ended_ms: self.ended_at(),
        ]
    }

    pub fn describe(&self) -> api::Promotion {
        let ended_at = self.ended_at();
        let Self { seq, kind, from, to, phase, reason, error, started_at, .. } = self.clone();
        api::Promotion { id: format!("pr_{seq}"), kind, from, to, phase, reason, error, started_at, ended_at }
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Promotion> {
    Ok(Promotion {
        seq: row.int("seq")?,
        cluster: row.word("cluster")?,
        kind: row.word("kind")?,
        from: row.word("from_instance")?,
        to: row.word("to_instance")?,
        vouched: row.flag("vouched")?,
        phase: row.word("phase")?,
        revision: row.int("revision")?,
        reason: row.try_get("reason")?,
        error: row.text("error")?,
        started_at: row.time("started_ms")?,
        phase_since: row.time("phase_ms")?,
    })
}
