//! Upgrades agents one at a time, and stops at the first that fails.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};
use tidepool_model::api::{Host, List};
use tidepool_model::{HostId, Span};

use super::api::{Api, parse};
use super::event_tail::EventTail;
use super::output::{self, Session};
use crate::wait::{Standing, Wait};

const UPGRADED: &str = "host_upgraded";
const FAILED: &str = "host_upgrade_failed";

/// With none named, all that report.
pub fn run(named: Vec<HostId>, timeout: Option<Span>, session: &Session) -> Result<()> {
    let api = &session.api;
    // A mistyped id is found before any agent is touched.
    named.iter().try_for_each(|id| api.get(&["hosts", id.as_str()], &[]).map(drop))?;
    let hosts = if named.is_empty() { reporting(api)? } else { named };
    let mut upgraded = Vec::new();
    for id in &hosts {
        let stopped = || format!("stopped at {id}, with {} of {} upgraded", upgraded.len(), hosts.len());
        let host = upgrade(api, id, (upgraded.len(), hosts.len()), timeout).with_context(stopped)?;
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
fn upgrade(api: &Api, id: &HostId, (done, total): (usize, usize), timeout: Option<Span>) -> Result<Value> {
    let (mut events, host) = (EventTail::from_now(api)?, Some(id.clone()));
    api.call(Method::POST, &["hosts", id.as_str(), "upgrade"], &json!({}))?;
    let waited = Wait::new(format!("upgrading {id}"), timeout, &format!("host show {id}"))?.until((), move || {
        let standing = match events.find(|it| it.host == host && [UPGRADED, FAILED].contains(&&*it.kind))? {
            None => Standing::Counted("its agent has yet to come back".into(), done, total),
            Some(event) if event.kind == UPGRADED => Standing::Done,
            Some(event) => Standing::Failed(event.message),
        };
        Ok(((), standing))
    });
    waited.outcome?;
    api.get(&["hosts", id.as_str()], &[])
}
