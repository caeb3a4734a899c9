//! Who may do what, and who has done what.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{GatewayId, HostId, Timestamp, TokenId, words};

words! {
    /// New values may be added.
    TokenRole {
        Operator = "operator",
        /// Reads the fleet and makes plans, and changes nothing.
        Planner = "planner",
        Tenant = "tenant",
        /// Lets one host join, once.
        Host = "host",
        /// Lets one gateway join, once.
        Gateway = "gateway",
    }
}

impl TokenRole {
    pub fn is_for_a_part(self) -> bool {
        matches!(self, Self::Host | Self::Gateway)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"role": "planner", "note": "prometheus"})))]
pub struct CreateToken {
    pub role: TokenRole,
    /// For the role `tenant`. A tenant may leave out its own name.
    pub tenant: Option<String>,
    /// For the role `host`.
    pub host: Option<HostId>,
    /// For the role `gateway`.
    pub gateway: Option<GatewayId>,
    /// The gateway's group, which is `default` if it is left out.
    pub group: Option<String>,
    /// What it is for.
    #[schema(max_length = 200, pattern = "^[^\\x00-\\x1f\\x7f-\\x9f]*$")]
    pub note: Option<String>,
    /// Left out, a part's token lasts an hour, and any other until it is revoked.
    #[schema(minimum = 1, maximum = 315576000)]
    pub expires_in_seconds: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: TokenId,
    pub role: TokenRole,
    pub tenant: Option<String>,
    pub host: Option<HostId>,
    pub gateway: Option<GatewayId>,
    pub group: Option<String>,
    pub note: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// When a part joined with it. From then on it stands for that part's certificate.
    pub joined_at: Option<Timestamp>,
    /// Only in the answer to creating.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// One change that was asked for and made.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub time: Timestamp,
    /// The one that the request came with.
    pub token: TokenId,
    pub role: TokenRole,
    /// Null for a part.
    pub tenant: Option<String>,
    /// Where the request came from.
    pub address: String,
    pub method: String,
    pub path: String,
    /// The request's JSON, as text. Null if it had none.
    pub request: Option<String>,
}
