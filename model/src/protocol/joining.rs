//! How a part gets its certificate: once with a token, and from then on with the certificate that it has.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    /// The part's place under the internal API, such as `hosts/host-1`.
    pub part: String,
    /// A P-256 point, in hex.
    pub public_key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Issued {
    /// In PEM.
    pub certificate: String,
    pub renew_at: Timestamp,
    pub expires_at: Timestamp,
}
