//! MariaDB as a writer or a reader: row-based replication by GTID, semi-synchronous if the charter says so.

use std::sync::LazyLock;
use std::{fs, io};

use mysql::Row;
use mysql::prelude::Queryable;
use tidepool_model::Bytes;
use tidepool_model::protocol::charter::{Account, Charter, Duty, Progress};
use tidepool_platform::{lock, stored};

use super::binlog;
use super::session::AdminSession;
use crate::board::Terms;
use crate::engine::{DATA_DIR, Session, Upheaval, max_connections};
use crate::volume::{self, ADMIN_USER, REPLICA_USER};

pub(super) const OPTIONS: &[&str] = &[
    // It takes up its duty only once it is told which that is.
    "--read-only",
    "--skip-slave-start",
    // The binary log cannot be turned on without a restart, and a reader may be added at any time.
    "--log-bin=binlog",
    "--binlog-format=ROW",
    "--sync-binlog=1",
    "--log-slave-updates",
    "--gtid-strict-mode",
    "--log-bin-trust-function-creators",
    "--max-binlog-size=16M",
    "--loose-slave-connections-needed-for-purge=0",
    "--relay-log=relay",
    "--relay-log-space-limit=256M",
    "--max-relay-log-size=16M",
    "--slave-net-timeout=10",
    "--master-retry-count=4000000000",
    // Only the fleet manager may decide that commits go on without a reader. This is ten years.
    "--rpl-semi-sync-master-timeout=315360000000",
    "--rpl-semi-sync-master-wait-point=AFTER_SYNC",
    "--rpl-semi-sync-slave-kill-conn-timeout=1",
];

pub(super) static TENANTS_SESSIONS: LazyLock<String> =
    LazyLock::new(|| format!("USER NOT IN ('{ADMIN_USER}', '{REPLICA_USER}', 'system user')"));
static READERS_SESSIONS: LazyLock<String> = LazyLock::new(|| format!("USER = '{REPLICA_USER}'"));
/// Where a copy stands in its writer's log. The name depends on the release.
const COPYS_POSITION: [&str; 2] = ["xtrabackup_binlog_info", "mariadb_backup_binlog_info"];
/// The writer no longer has what the reader needs, or never had what the reader has.
const CANNOT_BE_SERVED: &str = "1236";
/// With these the applier only gave up waiting for a lock, or was interrupted.
const PASSING_ERRORS: [&str; 5] = ["0", "1205", "1213", "1317", "1927"];

/// A row of `SHOW SLAVE STATUS`.
struct Replication(Option<Row>);

impl Replication {
    fn get(&self, column: &str) -> String {
        self.0.as_ref().and_then(|row| row.get_opt(column)?.ok()).unwrap_or_default()
    }

    /// The position of the last whole commit that has come.
    fn received(&self) -> u64 {
        self.get("Gtid_IO_Pos").rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    fn is_applying(&self) -> bool {
        self.get("Slave_SQL_Running") == "Yes"
    }

    fn is_stopped(&self) -> bool {
        self.get("Slave_IO_Running") == "No" && !self.is_applying()
    }
}

impl AdminSession<'_> {
    pub(super) fn do_duty(&mut self, terms: &Terms) -> io::Result<Result<Progress, Upheaval>> {
        let status = (terms.charter.duty == Duty::Follow).then(|| self.replication()).transpose()?;
        if let Some(status) = &status
            && self.would_discard_commits(status)?
        {
            return Ok(Err(Upheaval::Restart("its replication has stopped".into())));
        }
        let has_new_secret = self.applied.as_ref().is_some_and(|before| before.charter.secret != terms.charter.secret);
        if has_new_secret && terms.charter.duty == Duty::Follow {
            // This discards what was received, which a restart makes known. `follow` then logs in afresh.
            self.execute("STOP SLAVE").and_then(|()| self.execute("RESET SLAVE ALL"))?;
            return Ok(Err(Upheaval::Restart("its cluster's secret has changed".into())));
        }
        let has_new_charter = self.apply(terms)?;
        let status = match status {
            Some(status) if !has_new_charter => status,
            _ if terms.charter.duty == Duty::Write => Replication(None),
            _ => self.replication()?,
        };
        self.progress(terms.charter.duty, &status)
    }

    /// Says whether it took up a charter. Nothing else here starts or stops replication.
    fn apply(&mut self, terms: &Terms) -> io::Result<bool> {
        let before = self.applied.take();
        if before.as_ref().is_none_or(|before| before.max != terms.max) {
            self.execute(&format!("SET GLOBAL max_user_connections = {}", max_connections(self.board, terms)))?;
        }
        let has_new_charter = before.is_none_or(|before| before.charter != terms.charter);
        if has_new_charter {
            self.take_up(terms)?;
        }
        if terms.is_full || terms.is_yielding() {
            self.end_sessions(&TENANTS_SESSIONS)?;
        }
        if terms.charter.synchronous && terms.charter.duty == Duty::Write {
            self.release_replicated_commits()?;
        }
        self.purge_log(terms.kept_log())?;
        self.applied = Some(terms.clone());
        Ok(has_new_charter)
    }

    fn take_up(&mut self, terms: &Terms) -> io::Result<()> {
        let (plan, charter) = (&self.board.plan, &*terms.charter);
        if charter.duty != Duty::Write {
            self.stop_writing()?;
        }
        self.wait_for_readers(charter.synchronous && charter.duty == Duty::Write)?;
        self.begin_where_copied()?;
        // A copy of a MEMORY table is empty, so no reader could follow it, and the other engines are not crash-safe.
        let only = if charter.kept_log == Bytes::ZERO { "NULL" } else { "InnoDB" };
        self.execute(&format!("SET GLOBAL enforce_storage_engine = {only}"))?;
        volume::set_accounts(plan, charter, || self.set_accounts(charter))?;
        if volume::write_identity(plan, &charter.identity)? {
            self.execute("FLUSH SSL")?;
        }
        self.require_tls(charter)?;
        let replication = self.replication()?;
        if replication.is_stopped() {
            self.count_logged_commit()?;
        }
        match charter.duty {
            Duty::Write => {
                if replication.0.is_some() {
                    self.execute("STOP SLAVE").and_then(|()| self.execute("RESET SLAVE ALL"))?;
                }
                self.execute("SET GLOBAL read_only = OFF")
            }
            Duty::Follow => self.follow(terms, &replication),
            // What has been received is still applied.
            Duty::Detach if replication.0.is_some() => self.execute("STOP SLAVE IO_THREAD"),
            Duty::Detach => Ok(()),
        }
    }

    /// Sessions go first, since the switch waits for their statements and their locks.
    fn stop_writing(&mut self) -> io::Result<()> {
        if self.number("SELECT CAST(@@read_only AS CHAR) IN ('0', 'OFF')")? == 1 {
            self.end_sessions(&TENANTS_SESSIONS)?;
            self.execute("SET GLOBAL read_only = ON")?;
            self.end_sessions(&TENANTS_SESSIONS)?;
        }
        Ok(())
    }

    fn wait_for_readers(&mut self, wanted: bool) -> io::Result<()> {
        if (self.number("SELECT @@rpl_semi_sync_master_enabled")? == 1) == wanted {
            return Ok(());
        }
        self.execute(&format!("SET GLOBAL rpl_semi_sync_master_enabled = {}", u8::from(wanted)))?;
        // A reader is asked for acknowledgements only if it connects afterwards.
        if wanted { self.end_sessions(&READERS_SESSIONS) } else { Ok(()) }
    }

    /// An acknowledgement that is lost with its connection is never sent again, and its commit would hold up all others
    /// for good. Interrupting that wait completes the commit, so it is done only once a reader has all of the log.
    fn release_replicated_commits(&mut self) -> io::Result<()> {
        let replicated = std::mem::take(&mut lock(&self.board.live).readers_position);
        let query = "SELECT QUERY_ID FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for semi-sync ACK%'";
        let waiting: Vec<u64> = self.connection.query(query).map_err(io::Error::other)?;
        if !waiting.is_empty() && replicated >= self.position()? {
            for id in waiting {
                tracing::info!("a reader has a commit that it never acknowledged");
                self.execute(&format!("KILL QUERY ID {id}")).ok();
            }
        }
        Ok(())
    }

    fn begin_where_copied(&mut self) -> io::Result<()> {
        for path in COPYS_POSITION.map(|name| self.board.plan.volume.join(DATA_DIR).join(name)) {
            let Ok(line) = fs::read_to_string(&path) else { continue };
            let gtid = line.split_whitespace().nth(2).unwrap_or_default();
            if !gtid.chars().all(|c| c.is_ascii_digit() || c == '-' || c == ',') {
                return Err(io::Error::other(format!("{} holds no position", path.display())));
            }
            self.execute("RESET MASTER")?;
            self.execute(&format!("SET GLOBAL gtid_binlog_state = '{gtid}'"))?;
            self.execute(&format!("SET GLOBAL gtid_slave_pos = '{gtid}'"))?;
            stored::remove(&path).and_then(|()| stored::sync_parent(&path))?;
        }
        Ok(())
    }

    /// A change of schema is logged first, and noted as applied afterwards. A crash between would have it applied twice.
    fn count_logged_commit(&mut self) -> io::Result<()> {
        let is_writers = "SELECT @@gtid_binlog_pos NOT LIKE CONCAT('%-', @@server_id, '-%')";
        if self.last_number("gtid_binlog_pos")? > self.last_number("gtid_slave_pos")? && self.number(is_writers)? == 1 {
            self.execute("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos")?;
        }
        Ok(())
    }

    /// The tenant owns its database, and any other whose name begins with it and an underscore. It has no global
    /// privilege, so it can neither reach files nor change the engine's settings.
    fn set_accounts(&mut self, charter: &Charter) -> io::Result<()> {
        let Account { database, username, password_hash } = &charter.account;
        self.execute_secretly(&format!(
            "CREATE USER IF NOT EXISTS '{username}'@'%' IDENTIFIED BY PASSWORD '{password_hash}';
             ALTER USER '{username}'@'%' IDENTIFIED BY PASSWORD '{password_hash}';
             GRANT ALL ON `{database}`.* TO '{username}'@'%';
             GRANT ALL ON `{database}\\_%`.* TO '{username}'@'%';
             GRANT REPLICATION SLAVE ON *.* TO '{REPLICA_USER}'@'%' IDENTIFIED BY '{}'",
            charter.secret
        ))
    }

    /// Of the tenant alone: `require_secure_transport` would refuse the readers too, who come by way of this manager.
    fn require_tls(&mut self, Charter { account, requires_tls, .. }: &Charter) -> io::Result<()> {
        volume::plain(&account.username)?;
        let user = format!("'{}'@'%'", account.username);
        let definition = self.connection.query_first(format!("SHOW CREATE USER {user}")).map_err(io::Error::other)?;
        // A change would have to wait for a copy that is being made.
        if definition.is_some_and(|it: String| it.contains(" REQUIRE SSL")) == *requires_tls {
            return Ok(());
        }
        self.execute(&format!("ALTER USER {user} REQUIRE {}", if *requires_tls { "SSL" } else { "NONE" }))
    }

    /// Statements that are kept out of the log, and hold no semicolon but between them.
    fn execute_secretly(&mut self, statements: &str) -> io::Result<()> {
        statements.split(';').try_for_each(|statement| self.connection.query_drop(statement).map_err(io::Error::other))
    }

    fn follow(&mut self, terms: &Terms, replication: &Replication) -> io::Result<()> {
        if replication.get("Master_Port") != terms.relay_port.to_string() {
            volume::plain(&terms.charter.secret)?;
            // A former writer begins after its own last commit.
            self.execute_secretly(&format!(
                "STOP SLAVE;
                 SET GLOBAL gtid_slave_pos = @@gtid_current_pos;
                 CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = '{REPLICA_USER}',
                     MASTER_PASSWORD = '{}', MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 1, MASTER_SSL = 0",
                terms.relay_port, terms.charter.secret
            ))?;
        }
        self.execute("SET GLOBAL rpl_semi_sync_slave_enabled = ON")?;
        self.execute("START SLAVE")
    }

    fn end_sessions(&mut self, which: &str) -> io::Result<()> {
        let query = format!("SELECT ID FROM information_schema.PROCESSLIST WHERE {which}");
        for id in self.connection.query::<u64, _>(query).map_err(io::Error::other)? {
            // It may have ended by itself.
            self.execute(&format!("KILL CONNECTION {id}")).ok();
        }
        Ok(())
    }

    fn purge_log(&mut self, kept: Bytes) -> io::Result<()> {
        let files = binlog::files(&self.board.plan.volume.join(DATA_DIR))?;
        let mut total = 0;
        let oldest_needed = files.iter().rposition(|(_, size)| {
            total += size;
            total >= kept.0
        });
        let Some(oldest_needed) = oldest_needed.filter(|place| *place > 0) else { return Ok(()) };
        // A file stays while it is being sent. A reader that holds one back for this long has to give way.
        let is_held = self.last_purged.replace(files[0].0.clone()).is_some_and(|name| name == files[0].0);
        if is_held && files[..oldest_needed].iter().map(|(_, size)| size).sum::<u64>() > kept.0 {
            self.end_sessions(&READERS_SESSIONS)?;
        }
        self.execute(&format!("PURGE BINARY LOGS TO '{}'", files[oldest_needed].0))
    }

    /// Of a GTID. Every commit is in one domain, and a tenant cannot choose another.
    pub(super) fn last_number(&mut self, variable: &str) -> io::Result<u64> {
        self.number(&format!("SELECT CAST(CONCAT('0', SUBSTRING_INDEX(@@{variable}, '-', -1)) AS UNSIGNED)"))
    }

    fn replication(&mut self) -> io::Result<Replication> {
        self.connection.query_first("SHOW SLAVE STATUS").map(Replication).map_err(io::Error::other)
    }

    /// With both threads stopped, a start discards what was received. That must be known as a loss, as after a restart.
    fn would_discard_commits(&mut self, status: &Replication) -> io::Result<bool> {
        Ok(status.is_stopped() && status.received() > self.last_number("gtid_slave_pos")?)
    }

    fn progress(&mut self, duty: Duty, status: &Replication) -> io::Result<Result<Progress, Upheaval>> {
        let is_receiving = status.get("Slave_IO_Running");
        if duty == Duty::Follow {
            if status.get("Last_IO_Errno") == CANNOT_BE_SERVED && is_receiving == "No" {
                return Ok(Err(Upheaval::Reseed("its writer's log does not go on from where it is".into())));
            }
            let error = status.get("Last_SQL_Errno");
            if !status.is_applying() && !PASSING_ERRORS.contains(&error.as_str()) {
                return Ok(Err(Upheaval::Reseed(format!("applying its writer's log failed with error {error}"))));
            }
            if is_receiving == "No" || !status.is_applying() {
                self.execute("START SLAVE")?;
            }
        }
        // A reader goes by what it has applied, and not by anything that it has logged by itself.
        let position = if status.0.is_some() { self.last_number("gtid_slave_pos") } else { self.position() }?;
        let is_at_rest = duty == Duty::Detach && position >= status.received();
        // A session's lock may hold the applier back, but not until the writer's commits or a failover wait for it.
        if status.get("Slave_IO_State").contains("relay log space") || (duty == Duty::Detach && !is_at_rest) {
            let is_locked_out = status.get("Slave_SQL_Running_State").contains(" lock");
            is_locked_out.then(|| self.end_sessions(&TENANTS_SESSIONS)).transpose()?;
        }
        Ok(Ok(Progress {
            position,
            is_streaming: is_receiving == "Yes" && status.is_applying(),
            is_at_rest,
            pending_restart: None,
        }))
    }
}
