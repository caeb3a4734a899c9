//! Tenants.

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::api::Allowance;
use tidepool_model::{Acu, Timestamp};

use super::Result;
use super::columns::Columns;
use super::rows::{Row, json, row};

/// The tenant that an operator's or a planner's token acts as.
pub const DEFAULT_TENANT: &str = "default";

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub seq: i64,
    pub name: String,
    pub quota: Option<Acu>,
    pub harvest: Option<Allowance>,
    pub created_at: Timestamp,
}

impl Tenant {
    pub(super) fn row(&self) -> Row {
        row![
            seq: self.seq, name: &self.name, lower_name: self.name.to_ascii_lowercase(), quota_milli: self.quota,
            harvest: self.harvest.as_ref().map(json), created_ms: self.created_at,
        ]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Tenant> {
    Ok(Tenant {
        seq: row.int("seq")?,
        name: row.try_get("name")?,
        quota: row.maybe_int("quota_milli")?.map(Acu::from_milli),
        harvest: row.json("harvest")?,
        created_at: row.time("created_ms")?,
    })
}
