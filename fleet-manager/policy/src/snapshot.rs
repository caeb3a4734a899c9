//! What the policy is told. Hosts and instances are stored in a `Capture`, so a new field needs a default.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::host::{Hypervisor, InstalledEngine};
use tidepool_model::{Acu, Bytes, ClusterId, EngineKind, HostId, InstanceId, PerResource, Timestamp};

use crate::Heat;
use crate::heat::Load;

/// The time in which `Instance::moves` counts.
pub const MOVES_REMEMBERED: Duration = Duration::from_secs(24 * 3600);
const RETRY_MOVE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub now: Timestamp,
    pub hosts: Vec<Host>,
    pub instances: Vec<Instance>,
}

impl Snapshot {
    /// Each host's present heat, with all that it holds or has promised.
    pub fn heats(&self) -> BTreeMap<HostId, Heat> {
        let mut loads = BTreeMap::<_, Load>::new();
        for instance in &self.instances {
            let arriving = instance.moving_to.as_ref().map(|(to, reserved)| (to, *reserved));
            for (host, reserved) in instance.host.iter().map(|host| (host, instance.reserved)).chain(arriving) {
                let load = loads.entry(host).or_default();
                *load = load.plus(Load { reserved, used: instance.used });
            }
        }
        self.hosts.iter().map(|host| (host.id.clone(), loads.remove(&host.id).unwrap_or_default().heat(host))).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    Open,
    Cordoned,
    Draining,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The releases that it has of those.
    #[serde(default)]
    pub versions: Vec<InstalledEngine>,
    pub free_disk: Bytes,
    /// Absent unless its instances are guests.
    pub hypervisor: Option<Hypervisor>,
    /// Per second, for all of its live moves together.
    pub move_bandwidth: Bytes,
    /// It refused an instance, or could not start one, not long ago.
    pub failed_lately: bool,
}

impl Host {
    pub(crate) fn takes_instances(&self) -> bool {
        self.alive && self.schedule == Schedule::Open
    }

    pub(crate) fn has_version_for(&self, instance: &Instance) -> bool {
        let has = |major| self.versions.iter().any(|installed| installed.is(instance.engine, Some(major)));
        instance.version.as_deref().is_none_or(has)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// It may have sessions.
    Awake,
    Paused,
    /// It cannot start where it is.
    Down,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: InstanceId,
    pub cluster: ClusterId,
    pub engine: EngineKind,
    /// The engine's major version. Without one, any will do.
    #[serde(default)]
    pub version: Option<String>,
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
    /// The capacity that it asks for, which a full host may not have granted.
    pub wanted: Acu,
    /// Its cluster's `max_acu`.
    pub max: Acu,
    pub used: PerResource,
    pub connections: u32,
    pub activity: Activity,
    /// The memory that it changes in a second, if it is a guest.
    pub dirtied: Bytes,
    /// What its volume takes on disk, if it is a guest or its host has the only copy.
    pub volume: Bytes,
    pub reader: bool,
    pub opted_out: bool,
    /// A move of it could be carried through now.
    pub can_converge: bool,
    /// In the last day.
    pub moves: u32,
    pub moved_at: Option<Timestamp>,
    pub move_failed_at: Option<Timestamp>,
    /// The hosts on which it has kept failing lately.
    #[serde(default)]
    pub shunned: Vec<HostId>,
}

/// The figures of an instance that change all the time.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub reserved: Acu,
    pub capacity: Acu,
    pub wanted: Acu,
    pub used: PerResource,
    pub dirtied: Bytes,
}

impl Instance {
    /// Only a running guest serves while it moves.
    pub(crate) fn stops_to_leave(&self, host: &Host) -> bool {
        host.hypervisor.is_none() || self.activity != Activity::Awake
    }

    pub(crate) fn move_failed_lately(&self, now: Timestamp) -> bool {
        self.move_failed_at.is_some_and(|at| now.since(at) < RETRY_MOVE_AFTER)
    }
}
