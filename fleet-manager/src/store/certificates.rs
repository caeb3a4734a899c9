//! Each cluster's certificate authority, and the certificate of its endpoints.

use std::collections::BTreeMap;

use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::ClusterId;

use super::columns::Columns;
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

fn certificates(row: AnyRow) -> Result<Certificates> {
    Ok(Certificates {
        cluster: row.word("cluster")?,
        authority: row.try_get("authority")?,
        authority_key: row.try_get("authority_key")?,
        host: row.try_get("host")?,
        leaf: row.try_get("leaf")?,
        leaf_key: row.try_get("leaf_key")?,
    })
}

pub async fn save(db: &mut Db, certificates: &Certificates) -> Result<()> {
    sqlx::query(
        "INSERT INTO certificates (cluster, authority, authority_key, host, leaf, leaf_key)
         VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (cluster) DO UPDATE SET authority = $2, authority_key = $3, host = $4, leaf = $5, leaf_key = $6",
    )
    .bind(certificates.cluster.as_str())
    .bind(&certificates.authority)
    .bind(&certificates.authority_key)
    .bind(&certificates.host)
    .bind(&certificates.leaf)
    .bind(&certificates.leaf_key)
    .execute(db)
    .await
    .map(drop)
}

pub async fn get(db: &mut Db, cluster: &ClusterId) -> Result<Certificates> {
    let query = sqlx::query("SELECT * FROM certificates WHERE cluster = $1");
    query.bind(cluster.as_str()).try_map(certificates).fetch_one(db).await
}

/// Those of a gateway group's live clusters.
pub async fn of_group(db: &mut Db, group: &str) -> Result<BTreeMap<ClusterId, Certificates>> {
    let query = sqlx::query(
        "SELECT t.* FROM certificates t JOIN clusters c ON c.id = t.cluster
         WHERE c.gateway_group = $1 AND c.lifecycle = 'live'",
    );
    let all = query.bind(group).try_map(certificates).fetch_all(db).await?;
    Ok(all.into_iter().map(|it| (it.cluster.clone(), it)).collect())
}
