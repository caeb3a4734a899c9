//! The gateways, and where each one's switchboard was last reported to be, so that charters outlast a change of leader.

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::GatewayId;
use tidepool_model::protocol::gateway::Switchboard;

use super::Result;
use super::columns::Columns;
use super::rows::{Row, json, row};

#[derive(Clone, Debug, PartialEq)]
pub struct Gateway {
    pub id: GatewayId,
    pub group: String,
    pub switchboard: Switchboard,
}

impl Gateway {
    pub(super) fn row(&self) -> Row {
        row![id: &self.id, gateway_group: &self.group, switchboard: json(&self.switchboard)]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Gateway> {
    Ok(Gateway { id: row.word("id")?, group: row.try_get("gateway_group")?, switchboard: row.json("switchboard")? })
}
