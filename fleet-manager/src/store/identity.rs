//! What is fixed when a fleet is created.

use rand::RngExt;
use sqlx::Row;
use tidepool_model::{AcuSize, Bytes};
use tidepool_platform::secret;

use super::columns::Columns;
use super::{Db, Result};

/// User ids are given out in one block of this many.
pub const USER_SLOTS: u32 = 1 << 20;
/// From here up to 2^31, ids are used neither by distributions nor by systemd's containers.
const FIRST_FREE_UID: u32 = 0x7000_0000;

pub struct Identity {
    pub id: String,
    pub acu: AcuSize,
    pub first_uid: u32,
}

/// `acu` counts only for a new fleet.
pub async fn load_or_create(db: &mut Db, acu: AcuSize) -> Result<Identity> {
    if let Some(row) = sqlx::query("SELECT * FROM fleet").fetch_optional(&mut *db).await? {
        let acu = AcuSize {
            memory: Bytes(row.int("acu_memory_bytes")?),
            cpu: row.try_get("acu_cpu")?,
            network: Bytes(row.int("acu_network")?),
            disk: Bytes(row.int("acu_disk")?),
        };
        return Ok(Identity { id: row.try_get("id")?, acu, first_uid: row.int("first_uid")? });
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
