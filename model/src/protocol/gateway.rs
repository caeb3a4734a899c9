//! Between a gateway, the fleet manager and the host agents.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ClusterId, EngineKind, InstanceId};

/// How long a gateway may send connections to an engine's address before it asks the agent again.
pub const ADDRESS_LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub port: u16,
    pub cluster: ClusterId,
    pub engine: EngineKind,
    pub instance: InstanceId,
    /// The agent that knows the engine's address. Without one, new connections are held.
    pub agent: Option<SocketAddr>,
    /// What that agent last reported, for when it does not answer. Absent if that is unknown.
    pub reported: Option<EngineAddress>,
    /// For a guest, where the hosts that it is on or is going to take its traffic.
    pub via: Vec<Ipv4Addr>,
}

/// A gateway has a connection for an instance. Nothing else wakes one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub client: SocketAddr,
}

/// An agent's answer to a gateway that has a connection for an instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineAddress {
    /// Absent while the engine takes no new connections.
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayReport {
    /// Where it serves metrics.
    pub address: SocketAddr,
    /// Where it takes the guests' traffic, if it has joined their network.
    pub guests_via: Option<Ipv4Addr>,
    /// Whether it has taken its routes from the fleet manager since it started.
    pub synced: bool,
    pub listening: Vec<u16>,
    pub failed: Vec<PortFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortFailure {
    pub port: u16,
    pub error: String,
}
