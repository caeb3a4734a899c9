//! Gives each new cluster its port.

use std::net::{IpAddr, TcpListener};

use rand::seq::SliceRandom;
use tidepool_model::settings::{EndpointGroup, Settings};

use crate::store::{Db, Result, clusters};

/// A gateway group and a free port in it. Groups fill in the order of their names.
pub async fn allocate(db: &mut Db, settings: &Settings) -> Result<Option<(String, u16)>> {
    for (name, group) in &settings.endpoints {
        let taken = clusters::ports_taken(db, name).await?;
        let mut free: Vec<_> = (group.first_port..=group.last_port).filter(|port| !taken.contains(port)).collect();
        // At random, so that fleets on one machine rarely take each other's ports, even while one is stopped.
        free.shuffle(&mut rand::rng());
        if let Some(port) = free.into_iter().find(|port| !is_busy_here(group, *port)) {
            return Ok(Some((name.clone(), port)));
        }
    }
    Ok(None)
}

/// Only a gateway on this machine can be checked for. Any other reports a port that it cannot open.
fn is_busy_here(group: &EndpointGroup, port: u16) -> bool {
    let local = group.host.parse::<IpAddr>().ok().filter(IpAddr::is_loopback);
    local.is_some_and(|address| TcpListener::bind((address, port)).is_err())
}
