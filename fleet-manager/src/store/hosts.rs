//! The hosts that have joined, what operators want of them, and how far each one's journal has been taken in.

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::protocol::host::{HostFacts, InstalledEngine};
use tidepool_model::{EngineKind, HostId, Timestamp, words};

use super::columns::{Columns, json};
use super::{Db, Result};

words! {
    Schedule {
        Open = "open",
        Cordoned = "cordoned",
        Draining = "draining",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub id: HostId,
    pub facts: HostFacts,
    pub schedule: Schedule,
    pub journal_id: String,
    pub journal_seq: i64,
    pub metered_until: Timestamp,
}

fn host(row: AnyRow) -> Result<Host> {
    Ok(Host {
        id: row.word("id")?,
        facts: row.json("facts")?,
        schedule: row.word("schedule")?,
        journal_id: row.try_get("journal_id")?,
        journal_seq: row.int("journal_seq")?,
        metered_until: row.time("metered_ms")?,
    })
}

pub async fn save(db: &mut Db, host: &Host) -> Result<()> {
    sqlx::query(
        "INSERT INTO hosts (id, facts, schedule, journal_id, journal_seq, metered_ms) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (id) DO UPDATE SET facts = $2, schedule = $3, journal_id = $4, journal_seq = $5, metered_ms = $6",
    )
    .bind(host.id.as_str())
    .bind(json(&host.facts)?)
    .bind(host.schedule.as_str())
    .bind(&host.journal_id)
    .bind(host.journal_seq)
    .bind(host.metered_until.0)
    .execute(db)
    .await
    .map(drop)
}

/// `hosts` are in the order that `all` gives.
pub fn among<'a>(hosts: &'a [Host], id: &HostId) -> Option<&'a Host> {
    hosts.binary_search_by(|host| host.id.cmp(id)).ok().map(|index| &hosts[index])
}

/// An engine's newest major version, on the hosts that take instances if any of those has it.
pub fn newest_version(hosts: &[Host], engine: EngineKind) -> Option<String> {
    let open = hosts.iter().filter(|host| host.schedule == Schedule::Open).flat_map(|host| &host.facts.engines);
    let any = || InstalledEngine::newest(hosts.iter().flat_map(|host| &host.facts.engines), engine);
    InstalledEngine::newest(open, engine).or_else(any).map(InstalledEngine::major)
}

/// One of the size that most have.
pub fn commonest(hosts: &[Host]) -> Option<&Host> {
    let mut sizes = std::collections::BTreeMap::<_, (usize, _)>::new();
    hosts.iter().for_each(|host| sizes.entry(host.facts.size).or_insert((0, host)).0 += 1);
    sizes.into_values().max_by_key(|(count, _)| *count).map(|(_, host)| host)
}

/// It must hold nothing, and its usage must have been ended.
pub async fn remove(db: &mut Db, id: &HostId) -> Result<()> {
    sqlx::query("DELETE FROM hosts WHERE id = $1").bind(id.as_str()).execute(db).await.map(drop)
}

pub async fn find(db: &mut Db, id: &HostId) -> Result<Option<Host>> {
    sqlx::query("SELECT * FROM hosts WHERE id = $1").bind(id.as_str()).try_map(host).fetch_optional(db).await
}

/// In the order of their ids, whatever the database's collation.
pub async fn all(db: &mut Db) -> Result<Vec<Host>> {
    let mut hosts = sqlx::query("SELECT * FROM hosts").try_map(host).fetch_all(db).await?;
    hosts.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(hosts)
}
