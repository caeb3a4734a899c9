//! Takes in a host's report: its facts, and each journal entry exactly once.

use std::time::Duration;

use tidepool_model::protocol::host::{Fact, HostReport, JournalEntry, Receipt};
use tidepool_model::{HostId, Timestamp};
use tidepool_platform::now;

use crate::manager::Manager;
use crate::observed::News;
use crate::store::events::{self, About};
use crate::store::hosts::{self, Host, Schedule};
use crate::store::{self, Db, clusters, instances, machines, usage};

/// A report that brings only a later time is stored at most this often.
const METER_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error("this host's state belongs to another fleet; give it a new state directory")]
    OtherFleet,
    #[error("another agent is already reporting as host {0}; each host needs an id of its own")]
    IdInUse(HostId),
    #[error("host {0} has been returned to its provider")]
    Returned(HostId),
    #[error(transparent)]
    Store(#[from] sqlx::Error),
}

pub async fn take_report(manager: &Manager, id: &HostId, report: HostReport) -> Result<Receipt, IntakeError> {
    if report.fleet_id != manager.identity.id {
        return Err(IntakeError::OtherFleet);
    }
    let journal = &report.journal;
    let mut db = manager.store.write().await?;
    let before = hosts::find(&mut db, id).await?;
    let mut host = Host {
        id: id.clone(),
        facts: report.facts.clone(),
        schedule: before.as_ref().map_or(Schedule::Open, |host| host.schedule),
        journal_id: journal.journal_id.clone(),
        journal_seq: 0,
        metered_until: Timestamp::default(),
    };
    match &before {
        Some(before) if before.journal_id == host.journal_id => {
            (host.journal_seq, host.metered_until) = (before.journal_seq, before.metered_until);
        }
        Some(before) => {
            // Two agents under one id report in turn.
            if manager.observed().is_reporting(id) {
                return Err(IntakeError::IdInUse(id.clone()));
            }
            usage::end_all_on(&mut db, id, before.metered_until).await?;
            let message = format!("{id} joined again without its state. What it had not reported is not billed.");
            events::record(&mut db, now(), About::Host(id), "host_joined", &message).await?;
        }
        None => {
            if machines::find(&mut db, id).await?.is_some_and(|machine| machine.shown.phase.is_out()) {
                return Err(IntakeError::Returned(id.clone()));
            }
            let message = format!("{id} joined with {} ACU.", host.facts.size);
            events::record(&mut db, now(), About::Host(id), "host_joined", &message).await?;
        }
    }
    for entry in &journal.entries {
        if entry.seq > host.journal_seq {
            take_entry(&mut db, id, entry).await?;
            (host.journal_seq, host.metered_until) = (entry.seq, entry.at);
        }
    }
    let facts_changed = before.as_ref().is_none_or(|before| before.facts != host.facts);
    if before.as_ref() != Some(&host) || journal.complete_until.since(host.metered_until) >= METER_EVERY {
        // It goes back only with the entries that mark a step of the host's clock.
        host.metered_until = host.metered_until.max(journal.complete_until);
        hosts::save(&mut db, &host).await?;
        if facts_changed { manager.commit(db).await? } else { db.commit().await? }
    }
    let news = manager.observed().record_host(id, report);
    if news != News::None {
        manager.work.notify_one();
    }
    if news == News::Standing {
        // Routes carry the engines' addresses.
        manager.intents.send_replace(());
    }
    manager.reports.send_replace(());
    Ok(Receipt { acknowledged: host.journal_seq })
}

async fn take_entry(db: &mut Db, host: &HostId, entry: &JournalEntry) -> store::Result<()> {
    // Its cluster was purged and forgotten while the host was away.
    let Some(instance) = instances::find(db, &entry.instance).await? else { return Ok(()) };
    match &entry.fact {
        Fact::Capacity(capacity) => usage::change(db, &instance, host, entry.at, *capacity).await,
        Fact::Event { kind, message } => {
            let cluster = clusters::get(db, &instance.cluster).await?;
            events::record(db, entry.at, About::Cluster(&cluster, Some(host)), kind, message).await
        }
    }
}
