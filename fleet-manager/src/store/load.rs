//! Reads what the fleet intends into memory, as a leader does when its term begins.

use std::sync::Arc;

use sqlx::any::AnyRow;
use tidepool_model::{ClusterId, Timestamp};
use tidepool_policy::MOVES_REMEMBERED;

use super::clusters::Cluster;
use super::columns::Columns;
use super::instances::Instance;
use super::promotions::Promotion;
use super::{Db, Result, clusters, gateways, hosts, instances, machines, migrations, placements, promotions};
use super::{tenants, tokens};
use crate::state::{Change, State};

/// Rows are read this many at a time, since each takes far more room than what is made of it.
const PAGE: i64 = 2000;

/// `db` is a snapshot.
pub async fn state(db: &mut Db, now: Timestamp, seed: u64) -> Result<State> {
    let last_number = sqlx::query_scalar("SELECT last_number FROM fleet").fetch_one(&mut *db).await?;
    let mut state = State::new(now, last_number, seed);
    type Read = fn(&AnyRow) -> Result<Change>;
    let small: [(_, Read); 8] = [
        ("SELECT * FROM tenants", |row| tenants::read(row).map(Change::Tenant)),
        ("SELECT * FROM access_tokens", |row| tokens::read(row).map(Arc::new).map(Change::Token)),
        ("SELECT * FROM hosts", |row| hosts::read(row).map(Arc::new).map(Change::Host)),
        ("SELECT * FROM gateways", |row| gateways::read(row).map(Change::Gateway)),
        ("SELECT * FROM machines", |row| machines::read(row).map(Box::new).map(Change::Machine)),
        ("SELECT * FROM frameworks", |row| row.json("record").map(Change::Framework)),
        ("SELECT * FROM jobs", |row| row.json("record").map(Change::Job)),
        ("SELECT * FROM tasks", |row| Ok(Change::Task((row.int("job")?, row.int("number")?), row.json("record")?))),
    ];
    for (query, read) in small {
        for row in sqlx::query(query).fetch_all(&mut *db).await? {
            state.apply(read(&row)?);
        }
    }
    let large: [(_, Read); 2] = [
        ("SELECT * FROM clusters WHERE seq > $1 AND lifecycle <> 'purged' ORDER BY seq LIMIT $2", |row| {
            clusters::read(row).map(Arc::new).map(Change::Cluster)
        }),
        (instances::PAGE_OF_UNPURGED, |row| instances::read(row).map(Change::Instance)),
    ];
    for (query, read) in large {
        let mut after = 0;
        while let rows = sqlx::query(query).bind(after).bind(PAGE).fetch_all(&mut *db).await?
            && let Some(last) = rows.last()
        {
            after = sqlx::Row::try_get::<i64, _>(last, "seq")?;
            rows.iter().try_for_each(|row| read(row).map(|change| state.apply(change)))?;
        }
    }
    let rows = sqlx::query("SELECT * FROM placements").try_map(|row| placements::read(&row));
    rows.fetch_all(&mut *db).await?.into_iter().for_each(|placement| state.apply(Change::Placement(placement)));
    for migration in migrations::recent(db, now - MOVES_REMEMBERED).await? {
        state.apply(Change::Migration(Arc::new(migration)));
    }
    let rows = sqlx::query("SELECT * FROM promotions ORDER BY seq").try_map(|row| promotions::read(&row));
    rows.fetch_all(db).await?.into_iter().for_each(|promotion| state.apply(Change::Promotion(Arc::new(promotion))));
    Ok(state)
}

/// What is left of a cluster whose volumes are going or gone. The leader keeps little or none of that in memory.
pub struct Purged {
    pub cluster: Cluster,
    pub instances: Vec<Instance>,
    pub promotion: Option<Promotion>,
}

pub async fn purged(db: &mut Db, tenant: i64, id: &ClusterId) -> Result<Option<Purged>> {
    let query =
        sqlx::query("SELECT * FROM clusters WHERE id = $1 AND tenant = $2 AND lifecycle IN ('purging', 'purged')");
    let found = query.bind(id.as_str()).bind(tenant).try_map(|row| clusters::read(&row)).fetch_optional(&mut *db);
    let Some(cluster) = found.await? else { return Ok(None) };
    let query = sqlx::query("SELECT * FROM instances WHERE cluster = $1 ORDER BY seq").bind(id.as_str());
    let instances = query.try_map(|row| instances::read(&row)).fetch_all(&mut *db).await?;
    let query = sqlx::query("SELECT * FROM promotions WHERE cluster = $1 ORDER BY seq DESC LIMIT 1").bind(id.as_str());
    let promotion = query.try_map(|row| promotions::read(&row)).fetch_optional(db).await?;
    Ok(Some(Purged { cluster, instances, promotion }))
}
