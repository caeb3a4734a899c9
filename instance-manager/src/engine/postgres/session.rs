//! The instance manager's SQL session.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use postgres::{Client, Config, NoTls, Row, Statement};
use tidepool_cgroups::PageCache;
use tidepool_model::Bytes;
use tidepool_model::protocol::charter::Progress;
use tidepool_platform::state_dir::with_short_path;
use tidepool_platform::stored::Stored;
use tidepool_platform::{logs, root_cause};
use tidepool_sizing::{CacheStep, EngineSample, Footprint, PageCacheSample};

use super::cache::{self, HotList, Relation};
use super::settings;
use super::traffic::Traffic;
use crate::Plan;
use crate::board::{Board, Terms};
use crate::engine::{SCRATCH_DIR, Session, Upheaval};
use crate::volume::ADMIN_USER;

const PAGE_BYTES: u64 = 8 << 10;
/// The buffers are listed twice a second for each this much of them, which takes about 0.4% of a core.
const LISTED_TWICE_A_SECOND: Bytes = Bytes::mib(32);
const TRAFFIC_EVERY: Duration = Duration::from_millis(500);
const SETTINGS_ARRIVE_WITHIN: Duration = Duration::from_secs(1);
const LOADED_AT_ONCE: Bytes = Bytes::mib(1);
/// A page cache this near its size is being evicted from.
const FULL_SHARE: f64 = 0.8;

/// The first superuser always has the id 10.
pub(super) const TENANTS_SESSIONS: &str = "backend_type = 'client backend' AND usesysid <> 10";
const BUFFERS: &str = "SELECT string_agg(int4send(bufferid) || oidsend(reldatabase) || oidsend(relfilenode)
        || int8send(relblocknumber), '')
    FROM public.pg_buffercache WHERE relforknumber = 0 AND reldatabase <> 0";
const BUFFER_BYTES: usize = 20;

pub(super) fn failed(error: postgres::Error) -> io::Error {
    io::Error::other(root_cause(&error))
}

pub(super) fn connect(plan: &Plan, port: u16) -> io::Result<Client> {
    with_short_path(&plan.volume.join(SCRATCH_DIR), "", |dir| {
        let mut config = Config::new();
        config.host_path(dir).port(port).user(ADMIN_USER).dbname("postgres");
        // Its own commits never wait for a reader, since it may be about to say that none need to.
        config
            .options("-c statement_timeout=60s -c lock_timeout=2s -c synchronous_commit=local")
            .connect(NoTls)
            .map_err(failed)
    })
}

pub(super) struct AdminSession<'a> {
    pub(super) client: Client,
    pub(super) board: &'a Board,
    /// What this session has brought the engine in line with.
    pub(super) applied: Option<Terms>,
    /// What the page cache may take.
    pub(super) size: Bytes,
    /// How much of the engine's log has been read.
    pub(super) log_offset: u64,
    /// As it was started.
    pub(super) connections: u64,
    port: u16,
    backend: i32,
    counters: Statement,
    began: Instant,
    footprint: Footprint<Relation>,
    /// What each shared buffer held when they were last listed.
    buffers: Vec<(Relation, u64)>,
    listed: (Instant, Bytes),
    traffic: (Traffic, Instant),
    loader: Option<JoinHandle<()>>,
}

impl<'a> AdminSession<'a> {
    pub fn open(board: &'a Board, port: u16, size: Bytes) -> io::Result<Self> {
        let mut client = connect(&board.plan, port)?;
        let counters = format!(
            "SELECT (SELECT count(*) FROM pg_stat_get_activity(NULL) WHERE {TENANTS_SESSIONS}),
                 sum(pg_stat_get_db_blocks_fetched(oid) - pg_stat_get_db_blocks_hit(oid))::int8 FROM pg_database"
        );
        let facts = client.query_typed_one("SELECT pg_backend_pid(), current_setting('max_connections')::int8", &[]);
        let (facts, began) = (facts.map_err(failed)?, Instant::now());
        Ok(Self {
            backend: facts.get(0),
            connections: facts.get::<_, i64>(1).unsigned_abs(),
            counters: client.prepare(&counters).map_err(failed)?,
            applied: None,
            log_offset: logs::length(&board.dir.engine_log()),
            footprint: Footprint::new(Duration::ZERO),
            buffers: Vec::new(),
            listed: (began, Bytes::ZERO),
            traffic: (Traffic::default(), began),
            loader: None,
            client,
            board,
            size,
            port,
            began,
        })
    }

    pub(super) fn execute(&mut self, statements: &str) -> io::Result<()> {
        self.client.batch_execute(statements).map_err(failed)
    }

    pub(super) fn row(&mut self, query: &str) -> io::Result<Row> {
        self.client.query_typed_one(query, &[]).map_err(failed)
    }

    /// The log is dropped only at a checkpoint, which may be slow, and which an idle engine is in no hurry to make.
    pub(super) fn drop_log_soon(&self) -> io::Result<()> {
        let (plan, port) = (self.board.plan.clone(), self.port);
        let checkpoint = move || {
            thread::sleep(SETTINGS_ARRIVE_WITHIN);
            let made = connect(&plan, port).and_then(|mut client| client.batch_execute("CHECKPOINT").map_err(failed));
            made.unwrap_or_else(|error| tracing::info!(%error, "the log stays until the next checkpoint"));
        };
        thread::Builder::new().name("checkpoint".into()).spawn(checkpoint).map(drop)
    }

    fn page_cache(&self) -> io::Result<Option<PageCache>> {
        self.board.plan.group.as_ref().map(|group| group.page_cache()).transpose()
    }

    /// A page that has come into a shared buffer was read from the page cache.
    fn note_new_buffers(&mut self) -> io::Result<()> {
        let row = self.row(BUFFERS)?;
        let listing: Option<&[u8]> = row.get(0);
        for entry in listing.unwrap_or_default().chunks_exact(BUFFER_BYTES) {
            let word = |at: usize| u32::from_be_bytes([entry[at], entry[at + 1], entry[at + 2], entry[at + 3]]);
            let (buffer, page) = (word(0) as usize, ((word(4), word(8)), u64::from(word(16)) * PAGE_BYTES));
            if self.buffers.len() <= buffer {
                self.buffers.resize(buffer + 1, Default::default());
            }
            if std::mem::replace(&mut self.buffers[buffer], page) != page {
                self.footprint.note(page.0, page.1);
            }
        }
        Ok(())
    }
}

impl Session for AdminSession<'_> {
    /// The engine reads them itself, so that they are charged to its cgroup.
    fn warm_up(&mut self) -> io::Result<()> {
        let (plan, port) = (self.board.plan.clone(), self.port);
        let Some(HotList { extents }) = HotList::load(&HotList::path(&plan))? else { return Ok(()) };
        let mut room = self.size.0;
        let mut load = move || {
            let mut client = connect(&plan, port)?;
            let read = client.prepare("SELECT length(pg_read_binary_file($1, $2, $3, true))").map_err(failed)?;
            for (file, range) in cache::pieces(&extents, LOADED_AT_ONCE) {
                let Some(left) = room.checked_sub(range.end - range.start) else { break };
                let (start, length) = (range.start.cast_signed(), (room - left).cast_signed());
                client.execute(&read, &[&file, &start, &length]).map_err(failed)?;
                room = left;
            }
            io::Result::Ok(())
        };
        let load = move || load().unwrap_or_else(|error| tracing::info!(%error, "not all hot pages were loaded"));
        self.loader = Some(thread::Builder::new().name("warm-up".into()).spawn(load)?);
        Ok(())
    }

    fn sample(&mut self) -> io::Result<EngineSample> {
        let row = self.client.query_one(&self.counters, &[]).map_err(failed)?;
        let (connections, pages): (i64, i64) = (row.get(0), row.get(1));
        let requested = Bytes(pages.unsigned_abs() * PAGE_BYTES);
        let plan = &self.board.plan;
        let (address, buffers) = (plan.address, settings::shared_buffers(plan.acu));
        let list_every =
            Duration::from_millis(500).mul_f64((buffers.as_f64() / LISTED_TWICE_A_SECOND.as_f64()).clamp(1.0, 3.0));
        if requested != self.listed.1 && self.listed.0.elapsed() >= list_every {
            self.note_new_buffers()?;
            self.listed = (Instant::now(), requested);
        }
        if connections > 0 && self.traffic.1.elapsed() >= TRAFFIC_EVERY {
            // Some kernels do not tell. Sizing by the other three still works.
            self.traffic.0.look(address, self.port).inspect_err(|error| tracing::debug!(%error, "no traffic")).ok();
            self.traffic.1 = Instant::now();
        }
        let kernel = self.page_cache()?;
        let cached = kernel.map_or(self.size, |it| it.cached);
        Ok(EngineSample {
            cache: self.size,
            cached,
            tail: Bytes::ZERO,
            full: cached >= self.size.times(FULL_SHARE),
            requested,
            reused: kernel.map_or(Bytes::ZERO, |it| it.nearly_kept),
            missed: kernel.map_or(Bytes::ZERO, |it| it.refaulted),
            read_ahead: Bytes::ZERO,
            network: self.traffic.0.total,
            connections: connections.try_into().unwrap_or(u32::MAX),
            warming: self.loader.as_ref().is_some_and(|loader| !loader.is_finished()),
            own_thread: Some(self.backend),
            paged: Some(PageCacheSample {
                footprint: self.footprint.size(self.began.elapsed()),
                stalled: kernel.and_then(|it| it.stalled).unwrap_or_default(),
            }),
        })
    }

    /// Growing takes only a higher bound. In an emergency the kernel reclaims by itself.
    fn resize_cache(&mut self, CacheStep { next, goal, urgent }: CacheStep) -> io::Result<Bytes> {
        let fits = || self.page_cache().ok().flatten().is_none_or(|kernel| kernel.cached <= next);
        if next < self.size && !urgent && !fits() {
            cache::drop_cold(&self.board.plan, &self.footprint.hottest(goal), fits);
        }
        self.size = next;
        Ok(next)
    }

    fn attend(&mut self, terms: &Terms) -> io::Result<Result<Progress, Upheaval>> {
        match self.apply(terms)? {
            Some(upheaval) => Ok(Err(upheaval)),
            None => self.progress(terms),
        }
    }

    fn position(&mut self) -> io::Result<u64> {
        let position = "SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
            ELSE pg_current_wal_flush_lsn() END - '0/0')::int8";
        Ok(self.row(position)?.get::<_, i64>(0).unsigned_abs())
    }

    fn list_hot_pages(&mut self, keep: Bytes) -> io::Result<()> {
        // What has stayed in a shared buffer is the hottest of all.
        self.buffers.clear();
        self.note_new_buffers()?;
        HotList { extents: self.footprint.hottest(keep) }.save_unsynced(&HotList::path(&self.board.plan))
    }
}
