//! The instance manager's SQL session.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};
use tidepool_model::Bytes;
use tidepool_model::protocol::charter::Progress;
use tidepool_platform::secret;
use tidepool_platform::state_dir::with_short_path;
use tidepool_sizing::{CacheStep, EngineSample};

use super::SOCKET;
use super::duty::TENANTS_SESSIONS;
use super::shrink::{FREE_PAGES, PAGE_BYTES, is_loading};
use crate::board::{Board, Terms};
use crate::engine::{SCRATCH_DIR, Session, Upheaval};
use crate::volume::{ADMIN_SECRET, ADMIN_USER};

/// Longer than a stalled shrink, which gives up after 15 to 30 s.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);

const COUNTERS: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Bytes_received', 'Bytes_sent', \
    'Threads_connected', 'Slaves_connected', \
    'Innodb_pages_read', 'Innodb_buffer_pool_read_ahead', 'Innodb_buffer_pool_read_requests', \
    'Innodb_buffer_pool_pages_data', 'Innodb_buffer_pool_pages_free', 'Innodb_buffer_pool_pages_old', \
    'Innodb_buffer_pool_pages_made_young', 'Innodb_buffer_pool_load_status')";

pub(super) struct AdminSession<'a> {
    pub(super) connection: Conn,
    pub(super) board: &'a Board,
    /// What this session has brought the engine in line with.
    pub(super) applied: Option<Terms>,
    /// The oldest file of the log, when it was last due to go.
    pub(super) last_purged: Option<String>,
    pub(super) size: Bytes,
    cached: Bytes,
    pub(super) head: Option<Bytes>,
    old_percent: Option<u64>,
    thread: Option<i32>,
}

impl<'a> AdminSession<'a> {
    pub fn open(board: &'a Board) -> io::Result<Self> {
        let plan = &board.plan;
        let password = secret::read(&plan.volume.join(ADMIN_SECRET))?;
        let connection = with_short_path(&plan.volume.join(SCRATCH_DIR), SOCKET, |socket| {
            let options = OptsBuilder::new().socket(socket.to_str()).user(Some(ADMIN_USER)).pass(Some(password));
            let options = options.read_timeout(Some(ANSWER_DEADLINE)).write_timeout(Some(ANSWER_DEADLINE));
            Conn::new(options).map_err(io::Error::other)
        })?;
        let mut session = Self {
            connection,
            board,
            applied: None,
            last_purged: None,
            size: Bytes::ZERO,
            cached: Bytes::ZERO,
            head: None,
            old_percent: None,
            thread: None,
        };
        // What it does is for this instance alone, and never waits long behind a tenant.
        session.execute("SET sql_log_bin = 0, lock_wait_timeout = 1")?;
        // The session before may have ended in the middle of a shrink.
        session.restore_cleaner()?;
        session.read_size()?;
        let thread = session.number("SELECT TID FROM information_schema.PROCESSLIST WHERE ID = CONNECTION_ID()")?;
        session.thread = thread.try_into().ok();
        Ok(session)
    }

    pub(super) fn execute(&mut self, statement: &str) -> io::Result<()> {
        let began = Instant::now();
        let outcome = self.connection.query_drop(statement).map_err(io::Error::other);
        tracing::debug!(took = ?began.elapsed(), statement);
        outcome
    }

    pub(super) fn number(&mut self, query: &str) -> io::Result<u64> {
        let row = self.connection.query_first_opt(query).map_err(io::Error::other)?;
        row.and_then(Result::ok).ok_or_else(|| io::Error::other(format!("`{query}` gave no number")))
    }

    /// How much of the hot end the engine's next list of pages holds.
    pub(super) fn list_at_most(&mut self, keep: Bytes) -> io::Result<()> {
        let percent = (keep.0 * 100).div_ceil(self.size.0.max(1)).clamp(1, 100);
        self.execute(&format!("SET GLOBAL innodb_buffer_pool_dump_pct = {percent}"))
    }

    pub(super) fn load_status(&mut self) -> io::Result<String> {
        let row = self.connection.query_first("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_load_status'");
        Ok(row.map_err(io::Error::other)?.map(|(_, status): (String, String)| status).unwrap_or_default())
    }

    /// A step past twice the size has InnoDB rebuild its hash tables, whose old memory the allocator then keeps: about
    /// 16 MiB for each rise and fall.
    fn grow(&mut self, size: Bytes) -> io::Result<()> {
        let mut next = self.size;
        while next < size {
            next = next.times(1.9).round_down_to(Bytes::mib(1)).min(size);
            self.execute(&format!("SET GLOBAL innodb_buffer_pool_size = {}", next.0))?;
        }
        Ok(())
    }

    fn read_size(&mut self) -> io::Result<Bytes> {
        self.size = Bytes(self.number("SELECT @@innodb_buffer_pool_size")?);
        Ok(self.size)
    }

    pub(super) fn pool_pages(&mut self, column: &str) -> io::Result<u64> {
        self.number(&format!("SELECT {column} FROM information_schema.INNODB_BUFFER_POOL_STATS"))
    }
}

impl Session for AdminSession<'_> {
    fn warm_up(&mut self) -> io::Result<()> {
        let ordered = self.start_ordering_pages();
        self.execute("SET GLOBAL innodb_buffer_pool_load_now = ON").and(ordered)
    }

    fn sample(&mut self) -> io::Result<EngineSample> {
        let rows: Vec<(String, String)> = self.connection.query(COUNTERS).map_err(io::Error::other)?;
        let status: HashMap<_, _> = rows.into_iter().collect();
        let number = |name: &str| {
            let value = status.get(name).and_then(|value| value.parse::<u64>().ok());
            value.ok_or_else(|| io::Error::other(format!("the engine has no counter {name}")))
        };
        let pages = |name| number(name).map(|pages| Bytes(pages.saturating_mul(PAGE_BYTES)));
        self.cached = pages("Innodb_buffer_pool_pages_data")?;
        // Neither this session nor a reader's is the tenant's, and nor is a copy's.
        let mut connections = number("Threads_connected")?.saturating_sub(1 + number("Slaves_connected")?);
        if connections > 0 && self.board.is_being_copied() {
            let count = format!("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE {}", *TENANTS_SESSIONS);
            connections = self.number(&count)?;
        }
        let read_ahead = pages("Innodb_buffer_pool_read_ahead")?;
        Ok(EngineSample {
            own_thread: self.thread,
            cache: self.size,
            cached: self.cached,
            tail: pages("Innodb_buffer_pool_pages_old")?,
            full: number("Innodb_buffer_pool_pages_free")? <= 2 * FREE_PAGES,
            requested: pages("Innodb_buffer_pool_read_requests")?,
            reused: pages("Innodb_buffer_pool_pages_made_young")?,
            missed: pages("Innodb_pages_read")? - read_ahead,
            read_ahead,
            network: Bytes(number("Bytes_received")? + number("Bytes_sent")?),
            connections: connections.try_into().unwrap_or(u32::MAX),
            warming: status.get("Innodb_buffer_pool_load_status").is_some_and(|status| is_loading(status)),
            paged: None,
        })
    }

    /// InnoDB counts a hit in the old part of its list, and lets the border between the parts be moved.
    fn protect(&mut self, head: Bytes) -> io::Result<()> {
        self.head = Some(head);
        let young_percent = (head.0 * 100).div_ceil(self.cached.0.max(1));
        let old_percent = 100 - young_percent.clamp(5, 95);
        if self.old_percent != Some(old_percent) {
            self.execute(&format!("SET GLOBAL innodb_old_blocks_pct = {old_percent}"))?;
            self.old_percent = Some(old_percent);
        }
        Ok(())
    }

    fn resize_cache(&mut self, step: CacheStep) -> io::Result<Bytes> {
        let mut size = step.next;
        if size < self.size {
            self.old_percent = None;
            let shrunk = self.shrink(step);
            size = self.restore_cleaner().and(shrunk)?;
            self.cached = Bytes(self.pool_pages("DATABASE_PAGES")? * PAGE_BYTES);
            self.head.map_or(Ok(()), |head| self.protect(head))?;
        } else {
            self.grow(size)?;
        }
        // A size past the ceiling is only a warning.
        match self.read_size()? {
            actual if actual == size => Ok(actual),
            actual => Err(io::Error::other(format!("the buffer pool is {actual}, not the {size} asked for"))),
        }
    }

    fn attend(&mut self, terms: &Terms) -> io::Result<Result<Progress, Upheaval>> {
        self.do_duty(terms)
    }

    fn position(&mut self) -> io::Result<u64> {
        self.last_number("gtid_current_pos")
    }

    fn list_hot_pages(&mut self, keep: Bytes) -> io::Result<()> {
        self.list_at_most(keep)
    }
}
