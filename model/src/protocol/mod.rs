//! What the parts say to each other. Parts upgrade one at a time, so unknown fields are ignored.

pub mod charter;
pub mod gateway;
pub mod harvest;
pub mod host;
pub mod joining;
pub mod manager;
pub mod peer;
pub mod reporting;
pub mod switchboard;

use serde::{Deserialize, Serialize};

/// Of this program.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The `code` with which a fleet manager that does not lead turns a part away, having done nothing.
pub const NOT_LEADER: &str = "not_leader";

/// A long poll for orders. It returns once they differ from those that the caller has, or the leader does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Known {
    pub term: i64,
    /// Empty if it has none.
    pub version: String,
}

impl Known {
    /// The version of a part that has had orders, and wants all of them again.
    pub const NOTHING: &str = "-";
}

/// The answer to a long poll.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Versioned<T> {
    /// A part refuses the orders of any fleet but the one it first joined.
    pub fleet_id: String,
    /// Of the leader that gave them. A part refuses orders of an earlier term than it has seen.
    #[serde(default)]
    pub term: i64,
    /// Only the fleet manager reads it.
    pub version: String,
    /// Hashes of the tokens that may read the part's metrics.
    pub metrics_tokens: Vec<String>,
    pub content: T,
}

impl<T> Versioned<T> {
    pub fn known(&self) -> Known {
        Known { term: self.term, version: self.version.clone() }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Versioned<U> {
        let Self { fleet_id, term, version, metrics_tokens, content } = self;
        Versioned { fleet_id, term, version, metrics_tokens, content: change(content) }
    }
}
