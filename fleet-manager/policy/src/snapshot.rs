//! What the policy is told.

use std::time::Duration;

use tidepool_model::protocol::host::Hypervisor;
use tidepool_model::{Acu, Bytes, ClusterId, EngineKind, HostId, InstanceId, PerResource, Timestamp};

const RETRY_MOVE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub now: Timestamp,
    pub hosts: Vec<Host>,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    Open,
    Cordoned,
    Draining,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub id: HostId,
    pub size: Acu,
    /// What it can supply of each resource.
    pub limits: PerResource,
    pub alive: bool,
    pub schedule: Schedule,
    pub storage_domain: String,
    pub failure_domain: String,
    pub engines: Vec<EngineKind>,
    pub free_disk: Bytes,
    /// Absent unless its instances are guests.
    pub hypervisor: Option<Hypervisor>,
    /// Per second, for all of its live moves together.
    pub move_bandwidth: Bytes,
    /// It refused an instance, or could not start one, not long ago.
    pub failed_lately: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It may have sessions.
    Awake,
    Paused,
    /// It cannot start where it is.
    Down,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: InstanceId,
    pub cluster: ClusterId,
    pub engine: EngineKind,
    /// Where its volume is, once it has one.
    pub storage_domain: Option<String>,
    pub host: Option<HostId>,
    /// During a move, the destination and what is reserved there.
    pub moving_to: Option<(HostId, Acu)>,
    /// Its cluster was deleted.
    pub departing: bool,
    /// Without a host, its minimum. While paused, zero.
    pub reserved: Acu,
    /// What it starts at on another host: its reservation without the headroom.
    pub capacity: Acu,
    pub used: PerResource,
    pub connections: u32,
    pub activity: Activity,
    /// The memory that it changes in a second, if it is a guest.
    pub dirtied: Bytes,
    /// What its volume takes on disk, if it is a guest.
    pub volume: Bytes,
    pub reader: bool,
    pub opted_out: bool,
    /// A move of it could be carried through now.
    pub can_converge: bool,
    /// In the last day.
    pub moves: u32,
    pub moved_at: Option<Timestamp>,
    pub move_failed_at: Option<Timestamp>,
}

impl Instance {
    pub(crate) fn move_failed_lately(&self, now: Timestamp) -> bool {
        self.move_failed_at.is_some_and(|at| now.since(at) < RETRY_MOVE_AFTER)
    }
}
