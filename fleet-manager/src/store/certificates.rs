//! Each cluster's certificate authority, and the certificate of its endpoints.

use std::collections::BTreeMap;

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::ClusterId;

use super::columns::Columns;
use super::rows::{Row, row, select_among};
use super::{Db, Result};

/// In PEM. The keys are sealed.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificates {
    pub cluster: ClusterId,
    pub authority: String,
    pub authority_key: String,
    /// The name or address that the leaf is for.
    pub host: String,
    pub leaf: String,
    pub leaf_key: String,
}

impl Certificates {
    pub(super) fn row(self) -> Row {
        row![
            cluster: &self.cluster, authority: self.authority, authority_key: self.authority_key, host: self.host,
            leaf: self.leaf, leaf_key: self.leaf_key,
        ]
    }
}

fn read(row: &AnyRow) -> Result<Certificates> {
    Ok(Certificates {
        cluster: row.word("cluster")?,
        authority: row.try_get("authority")?,
        authority_key: row.try_get("authority_key")?,
        host: row.try_get("host")?,
        leaf: row.try_get("leaf")?,
        leaf_key: row.try_get("leaf_key")?,
    })
}

pub async fn of(db: &mut Db, clusters: &[&ClusterId]) -> Result<BTreeMap<ClusterId, Certificates>> {
    let ids: Vec<_> = clusters.iter().map(|id| id.as_str()).collect();
    let rows = select_among(db, "SELECT * FROM certificates WHERE cluster IN", &ids).await?;
    rows.iter().map(|row| read(row).map(|it| (it.cluster.clone(), it))).collect()
}

/// The clusters that may still be served, in a group whose endpoints are at `host`, and have a certificate for another.
pub async fn misnamed(db: &mut Db, group: &str, host: &str) -> Result<Vec<ClusterId>> {
    let query = sqlx::query(
        "SELECT c.id FROM certificates t CROSS JOIN clusters c
         WHERE (t.host < $2 OR t.host > $2) AND c.id = t.cluster AND c.gateway_group = $1 AND c.lifecycle <> 'purged'",
    );
    query.bind(group).bind(host).try_map(|row: AnyRow| row.word("id")).fetch_all(db).await
}
