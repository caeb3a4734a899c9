//! Clients that keep a cluster busy.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Database, until};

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
        let query = database.dialect(
            "SELECT BENCHMARK(20000, MD5('tidepool'))",
            "SELECT COUNT(MD5(seq::text)) FROM generate_series(1, 5000) seq",
        );
        Self::of(database, move || query.to_owned())
    }

    /// Writes over 8 MiB of the sessions' own memory, again and again.
    pub fn memory(database: &Database) -> Self {
        let query = database.dialect(
            "SELECT BENCHMARK(50, LENGTH(REPEAT(REPEAT(MD5(RAND()), 1000), 125)))",
            "SELECT SUM(OCTET_LENGTH(REPEAT(REPEAT(MD5(seq::text), 1000), 125))) FROM generate_series(1, 50) seq",
        );
        Self::of(database, move || query.to_owned())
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
                if session.try_run(&query()).is_err() {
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

#[derive(Default)]
struct Record {
    acknowledged: BTreeSet<u64>,
    last_error: Option<String>,
}

/// Inserts numbered rows into `ledger`, and records which were acknowledged.
pub struct Writer {
    database: Database,
    record: Arc<Mutex<Record>>,
    workers: Workers,
}

impl Writer {
    /// Each row on a new connection.
    pub fn start(database: &Database) -> Self {
        Self::with_open_sessions(database, 0)
    }

    /// Also writes on sessions that stay open until they fail, and so have commits under way at any moment.
    pub fn with_open_sessions(database: &Database, sessions: u64) -> Self {
        database.connect().run("CREATE TABLE ledger (id BIGINT PRIMARY KEY)");
        let record = Arc::new(Mutex::new(Record::default()));
        let worker = |number: u64| {
            let (database, record, mut id, mut kept) = (database.clone(), record.clone(), number << 32, None);
            move || {
                id += 1;
                let written = kept.take().map_or_else(|| database.try_connect(), Ok).and_then(|mut session| {
                    session.try_run(&format!("INSERT INTO ledger VALUES ({id})")).map(|()| session)
                });
                match written {
                    Ok(session) => {
                        record.lock().unwrap().acknowledged.insert(id);
                        kept = (number > 0).then_some(session);
                    }
                    Err(error) => record.lock().unwrap().last_error = Some(error),
                }
                thread::sleep(Duration::from_millis(if kept.is_some() { 3 } else { 20 }));
            }
        };
        let workers = Workers::start((0..=sessions).map(worker));
        let writer = Self { database: database.clone(), record, workers };
        writer.wait_for_more();
        writer
    }

    #[track_caller]
    pub fn wait_for_more(&self) {
        let look = || {
            let record = self.record.lock().unwrap();
            (record.acknowledged.len(), record.last_error.clone())
        };
        let before = look().0;
        until("more rows to be written", look, |(count, _)| *count >= before + 5);
    }

    #[track_caller]
    pub fn assert_nothing_lost(self) {
        self.wait_for_more();
        drop(self.workers);
        let stored = self.database.ledger();
        let lost: Vec<_> = self.record.lock().unwrap().acknowledged.difference(&stored).copied().collect();
        assert!(lost.is_empty(), "acknowledged rows are missing: {lost:?}");
    }
}
