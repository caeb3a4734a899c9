//! Shrinks InnoDB's buffer pool without losing its hot pages.
//!
//! InnoDB gives back the top of the pool's address range. It makes one pass over its list of pages, from the cold end,
//! and moves each page of that range to a free frame. If any is left, or if the page cleaner runs meanwhile, it evicts
//! from the cold end until the range is empty. That empties most of the pool, however small the step. A page is left if:
//!
//! - there are too few free frames. So the cold pages are evicted first.
//! - the pass skips it. A pass resumes where the last one ended, unless that place has since drifted into the old part
//!   of the list. So the old part is made as long as it can be, and the pass waits for the drift.
//! - a query is using it at that moment. A query that moves its page to the front waits for the pass with the page in
//!   hand, so no page is moved meanwhile. That leaves a small chance, so the hot pages are listed beforehand, and
//!   loaded again if they were lost.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tidepool_model::Bytes;

use super::session::AdminSession;
use tidepool_sizing::CacheStep;

pub(super) const PAGE_BYTES: u64 = 16 << 10;
/// `innodb_lru_scan_depth`: the page cleaner keeps this many pages free. The default is 24 MiB's worth.
pub(super) const FREE_PAGES: u64 = 256;
/// `innodb_old_blocks_time`: a page is reused, and not just scanned, if it is touched again after this long.
pub(super) const REUSED_AFTER_MILLIS: u32 = 250;
/// The least that MariaDB accepts.
const FEWEST_FREE_PAGES: u64 = 100;
/// The page cleaner evicts no further.
const FEWEST_CACHED_PAGES: u64 = 256;
/// A busy page cleaner looks for work once a second.
const EVICTION_DEADLINE: Duration = Duration::from_secs(2);
const DRIFT_DEADLINE: Duration = Duration::from_millis(400);
const RELOAD_DEADLINE: Duration = Duration::from_secs(2);

pub(super) fn is_loading(status: &str) -> bool {
    status.starts_with("Loading") || status.starts_with("Loaded")
}

impl AdminSession<'_> {
    /// Gives the size that it chose: usually `next`, and never less than `goal`.
    pub(super) fn shrink(&mut self, CacheStep { next, goal, urgent }: CacheStep) -> io::Result<Bytes> {
        // Without drift, only the first pass is safe, so it goes all the way.
        let loaded = self.wait_for_drift(if urgent { Duration::ZERO } else { DRIFT_DEADLINE })?;
        let size = self.without_needless_eviction(if loaded { next } else { goal })?;
        // Pages come back in no order, so cold ones among them would pass for part of the working set. But during a
        // probe the border is at half of that.
        self.list_at_most(self.head.filter(|_| loaded).map_or(size, |head| head.times(2.0).min(size)))?;
        self.execute("SET GLOBAL innodb_buffer_pool_dump_now = ON")?;
        self.evict_until_free(self.frames_needed(size))?;

        let cached = self.pool_pages("DATABASE_PAGES")?;
        self.execute(&format!(
            "SET GLOBAL innodb_lru_scan_depth = {FEWEST_FREE_PAGES}, GLOBAL innodb_adaptive_flushing_lwm = 70, \
             GLOBAL innodb_old_blocks_time = {}, GLOBAL innodb_buffer_pool_size = {}",
            u32::MAX,
            size.0
        ))?;
        let lost = cached.saturating_sub(self.pool_pages("DATABASE_PAGES")?);
        let protected = self.head.map_or(cached, |head| head.0 / PAGE_BYTES).max(cached / 2);
        if !urgent && lost > FREE_PAGES && cached - lost < protected {
            tracing::info!(lost, cached, "the shrink evicted pages that may be hot; loading them again");
            self.reload()?;
        }
        Ok(size)
    }

    pub(super) fn restore_cleaner(&mut self) -> io::Result<()> {
        self.execute(&format!(
            "SET GLOBAL innodb_lru_scan_depth = {FREE_PAGES}, GLOBAL innodb_adaptive_flushing_lwm = DEFAULT, \
             GLOBAL innodb_old_blocks_time = {REUSED_AFTER_MILLIS}"
        ))
    }

    /// Until its first eviction InnoDB neither orders pages by use nor counts their reuse. Only for an empty pool.
    pub(super) fn start_ordering_pages(&mut self) -> io::Result<()> {
        let (free, size) = (self.pool_pages("FREE_BUFFERS")?, self.size.0);
        // Just after a start, only a shrink wakes the page cleaner at once.
        let woken = self.execute(&format!(
            "SET GLOBAL innodb_lru_scan_depth = {}, GLOBAL innodb_buffer_pool_size = {}, \
             GLOBAL innodb_buffer_pool_size = {size}",
            2 * free + FREE_PAGES,
            size - Bytes::mib(1).0
        ));
        let evicted = woken.and_then(|()| self.evict_until_free(free + 1));
        self.restore_cleaner().and(evicted)
    }

    fn frames_needed(&self, size: Bytes) -> u64 {
        (self.size - size).0 / PAGE_BYTES + FREE_PAGES
    }

    /// With over half of the frames free already, the cleaner would free far too many. So this step takes only those.
    fn without_needless_eviction(&mut self, size: Bytes) -> io::Result<Bytes> {
        let (free, needed) = (self.pool_pages("FREE_BUFFERS")?, self.frames_needed(size));
        let spare = Bytes(free.saturating_sub(FREE_PAGES) * PAGE_BYTES).round_down_to(Bytes::mib(1));
        Ok(if free < needed && 2 * free > needed && spare > Bytes::ZERO { self.size - spare } else { size })
    }

    /// Whether enough pages have been moved to the front to push what was there into the old part.
    fn wait_for_drift(&mut self, deadline: Duration) -> io::Result<bool> {
        self.execute("SET GLOBAL innodb_old_blocks_pct = 95")?;
        let enough = self.pool_pages("PAGES_MADE_YOUNG + DATABASE_PAGES DIV 10")?;
        self.poll(deadline, |session| Ok(session.pool_pages("PAGES_MADE_YOUNG")? >= enough))
    }

    /// Has the page cleaner evict from the cold end. It acts only while under half of its target is free, so this frees
    /// at least twice what is free now. Misses can take the frames as fast as they come; the shrink then goes ahead.
    fn evict_until_free(&mut self, pages: u64) -> io::Result<()> {
        let free = self.pool_pages("FREE_BUFFERS")?;
        let depth = (pages + FREE_PAGES / 2).max(2 * free + FREE_PAGES / 2);
        let done = |session: &mut Self| {
            if session.pool_pages(&format!("FREE_BUFFERS >= {pages} OR DATABASE_PAGES <= {FEWEST_CACHED_PAGES}"))? == 1
            {
                return Ok(true);
            }
            // It wakes when the limit on dirty pages is lowered.
            session.execute(&format!(
                "SET GLOBAL innodb_lru_scan_depth = {depth}, \
                 GLOBAL innodb_max_dirty_pages_pct = 0, GLOBAL innodb_max_dirty_pages_pct = DEFAULT"
            ))?;
            Ok(false)
        };
        self.poll(EVICTION_DEADLINE, done).map(drop)
    }

    /// The next shrink would end the load, so it is given some time.
    fn reload(&mut self) -> io::Result<()> {
        self.execute("SET GLOBAL innodb_buffer_pool_load_now = ON")?;
        sleep(Duration::from_millis(50));
        self.poll(RELOAD_DEADLINE, |session| Ok(!is_loading(&session.load_status()?))).map(drop)
    }

    /// Whether `done` came true in time. Each look costs the tenant a little CPU, so they get rarer.
    fn poll(&mut self, deadline: Duration, mut done: impl FnMut(&mut Self) -> io::Result<bool>) -> io::Result<bool> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        while !done(self)? {
            if began.elapsed() > deadline {
                return Ok(false);
            }
            sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
        Ok(true)
    }
}
