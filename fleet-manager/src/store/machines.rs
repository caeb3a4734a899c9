//! The hosts that a provider has been asked for.

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::api::{self, MachinePhase};
use tidepool_model::{HostId, Timestamp};

use super::columns::Columns;
use super::{Db, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub shown: api::Machine,
    /// When the loop last began to empty it.
    pub emptied_at: Option<Timestamp>,
    /// It is not emptied before this.
    pub spared_until: Option<Timestamp>,
}

fn machine(row: AnyRow) -> Result<Machine> {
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

pub async fn save(db: &mut Db, Machine { shown, emptied_at, spared_until }: &Machine) -> Result<()> {
    sqlx::query(
        "INSERT INTO machines (host, zone, launched_ms, provider_id, phase, reason, phase_ms, emptied_ms, spared_till_ms)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (host) DO UPDATE
         SET provider_id = $4, phase = $5, reason = $6, phase_ms = $7, emptied_ms = $8, spared_till_ms = $9",
    )
    .bind(shown.host.as_str())
    .bind(&shown.zone)
    .bind(shown.launched_at.0)
    .bind(shown.provider_id.clone())
    .bind(shown.phase.as_str())
    .bind(shown.reason.replace(char::is_control, " "))
    .bind(shown.phase_since.0)
    .bind(emptied_at.map(|at| at.0))
    .bind(spared_until.map(|until| until.0))
    .execute(db)
    .await
    .map(drop)
}

pub async fn find(db: &mut Db, host: &HostId) -> Result<Option<Machine>> {
    sqlx::query("SELECT * FROM machines WHERE host = $1").bind(host.as_str()).try_map(machine).fetch_optional(db).await
}

/// Newest first: those that have not ended, and those that did after `ended_after`.
pub async fn recent(db: &mut Db, ended_after: Timestamp) -> Result<Vec<Machine>> {
    sqlx::query("SELECT * FROM machines WHERE phase NOT IN ($1, $2) OR phase_ms > $3 ORDER BY launched_ms DESC, host")
        .bind(MachinePhase::Returned.as_str())
        .bind(MachinePhase::Unavailable.as_str())
        .bind(ended_after.0)
        .try_map(machine)
        .fetch_all(db)
        .await
}

pub async fn forget_before(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    let query = sqlx::query("DELETE FROM machines WHERE phase IN ($1, $2) AND phase_ms < $3");
    let query = query.bind(MachinePhase::Returned.as_str()).bind(MachinePhase::Unavailable.as_str());
    query.bind(cutoff.0).execute(db).await.map(drop)
}
