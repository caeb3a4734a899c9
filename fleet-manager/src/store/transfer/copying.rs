//! Rows between a database and a backup's file. Names in SQL come from the migrations, and never from a file.

use std::fs::File;
use std::future::poll_fn;
use std::io;

use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Connection, Row};

use super::Sql;
use super::archive::{Cell, Header, Reader, Writer};
use super::layout::{self, Kind, Table};
use crate::store::{Db, SCHEMA, is_sqlite};

/// Far below the most that either database takes in a statement.
const CELLS_AT_A_TIME: usize = 2000;

/// It is 0 in a database that Tidepool has never used.
pub async fn schema_of(db: &mut Db) -> io::Result<i64> {
    let exists = if is_sqlite(db) {
        "SELECT COUNT(*) FROM sqlite_master WHERE name = '_sqlx_migrations'"
    } else {
        "SELECT COUNT(*) FROM pg_class WHERE oid = to_regclass('_sqlx_migrations')"
    };
    if sqlx::query_scalar::<_, i64>(exists).fetch_one(&mut *db).await.sql()? == 0 {
        return Ok(0);
    }
    sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM _sqlx_migrations").fetch_one(db).await.sql()
}

pub async fn fleet_of(db: &mut Db) -> io::Result<Option<String>> {
    if schema_of(db).await? == 0 {
        return Ok(None);
    }
    sqlx::query_scalar("SELECT id FROM fleet").fetch_optional(db).await.sql()
}

async fn count(db: &mut Db, table: &Table) -> io::Result<u64> {
    let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {}", table.name)));
    query.fetch_one(db).await.map(i64::unsigned_abs).sql()
}

fn compare(table: &Table, expected: u64, copied: u64) -> io::Result<()> {
    let differ = || io::Error::other(format!("{} has {expected} rows, but {copied} were copied", table.name));
    (expected == copied).then_some(()).ok_or_else(differ)
}

/// Writes the state as it is at one moment, and holds up no writer.
pub async fn dump(db: &mut Db, file: &File) -> io::Result<Header> {
    let db = &mut *db.begin().await.sql()?;
    if !is_sqlite(db) {
        sqlx::query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY").execute(&mut *db).await.sql()?;
    }
    let (made_at, schema, mut tables) = (tidepool_platform::now(), schema_of(db).await?, Vec::new());
    let fleet = fleet_of(db).await?.ok_or_else(|| io::Error::other("the store holds no fleet"))?;
    for table in layout::tables(schema).await? {
        let rows = count(db, &table).await?;
        tables.push((table, rows));
    }
    let header = Header { fleet, schema, made_at, tables };
    let mut writer = Writer::begin(file, &header)?;
    for (table, expected) in &header.tables {
        let query = sqlx::query(AssertSqlSafe(format!("SELECT {} FROM {}", table.column_list(), table.name)));
        let (mut rows, mut copied) = (query.fetch(&mut *db), 0);
        while let Some(row) = poll_fn(|context| rows.as_mut().poll_next(context)).await {
            writer.line(&cells(table, &row.sql()?).sql()?)?;
            copied += 1;
        }
        compare(table, *expected, copied)?;
    }
    writer.end().map(|()| header)
}

fn cells(table: &Table, row: &AnyRow) -> sqlx::Result<Vec<Cell>> {
    let cell = |(index, (_, kind)): (usize, &(String, Kind))| {
        let cell = match kind {
            Kind::Integer => row.try_get::<Option<i64>, _>(index)?.map(Cell::Integer),
            Kind::Real => row.try_get::<Option<f64>, _>(index)?.map(|real| Cell::Text(real.to_string())),
            Kind::Text => row.try_get::<Option<String>, _>(index)?.map(Cell::Text),
        };
        Ok(cell.unwrap_or(Cell::Null))
    };
    table.columns.iter().enumerate().map(cell).collect()
}

/// Fills an empty store at the file's own schema, and then migrates it. `db` is in a transaction.
pub async fn load(db: &mut Db, file: &File) -> io::Result<Header> {
    let (mut reader, header) = Reader::begin(file)?;
    if !layout::tables(header.schema).await?.iter().eq(header.tables.iter().map(|(table, _)| table)) {
        return Err(io::Error::other(format!("its tables are not those of this build's schema {}", header.schema)));
    }
    clear(db).await?;
    SCHEMA.run_to(header.schema, &mut *db).await.sql()?;
    for (table, expected) in &header.tables {
        let (mut left, at_a_time) = (*expected, (CELLS_AT_A_TIME / table.columns.len()) as u64);
        while left > 0 {
            let rows = (0..left.min(at_a_time)).map(|_| reader.line()).collect::<io::Result<Vec<_>>>()?;
            left -= rows.len() as u64;
            insert(db, table, rows).await?;
        }
        compare(table, *expected, count(db, table).await?)?;
    }
    reader.end()?;
    SCHEMA.run(db).await.sql().map(|()| header)
}

/// A store may have its tables and no fleet, and at a later schema than the backup's.
async fn clear(db: &mut Db) -> io::Result<()> {
    let schema = schema_of(db).await?;
    let tables = layout::tables(schema).await.map_err(|error| io::Error::other(format!("of the store, {error}")))?;
    let refuse = |fleet: Option<String>| {
        fleet.map_or(Ok(()), |id| Err(io::Error::other(format!("the store already holds the fleet {id}"))))
    };
    refuse(fleet_of(db).await?)?;
    if schema > 0 && !is_sqlite(db) {
        // Only now, so that a running fleet is not held up. One may have begun meanwhile.
        sqlx::query("LOCK TABLE fleet").execute(&mut *db).await.sql()?;
        refuse(fleet_of(db).await?)?;
    }
    for table in tables.iter().rev() {
        if count(db, table).await? > 0 {
            return Err(io::Error::other(format!("the store is not empty: {} has rows", table.name)));
        }
        sqlx::query(AssertSqlSafe(format!("DROP TABLE {}", table.name))).execute(&mut *db).await.sql()?;
    }
    sqlx::query("DROP TABLE IF EXISTS _sqlx_migrations").execute(db).await.map(drop).sql()
}

async fn insert(db: &mut Db, table: &Table, rows: Vec<Vec<Cell>>) -> io::Result<()> {
    let misfit = || io::Error::other(format!("a row does not fit the table {}", table.name));
    let width = table.columns.len();
    let places = |row: usize| (1..=width).map(|cell| format!("${}", row * width + cell)).collect::<Vec<_>>().join(", ");
    let places = (0..rows.len()).map(places).collect::<Vec<_>>().join("), (");
    let statement = format!("INSERT INTO {} ({}) VALUES ({places})", table.name, table.column_list());
    let mut query = sqlx::query(AssertSqlSafe(statement));
    for row in rows {
        if row.len() != width {
            return Err(misfit());
        }
        for (cell, (_, kind)) in row.into_iter().zip(&table.columns) {
            query = match (kind, cell) {
                (Kind::Integer, Cell::Integer(number)) => query.bind(number),
                (Kind::Real, Cell::Text(text)) => query.bind(text.parse::<f64>().map_err(|_| misfit())?),
                // PostgreSQL stores no NUL, and SQLite may have.
                (Kind::Text, Cell::Text(text)) => query.bind(text.replace('\0', " ")),
                (Kind::Integer, Cell::Null) => query.bind(None::<i64>),
                (Kind::Real, Cell::Null) => query.bind(None::<f64>),
                (Kind::Text, Cell::Null) => query.bind(None::<String>),
                _ => return Err(misfit()),
            };
        }
    }
    query.execute(db).await.map(drop).sql()
}
