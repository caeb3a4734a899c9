//! PostgreSQL's configuration files. What is in them can be reloaded, or never changes.

use std::io;

use tidepool_model::protocol::charter::Duty;
use tidepool_model::{Acu, AcuSize, Bytes};

use crate::board::{Board, LOG_FOR_COPIES, Terms};
use crate::engine::{SCRATCH_DIR, max_connections};
use crate::volume::{self, ADMIN_USER, CERTIFICATE, KEY, REPLICA_USER, SETTINGS_DIR};

pub(super) const MAIN_FILE: &str = "postgresql.conf";
pub(super) const ACCESS_FILE: &str = "pg_hba.conf";
pub(super) const NAMES_FILE: &str = "pg_ident.conf";
/// Apart from the settings, since the engine logs each of those that changes.
const PASSWORD_FILE: &str = "pgpass";
const OWN_CONNECTIONS: u64 = 6;
/// How much of the log a cluster without readers writes between checkpoints.
const LONE_LOG: Bytes = Bytes::gib(1);

const FIXED: &str = "
# The host agent restarts it, and says why.
restart_after_crash = off
# Its source comes first, where no tenant's text can.
log_line_prefix = '%b %m '
log_min_messages = log
log_min_error_statement = panic
log_checkpoints = off
lc_messages = 'C'
timezone = 'UTC'
default_text_search_config = 'pg_catalog.english'
# Each session that compiles holds memory that no shrink gets back.
jit = off
# On the volume, so that a crash leaves nothing in the machine's shared memory.
dynamic_shared_memory_type = mmap
huge_pages = off
random_page_cost = 1.1
min_wal_size = 16MB
max_wal_senders = 32
wal_sender_timeout = 10s
wal_receiver_timeout = 10s
wal_retrieve_retry_interval = 200ms
hot_standby_feedback = on
";

/// They cannot shrink, so they have to fit the least capacity.
pub(super) fn shared_buffers(acu: AcuSize) -> Bytes {
    acu.memory_of(Acu::STEP).times(0.125).clamp(Bytes::mib(8), Bytes::mib(128))
}

/// Each takes shared memory whether it is used or not, which has to fit the least capacity too.
pub(super) fn connections(board: &Board, terms: &Terms) -> u64 {
    max_connections(board, terms).min(board.plan.acu.memory_of(Acu::STEP).0 >> 18) + OWN_CONNECTIONS
}

/// Says whether anything changed.
pub(super) fn write(board: &Board, terms: &Terms, cache: Bytes) -> io::Result<bool> {
    let plan = &board.plan;
    let tenants = if terms.charter.requires_tls { "hostssl" } else { "host" };
    // Only the engine's own user can reach the socket.
    let access = format!(
        "local all {ADMIN_USER} trust
         local replication {ADMIN_USER} trust
         host replication {REPLICA_USER} all scram-sha-256
         host all {ADMIN_USER},{REPLICA_USER} all reject
         {tenants} all all all scram-sha-256\n"
    );
    let main =
        [FIXED, &fixed_paths(terms), &for_capacity(plan.acu, terms.capacity, cache), &for_charter(terms)].concat();
    volume::plain(&terms.charter.secret)?;
    let password = format!("*:*:*:{REPLICA_USER}:{}\n", terms.charter.secret.replace(':', "\\:"));
    Ok(volume::write_setting(plan, NAMES_FILE, "")?
        | volume::write_setting(plan, PASSWORD_FILE, &password)?
        | volume::write_setting(plan, ACCESS_FILE, &access)?
        | volume::write_setting(plan, MAIN_FILE, &main)?
        | volume::write_identity(plan, &terms.charter.identity)?)
}

/// Relative to the data directory, since a socket's path is short.
fn fixed_paths(terms: &Terms) -> String {
    format!(
        "superuser_reserved_connections = {OWN_CONNECTIONS}
         unix_socket_directories = '../{SCRATCH_DIR}'
         ssl = {}
         ssl_cert_file = '../{SETTINGS_DIR}/{CERTIFICATE}'
         ssl_key_file = '../{SETTINGS_DIR}/{KEY}'\n",
        !terms.charter.identity.certificate.is_empty()
    )
}

fn for_capacity(acu: AcuSize, capacity: Acu, cache: Bytes) -> String {
    let part = |of: u64, least, most| ((acu.memory_of(capacity).0 >> 20) / of).clamp(least, most);
    let helpers = (1..=8u32).take_while(|helpers| f64::from(helpers + 1) <= acu.cores_of(capacity)).count();
    format!(
        "effective_cache_size = {}MB
         work_mem = {}MB
         maintenance_work_mem = {}MB
         autovacuum_work_mem = {}MB
         max_parallel_workers = {helpers}
         max_parallel_workers_per_gather = {}\n",
        (cache + shared_buffers(acu)).0 >> 20,
        part(256, 1, 256),
        part(16, 8, 2047),
        part(32, 4, 1024),
        helpers.min(4)
    )
}

fn for_charter(terms: &Terms) -> String {
    let charter = &terms.charter;
    let log = if charter.kept_log == Bytes::ZERO { LONE_LOG } else { charter.kept_log };
    let source = format!(
        "host=127.0.0.1 port={} user={REPLICA_USER} passfile=../{SETTINGS_DIR}/{PASSWORD_FILE} sslmode=disable \
         gssencmode=disable application_name={}",
        terms.relay_port, charter.instance
    );
    // No slot is kept for a reader, so that a dead one cannot fill the disk.
    format!(
        "wal_keep_size = {}MB
         max_slot_wal_keep_size = {}MB
         max_wal_size = {}MB
         temp_file_limit = {}kB
         synchronous_standby_names = '{}'
         primary_conninfo = '{}'\n",
        terms.kept_log().0 >> 20,
        log.times(LOG_FOR_COPIES).0 >> 20,
        log.min(charter.storage_limit.times(0.25)).max(Bytes::mib(32)).0 >> 20,
        (charter.storage_limit.0 >> 10).min(i32::MAX as u64),
        if charter.synchronous { "ANY 1 (*)" } else { "" },
        if charter.duty == Duty::Follow { &source } else { "" },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_and_parallel_work_follow_capacity() {
        let has = |capacity, line| {
            for_capacity(AcuSize::default(), Acu::from_f64(capacity), Bytes::gib(1)).lines().any(|it| it.trim() == line)
        };
        assert!(has(0.5, "work_mem = 4MB") && has(0.5, "max_parallel_workers = 0"));
        assert!(has(16.0, "work_mem = 128MB") && has(16.0, "max_parallel_workers_per_gather = 3"));
        assert!(has(256.0, "work_mem = 256MB") && has(256.0, "max_parallel_workers = 8"));
    }
}
