//! What a tenant may ask for.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tidepool_model::api::{ChangeCluster, Credentials};
use tidepool_model::protocol::manager::Account;
use tidepool_model::{Acu, AcuRange, EngineKind, FieldError, check_name};
use tidepool_platform::secret;

use super::problem::ApiError;
use crate::store::clusters::{self, Cluster};
use crate::store::{Db, tenants};

const DATABASE: &str = "app";
const USERNAME: &str = "app";
const DEFAULT_AUTO_PAUSE_SECONDS: i64 = 300;

/// Merges a change into a cluster, and checks the result.
pub fn apply(cluster: &mut Cluster, change: &ChangeCluster) -> Result<(), FieldError> {
    let AcuRange { min, max } = cluster.range;
    cluster.range = AcuRange::checked(change.min_acu.unwrap_or(min.as_f64()), change.max_acu.unwrap_or(max.as_f64()))?;
    let pauses = cluster.range.min == Acu::ZERO;
    let refuse = |rule: String| Err(FieldError::new("auto_pause_seconds", rule));
    cluster.auto_pause_seconds = match change.auto_pause_seconds {
        Some(Some(_)) if !pauses => return refuse("can be set only with min_acu 0".into()),
        Some(Some(seconds @ 5..=86_400)) => Some(seconds),
        Some(Some(other)) => return refuse(format!("must be 5 to 86400, not {other}")),
        _ if !pauses => None,
        Some(None) => Some(DEFAULT_AUTO_PAUSE_SECONDS),
        None => cluster.auto_pause_seconds.or(Some(DEFAULT_AUTO_PAUSE_SECONDS)),
    };
    if change.readers.is_some_and(|readers| readers != 0) {
        return Err(FieldError::new("readers", "must be 0: this version of Tidepool runs no readers"));
    }
    cluster.deletion_protection = change.deletion_protection.unwrap_or(cluster.deletion_protection);
    cluster.allow_disruptive_moves = change.allow_disruptive_moves.unwrap_or(cluster.allow_disruptive_moves);
    Ok(())
}

pub async fn check_name_is_free(db: &mut Db, tenant: i64, name: &str) -> Result<(), ApiError> {
    check_name(name).map_err(|rule| FieldError::new("name", rule))?;
    match clusters::find(db, tenant, name).await? {
        Some(other) => {
            Err(ApiError::conflict("name_taken", format!("name: there is already a cluster {}", other.name)))
        }
        None => Ok(()),
    }
}

/// Whether the tenant may have `more` added to its maximums.
pub async fn check_quota(db: &mut Db, tenant: i64, more: Acu) -> Result<(), ApiError> {
    let Some(quota) = tenants::get(db, tenant).await?.quota.filter(|_| more > Acu::ZERO) else { return Ok(()) };
    match tenants::used(db, tenant).await? + more {
        total if total <= quota => Ok(()),
        total => {
            let detail = format!("max_acu would sum to {total} over your instances, and your quota is {quota} ACU");
            Err(ApiError::conflict("quota_exceeded", detail))
        }
    }
}

/// A new login. The password is shown once, and only the engine's own hash of it is kept.
pub fn new_account(engine: EngineKind) -> Result<(Account, Credentials), FieldError> {
    let password = secret::random_text(32);
    let password_hash = match engine {
        EngineKind::MariaDb => {
            let sha1 = |bytes: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
            format!("*{}", hex::encode_upper(sha1(sha1(password.as_bytes()).as_ref())))
        }
        EngineKind::Postgres => {
            return Err(FieldError::new("engine", "must be mariadb: this version of Tidepool does not run postgres"));
        }
    };
    let account = Account { database: DATABASE.into(), username: USERNAME.into(), password_hash };
    Ok((account, Credentials { username: USERNAME.into(), password }))
}
