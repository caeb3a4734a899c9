//! PostgreSQL as a writer or a reader: physical streaming replication.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tidepool_model::protocol::charter::{Account, Charter, Duty, Progress};
use tidepool_platform::logs;

use super::session::{AdminSession, TENANTS_SESSIONS};
use super::settings;
use crate::board::Terms;
use crate::engine::{Session, Upheaval};
use crate::volume::{self, REPLICA_USER};

const LOOK_EVERY: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// Only its log tells why a standby is not being served.
const STALE: [(&str, &str); 6] = [
    ("has already been removed", "its writer no longer has the log that it needs"),
    ("is ahead of the WAL flush position", AHEAD),
    ("forked off current database system timeline", AHEAD),
    ("is not in this server's history", AHEAD),
    ("is not a child of", AHEAD),
    ("database system identifier differs", "it is a copy of another database"),
];
const AHEAD: &str = "it has commits that its writer never had";

const STANDBY: &str = "SELECT (pg_last_wal_replay_lsn() - '0/0')::int8, (pg_last_wal_receive_lsn() - '0/0')::int8,
    (SELECT wait_event FROM pg_stat_get_activity(NULL) WHERE backend_type = 'startup'),
    (SELECT status FROM pg_stat_get_wal_receiver()), pg_is_wal_replay_paused()";

pub(super) fn staleness(log: &str) -> Option<String> {
    let mut lines = log.lines().filter(|line| line.starts_with("walreceiver ") || line.starts_with("startup "));
    lines.find_map(|line| STALE.iter().find(|(sign, _)| line.contains(sign))).map(|(_, cause)| (*cause).to_owned())
}

impl AdminSession<'_> {
    pub(super) fn apply(&mut self, terms: &Terms) -> io::Result<Option<Upheaval>> {
        let (charter, before) = (&terms.charter, self.applied.take());
        let is_news = before.as_ref().is_none_or(|before| before.charter != *charter);
        if is_news && charter.duty != Duty::Write && !self.is_standby()? {
            // Only a clean stop ends a primary's log for good. It waits until each reader has all of that.
            let successor = charter.successor.as_ref().map(ToString::to_string).unwrap_or_default();
            self.end_sessions(&format!("backend_type = 'walsender' AND application_name <> '{successor}'"))?;
            return Ok(Some(Upheaval::Restart("it is to take no more writes".into())));
        }
        if settings::write(self.board, terms, self.size)? {
            self.execute("SELECT pg_reload_conf()")?;
        }
        if before.as_ref().is_some_and(|before| terms.kept_log() < before.kept_log()) {
            self.drop_log_soon()?;
        }
        if is_news {
            self.log_offset = logs::length(&self.board.dir.engine_log());
            if charter.duty == Duty::Write {
                self.take_up_writing(charter, before.as_ref().map(|before| &*before.charter))?;
            }
        }
        if terms.is_full {
            self.end_sessions(TENANTS_SESSIONS)?;
        }
        self.applied = Some(terms.clone());
        Ok(None)
    }

    fn take_up_writing(&mut self, charter: &Charter, before: Option<&Charter>) -> io::Result<()> {
        let starts_waiting = charter.synchronous && before.is_some_and(|before| !before.synchronous);
        if starts_waiting {
            self.wait_until("SELECT current_setting('synchronous_standby_names') <> ''")?;
        }
        // It is the checkpointer that makes commits wait, once it has read its settings. And ahead of a switchover,
        // a checkpoint leaves little for the stop to write.
        if starts_waiting || (charter.successor.is_some() && charter.successor.as_ref() != Some(&charter.instance)) {
            self.execute("CHECKPOINT")?;
        }
        if self.is_standby()? {
            self.execute("SELECT pg_promote(false)")?;
            self.wait_until("SELECT NOT pg_is_in_recovery()")?;
        }
        volume::set_accounts(&self.board.plan, charter, || self.set_accounts(charter))
    }

    /// The tenant owns its database and may create others. It can neither reach files nor change the engine's settings.
    fn set_accounts(&mut self, charter: &Charter) -> io::Result<()> {
        let Account { database, username, password_hash } = &charter.account;
        if self.row(&format!("SELECT to_regrole('{REPLICA_USER}') IS NULL"))?.get(0) {
            if self.row(&format!("SELECT NOT EXISTS (SELECT FROM pg_database WHERE datname = '{database}')"))?.get(0) {
                self.execute(&format!(r#"CREATE DATABASE "{database}" STRATEGY file_copy"#))?;
            }
            self.execute(&format!(
                r#"CREATE EXTENSION pg_buffercache;
                   CREATE ROLE "{username}" LOGIN CREATEDB;
                   ALTER DATABASE "{database}" OWNER TO "{username}";
                   CREATE ROLE {REPLICA_USER} LOGIN REPLICATION"#
            ))?;
        }
        // Or whoever has the old password could keep it, by changing it in a transaction that never ends.
        self.end_sessions(&format!(
            "{TENANTS_SESSIONS} AND pid IN
                 (SELECT pid FROM pg_locks WHERE relation = 'pg_authid'::regclass AND mode = 'RowExclusiveLock')"
        ))?;
        self.execute(&format!(
            r#"ALTER ROLE "{username}" PASSWORD '{password_hash}'; ALTER ROLE {REPLICA_USER} PASSWORD '{}'"#,
            charter.secret
        ))
    }

    fn is_standby(&mut self) -> io::Result<bool> {
        Ok(self.row("SELECT pg_is_in_recovery()")?.get(0))
    }

    fn wait_until(&mut self, question: &str) -> io::Result<()> {
        let began = Instant::now();
        while !self.row(question)?.get::<_, bool>(0) {
            if began.elapsed() > PATIENCE {
                return Err(io::Error::other(format!("`{question}` is not true yet")));
            }
            sleep(LOOK_EVERY);
        }
        Ok(())
    }

    fn end_sessions(&mut self, which: &str) -> io::Result<()> {
        self.execute(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL) WHERE {which}"))
    }

    pub(super) fn progress(&mut self, terms: &Terms) -> io::Result<Result<Progress, Upheaval>> {
        let (duty, wanted) = (terms.charter.duty, settings::connections(self.board, terms));
        // A reader may have more than it wants, because its writer has.
        let is_pending = if duty == Duty::Write { self.connections != wanted } else { self.connections < wanted };
        let pending_restart = is_pending.then(|| "max_connections".to_owned());
        if duty == Duty::Write {
            return Ok(Ok(Progress { position: self.position()?, pending_restart, ..Progress::default() }));
        }
        let row = self.row(STANDBY)?;
        let [replayed, received] = [0, 1].map(|at| row.get::<_, Option<i64>>(at).unwrap_or(0).unsigned_abs());
        let (awaited, receiver): (Option<&str>, Option<&str>) = (row.get(2), row.get(3));
        if row.get(4) {
            return Ok(Err(Upheaval::Restart("its writer allows more connections than it does".into())));
        }
        let is_streaming = duty == Duty::Follow && receiver == Some("streaming");
        if duty == Duty::Follow {
            let log = self.board.dir.engine_log();
            let length = logs::length(&log);
            let news = if length == self.log_offset { String::new() } else { logs::tail(&log, self.log_offset) };
            self.log_offset = length;
            if let Some(cause) = staleness(&news) {
                return Ok(Err(Upheaval::Reseed(cause)));
            }
        }
        // The log may end in the middle of a record, which cannot be applied until the rest is written. And a
        // promotion applies all that has been received, so that is what readers are compared by.
        let has_what_it_got = duty == Duty::Detach || (is_streaming && awaited == Some("RecoveryWalStream"));
        Ok(Ok(Progress {
            position: if has_what_it_got { replayed.max(received) } else { replayed },
            is_at_rest: duty == Duty::Detach && receiver.is_none() && awaited == Some("RecoveryRetrieveRetryInterval"),
            is_streaming,
            pending_restart,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_engines_own_lines_make_a_reader_stale() {
        let cause = "FATAL:  could not receive data: requested WAL segment 0001 has already been removed";
        assert!(staleness(&format!("postmaster ready\nwalreceiver 2026-01-01 {cause}")).is_some());
        assert_eq!(staleness(&format!("client backend 2026-01-01 LOG:  x\n\twalreceiver 2026-01-01 {cause}")), None);
    }
}
