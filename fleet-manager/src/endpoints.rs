//! Gives each cluster its ports.

use std::net::{IpAddr, TcpListener};

use rand::seq::SliceRandom;
use tidepool_model::settings::{EndpointGroup, Settings};

use crate::store::clusters::{self, Cluster};
use crate::store::{Db, Result};

pub fn host<'a>(settings: &'a Settings, cluster: &Cluster) -> &'a str {
    settings.endpoints.get(&cluster.gateway_group).map_or("", |group| &group.host)
}

/// A gateway group and `count` free ports in it. Groups fill in the order of their names.
pub async fn allocate(db: &mut Db, settings: &Settings, count: usize) -> Result<Option<(String, Vec<u16>)>> {
    for name in settings.endpoints.keys() {
        let ports = free_ports(db, settings, name, count).await?;
        if ports.len() == count {
            return Ok(Some((name.clone(), ports)));
        }
    }
    Ok(None)
}

pub async fn free_ports(db: &mut Db, settings: &Settings, name: &str, most: usize) -> Result<Vec<u16>> {
    let Some(group) = settings.endpoints.get(name) else { return Ok(Vec::new()) };
    let taken = clusters::ports_taken(db, name).await?;
    let mut free: Vec<_> = (group.first_port..=group.last_port).filter(|port| !taken.contains(port)).collect();
    // At random, so that fleets on one machine rarely take each other's ports, even while one is stopped.
    free.shuffle(&mut rand::rng());
    Ok(free.into_iter().filter(|port| !is_busy_here(group, *port)).take(most).collect())
}

/// Only a gateway on this machine can be checked for. Any other reports a port that it cannot open.
fn is_busy_here(group: &EndpointGroup, port: u16) -> bool {
    let local = group.host.parse::<IpAddr>().ok().filter(IpAddr::is_loopback);
    local.is_some_and(|address| TcpListener::bind((address, port)).is_err())
}
