//! What each host is to do for each instance.

use sqlx::any::AnyRow;
use tidepool_model::protocol::host::Intent;
use tidepool_model::{Acu, HostId, InstanceId, Timestamp};

use super::columns::{Columns, milli};
use super::{Db, Result, next_number};

#[derive(Clone, Debug)]
pub struct Placement {
    pub instance: InstanceId,
    pub host: HostId,
    pub intent: Intent,
    pub generation: i64,
    pub start: Acu,
    /// When the intent last changed.
    pub since: Timestamp,
}

fn placement(row: AnyRow) -> Result<Placement> {
    Ok(Placement {
        instance: row.word("instance")?,
        host: row.word("host")?,
        intent: row.word("intent")?,
        generation: row.int("generation")?,
        start: row.acu("start_milli")?,
        since: row.time("since_ms")?,
    })
}

pub async fn reserve(db: &mut Db, instance: &InstanceId, host: &HostId, room: Acu, now: Timestamp) -> Result<()> {
    let generation = next_number(db).await?;
    sqlx::query(
        "INSERT INTO placements (instance, host, intent, generation, start_milli, since_ms)
         VALUES ($1, $2, 'reserve', $3, $4, $5)",
    )
    .bind(instance.as_str())
    .bind(host.as_str())
    .bind(generation)
    .bind(milli(room))
    .bind(now.0)
    .execute(db)
    .await
    .map(drop)
}

pub async fn intend(db: &mut Db, instance: &InstanceId, host: &HostId, intent: Intent, now: Timestamp) -> Result<()> {
    let generation = next_number(db).await?;
    sqlx::query(
        "UPDATE placements SET intent = $1, generation = $2, since_ms = $3
         WHERE instance = $4 AND host = $5 AND intent <> $1",
    )
    .bind(intent.as_str())
    .bind(generation)
    .bind(now.0)
    .bind(instance.as_str())
    .bind(host.as_str())
    .execute(db)
    .await
    .map(drop)
}

pub async fn remove(db: &mut Db, instance: &InstanceId, host: &HostId) -> Result<()> {
    let query = sqlx::query("DELETE FROM placements WHERE instance = $1 AND host = $2");
    query.bind(instance.as_str()).bind(host.as_str()).execute(db).await.map(drop)
}

pub async fn of_instance(db: &mut Db, instance: &InstanceId) -> Result<Vec<Placement>> {
    let query = sqlx::query("SELECT * FROM placements WHERE instance = $1");
    query.bind(instance.as_str()).try_map(placement).fetch_all(db).await
}

pub async fn all(db: &mut Db) -> Result<Vec<Placement>> {
    sqlx::query("SELECT * FROM placements").try_map(placement).fetch_all(db).await
}
