//! Upgrades agents one at a time, and stops at the first that fails.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tidepool_model::HostId;
use tidepool_model::api::{Event, Host, List};

use super::api::{Api, parse, wait_for};
use super::output::{self, Session};

/// The fleet manager gives an upgrade up long before this.
const DEADLINE: Duration = Duration::from_secs(900);
const UPGRADED: &str = "host_upgraded";
const FAILED: &str = "host_upgrade_failed";

/// With none named, all that report.
pub fn run(named: Vec<HostId>, session: &Session) -> Result<()> {
    let api = &session.api;
    // A mistyped id is found before any agent is touched.
    named.iter().try_for_each(|id| api.get(&["hosts", id.as_str()], &[]).map(drop))?;
    let hosts = if named.is_empty() { reporting(api)? } else { named };
    let mut upgraded = Vec::new();
    for id in &hosts {
        let stopped = || format!("stopped at {id}, with {} of {} upgraded", upgraded.len(), hosts.len());
        let host = upgrade(api, id).with_context(stopped)?;
        if !session.json {
            output::line(format!("{id} runs version {}.", parse::<Host>(&host)?.agent_version))?;
        }
        upgraded.push(host);
    }
    if session.json { output::json(&List { items: upgraded, next: None }) } else { Ok(()) }
}

fn reporting(api: &Api) -> Result<Vec<HostId>> {
    let (hosts, _) = api.list::<Host>(&["hosts"], &[], usize::MAX)?;
    let (silent, reporting): (Vec<_>, Vec<_>) = hosts.into_iter().partition(|host| host.state.is_silent());
    for host in silent {
        crate::tell(format_args!("warning: {} is {}, and is left out", host.id, host.state));
    }
    Ok(reporting.into_iter().map(|host| host.id).collect())
}

/// Only an event tells a success from a failure, since a new build may have the same version.
fn upgrade(api: &Api, id: &HostId) -> Result<Value> {
    let mut seen = api.list::<Event>(&["events"], &[], 1)?.0.first().map_or(0, |event| event.id);
    api.call(Method::POST, &["hosts", id.as_str(), "upgrade"], &json!({}))?;
    let outcome = wait_for(DEADLINE, || {
        let events = events_after(api, seen)?;
        seen = events.first().map_or(seen, |event| event.id);
        Ok(events.into_iter().find(|it| it.host.as_ref() == Some(id) && [UPGRADED, FAILED].contains(&&*it.kind)))
    })?;
    ensure!(outcome.kind == UPGRADED, outcome.message);
    api.get(&["hosts", id.as_str()], &[])
}

/// Newest first.
fn events_after(api: &Api, seen: i64) -> Result<Vec<Event>> {
    let (mut events, mut query) = (Vec::new(), Vec::new());
    loop {
        let List::<Event> { items, next } = parse(&api.get(&["events"], &query)?)?;
        let has_more = items.last().is_some_and(|oldest| oldest.id > seen);
        events.extend(items.into_iter().filter(|event| event.id > seen));
        match next.filter(|_| has_more) {
            Some(cursor) => query = vec![("cursor", cursor)],
            None => return Ok(events),
        }
    }
}
