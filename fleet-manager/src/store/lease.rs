//! Which fleet manager leads. No clocks are compared: a leader is replaced once its beat has stood still for a while.

use sqlx::any::AnyRow;
use tidepool_model::Timestamp;

use super::columns::Columns;
use super::{Db, Result, is_sqlite};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub term: i64,
    pub beat: i64,
    pub holder: Option<Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// Of one process. It is also the `client` that it has opened the store as.
    pub id: String,
    pub address: String,
}

pub async fn read(db: &mut Db) -> Result<Lease> {
    let lease = |row: AnyRow| {
        let holder = row.text("leader")?.zip(row.text("leader_address")?).map(|(id, address)| Holder { id, address });
        Ok(Lease { term: row.int("term")?, beat: row.int("beat")?, holder })
    };
    sqlx::query("SELECT term, beat, leader, leader_address FROM fleet").try_map(lease).fetch_one(db).await
}

/// Gives the new term, unless the lease has changed since it was `seen`.
pub async fn take(db: &mut Db, seen: &Lease, taker: &Holder, now: Timestamp) -> Result<Option<i64>> {
    // One that has stopped within a transaction would keep the row locked.
    if let Some(former) = seen.holder.as_ref().filter(|_| !is_sqlite(db)) {
        let query = sqlx::query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE application_name = $1 AND datname = current_database() AND xact_start IS NOT NULL
                 AND pid <> pg_backend_pid() AND EXISTS (SELECT 1 FROM fleet WHERE term = $2 AND beat = $3)",
        );
        query.bind(&former.id).bind(seen.term).bind(seen.beat).execute(&mut *db).await?;
    }
    // By the clock if that is more, so that the parts also obey a state that was restored from a backup.
    let term = (seen.term + 1).max(now.0);
    let query =
        sqlx::query("UPDATE fleet SET term = $1, leader = $2, leader_address = $3 WHERE term = $4 AND beat = $5");
    let query = query.bind(term).bind(&taker.id).bind(&taker.address).bind(seen.term).bind(seen.beat);
    Ok((query.execute(db).await?.rows_affected() == 1).then_some(term))
}

/// Begins each of a leader's transactions, and locks the lease until that ends. False if the term is over.
pub async fn renew(db: &mut Db, term: i64) -> Result<bool> {
    let query = sqlx::query("UPDATE fleet SET beat = beat + 1 WHERE term = $1 AND leader IS NOT NULL");
    Ok(query.bind(term).execute(db).await?.rows_affected() == 1)
}

/// So that the next need not wait.
pub async fn release(db: &mut Db, term: i64) -> Result<()> {
    let query = sqlx::query("UPDATE fleet SET leader = NULL, leader_address = NULL WHERE term = $1");
    query.bind(term).execute(db).await.map(drop)
}

/// A fleet manager of an earlier release must not lead on a schema that it does not know.
pub async fn schema(db: &mut Db) -> Result<i64> {
    sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(db).await
}

pub async fn save_last_number(db: &mut Db, last_number: i64) -> Result<()> {
    sqlx::query("UPDATE fleet SET last_number = $1").bind(last_number).execute(db).await.map(drop)
}
