//! The meter: each change of billed capacity, and each event, numbered and kept until the fleet manager has it.
//!
//! The file is JSON lines: a header, then entries, and a mark for each second in which anything was billed. After a
//! power cut, billing ends at the last mark.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::host::{Fact, JournalBatch, JournalEntry};
use tidepool_model::{Acu, InstanceId, Timestamp};
use tidepool_platform::{Doing, logs, secret, stored};

const FORMAT: u32 = 1;
const BATCH_ENTRIES: usize = 2000;
/// Past this, only falls in capacity are kept, so that a very long outage errs in the tenant's favour.
const MOST_ENTRIES: usize = 1_000_000;
/// The file is rewritten once this many of its lines are of no more use.
const MOST_DEAD_LINES: usize = 20_000;
/// The wall clock has been stepped if it and the steady clock part by more than this.
const CLOCK_STEP: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Header { format: u32, id: String, last_seq: i64, billed: BTreeMap<InstanceId, Acu> },
    Entry(JournalEntry),
    Alive(Timestamp),
}

pub struct Journal {
    path: PathBuf,
    /// Absent after a failed write, until the whole file has been written again.
    file: Option<File>,
    lines: usize,
    id: String,
    last_seq: i64,
    /// The time of the next entry.
    alive_at: Timestamp,
    /// When `alive_at` was set, by a clock that never steps.
    ticked_at: Option<Duration>,
    billed: BTreeMap<InstanceId, Acu>,
    unacknowledged: VecDeque<JournalEntry>,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut journal = Self {
            path: path.to_owned(),
            file: None,
            lines: 0,
            id: secret::random_text(16),
            last_seq: 0,
            alive_at: Timestamp::default(),
            ticked_at: None,
            billed: BTreeMap::new(),
            unacknowledged: VecDeque::new(),
        };
        if path.exists() {
            fs::read(path).and_then(|text| journal.replay(&text)).doing(format!("read {}", path.display()))?;
        }
        journal.rewrite()?;
        Ok(journal)
    }

    fn replay(&mut self, text: &[u8]) -> io::Result<()> {
        let mut lines = text.split(|byte| *byte == b'\n');
        match serde_json::from_slice(lines.next().unwrap_or_default())? {
            Line::Header { format: FORMAT, id, last_seq, billed } => {
                (self.id, self.last_seq, self.billed) = (id, last_seq, billed);
            }
            _ => return Err(io::Error::other(format!("it is not a journal of format {FORMAT}"))),
        }
        // A crash can tear only what was never synced, and so never sent.
        for line in lines.map_while(|line| serde_json::from_slice(line).ok()) {
            match line {
                Line::Entry(entry) => self.apply(entry),
                Line::Alive(at) => self.alive_at = at,
                Line::Header { .. } => {}
            }
        }
        Ok(())
    }

    /// Ends, at the last moment known, the billing of instances that did not outlive the previous agent.
    pub fn end_billing_unless(&mut self, running: impl Fn(&InstanceId) -> bool) {
        let ended: Vec<_> = self.billed.keys().filter(|instance| !running(instance)).cloned().collect();
        for instance in ended {
            self.bill(&instance, Acu::ZERO);
        }
    }

    /// Moves on to the present. Across a step of the wall clock, only the time that really passed is billed.
    pub fn tick(&mut self, now: Timestamp, uptime: Duration) {
        let passed =
            self.ticked_at.replace(uptime).map_or(now.since(self.alive_at), |then| uptime.saturating_sub(then));
        let expected = self.alive_at + passed;
        if now.since(expected).max(expected.since(now)) <= CLOCK_STEP {
            self.alive_at = self.alive_at.max(now);
            return;
        }
        let billed = self.billed.clone();
        self.alive_at = expected;
        billed.keys().for_each(|instance| self.bill(instance, Acu::ZERO));
        self.alive_at = now;
        billed.iter().for_each(|(instance, capacity)| self.bill(instance, *capacity));
    }

    pub fn bill(&mut self, instance: &InstanceId, capacity: Acu) {
        let billed = self.billed.get(instance).copied().unwrap_or_default();
        if capacity < billed || (capacity > billed && self.unacknowledged.len() < MOST_ENTRIES) {
            self.record(instance, Fact::Capacity(capacity));
        }
    }

    pub fn event(&mut self, instance: &InstanceId, kind: &str, message: String) {
        if self.unacknowledged.len() < MOST_ENTRIES {
            self.record(instance, Fact::Event { kind: kind.to_owned(), message });
        }
    }

    /// The next entries to send, and a file that must be synced first. The caller syncs it without holding a lock.
    pub fn batch(&mut self) -> io::Result<(JournalBatch, File)> {
        if !self.billed.is_empty() {
            self.append(&Line::Alive(self.alive_at));
        }
        let file = match &self.file {
            Some(file) if self.lines <= self.unacknowledged.len() + MOST_DEAD_LINES => file.try_clone()?,
            _ => self.rewrite()?,
        };
        let entries = self.unacknowledged.iter().take(BATCH_ENTRIES).cloned().collect();
        let complete_until = self.unacknowledged.get(BATCH_ENTRIES).map_or(self.alive_at, |unsent| unsent.at);
        Ok((JournalBatch { journal_id: self.id.clone(), entries, complete_until }, file))
    }

    /// For a report while the journal cannot be made durable. What a failed sync left in the file is unknown, so it is
    /// written anew.
    pub fn empty_batch(&mut self) -> JournalBatch {
        self.file = None;
        JournalBatch { journal_id: self.id.clone(), entries: Vec::new(), complete_until: Timestamp::default() }
    }

    pub fn acknowledge(&mut self, seq: i64) {
        let taken = self.unacknowledged.partition_point(|entry| entry.seq <= seq);
        self.unacknowledged.drain(..taken);
    }

    pub fn backlog(&self) -> usize {
        self.unacknowledged.len()
    }

    fn record(&mut self, instance: &InstanceId, fact: Fact) {
        let entry = JournalEntry { seq: self.last_seq + 1, at: self.alive_at, instance: instance.clone(), fact };
        self.append(&Line::Entry(entry.clone()));
        self.apply(entry);
    }

    fn apply(&mut self, entry: JournalEntry) {
        match entry.fact {
            Fact::Capacity(Acu::ZERO) => drop(self.billed.remove(&entry.instance)),
            Fact::Capacity(capacity) => drop(self.billed.insert(entry.instance.clone(), capacity)),
            Fact::Event { .. } => {}
        }
        self.last_seq = self.last_seq.max(entry.seq);
        self.alive_at = entry.at;
        self.unacknowledged.push_back(entry);
    }

    fn append(&mut self, line: &Line) {
        self.lines += 1;
        if let Some(file) = &mut self.file
            && let Err(error) = encode(line).and_then(|text| file.write_all(&text))
        {
            tracing::error!(%error, "cannot write the journal; keeping it in memory meanwhile");
            self.file = None;
        }
    }

    fn rewrite(&mut self) -> io::Result<File> {
        let header =
            Line::Header { format: FORMAT, id: self.id.clone(), last_seq: self.last_seq, billed: self.billed.clone() };
        let entries = self.unacknowledged.iter().cloned().map(Line::Entry);
        let lines = [header].into_iter().chain(entries).chain([Line::Alive(self.alive_at)]);
        self.file = None;
        stored::write_private(&self.path, &lines.map(|line| encode(&line)).collect::<io::Result<Vec<_>>>()?.concat())?;
        self.lines = self.unacknowledged.len();
        self.file.insert(logs::open(&self.path)?).try_clone()
    }
}

fn encode(line: &Line) -> io::Result<Vec<u8>> {
    let mut text = serde_json::to_vec(line)?;
    text.push(b'\n');
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instance() -> InstanceId {
        "a".parse().unwrap()
    }

    /// The journal at this many milliseconds, on both clocks.
    fn at(journal: &mut Journal, millis: u32) -> &mut Journal {
        journal.tick(Timestamp(millis.into()), Duration::from_millis(millis.into()));
        journal
    }

    /// Each entry's number, time and ACU.
    fn summary(journal: &mut Journal) -> Vec<(i64, i64, f64)> {
        let summarize = |entry: JournalEntry| match entry.fact {
            Fact::Capacity(acu) => (entry.seq, entry.at.0, acu.as_f64()),
            event => panic!("{event:?}"),
        };
        journal.batch().unwrap().0.entries.into_iter().map(summarize).collect()
    }

    #[test]
    fn after_a_power_cut_billing_ends_at_the_last_mark() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let mut journal = Journal::open(&path).unwrap();
        at(&mut journal, 1000).bill(&instance(), Acu::whole(2));
        at(&mut journal, 1500).bill(&instance(), Acu::whole(2));
        let (before, mut file) = at(&mut journal, 5000).batch().unwrap();
        file.write_all(br#"{"entry":{"seq":2,"#).unwrap();

        let mut journal = Journal::open(&path).unwrap();
        journal.end_billing_unless(|_| false);
        assert_eq!(journal.id, before.journal_id);
        assert_eq!(summary(at(&mut journal, 60_000)), [(1, 1000, 2.0), (2, 5000, 0.0)]);
    }

    #[test]
    fn a_step_of_the_clock_is_not_billed() {
        let dir = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(&dir.path().join("journal")).unwrap();
        at(&mut journal, 1000).bill(&instance(), Acu::whole(2));
        journal.tick(Timestamp(86_402_000), Duration::from_secs(2));
        at(&mut journal, 5000);
        let expected = [(1, 1000, 2.0), (2, 2000, 0.0), (3, 86_402_000, 2.0), (4, 86_405_000, 0.0), (5, 5000, 2.0)];
        assert_eq!(summary(&mut journal), expected);
    }

    #[test]
    fn numbers_and_open_billing_outlive_a_rewrite() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let mut journal = Journal::open(&path).unwrap();
        at(&mut journal, 1000).bill(&instance(), Acu::whole(2));
        journal.acknowledge(1);
        journal.rewrite().unwrap();

        let mut journal = Journal::open(&path).unwrap();
        journal.end_billing_unless(|_| true);
        at(&mut journal, 20_000).bill(&instance(), Acu::whole(2));
        at(&mut journal, 30_000).bill(&instance(), Acu::whole(1));
        assert_eq!(summary(&mut journal), [(2, 30_000, 1.0)]);
    }

    #[test]
    fn what_is_billed_while_the_disk_is_full_is_stored_once_there_is_room() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let mut journal = Journal::open(&path).unwrap();
        journal.file = Some(File::options().write(true).open("/dev/full").unwrap());
        std::os::unix::fs::symlink("/dev/full", dir.path().join("journal.new")).unwrap();
        at(&mut journal, 1000).bill(&instance(), Acu::whole(2));
        assert_eq!(journal.batch().unwrap_err().kind(), io::ErrorKind::StorageFull);
        journal.batch().unwrap();
        assert_eq!(summary(&mut Journal::open(&path).unwrap()), [(1, 1000, 2.0)]);
    }

    #[test]
    fn a_partial_batch_vouches_only_for_what_it_holds() {
        let dir = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(&dir.path().join("journal")).unwrap();
        for change in 0..=2000 {
            at(&mut journal, change).bill(&instance(), Acu::whole(1 + change % 2));
        }
        let (batch, _) = at(&mut journal, 99_999).batch().unwrap();
        assert_eq!((batch.entries.len(), batch.complete_until), (2000, Timestamp(2000)));
    }
}
