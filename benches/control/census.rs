//! Checks that the API, the hosts and the gateways all have what was created, and nothing else.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use tidepool_model::api::{Host, HostState, Instance, InstanceState, List};

use crate::api::{self, Api};
use crate::fleet::{Fleet, PATIENCE};

const AGAIN_AFTER: Duration = Duration::from_secs(2);

/// Places to begin a page at, all through the operator's lists.
pub struct Cursors {
    pub hosts: Vec<Option<String>>,
    pub instances: Vec<Option<String>>,
}

/// Reports that are on their way get time to arrive.
pub async fn take(fleet: &Fleet) -> Result<Cursors> {
    let began = Instant::now();
    loop {
        tokio::time::sleep(AGAIN_AFTER).await;
        let (hosts, host_cursors) = list(&fleet.operator, "/v1/hosts").await?;
        let (instances, instance_cursors) = list(&fleet.operator, "/v1/instances").await?;
        match compare(fleet, &hosts, &instances) {
            Ok(()) => return Ok(Cursors { hosts: host_cursors, instances: instance_cursors }),
            Err(difference) if began.elapsed() < PATIENCE => println!("Counting again: {difference}."),
            Err(difference) => return Err(difference),
        }
    }
}

fn compare(fleet: &Fleet, hosts: &[Host], instances: &[Instance]) -> Result<()> {
    let (tally, created) = (fleet.stand_ins.tally(), fleet.clusters.len());
    let ready = hosts.iter().filter(|host| host.state == HostState::Ready).count();
    ensure!(
        [hosts.len(), ready] == [fleet.hosts; 2],
        "{ready} of {} hosts are ready, not {}",
        hosts.len(),
        fleet.hosts
    );
    let counts = [
        ("the API lists", instances.len()),
        ("hosts have been told to run", tally.homes.len()),
        ("gateways have routes to", tally.routes.values().sum()),
    ];
    for (whose, count) in counts {
        ensure!(count == created, "{whose} {count} instances, and {created} were created");
    }
    let listed: HashMap<_, _> = instances.iter().map(|instance| (&instance.id, instance)).collect();
    for id in &fleet.clusters {
        let Instance { state, host, .. } = listed.get(id).with_context(|| format!("{id} is not listed"))?;
        let running_on = tally.homes.get(id).and_then(|home| home.host.as_ref());
        let agrees = running_on.is_some() && running_on == host.as_ref();
        ensure!(agrees, "the API has {id} on {host:?}, and it runs on {running_on:?}");
        ensure!(matches!(state, InstanceState::Running | InstanceState::Migrating), "{id} is {state}");
    }
    Ok(())
}

async fn list<T: DeserializeOwned>(operator: &Api, path: &str) -> Result<(Vec<T>, Vec<Option<String>>)> {
    let (mut items, mut cursors, mut cursor) = (Vec::new(), Vec::new(), None);
    loop {
        ensure!(!cursors.contains(&cursor), "the pages of {path} go round in a circle");
        let request = operator.get(path).query(&[("limit", Some("1000")), ("cursor", Option::as_deref(&cursor))]);
        let page: List<T> = api::json(request).await?;
        items.extend(page.items);
        cursors.push(std::mem::replace(&mut cursor, page.next));
        if cursor.is_none() {
            return Ok((items, cursors));
        }
    }
}
