//! Tables for people, and with `--json` the server's own document.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stdout};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::api::{Api, parse};
use crate::wait::{Standing, Wait, Waited};

pub struct Session {
    pub api: Api,
    pub json: bool,
}

impl Session {
    pub fn show<T: DeserializeOwned>(&self, document: &Value, for_people: impl FnOnce(T) -> Result<()>) -> Result<()> {
        if self.json { json(document) } else { for_people(parse(document)?) }
    }

    /// Reads the document at `path`, which was `begun`, until `standing` says that its operation has ended.
    pub fn follow<T: DeserializeOwned>(
        &self,
        wait: Wait,
        path: [&str; 2],
        begun: Value,
        standing: impl Fn(T) -> Standing + Send + 'static,
    ) -> Waited<Value> {
        let (api, [kind, id]) = (self.api.clone(), path.map(String::from));
        wait.until(begun, move || {
            let document = api.get(&[&kind, &id], &[])?;
            let standing = standing(parse(&document)?);
            Ok((document, standing))
        })
    }

    /// Shows the last state, also of an operation that failed. The failure counts for more than a closed pipe.
    pub fn conclude<T: DeserializeOwned>(
        &self,
        Waited { last, outcome }: Waited<Value>,
        for_people: impl FnOnce(T) -> Result<()>,
    ) -> Result<()> {
        outcome.and(self.show(&last, for_people))
    }

    /// For commands whose scripts count on an empty output after a failure.
    pub fn show_if_done<T: DeserializeOwned>(
        &self,
        Waited { last, outcome }: Waited<Value>,
        for_people: impl FnOnce(T) -> Result<()>,
    ) -> Result<()> {
        outcome.and_then(|()| self.show(&last, for_people))
    }

    pub fn show_list<T: DeserializeOwned, const N: usize>(
        &self,
        document: &Value,
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.json { json(document) } else { table(header, parse::<Vec<T>>(&document["items"])?.iter().map(row)) }
    }
}

pub fn json(document: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(document)?)
}

pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}

/// What somebody's program has printed. On a terminal it stays text.
pub fn printout(text: &str) -> Result<()> {
    let is_terminal = stdout().is_terminal();
    let drives = |letter: char| is_terminal && letter.is_control() && !matches!(letter, '\n' | '\t');
    Ok(stdout().write_all(text.replace(drives, " ").as_bytes())?)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    columns(std::iter::once(header.map(String::from)).chain(rows))
}

/// Names and values. A line without a value is left out.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    columns(fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.to_owned(), value]))
}

fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// Some text comes from engines' logs, and must not drive the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
