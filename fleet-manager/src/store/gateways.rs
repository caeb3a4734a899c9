//! Where each gateway group's switchboard was last reported to be.

use std::collections::BTreeMap;

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::protocol::gateway::Switchboard;

use super::columns::{Columns, json};
use super::{Db, Result};

pub async fn save(db: &mut Db, group: &str, switchboard: Switchboard) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO gateways (gateway_group, switchboard) VALUES ($1, $2)
         ON CONFLICT (gateway_group) DO UPDATE SET switchboard = $2",
    );
    query.bind(group).bind(json(&switchboard)?).execute(db).await.map(drop)
}

pub async fn all(db: &mut Db) -> Result<BTreeMap<String, Switchboard>> {
    let entry = |row: AnyRow| Ok((row.try_get("gateway_group")?, row.json("switchboard")?));
    Ok(sqlx::query("SELECT * FROM gateways").try_map(entry).fetch_all(db).await?.into_iter().collect())
}

pub async fn switchboard(db: &mut Db, group: &str) -> Result<Option<Switchboard>> {
    Ok(all(db).await?.remove(group))
}
