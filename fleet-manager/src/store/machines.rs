//! The hosts that a provider has been asked for.

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::{Timestamp, api};

use super::Result;
use super::columns::Columns;
use super::rows::{Row, printable, row};

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub shown: api::Machine,
    /// When the loop last began to empty it.
    pub emptied_at: Option<Timestamp>,
    /// It is not emptied before this.
    pub spared_until: Option<Timestamp>,
}

impl Machine {
    pub(super) fn row(&self) -> Row {
        let Self { shown, emptied_at, spared_until } = self;
        row![
            host: &shown.host, provider_id: shown.provider_id.as_ref(), zone: &shown.zone, phase: shown.phase.as_str(),
            reason: printable(&shown.reason), launched_ms: shown.launched_at, phase_ms: shown.phase_since,
            emptied_ms: *emptied_at, spared_till_ms: *spared_until,
        ]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Machine> {
    let shown = api::Machine {
        host: row.word("host")?,
        provider_id: row.text("provider_id")?,
        zone: row.try_get("zone")?,
        phase: row.word("phase")?,
        reason: row.try_get("reason")?,
        launched_at: row.time("launched_ms")?,
        phase_since: row.time("phase_ms")?,
    };
    Ok(Machine { shown, emptied_at: row.maybe_time("emptied_ms")?, spared_until: row.maybe_time("spared_till_ms")? })
}
