//! The demo's SQL clients. They connect through the gateway, as any application would.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use mysql::prelude::Queryable;
use mysql::{Conn, Opts, OptsBuilder};
use serde_json::json;
use tidepool_model::api::Cluster;
use tidepool_model::{Bytes, InstanceId};

use super::stage::Stage;

const ORDERS: u64 = 20_000;
const READERS: u64 = 2;
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
const BETWEEN_WRITES: Duration = Duration::from_millis(100);

pub struct Database {
    pub name: String,
    pub instance: InstanceId,
    pub max_acu: f64,
    login: Opts,
}

impl Database {
    pub fn create(stage: &Stage, name: &str, max_acu: f64, movable: bool) -> Result<Self> {
        let request = json!({
            "name": name, "engine": "mariadb", "min_acu": 0.5, "max_acu": max_acu, "allow_disruptive_moves": movable,
        });
        let cluster: Cluster = serde_json::from_value(stage.api.create(&["clusters"], &request, None)?)?;
        let Cluster { endpoint, credentials, database, instances, .. } = cluster;
        stage.say(&format!("  {name}: MariaDB, 0.5 to {max_acu} ACU, at {}:{}", endpoint.host, endpoint.port));
        let credentials = credentials.context("the answer has no credentials")?;
        let login = OptsBuilder::new()
            .ip_or_hostname(Some(endpoint.host))
            .tcp_port(endpoint.port)
            .prefer_socket(false)
            .user(Some(credentials.username))
            .pass(Some(credentials.password))
            .db_name(Some(database))
            .read_timeout(Some(ANSWER_DEADLINE));
        let instance = instances.into_iter().next().context("the cluster has no instance")?.id;
        Ok(Self { name: name.to_owned(), instance, max_acu, login: login.into() })
    }

    pub fn connect(&self) -> Result<Conn> {
        Conn::new(self.login.clone()).with_context(|| format!("cannot connect to {}", self.name))
    }

    pub fn fill(&self) -> Result<()> {
        let mut connection = self.connect()?;
        connection.query_drop("CREATE TABLE ledger (id BIGINT PRIMARY KEY)")?;
        connection.query_drop(format!(
            "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, cents INT)
             SELECT seq AS id, seq % 500 AS customer, seq * 7919 % 10000 AS cents FROM seq_1_to_{ORDERS}"
        ))?;
        Ok(())
    }
}

pub fn buffer_pool(connection: &mut Conn) -> Result<Bytes> {
    connection.query_first("SELECT @@innodb_buffer_pool_size")?.map(Bytes).context("the engine gave no size")
}

/// Tells its threads to end when it is dropped.
#[derive(Default)]
struct Switch(Arc<AtomicBool>);

impl Drop for Switch {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Range queries, as fast as they are answered, on connections that stay open.
pub struct Readers {
    queries: Arc<AtomicU64>,
    _off: Switch,
}

impl Readers {
    pub fn start(database: &Database) -> Result<Self> {
        let (off, queries) = (Switch::default(), Arc::new(AtomicU64::new(0)));
        for _ in 0..READERS {
            let (off, queries, login) = (off.0.clone(), queries.clone(), database.login.clone());
            let mut connection = database.connect()?;
            thread::spawn(move || {
                while !off.load(Ordering::Relaxed) {
                    let first = rand::random_range(0..ORDERS - 5000);
                    let query = format!(
                        "SELECT customer, SUM(cents) AS spent FROM orders WHERE id BETWEEN {first} AND {first} + 5000
                         GROUP BY customer ORDER BY spent DESC LIMIT 3"
                    );
                    match connection.query_drop(query) {
                        Ok(()) => drop(queries.fetch_add(1, Ordering::Relaxed)),
                        // A move breaks open connections.
                        Err(_) => connection = Conn::new(login.clone())?,
                    }
                }
                Ok::<_, mysql::Error>(())
            });
        }
        Ok(Self { queries, _off: off })
    }

    pub fn queries(&self) -> u64 {
        self.queries.load(Ordering::Relaxed)
    }
}

/// Inserts numbered rows, each on a new connection, and records those that were acknowledged.
pub struct Writer {
    thread: JoinHandle<(Vec<u64>, Duration)>,
    off: Switch,
}

impl Writer {
    pub fn start(database: &Database) -> Self {
        let (off, login) = (Switch::default(), database.login.clone());
        let ended = off.0.clone();
        let thread = thread::spawn(move || {
            let (mut acknowledged, mut longest) = (Vec::new(), Duration::ZERO);
            for id in (1..).take_while(|_| !ended.load(Ordering::Relaxed)) {
                let began = Instant::now();
                let insert = |mut connection: Conn| connection.query_drop(format!("INSERT INTO ledger VALUES ({id})"));
                acknowledged.extend(Conn::new(login.clone()).and_then(insert).ok().map(|()| id));
                longest = longest.max(began.elapsed());
                thread::sleep(BETWEEN_WRITES);
            }
            (acknowledged, longest)
        });
        Self { thread, off }
    }

    /// The acknowledged ids, and the longest that one write took.
    pub fn finish(self) -> Result<(Vec<u64>, Duration)> {
        drop(self.off);
        self.thread.join().map_err(|_| anyhow!("the writer failed"))
    }
}
