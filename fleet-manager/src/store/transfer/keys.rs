//! Whether a sealing key is the fleet's, and what is given up when that is lost.

use std::path::Path;
use std::{fs, io};

use tidepool_platform::{Doing, secret, stored};

use super::Sql;
use crate::SEALING_KEY_FILE;
use crate::sealing::Sealer;
use crate::store::Db;

/// Why the key in `dir` will not do, if it will not.
pub async fn fault(db: &mut Db, dir: &Path) -> io::Result<Option<String>> {
    let path = dir.join(SEALING_KEY_FILE);
    // One that cannot be read is not thereby lost.
    if !path.try_exists().doing(format!("look for {}", path.display()))? {
        return Ok(Some(format!("{} is missing", path.display())));
    }
    let sealer = Sealer::new(&secret::read(&path)?)?;
    // Until a leader has made the fleet's authority, only clusters have sealed keys.
    let samples = [
        "SELECT 'authority', authority_key FROM fleet WHERE authority_key IS NOT NULL",
        "SELECT t.cluster, t.leaf_key FROM certificates t JOIN clusters c ON c.id = t.cluster
         WHERE t.host <> '' AND c.lifecycle = 'live' LIMIT 1",
    ];
    for sample in samples {
        let sample: Option<(String, String)> = sqlx::query_as(sample).fetch_optional(&mut *db).await.sql()?;
        if let Some((context, sealed)) = sample {
            return Ok(sealer
                .open(&context, &sealed)
                .is_none()
                .then(|| format!("{} is not this fleet's", path.display())));
        }
    }
    Ok(None)
}

/// The key is written before `db` commits, so that doing it again mends an attempt that was cut short.
pub async fn replace(db: &mut Db, dir: &Path) -> io::Result<()> {
    let path = dir.join(SEALING_KEY_FILE);
    if fault(db, dir).await?.is_none() {
        return Err(io::Error::other(format!("{} opens this fleet's keys, so none is lost", path.display())));
    }
    let statements = [
        "UPDATE fleet SET authority = NULL, authority_key = NULL, leader = NULL, leader_address = NULL, term = term + 1",
        "DELETE FROM access_tokens WHERE role IN ('host', 'gateway')",
        "DELETE FROM idempotency_keys",
        "UPDATE certificates SET host = ''",
    ];
    for statement in statements {
        sqlx::query(statement).execute(&mut *db).await.sql()?;
    }
    if path.exists() {
        // It may be another fleet's only copy.
        let aside = path.with_added_extension(format!("replaced-{}", tidepool_platform::now().0));
        fs::rename(&path, aside).doing(format!("set {} aside", path.display()))?;
    }
    stored::write_private(&path, format!("{}\n", secret::new_token()).as_bytes())
}
