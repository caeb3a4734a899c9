//! SQL clients, which reach a cluster only through its endpoint.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mysql::prelude::{FromRow, Queryable};
use mysql::{Conn, OptsBuilder};
use serde_json::Value;
use tidepool_model::Bytes;

use super::eventually;

#[derive(Clone, Debug)]
pub struct Database {
    pub id: String,
    pub name: String,
    pub instance: String,
    pub port: u16,
    pub username: String,
    pub password: String,
    pub schema: String,
}

impl Database {
    pub fn from_answer(cluster: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        assert_eq!(cluster["endpoint"]["host"], "127.0.0.1");
        Self {
            id: text(&cluster["id"]),
            name: text(&cluster["name"]),
            instance: text(&cluster["instances"][0]["id"]),
            port: cluster["endpoint"]["port"].as_u64().unwrap().try_into().unwrap(),
            username: text(&cluster["credentials"]["username"]),
            password: text(&cluster["credentials"]["password"]),
            schema: text(&cluster["database"]),
        }
    }

    pub fn try_connect(&self) -> mysql::Result<Session> {
        let options = OptsBuilder::new().ip_or_hostname(Some("127.0.0.1")).tcp_port(self.port).prefer_socket(false);
        let options = options.user(Some(&self.username)).pass(Some(&self.password)).db_name(Some(&self.schema));
        // Given, so that connecting is the handshake alone and runs no query.
        let options = options.max_allowed_packet(Some(16 << 20));
        Conn::new(options.read_timeout(Some(super::deadline()))).map(Session)
    }

    #[track_caller]
    pub fn connect(&self) -> Session {
        self.try_connect().unwrap()
    }

    /// The table `wide`, in which four rows fill a page.
    pub fn fill(&self, size: Bytes) -> u64 {
        let rows = size.0 / 4096;
        let mut session = self.connect();
        session.run("CREATE TABLE wide (id INT PRIMARY KEY, body VARBINARY(4000))");
        session.run(&format!("INSERT INTO wide SELECT seq, REPEAT('x', 3700) FROM seq_1_to_{rows}"));
        rows
    }
}

pub struct Session(pub Conn);

impl Session {
    #[track_caller]
    pub fn run(&mut self, statement: &str) {
        self.0.query_drop(statement).unwrap();
    }

    #[track_caller]
    pub fn one<T: FromRow>(&mut self, query: &str) -> T {
        self.0.query_first(query).unwrap().unwrap()
    }

    pub fn buffer_pool(&mut self) -> Bytes {
        Bytes(self.one("SELECT @@innodb_buffer_pool_size"))
    }

    pub fn counter(&mut self, name: &str) -> u64 {
        self.one::<(String, u64)>(&format!("SHOW GLOBAL STATUS LIKE '{name}'")).1
    }

    /// Gives it state that no reconnection would keep.
    pub fn begin_work(mut self) -> Self {
        self.run("CREATE TABLE IF NOT EXISTS unfinished (id INT); SET @mark = 'mine'");
        self.run("CREATE TEMPORARY TABLE private (id INT); BEGIN; INSERT INTO unfinished VALUES (1)");
        self
    }

    #[track_caller]
    pub fn assert_work_goes_on(&mut self) {
        let state = "SELECT @mark, @@in_transaction, (SELECT COUNT(*) FROM unfinished), (SELECT COUNT(*) FROM private)";
        assert_eq!(self.one::<(String, u8, u8, u8)>(state), ("mine".into(), 1, 1, 0));
    }
}

/// Threads that repeat something until they are dropped.
struct Workers {
    ended: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    fn start<W: FnMut() + Send + 'static>(workers: impl IntoIterator<Item = W>) -> Self {
        let ended = Arc::new(AtomicBool::new(false));
        let spawn = |mut work: W| {
            let ended = ended.clone();
            thread::spawn(move || {
                while !ended.load(Ordering::Relaxed) {
                    work();
                }
            })
        };
        Self { threads: workers.into_iter().map(spawn).collect(), ended }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.ended.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// Queries as fast as they are answered, on connections that stay open.
pub struct Load {
    errors: Arc<AtomicUsize>,
    _workers: Workers,
}

impl Load {
    pub fn cpu(database: &Database) -> Self {
        Self::of(database, || "SELECT BENCHMARK(20000, MD5('tidepool'))".to_owned())
    }

    /// Writes over 8 MiB of the sessions' own memory, again and again.
    pub fn memory(database: &Database) -> Self {
        Self::of(database, || "SELECT BENCHMARK(50, LENGTH(REPEAT(REPEAT(MD5(RAND()), 1000), 125)))".to_owned())
    }

    /// Reads random rows of the first `rows` of `wide`.
    pub fn reads(database: &Database, rows: u64) -> Self {
        Self::on_rows(database, Self::READ, move || rand::random_range(1..=rows))
    }

    pub const READ: &str = "SELECT SUM(LENGTH(body)) FROM wide";

    /// Runs `statement` on twenty rows at a time.
    pub fn on_rows(
        database: &Database,
        statement: &'static str,
        row: impl Fn() -> u64 + Clone + Send + 'static,
    ) -> Self {
        Self::of(database, move || {
            let ids: Vec<_> = (0..20).map(|_| row().to_string()).collect();
            format!("{statement} WHERE id IN ({})", ids.join(","))
        })
    }

    fn of(database: &Database, query: impl Fn() -> String + Clone + Send + 'static) -> Self {
        let errors = Arc::new(AtomicUsize::new(0));
        let worker = |_| {
            let (mut session, database, errors, query) =
                (database.connect(), database.clone(), errors.clone(), query.clone());
            move || {
                if session.0.query_drop(query()).is_err() {
                    errors.fetch_add(1, Ordering::Relaxed);
                    thread::sleep(Duration::from_millis(50));
                    if let Ok(fresh) = database.try_connect() {
                        session = fresh;
                    }
                }
            }
        };
        Self { _workers: Workers::start((0..2).map(worker)), errors }
    }

    pub fn errors(&self) -> usize {
        self.errors.load(Ordering::Relaxed)
    }
}

/// Inserts numbered rows, each on a new connection, and records which were acknowledged.
pub struct Writer {
    database: Database,
    acknowledged: Arc<Mutex<BTreeSet<u64>>>,
    workers: Workers,
}

impl Writer {
    pub fn start(database: &Database) -> Self {
        database.connect().run("CREATE TABLE ledger (id BIGINT PRIMARY KEY)");
        let acknowledged = Arc::new(Mutex::new(BTreeSet::new()));
        let (target, record, mut id) = (database.clone(), acknowledged.clone(), 0);
        let write = move || {
            id += 1;
            if target
                .try_connect()
                .and_then(|mut it| it.0.query_drop(format!("INSERT INTO ledger VALUES ({id})")))
                .is_ok()
            {
                record.lock().unwrap().insert(id);
            }
            thread::sleep(Duration::from_millis(20));
        };
        let writer = Self { database: database.clone(), acknowledged, workers: Workers::start([write]) };
        writer.wait_for_more();
        writer
    }

    #[track_caller]
    pub fn wait_for_more(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        eventually("more rows to be written", || count() >= before + 5);
    }

    #[track_caller]
    pub fn assert_nothing_lost(self) {
        self.wait_for_more();
        drop(self.workers);
        let stored: BTreeSet<u64> =
            self.database.connect().0.query("SELECT id FROM ledger").unwrap().into_iter().collect();
        let lost: Vec<_> = self.acknowledged.lock().unwrap().difference(&stored).copied().collect();
        assert!(lost.is_empty(), "acknowledged rows are missing: {lost:?}");
    }
}
