//! From the three column types to the model's own.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;
use tidepool_model::{Acu, Timestamp};

use super::Result;

pub trait Columns {
    fn text(&self, column: &str) -> Result<Option<String>>;
    fn number(&self, column: &str) -> Result<Option<i64>>;

    fn maybe_word<T: FromStr<Err = String>>(&self, column: &str) -> Result<Option<T>> {
        self.text(column)?.map(|text| text.parse().map_err(|error| broken(column, error))).transpose()
    }

    fn word<T: FromStr<Err = String>>(&self, column: &str) -> Result<T> {
        self.maybe_word(column)?.ok_or_else(|| broken(column, "null"))
    }

    fn maybe_int<T: TryFrom<i64>>(&self, column: &str) -> Result<Option<T>> {
        self.number(column)?.map(|number| T::try_from(number).map_err(|_| broken(column, number))).transpose()
    }

    fn int<T: TryFrom<i64>>(&self, column: &str) -> Result<T> {
        self.maybe_int(column)?.ok_or_else(|| broken(column, "null"))
    }

    fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.int::<i64>(column)? != 0)
    }

    fn acu(&self, column: &str) -> Result<Acu> {
        self.int(column).map(Acu::from_milli)
    }

    fn time(&self, column: &str) -> Result<Timestamp> {
        self.int(column).map(Timestamp)
    }

    fn maybe_time(&self, column: &str) -> Result<Option<Timestamp>> {
        Ok(self.number(column)?.map(Timestamp))
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(self.text(column)?.as_deref().unwrap_or("null")).map_err(|error| broken(column, error))
    }
}

impl Columns for AnyRow {
    fn text(&self, column: &str) -> Result<Option<String>> {
        self.try_get(column)
    }

    fn number(&self, column: &str) -> Result<Option<i64>> {
        self.try_get(column)
    }
}

fn broken(column: &str, value: impl std::fmt::Display) -> sqlx::Error {
    sqlx::Error::Decode(format!("column {column}: {value}").into())
}
