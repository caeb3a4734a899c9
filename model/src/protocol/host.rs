//! Between the fleet manager and a host agent. Orders are levels, not commands, so repeating one is harmless.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::manager::{Account, Sizing};
use crate::settings::{DriverKind, Fleet, Moves, Scaling};
use crate::{Acu, AcuRange, AcuSize, Bytes, EngineKind, InstanceId, Span, Timestamp, words};

/// Everything that the fleet intends for one host. An instance that is not listed must go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub rules: Rules,
    /// The host is hot and must wait for a move, so it rations growth as a critical host does.
    pub ration: bool,
    pub assignments: Vec<Assignment>,
    /// Volumes whose retention has ended.
    pub purge: Vec<InstanceId>,
}

/// The fleet manager's settings that hosts follow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub acu: AcuSize,
    pub scaling: Scaling,
    pub fleet: Fleet,
    pub moves: Moves,
    /// Random for each fleet, so that fleets on one machine do not share user ids.
    pub first_uid: u32,
}

words! {
    /// What a host is to do for an instance.
    Intent {
        /// Hold room, and check that the volume is in reach.
        Reserve = "reserve",
        Run = "run",
        /// Stop the engine, and keep the room.
        Stop = "stop",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub instance: InstanceId,
    pub intent: Intent,
    /// Rises with each change of intent. A report counts only if it repeats this.
    pub generation: i64,
    /// The stop is for a move that has not passed its point of no return.
    pub resumable: bool,
    /// Rises with each change of owner. Checked against the volume at every start.
    pub epoch: i64,
    /// The room to hold for `Reserve`, and then the capacity to start at. With zero it arrives paused.
    pub start: Acu,
    pub engine: EngineKind,
    pub range: AcuRange,
    pub pause_after: Option<Span>,
    pub account: Account,
    /// Added to the first user id.
    pub user_slot: u32,
    /// Once set, a missing volume is an error and is never replaced by an empty one.
    pub has_data: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub fleet_id: String,
    pub facts: HostFacts,
    pub free_disk: Bytes,
    pub instances: Vec<InstanceReport>,
    pub purged: Vec<InstanceId>,
    pub journal: JournalBatch,
}

/// What stays the same while an agent runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFacts {
    pub address: SocketAddr,
    pub size: Acu,
    pub network: Bytes,
    pub disk: Bytes,
    pub driver: DriverKind,
    pub storage_domain: String,
    pub failure_domain: String,
    pub engines: Vec<InstalledEngine>,
    /// Why cgroup bounds are not enforced, if they are not.
    pub unenforced: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct InstalledEngine {
    pub engine: EngineKind,
    pub version: String,
}

words! {
    /// Where an instance stands on one host.
    Standing {
        /// The host has no room for it, or cannot reach its volume.
        Refused = "refused",
        Reserved = "reserved",
        Starting = "starting",
        Running = "running",
        /// It failed, and waits out its back-off.
        Restarting = "restarting",
        /// It holds no room, and a connection wakes it.
        Paused = "paused",
        Stopping = "stopping",
        /// Its processes were seen to be gone.
        Stopped = "stopped",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceReport {
    pub instance: InstanceId,
    pub generation: i64,
    pub standing: Standing,
    /// The cause of `Refused` or `Restarting`.
    pub problem: Option<String>,
    /// Set while the engine takes new connections.
    pub address: Option<SocketAddr>,
    pub capacity: Acu,
    pub reserved: Acu,
    /// Why the host grants less than the instance claims, if it does.
    pub held_back: Option<String>,
    /// For a running instance that may pause.
    pub awake_because: Option<String>,
    pub has_data: bool,
    pub sizing: Option<Sizing>,
}

/// The oldest entries that the fleet manager has not acknowledged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalBatch {
    /// Sequence numbers belong to one journal. A host that lost its state has a new one.
    pub journal_id: String,
    pub entries: Vec<JournalEntry>,
    /// With these entries, every change up to this time has been sent.
    pub complete_until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub seq: i64,
    pub at: Timestamp,
    pub instance: InstanceId,
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// What is billed from now on.
    Capacity(Acu),
    Event {
        kind: String,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Entries up to this one are stored, and the host may forget them.
    pub acknowledged: i64,
}
