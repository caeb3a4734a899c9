//! What a tenant may ask for.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tidepool_model::api::{ChangeCluster, CreateCluster, Credentials};
use tidepool_model::protocol::charter::Account;
use tidepool_model::settings::{LEAST_STORAGE, Settings};
use tidepool_model::{Acu, AcuRange, EngineKind, FieldError, check_name};
use tidepool_platform::secret;

use super::problem::ApiError;
use crate::ids;
use crate::state::{Hosts, State};
use crate::store::clusters::{Cluster, Lifecycle, Synchrony};
use crate::store::identity::USER_SLOTS;

const DATABASE: &str = "app";
const USERNAME: &str = "app";
const DEFAULT_AUTO_PAUSE_SECONDS: i64 = 300;
const DEFAULT_MAX_LAG_SECONDS: i64 = 5;
const DEFAULT_BACKUPS_KEPT: u32 = 7;
const MOST_READERS: u32 = 15;
const MOST_INSTANCES: usize = 1_000_000;
const _: () = assert!(MOST_INSTANCES < USER_SLOTS as usize);
const LONGEST_VERSION: usize = 16;

/// The cluster that a request describes, still without an endpoint.
pub fn draft(
    state: &mut State,
    settings: &Settings,
    tenant: i64,
    account: Account,
    request: CreateCluster,
) -> Result<Cluster, ApiError> {
    let mut cluster = Cluster {
        id: ids::new("cl", state.now, &mut state.random),
        seq: 0,
        tenant,
        name: request.name,
        engine: request.engine,
        engine_version: version(&state.hosts, request.engine, request.engine_version)?,
        range: AcuRange::checked(request.min_acu, request.max_acu)?,
        auto_pause_seconds: None,
        readers: 0,
        synchronous: request.synchronous.unwrap_or(false),
        max_reader_lag_seconds: DEFAULT_MAX_LAG_SECONDS,
        storage_limit: settings.storage.default_limit,
        backup_interval_seconds: None,
        backups_kept: DEFAULT_BACKUPS_KEPT,
        restored_from: request.backup,
        deletion_protection: request.deletion_protection.unwrap_or(false),
        allow_disruptive_moves: request.allow_disruptive_moves.unwrap_or(true),
        account,
        gateway_group: String::new(),
        port: 0,
        reader_port: None,
        writer: ids::new("in", state.now, &mut state.random),
        revision: 0,
        password_revision: 0,
        restart_revision: 0,
        synchrony: Synchrony::Off,
        lifecycle: Lifecycle::Live,
        created_at: state.now,
        purge_after: None,
    };
    let bounded = ChangeCluster {
        auto_pause_seconds: request.auto_pause_seconds.map(Some),
        readers: request.readers,
        max_reader_lag_seconds: request.max_reader_lag_seconds,
        storage_limit_bytes: request.storage_limit_bytes,
        backups_kept: request.backups_kept,
        backup_interval_seconds: request.backup_interval_seconds.map(Some),
        ..ChangeCluster::default()
    };
    apply(settings, &mut cluster, &bounded)?;
    Ok(cluster)
}

/// A fleet without hosts takes any, since it may be about to get its first.
fn version(hosts: &Hosts, engine: EngineKind, asked: Option<String>) -> Result<Option<String>, FieldError> {
    let majors: Vec<_> =
        hosts.releases(engine).map(|(release, _)| release.major()).collect::<BTreeSet<_>>().into_iter().collect();
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let refuse = |rule: String| Err(FieldError::new("engine_version", rule));
    match asked {
        _ if majors.is_empty() && hosts.count() > 0 => {
            Err(FieldError::new("engine", format!("must be one that a host has, and none has {engine}")))
        }
        None => Ok(hosts.newest_version(engine)),
        Some(asked) if !majors.is_empty() && !majors.contains(&asked) => {
            refuse(format!("must be a major version of {engine} that a host has: {}", majors.join(", ")))
        }
        Some(asked) if asked.len() > LONGEST_VERSION || !asked.split('.').all(is_number) => {
            refuse("must be a major version, such as 15 or 10.11".into())
        }
        asked => Ok(asked),
    }
}

pub fn within<T: TryFrom<i64> + PartialOrd + Display>(
    field: &str,
    value: i64,
    range: RangeInclusive<T>,
) -> Result<T, FieldError> {
    let refusal = || FieldError::new(field, format!("must be {} to {}, not {value}", range.start(), range.end()));
    T::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(refusal)
}

/// Merges a change into a cluster, and checks the result.
pub fn apply(settings: &Settings, cluster: &mut Cluster, change: &ChangeCluster) -> Result<(), FieldError> {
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
    if let Some(readers) = change.readers {
        cluster.readers = within("readers", readers, 0..=MOST_READERS)?;
    }
    if let Some(seconds) = change.max_reader_lag_seconds {
        cluster.max_reader_lag_seconds = within("max_reader_lag_seconds", seconds, 1..=3600)?;
    }
    if let Some(kept) = change.backups_kept {
        cluster.backups_kept = within("backups_kept", kept, 1..=1000)?;
    }
    if let Some(interval) = change.backup_interval_seconds {
        let checked = interval.map(|seconds| within("backup_interval_seconds", seconds, 5..=31_622_400));
        cluster.backup_interval_seconds = checked.transpose()?;
    }
    if let Some(limit) = change.storage_limit_bytes {
        let largest = settings.storage.largest_limit;
        if !(LEAST_STORAGE..=largest).contains(&limit) {
            let rule = format!("must be {LEAST_STORAGE} to {largest}, not {limit}");
            return Err(FieldError::new("storage_limit_bytes", rule));
        }
        cluster.storage_limit = limit;
    }
    cluster.synchronous = change.synchronous.unwrap_or(cluster.synchronous);
    cluster.deletion_protection = change.deletion_protection.unwrap_or(cluster.deletion_protection);
    cluster.allow_disruptive_moves = change.allow_disruptive_moves.unwrap_or(cluster.allow_disruptive_moves);
    Ok(())
}

pub fn check_name_is_free(state: &State, tenant: i64, name: &str) -> Result<(), ApiError> {
    check_name(name).map_err(|rule| FieldError::new("name", rule))?;
    match state.clusters.named(tenant, name) {
        Some(other) => {
            Err(ApiError::conflict("name_taken", format!("name: there is already a cluster {}", other.name)))
        }
        None => Ok(()),
    }
}

/// Each instance needs a user id, and some are kept for the readers that replace lost ones.
pub fn check_fleet_has_room(state: &State, more_instances: usize) -> Result<(), ApiError> {
    if state.clusters.members_count() + more_instances <= MOST_INSTANCES {
        return Ok(());
    }
    Err(ApiError::conflict(
        "fleet_full",
        format!("a fleet has at most {MOST_INSTANCES} instances, with those that are deleted"),
    ))
}

/// Whether the tenant may have `more` added to its maximums.
pub fn check_quota(state: &State, tenant: i64, more: Acu) -> Result<(), ApiError> {
    let quota = state.access.tenants.get(&tenant).and_then(|tenant| tenant.quota);
    let Some(quota) = quota.filter(|_| more > Acu::ZERO) else { return Ok(()) };
    match state.clusters.used_by(tenant) + more {
        total if total <= quota => Ok(()),
        total => {
            let detail = format!("max_acu would sum to {total} over your instances, and your quota is {quota} ACU");
            Err(ApiError::conflict("quota_exceeded", detail))
        }
    }
}

/// A new login. The password is shown once, and only the engine's own hash of it is kept.
pub fn new_account(engine: EngineKind) -> (Account, Credentials) {
    let password = secret::random_text(32);
    let password_hash = match engine {
        EngineKind::MariaDb => {
            let sha1 = |bytes: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
            format!("*{}", hex::encode_upper(sha1(sha1(password.as_bytes()).as_ref())))
        }
        EngineKind::Postgres => postgres_protocol::password::scram_sha_256(password.as_bytes()),
    };
    let account = Account { database: DATABASE.into(), username: USERNAME.into(), password_hash };
    (account, Credentials { username: USERNAME.into(), password })
}
