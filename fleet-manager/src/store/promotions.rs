//! Changes of a cluster's writer.

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::api::{self, PromotionKind, PromotionPhase};
use tidepool_model::{ClusterId, InstanceId, Timestamp};

use super::columns::Columns;
use super::{Db, Result, next_number};

#[derive(Clone, Debug)]
pub struct Promotion {
    /// Given by `insert`.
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

    pub fn describe(self) -> api::Promotion {
        let ended_at = self.ended_at();
        let Self { seq, kind, from, to, phase, reason, error, started_at, .. } = self;
        api::Promotion { id: format!("pr_{seq}"), kind, from, to, phase, reason, error, started_at, ended_at }
    }
}

fn promotion(row: AnyRow) -> Result<Promotion> {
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

pub async fn insert(db: &mut Db, promotion: &mut Promotion) -> Result<()> {
    promotion.seq = next_number(db).await?;
    update(db, promotion).await
}

pub async fn update(db: &mut Db, promotion: &Promotion) -> Result<()> {
    sqlx::query(
        "INSERT INTO promotions (seq, cluster, kind, from_instance, vouched, reason, started_ms, to_instance, phase,
             revision, error, phase_ms, ended_ms)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) ON CONFLICT (seq) DO UPDATE
         SET to_instance = $8, phase = $9, revision = $10, error = $11, phase_ms = $12, ended_ms = $13",
    )
    .bind(promotion.seq)
    .bind(promotion.cluster.as_str())
    .bind(promotion.kind.as_str())
    .bind(promotion.from.as_str())
    .bind(i64::from(promotion.vouched))
    .bind(&promotion.reason)
    .bind(promotion.started_at.0)
    .bind(promotion.to.as_str())
    .bind(promotion.phase.as_str())
    .bind(promotion.revision)
    .bind(promotion.error.clone())
    .bind(promotion.phase_since.0)
    .bind(promotion.ended_at().map(|time| time.0))
    .execute(db)
    .await
    .map(drop)
}

pub async fn latest(db: &mut Db, cluster: &ClusterId) -> Result<Option<Promotion>> {
    let query = sqlx::query("SELECT * FROM promotions WHERE cluster = $1 ORDER BY seq DESC LIMIT 1");
    query.bind(cluster.as_str()).try_map(promotion).fetch_optional(db).await
}

pub async fn in_flight(db: &mut Db, cluster: &ClusterId) -> Result<Option<Promotion>> {
    Ok(latest(db, cluster).await?.filter(|promotion| !promotion.phase.has_ended()))
}

pub async fn all_in_flight(db: &mut Db) -> Result<Vec<Promotion>> {
    sqlx::query("SELECT * FROM promotions WHERE ended_ms IS NULL").try_map(promotion).fetch_all(db).await
}

pub async fn forget_before(db: &mut Db, cutoff: Timestamp) -> Result<()> {
    sqlx::query("DELETE FROM promotions WHERE ended_ms < $1").bind(cutoff.0).execute(db).await.map(drop)
}
