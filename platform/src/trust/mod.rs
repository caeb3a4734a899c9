//! How the parts know each other: by certificates from the fleet's own authority.
//!
//! A certificate's names say who its holder is. Nobody is known by an address, so addresses may change.

mod api_client;
mod authority;
mod identity;
mod joining;
mod serving;
#[cfg(test)]
mod tests;

pub use api_client::{Trusted, api_client};
pub use authority::Authority;
pub use identity::{Identity, Keys, provider};
pub use joining::{Membership, join_token, secret_of};
use rustls::pki_types::ServerName;
pub use serving::{Door, Peer, serve};
use tidepool_model::{HostId, TokenId};

use crate::secret;

/// What a part offers in its TLS greeting, so that only parts are asked for a certificate.
const PARTS_PROTOCOL: &[u8] = b"tidepool";
const HTTP: &[u8] = b"http/1.1";

#[derive(Clone, Copy, Debug)]
pub enum Name<'a> {
    /// Any of the fleet managers.
    Manager,
    AnyHost,
    Host(&'a HostId),
    AnyGateway,
    /// The part that joined with this token. Revoking the token ends that at the fleet manager.
    JoinedWith(&'a TokenId),
}

impl Name<'_> {
    /// Not every id is a DNS label, so ids are hashed.
    pub fn in_dns(self) -> String {
        let label = |id: &str| secret::hash(id)[..32].to_owned();
        let name = match self {
            Self::Manager => "manager".to_owned(),
            Self::AnyHost => "host".to_owned(),
            Self::Host(id) => format!("{}.host", label(id.as_str())),
            Self::AnyGateway => "gateway".to_owned(),
            Self::JoinedWith(id) => format!("{}.token", label(id.as_str())),
        };
        format!("{name}.tidepool.internal")
    }

    fn for_tls(self) -> std::io::Result<ServerName<'static>> {
        self.in_dns().try_into().map_err(std::io::Error::other)
    }
}
