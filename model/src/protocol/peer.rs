//! From the source of a live move or a copy to its destination.

use serde::{Deserialize, Serialize};

use crate::Acu;

/// Asks the destination to get ready. It does so once for each passage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub passage: i64,
    /// The source's agent, which has the guest's root image.
    pub agent: std::net::SocketAddr,
    /// What the instance holds, and will until it has arrived.
    pub reserved: Acu,
    /// The source's half of the key agreement.
    pub public_key: Vec<u8>,
    /// Only the drivers read it.
    pub machine: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub public_key: Vec<u8>,
    /// Only the drivers read it.
    pub landing: serde_json::Value,
}

/// Comes with a volume's files. The answer is the fingerprint of what the destination has stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub passage: i64,
    /// What the volume takes on disk.
    pub bytes: u64,
}

/// Sent twice: first to see that the destination is there to take the instance, and then once it is the destination's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub passage: i64,
    /// The source has recorded that it never resumes.
    pub done: bool,
}
