//! What is fixed when a fleet is created.

use rand::RngExt;
use sqlx::Row;
use tidepool_model::{AcuSize, Bytes};
use tidepool_platform::secret;

use super::columns::Columns;
use super::{Db, Result, is_sqlite};

/// User ids are given out in one block of this many.
pub const USER_SLOTS: u32 = 1 << 20;
/// From here up to 2^31, ids are used neither by distributions nor by systemd's containers.
const FIRST_FREE_UID: u32 = 0x7000_0000;

#[derive(Clone, Debug)]
pub struct Identity {
    pub id: String,
    pub acu: AcuSize,
    pub first_uid: u32,
}

/// `acu` counts only for a new fleet. It locks the fleet's row until the transaction ends.
pub async fn load_or_create(db: &mut Db, acu: AcuSize) -> Result<Identity> {
    // Two fleet managers may begin at once, and there may be no row yet to lock.
    let lock = if is_sqlite(db) { "UPDATE fleet SET beat = beat" } else { "LOCK TABLE fleet IN EXCLUSIVE MODE" };
    sqlx::query(lock).execute(&mut *db).await?;
    if let Some(identity) = load(db).await? {
        return Ok(identity);
    }
    let first_uid = FIRST_FREE_UID + rand::rng().random_range(0..255) * USER_SLOTS;
    let identity = Identity { id: secret::random_text(12), acu, first_uid };
    sqlx::query(
        "INSERT INTO fleet (id, acu_memory_bytes, acu_cpu, acu_network, acu_disk, first_uid, last_number)
         VALUES ($1, $2, $3, $4, $5, $6, 0)",
    )
    .bind(&identity.id)
    .bind(acu.memory.0.cast_signed())
    .bind(acu.cpu)
    .bind(acu.network.0.cast_signed())
    .bind(acu.disk.0.cast_signed())
    .bind(i64::from(first_uid))
    .execute(db)
    .await?;
    Ok(identity)
}

pub async fn load(db: &mut Db) -> Result<Option<Identity>> {
    let Some(row) = sqlx::query("SELECT * FROM fleet").fetch_optional(db).await? else { return Ok(None) };
    let acu = AcuSize {
        memory: Bytes(row.int("acu_memory_bytes")?),
        cpu: row.try_get("acu_cpu")?,
        network: Bytes(row.int("acu_network")?),
        disk: Bytes(row.int("acu_disk")?),
    };
    Ok(Some(Identity { id: row.try_get("id")?, acu, first_uid: row.int("first_uid")? }))
}

/// The parts' certificate authority and its sealed key, once there is one.
pub async fn authority(db: &mut Db) -> Result<Option<(String, String)>> {
    let Some(row) = sqlx::query("SELECT authority, authority_key FROM fleet").fetch_optional(db).await? else {
        return Ok(None);
    };
    Ok(row.text("authority")?.zip(row.text("authority_key")?))
}

pub async fn set_authority(db: &mut Db, certificate: &str, sealed_key: &str) -> Result<()> {
    let query = sqlx::query("UPDATE fleet SET authority = $1, authority_key = $2");
    query.bind(certificate).bind(sealed_key).execute(db).await.map(drop)
}

/// Whether anything that is stored needs the sealing key.
pub async fn has_sealed(db: &mut Db) -> Result<bool> {
    Ok(sqlx::query("SELECT cluster FROM certificates LIMIT 1").fetch_optional(db).await?.is_some())
}
