//! Reads and resizes the buffer pool over SQL.

use std::collections::HashMap;
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};
use tidepool_model::{Acu, AcuSize, Bytes};
use tidepool_platform::secret;

use super::{ADMIN_SECRET, ADMIN_USER, SCRATCH_DIR, SOCKET};
use crate::Plan;
use crate::engine::Session;
use crate::plan::with_short_path;
use crate::sizing::EngineSample;

const PAGE_BYTES: u64 = 16 << 10;
/// `innodb_lru_scan_depth`: the page cleaner keeps this many pages free. The default is 24 MiB's worth.
pub(super) const FREE_PAGES: u64 = 256;
/// The least that MariaDB accepts.
const FEWEST_FREE_PAGES: u64 = 100;
/// Longer than a stalled shrink, which gives up after 15 to 30 s.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
const EVICTION_DEADLINE: Duration = Duration::from_secs(5);

const COUNTERS: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Bytes_received', 'Bytes_sent', \
    'Threads_connected', 'Innodb_pages_read', 'Innodb_buffer_pool_read_ahead', 'Innodb_buffer_pool_read_requests', \
    'Innodb_buffer_pool_pages_data', 'Innodb_buffer_pool_pages_free', 'Innodb_buffer_pool_pages_old', \
    'Innodb_buffer_pool_pages_made_young', 'Innodb_buffer_pool_load_status')";

/// One for each 8 MiB of the maximum, so that no shrink drops a connection.
pub(super) fn max_connections(acu: AcuSize, max: Acu) -> u64 {
    (acu.memory_of(max).0 / Bytes::mib(8).0).clamp(150, 5000)
}

pub(super) struct AdminSession {
    connection: Conn,
    acu: AcuSize,
    size: Bytes,
    cached: Bytes,
    head: Option<Bytes>,
    old_percent: Option<u64>,
}

impl AdminSession {
    pub fn open(plan: &Plan) -> io::Result<Self> {
        let password = secret::read(&plan.volume.join(ADMIN_SECRET))?;
        let connection = with_short_path(&plan.volume.join(SCRATCH_DIR), SOCKET, |socket| {
            let options = OptsBuilder::new().socket(socket.to_str()).user(Some(ADMIN_USER)).pass(Some(password));
            let options = options.read_timeout(Some(ANSWER_DEADLINE)).write_timeout(Some(ANSWER_DEADLINE));
            Conn::new(options).map_err(io::Error::other)
        })?;
        let mut session =
            Self { connection, acu: plan.acu, size: Bytes::ZERO, cached: Bytes::ZERO, head: None, old_percent: None };
        session.read_size()?;
        Ok(session)
    }

    fn execute(&mut self, statement: &str) -> io::Result<()> {
        let began = Instant::now();
        let outcome = self.connection.query_drop(statement).map_err(io::Error::other);
        tracing::debug!(took = ?began.elapsed(), statement);
        outcome
    }

    fn number(&mut self, query: &str) -> io::Result<u64> {
        let row = self.connection.query_first_opt(query).map_err(io::Error::other)?;
        row.and_then(Result::ok).ok_or_else(|| io::Error::other(format!("`{query}` gave no number")))
    }

    fn read_size(&mut self) -> io::Result<Bytes> {
        self.size = Bytes(self.number("SELECT @@innodb_buffer_pool_size")?);
        Ok(self.size)
    }

    fn pool_pages(&mut self, column: &str) -> io::Result<u64> {
        self.number(&format!("SELECT {column} FROM information_schema.INNODB_BUFFER_POOL_STATS"))
    }

    /// Has the page cleaner evict from the cold end until `pages` are free, or nearly nothing is left.
    fn evict_until_free(&mut self, pages: u64) -> io::Result<()> {
        let free = self.pool_pages("FREE_BUFFERS")?;
        if free >= pages {
            return Ok(());
        }
        // The cleaner acts only when under half of the depth is free, and wakes when the dirty limit is lowered.
        let depth = pages.max(2 * free + 2);
        self.execute(&format!(
            "SET GLOBAL innodb_lru_scan_depth = {depth}, \
             GLOBAL innodb_max_dirty_pages_pct = 0, GLOBAL innodb_max_dirty_pages_pct = DEFAULT"
        ))?;
        self.wait_until_free(pages)
    }

    fn wait_until_free(&mut self, pages: u64) -> io::Result<()> {
        let started = Instant::now();
        let mut pause = Duration::from_millis(1);
        // It never evicts the last 256 pages.
        while self.pool_pages(&format!("FREE_BUFFERS < {pages} AND DATABASE_PAGES > 256"))? == 1 {
            if started.elapsed() > EVICTION_DEADLINE {
                return Err(io::Error::other("the engine did not free enough pages in time"));
            }
            sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
        Ok(())
    }

    /// InnoDB gives back the top of the pool's address range. If it has free pages to move that range's contents to,
    /// it loses nothing. If it has not, it evicts from the cold end until the range is empty, which empties most of
    /// the pool however small the step. So free the pages first, and keep the page cleaner away meanwhile.
    fn shrink(&mut self, size: Bytes) -> io::Result<()> {
        let needed = (self.size - size).0 / PAGE_BYTES;
        self.evict_until_free(needed + FREE_PAGES)?;
        // Its search for pages to move resumes where the last one ended, if that is in the old part of the list.
        self.old_percent = None;
        self.execute(&format!(
            "SET GLOBAL innodb_lru_scan_depth = {FEWEST_FREE_PAGES}, GLOBAL innodb_adaptive_flushing_lwm = 70, \
             GLOBAL innodb_old_blocks_pct = 5, GLOBAL innodb_buffer_pool_size = {}",
            size.0
        ))
    }

    fn restore_cleaner(&mut self) -> io::Result<()> {
        self.execute(&format!(
            "SET GLOBAL innodb_lru_scan_depth = {FREE_PAGES}, GLOBAL innodb_adaptive_flushing_lwm = DEFAULT"
        ))
    }
}

impl Session for AdminSession {
    fn warm_up(&mut self) -> io::Result<()> {
        // Until its first eviction InnoDB neither orders pages by use nor counts their reuse.
        // Just after a start, only a shrink wakes the page cleaner at once.
        let (free, size) = (self.pool_pages("FREE_BUFFERS")?, self.size.0);
        let evicted = self
            .execute(&format!(
                "SET GLOBAL innodb_lru_scan_depth = {}, GLOBAL innodb_buffer_pool_size = {}, \
                 GLOBAL innodb_buffer_pool_size = {size}",
                2 * free + 2,
                size - Bytes::mib(1).0
            ))
            .and_then(|()| self.wait_until_free(free + 1));
        self.restore_cleaner()?;
        self.execute("SET GLOBAL innodb_buffer_pool_load_now = ON").and(evicted)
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
        Ok(EngineSample {
            cache: self.size,
            cached: self.cached,
            tail: pages("Innodb_buffer_pool_pages_old")?,
            full: number("Innodb_buffer_pool_pages_free")? <= 2 * FREE_PAGES,
            requested: pages("Innodb_buffer_pool_read_requests")?,
            reused: pages("Innodb_buffer_pool_pages_made_young")?,
            missed: pages("Innodb_pages_read")? - pages("Innodb_buffer_pool_read_ahead")?,
            network: Bytes(number("Bytes_received")? + number("Bytes_sent")?),
            // This session is not the tenant's.
            connections: number("Threads_connected")?.saturating_sub(1).try_into().unwrap_or(u32::MAX),
            warming: status
                .get("Innodb_buffer_pool_load_status")
                .is_some_and(|text| text.starts_with("Loading") || text.starts_with("Loaded")),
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

    fn resize_cache(&mut self, size: Bytes) -> io::Result<Bytes> {
        if size < self.size {
            let shrunk = self.shrink(size);
            self.restore_cleaner().and(shrunk)?;
            self.cached = Bytes(self.pool_pages("DATABASE_PAGES")? * PAGE_BYTES);
            tracing::debug!(%size, cached = %self.cached, "shrank the buffer pool");
            self.head.map_or(Ok(()), |head| self.protect(head))?;
        } else {
            self.execute(&format!("SET GLOBAL innodb_buffer_pool_size = {}", size.0))?;
        }
        // A size past the ceiling is only a warning.
        match self.read_size()? {
            actual if actual == size => Ok(actual),
            actual => Err(io::Error::other(format!("the buffer pool is {actual}, not the {size} asked for"))),
        }
    }

    fn follow_maximum(&mut self, max: Acu) -> io::Result<()> {
        // Also mends what a manager that died in the middle of a shrink left set.
        self.restore_cleaner()?;
        self.execute(&format!("SET GLOBAL max_connections = {}", max_connections(self.acu, max)))
    }

    fn stop(&mut self, keep: Bytes) -> io::Result<()> {
        let percent = (keep.0 * 100).div_ceil(self.size.0.max(1)).clamp(1, 100);
        self.execute(&format!("SET GLOBAL innodb_buffer_pool_dump_pct = {percent}"))?;
        self.execute("SHUTDOWN")
    }
}
