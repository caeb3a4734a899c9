//! The tables of each schema. They are read from the migrations, so that a backup misses none that a later one adds.

use std::io;

use serde::{Deserialize, Serialize};
use sqlx::Connection;

use super::Sql;
use crate::store::{Db, SCHEMA};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Integer,
    Real,
    Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub columns: Vec<(String, Kind)>,
}

impl Table {
    pub fn column_list(&self) -> String {
        self.columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

pub fn newest_schema() -> i64 {
    SCHEMA.iter().map(|migration| migration.version).max().unwrap_or(0)
}

/// Each comes after those that it refers to.
pub async fn tables(schema: i64) -> io::Result<Vec<Table>> {
    if schema > newest_schema() {
        let known = newest_schema();
        return Err(io::Error::other(format!("it has schema {schema}, from a newer Tidepool; this one has {known}")));
    }
    sqlx::any::install_default_drivers();
    let mut model = Db::connect("sqlite::memory:").await.sql()?;
    SCHEMA.run_to(schema, &mut model).await.sql()?;
    let names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> '_sqlx_migrations' ORDER BY name";
    let mut waiting = Vec::new();
    for name in sqlx::query_scalar::<_, String>(names).fetch_all(&mut model).await.sql()? {
        waiting.push(describe(&mut model, name).await?);
    }
    let mut ordered = Vec::<Table>::new();
    while !waiting.is_empty() {
        let is_placed = |name: &String| ordered.iter().any(|table| table.name == *name);
        let next = waiting.iter().position(|(_, parents)| parents.iter().all(is_placed));
        ordered.push(waiting.remove(next.ok_or_else(|| io::Error::other("tables refer to each other in a ring"))?).0);
    }
    Ok(ordered)
}

/// With the tables that it refers to.
async fn describe(model: &mut Db, name: String) -> io::Result<(Table, Vec<String>)> {
    let declared = sqlx::query_as("SELECT name, type FROM pragma_table_info($1) ORDER BY cid").bind(name.clone());
    let declared: Vec<(String, String)> = declared.fetch_all(&mut *model).await.sql()?;
    let column = |(column, declared): (String, String)| match declared.as_str() {
        "BIGINT" => Ok((column, Kind::Integer)),
        "DOUBLE PRECISION" => Ok((column, Kind::Real)),
        "TEXT" => Ok((column, Kind::Text)),
        _ => Err(io::Error::other(format!("a backup cannot hold {name}.{column}, which is {declared}"))),
    };
    let columns = declared.into_iter().map(column).collect::<io::Result<_>>()?;
    let parents = sqlx::query_scalar(r#"SELECT "table" FROM pragma_foreign_key_list($1)"#).bind(name.clone());
    let parents = parents.fetch_all(model).await.sql()?;
    Ok((Table { name, columns }, parents))
}
