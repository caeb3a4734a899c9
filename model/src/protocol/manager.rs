//! Between a host agent and an instance manager: one JSON value a line, on a socket that the agent opens.

use serde::{Deserialize, Serialize};

use super::charter::{Charter, Condition};
use crate::settings::Scaling;
use crate::{Acu, AcuRange, Bytes, PerResource, Span, Timestamp, words};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToManager {
    Configure {
        range: AcuRange,
        scaling: Scaling,
        charter: Box<Charter>,
    },
    /// The reservation after claim number `claim`. One that answers a claim from before a shrink is void.
    Grant {
        claim: u64,
        reserved: Acu,
    },
    /// For this long only the host bounds CPU and disk I/O, as it does while an engine starts.
    Boost {
        length: Span,
    },
    /// The host's time. A guest's own stands still while it is frozen.
    Clock {
        now: Timestamp,
    },
    /// Give sessions `grace` to end, save the list of hot pages, and stop the engine.
    Stop {
        grace: Span,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    /// The engine takes connections. It is repeated every second, since a guest's port can drop a line.
    Ready(Condition),
    /// A guest's answer to `Clock`.
    ClockSet,
    /// It takes none for now, and this is being done meanwhile.
    Preparing {
        work: String,
    },
    /// For the cluster's events.
    Notice {
        kind: Notice,
        message: String,
    },
    Claim(Claim),
    Sizing(Sizing),
    /// The engine has ended unasked, and the manager is about to.
    Failed {
        cause: String,
    },
}

words! {
    /// The events that an instance may cause.
    Notice {
        Restarted = "instance_restarted",
        Seeded = "instance_seeded",
        Restored = "instance_restored",
        Stale = "reader_stale",
    }
}

/// The capacity that an instance holds or wants, whichever is more. A lower claim gives the rest back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub number: u64,
    pub capacity: Acu,
    /// The part without which the engine may be killed for lack of memory. Only this can gain a loan above the maximum.
    pub vital: Acu,
}

/// An instance manager's own account of itself. It explains, and is never billed from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sizing {
    /// What the engine is bounded at.
    pub capacity: Acu,
    pub target: Acu,
    pub demand: PerResource,
    pub used: PerResource,
    pub cache: Bytes,
    pub working_set: Bytes,
    pub connections: u32,
    /// A fresh sample saw no connection.
    pub unused: bool,
    /// What keeps it awake even so.
    pub needed_because: Option<String>,
    pub reason: String,
}

impl Sizing {
    /// Use of the busiest resource over capacity.
    pub fn utilization(&self) -> f64 {
        self.used.largest().1.share_of(self.capacity)
    }
}
