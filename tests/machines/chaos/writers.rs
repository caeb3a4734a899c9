//! Clients that write through the gateways, and record each commit that was acknowledged, and by which engine.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tidepool_platform::lock;

use crate::rig::Repeating;
use crate::support::*;

const PACE: Duration = Duration::from_millis(50);
/// After this long without an answer a writer opens another session, and leaves the first one waiting.
const PATIENCE: Duration = Duration::from_secs(2);
/// Longer than the cluster takes to pause.
const REST: Duration = Duration::from_secs(9);

#[derive(Clone, Debug)]
pub struct Commit {
    id: u64,
    session: u64,
    gateway: Ipv4Addr,
    /// Its address and port.
    engine: Arc<str>,
    sent: Instant,
    acknowledged: Instant,
}

pub struct Tally {
    pub cluster: String,
    pub acknowledged: usize,
    pub engines: usize,
    pub lost: Vec<Commit>,
}

struct Book {
    cluster: Value,
    gateways: Vec<Ipv4Addr>,
    numbers: AtomicU64,
    is_closed: AtomicBool,
    /// In the order of their acknowledgements.
    commits: Mutex<Vec<Commit>>,
    last_error: Mutex<String>,
}

/// One cluster's writers.
pub struct Ledger {
    book: Arc<Book>,
    writers: Vec<Repeating>,
}

impl Ledger {
    fn open(cluster: &Value, gateways: &[Ipv4Addr]) -> Self {
        let (numbers, is_closed, commits, last_error) = Default::default();
        let book =
            Book { cluster: cluster.clone(), gateways: gateways.into(), numbers, is_closed, commits, last_error };
        let create = "CREATE TABLE IF NOT EXISTS ledger (id BIGINT PRIMARY KEY, body TEXT)";
        until("a table", || book.connect(gateways[0])?.try_run(create), Result::is_ok).unwrap();
        Self { book: book.into(), writers: Vec::new() }
    }

    /// A session that stays open on each gateway, and short ones, which find a new writer while an old one still serves.
    pub fn busy(cluster: &Value, gateways: &[Ipv4Addr]) -> Self {
        let mut ledger = Self::open(cluster, gateways);
        gateways.iter().for_each(|gateway| ledger.add_writer(&[*gateway], usize::MAX, Duration::ZERO));
        ledger.add_writer(gateways, 5, 5 * PACE);
        ledger
    }

    pub fn in_bursts(cluster: &Value, gateways: &[Ipv4Addr]) -> Self {
        let mut ledger = Self::open(cluster, gateways);
        ledger.add_writer(gateways, 10, REST);
        ledger
    }

    /// It takes the gateways in turn, and rests after each session that has written.
    fn add_writer(&mut self, gateways: &[Ipv4Addr], commits: usize, rest: Duration) {
        let (book, mut gateways, mut due) =
            (self.book.clone(), Vec::from(gateways).into_iter().cycle(), Instant::now());
        self.writers.push(Repeating::every(3 * PACE, move || {
            if Instant::now() < due {
                return;
            }
            let ((progress, heard), book, gateway) = (mpsc::channel(), book.clone(), gateways.next().unwrap());
            thread::spawn(move || {
                book.write(gateway, commits, &progress).unwrap_or_else(|error| *lock(&book.last_error) = error);
            });
            while heard.recv_timeout(PATIENCE).is_ok() {
                due = Instant::now() + rest;
            }
        }));
    }

    /// None if a commit that was sent after `time` has been acknowledged.
    pub fn trouble_since(&self, time: Instant, gateway: Option<Ipv4Addr>) -> Option<String> {
        let commits = lock(&self.book.commits);
        let mut latest = commits.iter().rev().take_while(|it| it.acknowledged > time);
        let has_written = latest.any(|it| it.sent > time && gateway.is_none_or(|gateway| gateway == it.gateway));
        (!has_written).then(|| format!("{}: {}", self.book.cluster["name"], lock(&self.book.last_error)))
    }

    pub fn assert_one_writer(&self) {
        let found = interleaved(&lock(&self.book.commits)).map(|three| three.map(Commit::clone));
        assert!(found.is_none(), "{} had two writers at once: {found:#?}", self.book.cluster["name"]);
    }

    /// Ends the writing, and looks for each commit in the cluster.
    pub fn close(&mut self) -> Tally {
        let Self { book, writers } = self;
        book.is_closed.store(true, Ordering::Relaxed);
        writers.clear();
        let commits = lock(&book.commits).clone();
        let read = || book.connect(book.gateways[0])?.try_all::<u64>("SELECT id FROM ledger");
        let stored = BTreeSet::from_iter(until("the ledger", read, Result::is_ok).unwrap());
        Tally {
            cluster: format!("{} ({})", book.text("/name"), book.text("/engine")),
            acknowledged: commits.len(),
            engines: commits.iter().map(|it| &it.engine).collect::<BTreeSet<_>>().len(),
            lost: commits.into_iter().filter(|it| !stored.contains(&it.id)).collect(),
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.book.is_closed.store(true, Ordering::Relaxed);
    }
}

impl Book {
    fn text(&self, pointer: &str) -> &str {
        self.cluster.pointer(pointer).and_then(Value::as_str).unwrap()
    }

    fn connect(&self, gateway: Ipv4Addr) -> Result<Session, String> {
        let [user, password, schema] =
            ["/credentials/username", "/credentials/password", "/database"].map(|it| self.text(it));
        let (host, port) =
            (gateway.to_string(), self.cluster["endpoint"]["port"].as_u64().unwrap().try_into().unwrap());
        if self.text("/engine") == "postgres" {
            let mut config = postgres::Client::configure();
            config.host(&host).port(port).user(user).password(password).dbname(schema).connect_timeout(PATIENCE);
            return config
                .connect(postgres::NoTls)
                .map(|it| Session::Postgres(it.into()))
                .map_err(|it| format!("{it:?}"));
        }
        let options = mysql::OptsBuilder::new().ip_or_hostname(Some(host)).tcp_port(port).prefer_socket(false);
        let options = options.user(Some(user)).pass(Some(password)).db_name(Some(schema));
        let options = options.tcp_connect_timeout(Some(PATIENCE)).read_timeout(Some(Duration::from_secs(90)));
        mysql::Conn::new(options).map(Session::MariaDb).map_err(|error| error.to_string())
    }

    /// One session, for as long as its writer listens.
    fn write(&self, gateway: Ipv4Addr, commits: usize, progress: &mpsc::Sender<()>) -> Result<(), String> {
        let (mut client, session) = (self.connect(gateway)?, self.numbers.fetch_add(1, Ordering::Relaxed));
        let engine: Arc<str> = Arc::from(client.try_one::<String>(match client {
            Session::MariaDb(_) => "SELECT CONCAT(@@bind_address, ':', @@port)",
            Session::Postgres(_) => "SELECT host(inet_server_addr()) || ':' || inet_server_port()",
        })?);
        for _ in (0..commits).take_while(|_| !self.is_closed.load(Ordering::Relaxed)) {
            let (id, engine, sent) = (self.numbers.fetch_add(1, Ordering::Relaxed), engine.clone(), Instant::now());
            // Large enough that files must soon grow, even on a disk that is full only briefly.
            client.try_run(&format!("INSERT INTO ledger VALUES ({id}, REPEAT('x', 1000))"))?;
            lock(&self.commits).push(Commit { id, session, gateway, engine, sent, acknowledged: Instant::now() });
            if progress.send(()).is_err() {
                break;
            }
            thread::sleep(PACE);
        }
        Ok(())
    }
}

/// Two commits of one session, and one wholly between them that another engine took. An engine that stops being the
/// writer ends its sessions, so a switchover and back is not that.
fn interleaved(commits: &[Commit]) -> Option<[&Commit; 3]> {
    let mut sessions = BTreeMap::new();
    for (at, commit) in commits.iter().enumerate() {
        sessions.entry(commit.session).or_insert((at, at)).1 = at;
    }
    sessions.into_values().find_map(|(from, to)| {
        let (first, last) = (&commits[from], &commits[to]);
        let is_between = |it: &Commit| first.acknowledged < it.sent && it.acknowledged < last.sent;
        let other = commits[from..to].iter().find(|it| it.engine != first.engine && is_between(it))?;
        Some([first, other, last])
    })
}

#[test]
fn two_engines_at_once_are_told_from_a_switchover_and_back() {
    let start = Instant::now();
    let commit = |(session, engine, sent, acknowledged): (u64, &str, u64, u64)| {
        let [sent, acknowledged] = [sent, acknowledged].map(|it| start + Duration::from_secs(it));
        Commit { id: 0, session, gateway: Ipv4Addr::LOCALHOST, engine: engine.into(), sent, acknowledged }
    };
    let are_interleaved = |three: [_; 3]| interleaved(&three.map(commit)).is_some();
    assert!(are_interleaved([(1, "a", 0, 1), (2, "b", 2, 3), (1, "a", 4, 5)]));
    assert!(!are_interleaved([(1, "a", 0, 1), (2, "b", 2, 3), (3, "a", 4, 5)]));
    assert!(!are_interleaved([(1, "a", 0, 1), (2, "b", 3, 4), (1, "a", 2, 5)]), "an acknowledgement that came late");
}
