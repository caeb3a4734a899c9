//! Between the fleet manager and a host agent. Orders are levels, not commands, so repeating one is harmless.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::charter::{Charter, Condition};
use super::gateway::Reach;
use super::harvest::{HarvestOrders, HarvestReport};
use super::manager::Sizing;
use super::{Known, Versioned};
use crate::settings::{Accelerator, DriverKind, Fleet, Moves, Scaling};
use crate::{Acu, AcuRange, AcuSize, Bytes, EngineKind, HostId, InstanceId, Span, Timestamp, words};

/// Everything that the fleet intends for one host. An instance that is not listed must go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub rules: Rules,
    /// The host is hot and must wait for a move, so it rations growth as a critical host does.
    pub ration: bool,
    pub assignments: Vec<Assignment>,
    /// Further assignments, which are as in the orders that the host said it has.
    #[serde(default)]
    pub unchanged: Vec<InstanceId>,
    /// Volumes whose retention has ended.
    pub purge: Vec<InstanceId>,
    /// Report the volumes that the host can see.
    pub survey: bool,
    /// Where gateways take the guests' traffic.
    pub gateways: Vec<Ipv4Addr>,
    /// The agent of this run is to start its program again, leaving its instances running.
    pub upgrade: Option<i64>,
    #[serde(default)]
    pub harvest: HarvestOrders,
}

impl Orders {
    /// Fills in the unchanged assignments.
    pub fn completed_from(mut self, known: &Self) -> Self {
        let unchanged: BTreeSet<_> = std::mem::take(&mut self.unchanged).into_iter().collect();
        self.assignments.extend(known.assignments.iter().filter(|it| unchanged.contains(&it.instance)).cloned());
        self
    }
}

impl Versioned<Orders> {
    /// For stored orders, when an agent starts. The host may have been fenced since, and a volume that it was to create
    /// may have been created, used and purged. So what has no volume waits until a leader has said it again.
    pub fn withhold_creations(&mut self, exists: impl Fn(&InstanceId) -> bool) {
        let listed = self.content.assignments.len();
        self.content.assignments.retain(|it| it.has_data || exists(&it.instance));
        if self.content.assignments.len() < listed {
            self.version = Known::NOTHING.into();
        }
    }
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
        /// Run, and try once to hand the instance to the passage's destination.
        Send = "send",
        /// Stop the engine, and keep the room.
        Stop = "stop",
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Assignment {
    pub instance: InstanceId,
    pub intent: Intent,
    /// Rises with each change of intent. A report counts only if it repeats this.
    pub generation: i64,
    /// It is leaving a host that still owns it, and its cluster is not deleted: it may run there if the move fails.
    pub resumable: bool,
    /// Rises with each change of owner. Checked against the volume at every start.
    pub epoch: i64,
    /// The room to hold for `Reserve`, and then the capacity to start at. With zero it arrives paused.
    pub start: Acu,
    pub engine: EngineKind,
    /// The major version. Absent until the cluster has been on a host.
    pub version: Option<String>,
    pub range: AcuRange,
    pub pause_after: Option<Span>,
    pub charter: Charter,
    /// Added to the first user id.
    pub user_slot: u32,
    /// Once set, a missing volume is an error and is never replaced by an empty one.
    pub has_data: bool,
    /// Both ends of a live move or a copy have the same one, until the move has ended.
    pub passage: Option<Passage>,
}

/// The terms of one move in which the two hosts deal with each other.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Passage {
    pub number: i64,
    pub from: HostId,
    pub to: HostId,
    /// The destination's agent.
    pub agent: SocketAddr,
    /// The epoch that begins with the handover.
    pub epoch: i64,
    /// Per second.
    pub bandwidth: Bytes,
    /// The destination cannot see the volume, which is copied too.
    pub mirror: bool,
    /// Only the volume goes, with the engine stopped.
    pub cold: bool,
}

/// The whole of a host, or what has changed since its last report. `reporting` makes the one from the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub fleet_id: String,
    /// Rises with each start of the agent.
    pub run: i64,
    /// Counts the run's reports.
    pub number: u64,
    /// Only a whole report has them.
    pub facts: Option<HostFacts>,
    pub free_disk: Bytes,
    pub instances: Vec<InstanceReport>,
    /// Those that the last report had, and the host no longer has.
    pub gone: Vec<InstanceId>,
    pub purged: Vec<InstanceId>,
    /// If the orders ask: every volume that it sees now, and what each took on disk when it was last measured.
    pub volumes: Option<BTreeMap<InstanceId, Option<Bytes>>>,
    /// In place of `volumes`.
    pub has_same_volumes: bool,
    /// Why it did not do as `Orders::upgrade` says.
    pub cannot_upgrade: Option<String>,
    pub journal: JournalBatch,
    /// Absent while it is as before, and from a host that has had nothing to do with lending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harvest: Option<HarvestReport>,
}

/// What stays the same while an agent runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFacts {
    #[serde(default)]
    pub agent_version: String,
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
    /// Per second, for all of its live moves together.
    pub move_bandwidth: Bytes,
    /// Absent unless its instances are guests.
    pub hypervisor: Option<Hypervisor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Hypervisor {
    /// QEMU's major, minor and patch numbers.
    pub version: [u32; 3],
    pub accelerator: Accelerator,
    /// A guest moves live only between hosts that give it the same one.
    pub cpu: String,
    /// Why no guest moves live to or from this host, if none does.
    pub cannot_migrate: Option<String>,
    /// Where it takes the guests' traffic, and arriving guests.
    #[schema(value_type = String)]
    pub address: Ipv4Addr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct InstalledEngine {
    pub engine: EngineKind,
    pub version: String,
}

impl InstalledEngine {
    /// Releases of one major version open each other's files, and replicate from each other.
    pub fn major(&self) -> String {
        let parts = if self.engine == EngineKind::Postgres { 1 } else { 2 };
        self.version.split('.').take(parts).collect::<Vec<_>>().join(".")
    }

    pub fn is(&self, engine: EngineKind, major: Option<&str>) -> bool {
        self.engine == engine && major.is_none_or(|major| self.major() == major)
    }

    /// Greater for a later release.
    pub fn numbers(&self) -> Vec<Option<u32>> {
        self.version.split('.').map(|part| part.parse().ok()).collect()
    }

    pub fn newest<'a>(installed: impl IntoIterator<Item = &'a Self>, engine: EngineKind) -> Option<&'a Self> {
        installed.into_iter().filter(|it| it.engine == engine).max_by_key(|it| it.numbers())
    }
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
        /// It was handed to a live move's destination, and never runs here again in this epoch.
        Departed = "departed",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceReport {
    pub instance: InstanceId,
    pub generation: i64,
    /// As in its assignment.
    pub epoch: i64,
    pub standing: Standing,
    /// The cause of `Refused` or `Restarting`. Under the intent `Send`, why the host has given that up.
    pub problem: Option<String>,
    /// What is being done while it is `Starting`, such as seeding. Unlike a problem, it ends no move.
    pub preparing: Option<String>,
    pub reach: Reach,
    /// The last that was heard, which stays while it is paused.
    pub condition: Option<Condition>,
    /// No client has been seen for this long.
    pub unused_for: Span,
    pub capacity: Acu,
    pub reserved: Acu,
    /// Why the host grants less than the instance claims, if it does.
    pub held_back: Option<String>,
    /// For a running instance that may pause.
    pub awake_because: Option<String>,
    pub has_data: bool,
    pub sizing: Option<Sizing>,
    pub guest: Option<GuestFigures>,
}

/// What the host measures of a guest, from outside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct GuestFigures {
    /// The memory that is plugged in.
    pub memory_bytes: Bytes,
    /// What the host holds for it, QEMU's own memory included.
    pub resident_bytes: Bytes,
    /// Per second. Memory that changes during a live move must be sent again.
    pub dirtied_bytes: Bytes,
    /// What its volume takes on the host's disk.
    pub volume_bytes: Bytes,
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
    /// It has no report that these changes could be added to, and has taken in only the journal.
    pub wants_whole: bool,
    pub pace: Pace,
}

/// How often a host is to report. It is slower in a large fleet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// The longest time between its reports.
    pub heartbeat: Span,
    /// The least time between two reports of an instance of which only measurements have changed.
    pub figures: Span,
}

impl Default for Pace {
    fn default() -> Self {
        Self { heartbeat: Span::seconds(1), figures: Span::default() }
    }
}
