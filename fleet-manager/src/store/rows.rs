//! Statements for many rows at a time. One for each row would spend most of its time in getting to the database.

use std::fmt::Write;

use serde::Serialize;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe};
use tidepool_model::{Acu, BackupId, Bytes, ClusterId, GatewayId, HostId, InstanceId, Timestamp, TokenId};

use super::{Db, Result, is_sqlite};

/// Only a few sizes, so that the prepared statements are used again.
const SIZES: [usize; 4] = [64, 16, 4, 1];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Number(Option<i64>),
    Text(Option<String>),
}

/// What a column can be written from.
pub trait Cell: Sized {
    const NULL: Value;
    fn value(self) -> Value;
}

macro_rules! cells {
    ($kind:ident: $($type:ty => $convert:expr),+ $(,)?) => {$(
        impl Cell for $type {
            const NULL: Value = Value::$kind(None);
            fn value(self) -> Value {
                Value::$kind(Some($convert(self)))
            }
        }
    )+};
}

cells!(Number: i64 => i64::from, u32 => i64::from, u16 => i64::from, u8 => i64::from, bool => i64::from);
cells!(Number: Acu => |it: Acu| it.milli().into(), Timestamp => |it: Timestamp| it.0);
cells!(Number: Bytes => |it: Bytes| i64::try_from(it.0).unwrap_or(i64::MAX));
cells!(Text: String => String::from, &String => String::from, &str => String::from);
cells!(Text: &ClusterId => ToString::to_string, &InstanceId => ToString::to_string, &HostId => ToString::to_string);
cells!(Text: &BackupId => ToString::to_string, &GatewayId => ToString::to_string, &TokenId => ToString::to_string);

impl<T: Cell> Cell for Option<T> {
    const NULL: Value = T::NULL;
    fn value(self) -> Value {
        self.map_or(T::NULL, T::value)
    }
}

/// The model's types have no map with keys that JSON lacks, which is all that could fail.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// An engine's log can hold anything, and PostgreSQL stores no NUL.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Columns with their values. Those of the key come first.
pub type Row = Vec<(&'static str, Value)>;

macro_rules! row {
    ($($column:ident: $value:expr),+ $(,)?) => {
        vec![$((stringify!($column), $crate::store::rows::Cell::value($value))),+]
    };
}
pub(super) use row;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Add,
    /// Adds the row, or replaces the one with its key if the condition holds.
    Put(&'static str),
    /// Changes some columns of the rows with its key, if the condition holds.
    Set(&'static str),
    Remove,
}

/// The rows have the same columns, of which the first `keys` are the key, and no key twice.
pub async fn write(db: &mut Db, table: &str, keys: usize, verb: Verb, rows: Vec<Row>) -> Result<()> {
    let names: Vec<_> = rows.first().into_iter().flatten().map(|(name, _)| *name).collect();
    let mut rows = rows.into_iter();
    while let Some(count) = SIZES.into_iter().find(|size| *size <= rows.len()) {
        let statement = statement(table, &names, keys, verb, &placeholders(db, count, names.len()));
        let values = rows.by_ref().take(count).flatten().map(|(_, value)| value);
        bound(statement, values).execute(&mut *db).await?;
    }
    Ok(())
}

/// Runs `select`, which ends in `IN`, for all of these ids.
pub async fn select_among(db: &mut Db, select: &'static str, ids: &[&str]) -> Result<Vec<AnyRow>> {
    let (mut found, mut ids) = (Vec::new(), ids.iter());
    while let Some(count) = SIZES.into_iter().find(|size| *size <= ids.len()) {
        let statement = format!("{select} {}", placeholders(db, 1, count));
        found.extend(bound(statement, ids.by_ref().take(count).map(|id| id.value())).fetch_all(&mut *db).await?);
    }
    Ok(found)
}

/// Only the code's own names are in `statement`.
fn bound(statement: String, values: impl Iterator<Item = Value>) -> Query<'static, Any, AnyArguments> {
    values.fold(sqlx::query(AssertSqlSafe(statement)), |query, value| match value {
        Value::Number(number) => query.bind(number),
        // PostgreSQL refuses a NUL, and with it the whole batch.
        Value::Text(text) => {
            query.bind(text.map(|it| if it.contains('\0') { it.replace('\0', "\u{fffd}") } else { it }))
        }
    })
}

/// SQLite takes `$1` too, but then searches all the names for each.
fn placeholders(db: &Db, rows: usize, columns: usize) -> String {
    let (mut text, is_numbered) = (String::new(), !is_sqlite(db));
    for index in 0..rows * columns {
        text += match index {
            0 => "(",
            _ if index % columns == 0 => "),(",
            _ => ",",
        };
        if is_numbered { write!(text, "${}", index + 1).unwrap_or_default() } else { text.push('?') }
    }
    text + ")"
}

fn statement(table: &str, names: &[&str], keys: usize, verb: Verb, values: &str) -> String {
    let list = |columns: std::ops::Range<usize>, between, each: &dyn Fn(&str, usize) -> String| {
        columns.map(|index| each(names[index], index + 1)).collect::<Vec<_>>().join(between)
    };
    let insert = || format!("INSERT INTO {table} ({}) VALUES {values}", names.join(", "));
    let is_named = || list(0..keys, " AND ", &|name, number| format!("{name} = given.column{number}"));
    match verb {
        Verb::Add => insert(),
        Verb::Put(condition) => {
            let changes = list(keys..names.len(), ", ", &|name, _| format!("{name} = excluded.{name}"));
            let key = names[..keys].join(", ");
            format!("{} ON CONFLICT ({key}) DO UPDATE SET {changes} WHERE {condition}", insert())
        }
        Verb::Set(condition) => {
            let changes = list(keys..names.len(), ", ", &|name, number| format!("{name} = given.column{number}"));
            format!("UPDATE {table} SET {changes} FROM (VALUES {values}) AS given WHERE {} AND {condition}", is_named())
        }
        Verb::Remove => {
            let key = names[..keys].join(", ");
            let given = list(0..keys, ", ", &|_, number| format!("column{number}"));
            format!("DELETE FROM {table} WHERE ({key}) IN (SELECT {given} FROM (VALUES {values}) AS given)")
        }
    }
}
