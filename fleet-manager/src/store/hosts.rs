//! The hosts that have joined, what operators want of them, and how far each one's journal has been taken in.

use std::sync::Arc;

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::api::FencedBy;
use tidepool_model::protocol::host::HostFacts;
use tidepool_model::{HostId, Timestamp, words};

use super::Result;
use super::columns::Columns;
use super::rows::{Row, json, row};

const ASKED: &str = "asked";

words! {
    Schedule {
        Open = "open",
        Cordoned = "cordoned",
        Draining = "draining",
    }
}

/// It lasts until the host is heard from again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// The fencing command may have been run, and has not been seen to succeed.
    Asked,
    Done(FencedBy),
}

/// Its agent is to start its program again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upgrade {
    pub run: i64,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub id: HostId,
    pub facts: Arc<HostFacts>,
    pub schedule: Schedule,
    pub journal_id: String,
    pub journal_seq: i64,
    pub metered_until: Timestamp,
    pub fence: Option<Fence>,
    pub upgrade: Option<Upgrade>,
    /// The state comes from a backup, and the host has yet to say what it has that is newer.
    pub recounts: bool,
}

impl Host {
    pub fn fenced_by(&self) -> Option<FencedBy> {
        if let Some(Fence::Done(by)) = self.fence { Some(by) } else { None }
    }

    pub(super) fn row(&self) -> Row {
        row![
            id: &self.id, facts: json(&self.facts), schedule: self.schedule.as_str(), journal_id: &self.journal_id,
            journal_seq: self.journal_seq, metered_ms: self.metered_until,
            fence: self.fence.map(|_| self.fenced_by().map_or(ASKED, FencedBy::as_str)),
            upgrade_run: self.upgrade.map(|it| it.run), upgrade_ms: self.upgrade.map(|it| it.since),
            recounts: self.recounts,
        ]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Host> {
    let upgrade = row.number("upgrade_run")?.zip(row.maybe_time("upgrade_ms")?);
    Ok(Host {
        id: row.word("id")?,
        facts: row.json("facts")?,
        schedule: row.word("schedule")?,
        journal_id: row.try_get("journal_id")?,
        journal_seq: row.int("journal_seq")?,
        metered_until: row.time("metered_ms")?,
        fence: match row.text("fence")?.as_deref() {
            Some(ASKED) => Some(Fence::Asked),
            _ => row.maybe_word("fence")?.map(Fence::Done),
        },
        upgrade: upgrade.map(|(run, since)| Upgrade { run, since }),
        recounts: row.flag("recounts")?,
    })
}
