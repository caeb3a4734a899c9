//! SQL clients of either engine, which reach a cluster only through its endpoints.

use std::collections::BTreeSet;

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};
use postgres::{Client, NoTls, SimpleQueryMessage};
use serde_json::Value;
use tidepool_model::{Bytes, EngineKind};

/// A cluster's login, with one of its endpoints and one of its instances: at first, the writer's.
#[derive(Clone, Debug)]
pub struct Database {
    pub id: String,
    pub name: String,
    pub engine: EngineKind,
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
            engine: serde_json::from_value(cluster["engine"].clone()).unwrap(),
            instance: text(&cluster["instances"][0]["id"]),
            port: cluster["endpoint"]["port"].as_u64().unwrap().try_into().unwrap(),
            username: text(&cluster["credentials"]["username"]),
            password: text(&cluster["credentials"]["password"]),
            schema: text(&cluster["database"]),
        }
    }

    pub fn dialect<T>(&self, mariadb: T, postgres: T) -> T {
        match self.engine {
            EngineKind::MariaDb => mariadb,
            EngineKind::Postgres => postgres,
        }
    }

    pub fn try_connect(&self) -> Result<Session, String> {
        match self.engine {
            EngineKind::MariaDb => self.connect_to_mariadb().map(Session::MariaDb).map_err(|error| error.to_string()),
            EngineKind::Postgres => self.connect_to_postgres().map(|it| Session::Postgres(it.into())).map_err(describe),
        }
    }

    fn connect_to_mariadb(&self) -> mysql::Result<Conn> {
        let options = OptsBuilder::new().ip_or_hostname(Some("127.0.0.1")).tcp_port(self.port).prefer_socket(false);
        let options = options.user(Some(&self.username)).pass(Some(&self.password)).db_name(Some(&self.schema));
        // Given, so that connecting is the handshake alone and runs no query.
        let options = options.max_allowed_packet(Some(16 << 20));
        Conn::new(options.read_timeout(Some(super::deadline())))
    }

    fn connect_to_postgres(&self) -> Result<Client, postgres::Error> {
        let mut config = Client::configure();
        config.host("127.0.0.1").port(self.port).user(&self.username).password(&self.password).dbname(&self.schema);
        config.options(&format!("-c statement_timeout={}", super::deadline().as_millis())).connect(NoTls)
    }

    #[track_caller]
    pub fn connect(&self) -> Session {
        self.try_connect().unwrap()
    }

    /// The table `wide`, in which each row takes 4 KiB of its page.
    #[track_caller]
    pub fn fill(&self, size: Bytes) -> u64 {
        let (rows, mut session) = (size.0 / 4096, self.connect());
        session.run(self.dialect(
            "CREATE TABLE wide (id INT PRIMARY KEY, body VARBINARY(4000))",
            "CREATE TABLE wide (id INT PRIMARY KEY, body BYTEA); ALTER TABLE wide ALTER body SET STORAGE PLAIN",
        ));
        session.run(&self.wide_rows(1, rows));
        if self.engine == EngineKind::Postgres {
            // Or the first to read each page would write it, and autovacuum would read them all.
            session.run("VACUUM (FREEZE, ANALYZE) wide");
        }
        rows
    }

    /// The statement that adds these rows to `wide`.
    pub fn wide_rows(&self, first: u64, last: u64) -> String {
        let body = self.dialect("REPEAT('x', 3700)", "REPEAT('x', 3700)::bytea");
        format!("INSERT INTO wide SELECT seq, {body} FROM {}", self.series(first, last))
    }

    /// A table whose column `seq` counts from `first` to `last`.
    pub fn series(&self, first: u64, last: u64) -> String {
        self.dialect(format!("seq_{first}_to_{last}"), format!("generate_series({first}, {last}) seq"))
    }

    /// What a `Writer` has stored.
    #[track_caller]
    pub fn ledger(&self) -> BTreeSet<u64> {
        self.connect().all("SELECT id FROM ledger").into_iter().collect()
    }
}

fn describe(error: postgres::Error) -> String {
    error.as_db_error().map_or_else(|| format!("{error:?}"), ToString::to_string)
}

/// What a row, as text, is read into.
pub trait FromCells: Sized {
    fn take(cells: &mut dyn Iterator<Item = String>) -> Option<Self>;
}

macro_rules! from_one_cell {
    ($($kind:ty),*) => {$(
        impl FromCells for $kind {
            fn take(cells: &mut dyn Iterator<Item = String>) -> Option<Self> {
                cells.next()?.parse().ok()
            }
        }
    )*};
}
from_one_cell!(String, u8, u16, u32, u64, usize, i32, i64, f64);

impl FromCells for bool {
    fn take(cells: &mut dyn Iterator<Item = String>) -> Option<Self> {
        match cells.next()?.as_str() {
            "1" | "t" | "on" | "ON" => Some(true),
            "0" | "f" | "off" | "OFF" => Some(false),
            _ => None,
        }
    }
}

macro_rules! from_several_cells {
    ($(($($part:ident),*)),*) => {$(
        impl<$($part: FromCells),*> FromCells for ($($part,)*) {
            fn take(cells: &mut dyn Iterator<Item = String>) -> Option<Self> {
                Some(($($part::take(cells)?,)*))
            }
        }
    )*};
}
from_several_cells!((A, B), (A, B, C), (A, B, C, D));

pub enum Session {
    MariaDb(Conn),
    Postgres(Box<Client>),
}

impl Session {
    fn dialect(&self, mariadb: &'static str, postgres: &'static str) -> &'static str {
        if matches!(self, Self::MariaDb(_)) { mariadb } else { postgres }
    }

    pub fn try_run(&mut self, statement: &str) -> Result<(), String> {
        match self {
            Self::MariaDb(connection) => connection.query_drop(statement).map_err(|error| error.to_string()),
            Self::Postgres(client) => client.batch_execute(statement).map_err(describe),
        }
    }

    #[track_caller]
    pub fn run(&mut self, statement: &str) {
        if let Err(error) = self.try_run(statement) {
            panic!("{statement}: {error}");
        }
    }

    fn cells(&mut self, query: &str) -> Result<Vec<Vec<String>>, String> {
        let text = |cell: Option<&str>| cell.unwrap_or("NULL").to_owned();
        match self {
            Self::MariaDb(connection) => {
                let cell = |value| text(mysql::from_value::<Option<String>>(value).as_deref());
                let cells = |row: mysql::Row| row.unwrap().into_iter().map(cell).collect();
                connection.query_map(query, cells).map_err(|error| error.to_string())
            }
            Self::Postgres(client) => {
                let cells = |message| match message {
                    SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| text(row.get(at))).collect()),
                    _ => None,
                };
                Ok(client.simple_query(query).map_err(describe)?.into_iter().filter_map(cells).collect())
            }
        }
    }

    pub fn try_all<T: FromCells>(&mut self, query: &str) -> Result<Vec<T>, String> {
        let read = |row: Vec<String>| T::take(&mut row.iter().cloned()).ok_or_else(|| format!("cannot read {row:?}"));
        self.cells(query)?.into_iter().map(read).collect()
    }

    pub fn try_one<T: FromCells>(&mut self, query: &str) -> Result<T, String> {
        self.try_all(query)?.into_iter().next().ok_or_else(|| "there is no row".to_owned())
    }

    #[track_caller]
    pub fn all<T: FromCells>(&mut self, query: &str) -> Vec<T> {
        self.try_all(query).map_err(|error| format!("{query}: {error}")).unwrap()
    }

    #[track_caller]
    pub fn one<T: FromCells>(&mut self, query: &str) -> T {
        self.try_one(query).map_err(|error| format!("{query}: {error}")).unwrap()
    }

    /// Tells the instances of a cluster apart, until one restarts.
    #[track_caller]
    pub fn engine_port(&mut self) -> u16 {
        self.one(self.dialect("SELECT @@port", "SHOW port"))
    }

    pub fn is_reader(&mut self) -> Result<bool, String> {
        self.try_one(self.dialect("SELECT @@read_only", "SELECT pg_is_in_recovery()"))
    }

    /// MariaDB's.
    pub fn buffer_pool(&mut self) -> Bytes {
        Bytes(self.one("SELECT @@innodb_buffer_pool_size"))
    }

    /// MariaDB's.
    pub fn counter(&mut self, name: &str) -> u64 {
        self.one::<(String, u64)>(&format!("SHOW GLOBAL STATUS LIKE '{name}'")).1
    }

    /// One of PostgreSQL's settings that is a size.
    #[track_caller]
    pub fn size_setting(&mut self, name: &str) -> Bytes {
        Bytes(self.one(&format!("SELECT pg_size_bytes(current_setting('{name}'))")))
    }

    /// Gives it state that no reconnection would keep.
    pub fn begin_work(mut self) -> Self {
        self.run("CREATE TABLE IF NOT EXISTS unfinished (id INT)");
        self.run(self.dialect("SET @mark = 'mine'", "SET test.mark = 'mine'"));
        self.run("CREATE TEMPORARY TABLE private (id INT)");
        self.run("BEGIN; INSERT INTO unfinished VALUES (1)");
        self
    }

    #[track_caller]
    pub fn assert_work_goes_on(&mut self) {
        let own = self
            .dialect("@mark, @@in_transaction", "current_setting('test.mark'), txid_current_if_assigned() IS NOT NULL");
        let state = format!("SELECT {own}, (SELECT COUNT(*) FROM unfinished), (SELECT COUNT(*) FROM private)");
        assert_eq!(self.one::<(String, bool, u8, u8)>(&state), ("mine".into(), true, 1, 0));
    }
}
