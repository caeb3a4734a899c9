//! What the parts say to each other. Parts upgrade one at a time, so unknown fields are ignored.

pub mod charter;
pub mod gateway;
pub mod host;
pub mod manager;
pub mod peer;
pub mod switchboard;

use serde::{Deserialize, Serialize};

/// The answer to a long poll, which returns once `version` differs from the one that the caller knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Versioned<T> {
    /// A part refuses the orders of any fleet but the one it first joined.
    pub fleet_id: String,
    pub version: String,
    /// Hashes of the tokens that may read the part's metrics.
    pub metrics_tokens: Vec<String>,
    pub content: T,
}
