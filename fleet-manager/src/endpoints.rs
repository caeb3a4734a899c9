//! Gives each cluster its ports.

use std::collections::BTreeSet;
use std::net::{IpAddr, TcpListener};

use tidepool_model::settings::{EndpointGroup, Settings};

use crate::state::State;
use crate::store::clusters::Cluster;

/// In a group that is nearly full, the ports are then gone through in order.
const TRIES: usize = 64;

pub fn host<'a>(settings: &'a Settings, cluster: &Cluster) -> &'a str {
    settings.endpoints.get(&cluster.gateway_group).map_or("", |group| &group.host)
}

/// A gateway group and `count` free ports in it. Groups fill in the order of their names.
pub fn allocate(state: &State, settings: &Settings, count: usize) -> Option<(String, Vec<u16>)> {
    let in_group = |name: &String| Some((name.clone(), free_ports(state, settings, name, count)?));
    settings.endpoints.keys().find_map(in_group)
}

pub fn free_ports(state: &State, settings: &Settings, name: &str, count: usize) -> Option<Vec<u16>> {
    let (group, none) = (settings.endpoints.get(name)?, BTreeSet::new());
    let (taken, range) = (state.clusters.ports().get(name).unwrap_or(&none), group.first_port..=group.last_port);
    // Clusters keep their ports when the range is changed.
    let outside = taken.range(..group.first_port).count()
        + taken.range(group.last_port..).filter(|it| !range.contains(it)).count();
    if range.len() + outside < taken.len() + count {
        return None;
    }
    // At random, so that fleets on one machine rarely take each other's ports, even while one is stopped.
    let tried =
        std::iter::repeat_with(|| rand::random_range(range.clone())).take(TRIES).filter(|it| !taken.contains(it));
    let mut in_order = taken.range(range.clone()).peekable();
    let rest = range.clone().filter(move |port| in_order.next_if_eq(&port).is_none());
    let mut found = Vec::new();
    for port in tried.chain(rest).filter(|port| !is_busy_here(group, *port)) {
        found.extend((!found.contains(&port)).then_some(port));
        if found.len() == count {
            return Some(found);
        }
    }
    None
}

/// Only a gateway on this machine can be checked for. Any other reports a port that it cannot open.
fn is_busy_here(group: &EndpointGroup, port: u16) -> bool {
    let local = group.host.parse::<IpAddr>().ok().filter(IpAddr::is_loopback);
    local.is_some_and(|address| TcpListener::bind((address, port)).is_err())
}
