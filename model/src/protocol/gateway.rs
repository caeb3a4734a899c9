//! Between a gateway, the fleet manager and the host agents.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::charter::TlsIdentity;
use crate::{Bytes, ClusterId, EngineKind, HostId, InstanceId};

/// How long a gateway may send connections to an engine's address before it asks the agent again.
pub const ADDRESS_LEASE: Duration = Duration::from_secs(1);

/// A gateway's orders: all of its group's routes, or those that differ from the version that it said it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteChanges {
    /// Any route that is not listed must go.
    pub is_whole: bool,
    pub changed: Vec<Route>,
    pub removed: Vec<ClusterId>,
}

impl RouteChanges {
    pub fn apply_to(self, routes: &mut BTreeMap<ClusterId, Route>) {
        if self.is_whole {
            routes.clear();
        }
        self.removed.iter().for_each(|cluster| drop(routes.remove(cluster)));
        routes.extend(self.changed.into_iter().map(|route| (route.cluster.clone(), route)));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub port: u16,
    pub reader_port: Option<u16>,
    pub cluster: ClusterId,
    pub engine: EngineKind,
    pub secret_hash: String,
    /// For an engine whose clients believe a refusal only if it comes over TLS.
    pub identity: Option<TlsIdentity>,
    pub writer: InstanceId,
    /// The writer is being replaced, and new connections wait for the next.
    pub holds: bool,
    pub targets: Vec<Target>,
    /// For guests, where the hosts that they are on or are going to take their traffic.
    pub via: Vec<Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub instance: InstanceId,
    /// The agent that knows the engine's address. Without one, new connections are held.
    pub agent: Option<Agent>,
    /// What that agent last reported, for when it does not answer. Absent if that is unknown.
    pub reported: Option<Reach>,
    /// Any connection to the cluster wakes it.
    pub wakes_with_cluster: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    /// Whose certificate it must show.
    pub host: HostId,
    pub address: SocketAddr,
}

/// A gateway asks an agent where an instance is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Without one it is not woken, and not kept awake.
    pub cause: Option<Cause>,
    /// The answer waits a little for it to take writes.
    pub awaits_writer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Client(SocketAddr),
    Snapshot,
    WriterAwake,
}

/// An agent's answer to a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    /// Absent while the engine takes no new connections.
    pub addresses: Option<Addresses>,
    pub service: Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub engine: SocketAddr,
    pub manager: SocketAddr,
}

/// What a client can have of an instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    #[default]
    Nothing,
    Writes,
    Reads,
    /// It is waking, or has yet to learn how far behind it is.
    Soon,
    Paused,
    /// It has reached this storage limit.
    Full(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayReport {
    /// Where it serves metrics.
    pub address: SocketAddr,
    /// Where it takes the guests' traffic, if it has joined their network.
    pub guests_via: Option<Ipv4Addr>,
    pub switchboard: Switchboard,
    pub version: String,
    /// The version of the routes that it serves, once it has had any from the fleet manager since it started.
    pub routes: Option<String>,
    /// Every port of those routes is listening, but for those that have failed.
    pub listening: usize,
    pub failed: Vec<PortFailure>,
}

/// Where a gateway's switchboard listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switchboard {
    pub address: SocketAddr,
    pub for_guests: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortFailure {
    pub port: u16,
    pub error: String,
}
