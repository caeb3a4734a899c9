//! Instances, and which host owns each one's volume.

use sqlx::any::AnyRow;
use tidepool_model::{ClusterId, Decision, HostId, InstanceId, Timestamp};

use super::clusters::Lifecycle;
use super::columns::Columns;
use super::rows::{Row, row};
use super::{Db, Result};

/// Without why each is on its host, which is most of a row.
pub(super) const PAGE_OF_UNPURGED: &str = "
    SELECT id, seq, cluster, tier, lifecycle, lost, purge_after_ms, user_slot, storage_domain, host, epoch, has_data
    FROM instances WHERE seq > $1 AND user_slot IS NOT NULL ORDER BY seq LIMIT $2";

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub seq: i64,
    pub cluster: ClusterId,
    pub tier: u8,
    /// Its own, apart from its cluster's. It is `Deleted` once it has been retired.
    pub lifecycle: Lifecycle,
    /// A promotion retired it, so it has never followed the present writer.
    pub lost: bool,
    pub purge_after: Option<Timestamp>,
    pub user_slot: Option<u32>,
    pub storage_domain: Option<String>,
    pub host: Option<HostId>,
    pub epoch: i64,
    pub has_data: bool,
}

impl Instance {
    pub fn is_retired(&self) -> bool {
        self.lifecycle != Lifecycle::Live
    }

    pub(super) fn row(&self) -> Row {
        row![
            id: &self.id, seq: self.seq, cluster: &self.cluster, tier: self.tier, lifecycle: self.lifecycle.as_str(),
            lost: self.lost, purge_after_ms: self.purge_after, user_slot: self.user_slot,
            storage_domain: self.storage_domain.as_ref(), host: self.host.as_ref(), epoch: self.epoch,
            has_data: self.has_data,
        ]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Instance> {
    Ok(Instance {
        id: row.word("id")?,
        seq: row.int("seq")?,
        cluster: row.word("cluster")?,
        tier: row.int("tier")?,
        lifecycle: row.word("lifecycle")?,
        lost: row.flag("lost")?,
        purge_after: row.maybe_time("purge_after_ms")?,
        user_slot: row.maybe_int("user_slot")?,
        storage_domain: row.text("storage_domain")?,
        host: row.maybe_word("host")?,
        epoch: row.int("epoch")?,
        has_data: row.flag("has_data")?,
    })
}

pub async fn host_reason(db: &mut Db, id: &InstanceId) -> Result<(Option<String>, Option<Decision>)> {
    let query = sqlx::query("SELECT host_reason, host_decision FROM instances WHERE id = $1");
    let row = query.bind(id.as_str()).fetch_one(db).await?;
    Ok((row.text("host_reason")?, row.json("host_decision")?))
}
